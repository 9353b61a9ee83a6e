import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import zinflate as zi

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

# As in the command line: tracing makes millions of objects that stay alive.
gc.set_threshold(500_000)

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


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """One cache of compiled programs for this run's workers and the processes that they start."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("ZINFLATE_TEST_CACHE", str(home)))
        zi.use_compile_cache()
        yield


@pytest.fixture
def cli():
    """Run the command line in a new process: cli("fit", ...) returns the completed process."""

    def run(*arguments, cwd=None):
        command = [sys.executable, "-m", "zinflate", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)

    return run


@pytest.fixture(scope="session")
def weekly_fit():
    """Study A's model on the packaged example."""
    return zi.fit("use_days ~ post + age + (1 | id)", "example:weekly", family="binomial", trials="days", zero="hurdle")


@pytest.fixture(scope="session")
def totals_fit():
    return zi.fit("alcohol ~ arm + age + offset(log(days))", "example:totals", zero="inflated")
