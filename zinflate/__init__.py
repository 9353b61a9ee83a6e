"""Models for count and ordinal outcomes with many zeros."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Each name is imported on first use, so that `zinflate --help` does not wait for JAX.
_EXPORTS = {
    "InputError": "errors",
    "bagel": "engines.bagel.api",
    "compare": "comparison.api",
    "export": "output.export",
    "fit": "engines.regression.api",
    "hmm": "engines.hmm.api",
    "join_cluster": "device",
    "load": "storage",
    "power": "studies.power",
    "read": "data.files",
    "study": "studies.api",
    "tlfb": "calendars.api",
    "use_compile_cache": "runtime",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'zinflate' has no attribute {name!r}")
    return getattr(import_module(f"zinflate.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
