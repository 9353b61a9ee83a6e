"""Each option of a command reaches the Python argument of its name."""

import inspect
import pkgutil

import pytest
from typer.testing import CliRunner

from zinflate.cli.main import app

TABLE = ["data.csv", "y ~ x"]
ERRORS = {"errors": "sandwich", "cluster": "site"}
COMMANDS = {
    "zinflate.fit": (["fit", *TABLE], ERRORS | {"penalty": "none"}),
    "zinflate.compare": (["compare", *TABLE], ERRORS | {"penalty": "weak"}),
    "zinflate.cli.hmm.fit_hmm": (["hmm", *TABLE], ERRORS | {"subject": "id", "time": "week"}),
    "zinflate.calendars.api.tlfb": (["tlfb", "data.csv"], {"max_gap": 400}),
}


class Called(Exception):
    pass


@pytest.mark.parametrize("target", COMMANDS)
def test_options_reach_their_arguments(target, monkeypatch):
    words, options = COMMANDS[target]
    signature = inspect.signature(pkgutil.resolve_name(target))

    def record(*args, **kwargs):
        raise Called(signature.bind(*args, **kwargs).arguments)

    monkeypatch.setattr(target, record)
    monkeypatch.setattr("zinflate.calendars.api.log.handlers", [])
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with pytest.raises(Called) as called:
        CliRunner().invoke(app, [*words, *given], catch_exceptions=False)
    (arguments,) = called.value.args
    assert set(arguments) == set(signature.parameters) - {"parameters"}
    assert {name: arguments[name] for name in options} == options
    for name in set(arguments).difference(options, ("data", "formula", "models")):
        default = signature.parameters[name].default
        assert arguments[name] == default or not (arguments[name] or default), name


@pytest.mark.parametrize(("verb", "table"), [("study", ""), ("power", "[power]")])
def test_a_studys_options_override_its_file(verb, table, monkeypatch, tmp_path):
    signature = inspect.signature(pkgutil.resolve_name(f"zinflate.{verb}"))

    def record(**kwargs):
        raise Called(signature.bind_partial(**kwargs).arguments)

    monkeypatch.setattr(f"zinflate.{verb}", record)
    (tmp_path / "plan.toml").write_text(f'subject = "id"\ndependence = "model"\n[truth]\n{table}')
    for words, expected in (("--subject=who", ("who", "model")), ("--dependence=pilot", ("id", "pilot"))):
        with pytest.raises(Called) as called:
            CliRunner().invoke(app, ["study", str(tmp_path / "plan.toml"), words], catch_exceptions=False)
        assert (called.value.args[0]["subject"], called.value.args[0]["dependence"]) == expected
