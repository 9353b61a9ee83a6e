import contextlib
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import zinflate as zi
from zinflate import storage
from zinflate.atomic import replacing


def test_tables_and_arrays_come_back_as_they_were(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["001", None],
            "group": pd.Categorical(["b", "a"], ["b", "a"]),
            "x": [np.nan, 0.1],
            "n": [1, 2],
        },
        index=pd.MultiIndex.from_tuples([("p", 1), ("q", 2)], names=["id", "week"]),
    )
    storage.save({1: frame, "other": (np.eye(2), [np.inf, "é"])}, tmp_path / "file")
    loaded = storage.load(tmp_path / "file")
    pd.testing.assert_frame_equal(loaded[1], frame)
    np.testing.assert_array_equal(loaded["other"][0], np.eye(2))
    assert loaded["other"][1] == [np.inf, "é"]


@pytest.fixture(scope="module")
def saved(totals_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit"
    totals_fit.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("share", [0, 0.3, 0.999])
def test_a_truncated_file_gets_a_clear_error(saved, share, tmp_path):
    (tmp_path / "cut").write_bytes(saved[: int(share * len(saved))])
    with pytest.raises(zi.InputError, match="truncated"):
        zi.load(tmp_path / "cut")


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_unchanged(saved, totals_fit, tmp_path, place, byte):
    damaged = bytearray(saved)
    damaged[int(place * len(saved))] = byte
    (tmp_path / "damaged").write_bytes(damaged)
    with contextlib.suppress(zi.InputError):
        assert zi.load(tmp_path / "damaged").to_dict() == totals_fit.to_dict()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"version": 1, "content": {"array": "0.npy"}}, "not a saved"),
        ({"version": 1, "content": {"record": ["os.system", {"command": "true"}]}}, "not a saved"),
        ({"version": 99, "content": None}, "Upgrade"),
    ],
)
def test_loading_runs_no_code_and_refuses_later_versions(index, message, tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([print], object), allow_pickle=True)
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("zinflate.json", json.dumps(index))
        archive.writestr("0.npy", pickled.getvalue())
    with pytest.raises(zi.InputError, match=message):
        zi.load(tmp_path / "file")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(RuntimeError), replacing(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
