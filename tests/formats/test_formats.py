"""Files saved in every released format still open, whole. Never rewrite these files: add a folder."""

import json
from pathlib import Path

import pytest

import zinflate as zi

FILES = sorted(Path(__file__).parent.glob("version*/*.zinflate"))
RESPELLED = "offset(log(days + 3 * week %% 2))", "offset(log(days+(3*week)%%2))"


def contains(found, stored):
    if isinstance(stored, dict):
        return all(key in found and contains(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(contains, found, stored, strict=True))
    return found == (pytest.approx(stored, rel=1e-6, abs=1e-9) if isinstance(stored, float) else stored)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_result_gives_what_it_gave(path):
    loaded, stored = zi.load(path), json.loads(path.with_suffix(".json").read_text())
    if "formula" in stored["to_dict"]:
        # An offset is the one place where the formula itself needs brackets to keep its meaning.
        stored["to_dict"]["formula"] = stored["to_dict"]["formula"].replace(*RESPELLED)
    if path.parts[-2:] == ("version1", "bagel.zinflate"):
        # This one is computed on loading, and NumPyro 0.22 and 0.23 end its sum of autocorrelations differently.
        del stored["to_dict"]["parameters"]["correlation[sleep, appetite]"]["ess"]
    assert contains(loaded.to_dict(), stored["to_dict"])
    assert loaded.summary()
    if "predict" in stored:
        assert contains(loaded.predict(zi.read("example:weekly")[::100]).to_dict("list"), stored["predict"])
    if "own_rows" in stored:
        assert contains(loaded.predict().estimate[::20].tolist(), stored["own_rows"])
    if "states" in stored:
        assert contains(loaded.states[::20].to_dict("list"), stored["states"])
