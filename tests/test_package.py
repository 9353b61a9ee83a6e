import subprocess
import sys

import pytest

IMPORT_ALL = """
import importlib, pkgutil, warnings, jax, numpy, zinflate, zinflate_kernels
before = dict(jax.config.values), numpy.geterr()
for package in (zinflate, zinflate_kernels):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
assert all(jax.config.values[name] == value for name, value in before[0].items()) and numpy.geterr() == before[1]
assert not jax.live_arrays()
assert all(callable(getattr(zinflate, name)) for name in zinflate.__all__)
"""
KERNELS_ALONE = """
import importlib, pkgutil, sys, zinflate_kernels
for module in pkgutil.walk_packages(zinflate_kernels.__path__, "zinflate_kernels."):
    importlib.import_module(module.name)
assert not {"zinflate", "pandas"} & set(sys.modules)
"""
HELP_IS_LIGHT = """
import sys, zinflate.cli.main
assert not {"jax", "numpy", "pandas"} & set(sys.modules)
"""
FIT_IS_LIGHT = """
import sys, zinflate
zinflate.fit("alcohol ~ arm", "example:totals", family="poisson").summary()
assert not {"matplotlib", "xarray", "numpyro", "scipy.stats", "zinflate.sampling"} & set(sys.modules)
"""


def status(code):
    return subprocess.run([sys.executable, "-c", code], check=False).returncode


def test_importing_changes_no_setting_and_makes_no_array():
    assert status(IMPORT_ALL) == 0


def test_kernels_import_neither_the_library_nor_pandas():
    assert status(KERNELS_ALONE) == 0


def test_a_fit_imports_nothing_for_plots_or_posteriors():
    assert status(FIT_IS_LIGHT) == 0


def test_help_imports_nothing_heavy():
    assert status(HELP_IS_LIGHT) == 0


CROWDED = """
import zinflate as zi
from pathlib import Path
from zinflate import runtime
zi.use_compile_cache()
maps = lambda: Path("/proc/self/maps").read_text().count("\\n")
fit = lambda: zi.fit("use_days ~ post + (1 | id)", "example:weekly", family="binomial", trials=7, zero="hurdle").loglik
first, before = fit(), maps()
runtime._Programs.FULLEST = runtime._Programs.SECONDS_BETWEEN_LOOKS = 0
runtime.float64(int)()
runtime._Programs.FULLEST = 1
assert maps() < before - 200 and fit() == first
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_compiled_programs_are_dropped_before_they_use_up_the_memory_maps():
    assert subprocess.run([sys.executable, "-c", CROWDED], check=False).returncode == 0
