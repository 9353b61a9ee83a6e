"""The command line, saved files, reports and exports."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate.cli.common import deliver

HOSTILE = ["<script>document.title='ran'</script>", "=1+1", "$x^$"]
WEEKLY_ARGUMENTS = ["--family", "binomial", "--trials", "days", "--zero", "hurdle"]


def test_the_command_line_gives_the_librarys_numbers_and_its_file_predicts_the_same(cli, weekly_fit, tmp_path):
    done = cli(
        "fit",
        "example:weekly",
        weekly_fit.model.formula,
        *WEEKLY_ARGUMENTS,
        "--json",
        "--save",
        tmp_path / "fit",
    )
    assert done.returncode == 0
    assert json.loads(done.stdout) == weekly_fit.to_dict()
    predicted = cli("predict", "example:weekly", tmp_path / "fit", "--json")
    assert json.loads(predicted.stdout) == weekly_fit.predict().to_dict("list")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", "y ~ x"], "missing.csv"),
        (["example:weekly", "use_days ~ agee"], "Did you mean 'age'"),
        (["example:weekly", "use_days ~ age", "--report", "no/folder/r.html"], "Cannot write"),
        (["data.csv", "y ~ x", "--export", "data.csv"], "overwrite"),
    ],
)
def test_bad_input_exits_with_two_and_one_message(cli, arguments, message, tmp_path):
    done = cli("fit", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


def test_a_saved_fit_holds_no_rows_unless_asked(weekly_fit, tmp_path):
    weekly_fit.save(tmp_path / "bare")
    with zipfile.ZipFile(tmp_path / "bare") as archive:
        lengths = {
            length
            for name in archive.namelist()
            if name.endswith(".npy")
            for length in np.load(archive.open(name)).shape
        }
    assert max(lengths) < 45
    bare = zi.load(tmp_path / "bare")
    assert (bare.summary(), bare.to_dict()) == (weekly_fit.summary(), weekly_fit.to_dict())
    with pytest.raises(zi.InputError, match="include_data"):
        bare.residuals()
    bare.report(tmp_path / "bare.html")
    weekly_fit.save(tmp_path / "whole", include_data=True)
    pd.testing.assert_series_equal(zi.load(tmp_path / "whole").residuals(), weekly_fit.residuals())


def test_changing_the_table_afterwards_does_not_change_the_fit():
    data = zi.read("example:totals")
    fit = zi.fit("alcohol ~ age", data, zero="inflated")
    before = fit.predict()
    data.loc[:, "age"] = 99
    pd.testing.assert_frame_equal(fit.predict(), before)
    with pytest.raises(AttributeError):
        fit.loglik = 0


@pytest.fixture(scope="module")
def hostile_fit():
    data = zi.read("example:totals")
    return zi.fit("alcohol ~ 0 + `=cmd`", data.assign(**{"=cmd": np.resize(HOSTILE, len(data))}), zero="inflated")


def test_users_text_stays_text_in_exports(hostile_fit, tmp_path):
    for extension in ("csv", "md", "tex"):
        hostile_fit.export(tmp_path / f"table.{extension}")
    assert not pd.read_csv(tmp_path / "table.csv").term.str.startswith("=").any()
    assert not re.search(r"(?<!\\)<script", (tmp_path / "table.md").read_text())
    assert "$x^$" not in (tmp_path / "table.tex").read_text()


def test_the_report_loads_in_a_browser_with_every_plot_and_runs_nothing(hostile_fit, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    zi.compare([hostile_fit]).report(tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(
        "<iframe src='report.html' onload=\"const page = this.contentDocument; "
        "document.body.textContent = JSON.stringify("
        "[page.title, page.scripts.length, [...page.images].map(i => i.naturalWidth), "
        "page.body.textContent.includes('<scr' + 'ipt>')])\"></iframe>"
    )
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "allow-file-access-from-files",
        "dump-dom",
    ]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0) + [f"user-data-dir={tmp_path / 'profile'}"]
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    title, scripts, widths, shown = json.loads(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1])
    assert (title, scripts, shown, len(widths)) == ("Models of alcohol", 0, True, 10)
    assert min(widths) > 500


def test_a_closed_pipe_does_not_cost_the_saved_fit(totals_fit, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    monkeypatch.setattr("zinflate.cli.common.use_compile_cache", lambda: None)
    with open(writer, "w") as closed, contextlib.redirect_stdout(closed):
        deliver(lambda: totals_fit, "example:totals", False, None, tmp_path / "fit")
    assert zi.load(tmp_path / "fit").loglik == totals_fit.loglik
