import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference values beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture
def x64():
    """Double precision, for tests that call kernels directly."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def cli(cache_home, monkeypatch):
    """Run the command line in a new process: cli("fit", ...) returns the completed process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))

    def run(*arguments, cwd=None):
        command = [sys.executable, "-m", "zinflate", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)

    return run
