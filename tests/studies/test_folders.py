"""Results folders. The files in version0.3.0 were written by that release: never rewrite them."""

import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import zinflate as zi
from zinflate.atomic import WriteError
from zinflate.studies.plan import read_plan

RELEASED = Path(__file__).parent / "version0.3.0"
STUDY = read_plan(RELEASED / "stated.toml") | {"replicates": 12}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(folder, name):
    plan = read_plan(folder / f"{name}.toml")
    question = plan.pop("power", None)
    return (zi.power if question else zi.study)(**plan, **question or {}, checkpoint=folder / f"{name}-results")


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


@pytest.mark.parametrize("name", ["stated", "power"])
def test_a_finished_folder_of_an_earlier_version_opens_whole_and_says_whose_it_is(released, name):
    before, stored = contents(released / f"{name}-results"), json.loads((released / f"{name}.json").read_text())
    found = run(released, name)
    pd.testing.assert_frame_equal(pd.DataFrame(found.to_dict()["table"]), pd.DataFrame(stored["table"]))
    assert found.to_dict()["version"] == "0.3.0 or earlier"
    assert "stored results of zinflate 0.3.0" in " ".join(found.summary().split())
    assert contents(released / f"{name}-results") == before


def test_another_version_s_folder_is_never_added_to(released, monkeypatch):
    (released / "stated-results/batch-1-0.zip").unlink()
    before = contents(released / "stated-results")
    with pytest.raises(zi.InputError, match=r"zinflate 0\.3\.0 or earlier.* 4 of 8"):
        run(released, "stated")
    with pytest.raises(zi.InputError, match="cannot tell that its settings were these"):
        zi.study(**STUDY, checkpoint=released / "stated-results")
    assert contents(released / "stated-results") == before
    fresh = zi.study(**STUDY, checkpoint=released / "new")
    assert (fresh.version, "stored results" in fresh.summary()) == (zi.__version__, False)
    for module in ("store", "result"):
        monkeypatch.setattr(f"zinflate.studies.{module}.__version__", "9.9")
    assert f"zinflate {zi.__version__}." in " ".join(zi.study(**STUDY, checkpoint=released / "new").summary().split())


def test_a_study_file_of_an_earlier_version_runs_afresh(released):
    shutil.rmtree(released / "power-results")
    assert run(released, "power").study.version == zi.__version__


def test_two_runs_on_one_folder_count_each_replicate_once(tmp_path, monkeypatch):
    alone = zi.study(**STUDY, checkpoint=tmp_path / "one")
    assert os.name == "nt" or (tmp_path / "one").stat().st_mode & 0o077 == 0
    # A machine with other cores cuts the replicates into other batches, and a run with another seed may race too.
    monkeypatch.setattr("zinflate.studies.scenarios._BATCH_ROWS", 300)
    zi.study(**STUDY, checkpoint=tmp_path / "two")
    zi.study(**STUDY, seed=1, checkpoint=tmp_path / "other")
    for path in [*tmp_path.glob("two/batch-*"), *tmp_path.glob("other/batch-*")]:
        if not (tmp_path / "one" / path.name).exists():
            shutil.copy(path, tmp_path / "one")
    assert len(list(tmp_path.glob("one/batch-*"))) > 8
    again = zi.study(**STUDY, checkpoint=tmp_path / "one")
    pd.testing.assert_frame_equal(again.estimates, alone.estimates)
    pd.testing.assert_frame_equal(again.table, alone.table)


@pytest.mark.parametrize(
    "change", [{"dependence": "pilot"}, {"subject": "row"}, {"candidates": {"a": {"errors": "sandwich"}}}]
)
def test_a_folder_belongs_to_one_choice_of_people_dependence_and_errors(tmp_path, change):
    given = {"truth": zi.load(RELEASED / "pilot.zinflate"), "candidates": {"a": {}}, "dependence": "model"}
    zi.study(**given, replicates=2, checkpoint=tmp_path)
    with pytest.raises(zi.InputError, match="other settings"):
        zi.study(**given | change, replicates=2, checkpoint=tmp_path)


def test_a_full_disk_costs_the_folder_and_not_the_study(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise WriteError("No space left on device.")

    monkeypatch.setattr("zinflate.storage.save", full)
    assert zi.study(**STUDY, checkpoint=tmp_path).table.equals(zi.study(**STUDY).table)
    assert caplog.text.count("No space left") == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_forking_pool_is_refused():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with pytest.raises(zi.InputError, match="spawn"):
            zi.study(**STUDY, executor=pool)
        with pytest.raises(zi.InputError, match="spawn"):
            zi.power(STUDY["truth"], effect="treated", executor=pool)
