"""Models for count and ordinal outcomes with many zeros."""

# Each name is imported on first use, so that `zinflate --help` does not wait for JAX.
lazy from zinflate.calendars.api import tlfb
lazy from zinflate.comparison.api import compare
lazy from zinflate.data.files import read
lazy from zinflate.device import join_cluster
lazy from zinflate.engines.bagel.api import bagel
lazy from zinflate.engines.hmm.api import hmm
lazy from zinflate.engines.regression.api import fit
lazy from zinflate.errors import InputError
lazy from zinflate.output.export import export
lazy from zinflate.runtime import use_compile_cache
lazy from zinflate.storage import load
lazy from zinflate.studies.api import study
lazy from zinflate.studies.power import power

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "bagel",
    "compare",
    "export",
    "fit",
    "hmm",
    "join_cluster",
    "load",
    "power",
    "read",
    "study",
    "tlfb",
    "use_compile_cache",
]
