"""Separate signal from background in particle physics."""

import importlib
from typing import TYPE_CHECKING, Any

from hepmva.utils.errors import HepmvaWarning, InputError
from hepmva.utils.package import __version__ as __version__

__all__ = ["HepmvaWarning", "InputError", "apply", "check", "export", "load", "load_results", "train", "tune"]

# Imported on first use, so that `hepmva --help` does not wait for numba and uproot.
_MODULES = {
    "apply": "hepmva.pipeline.applying.command",
    "check": "hepmva.pipeline.checking",
    "export": "hepmva.pipeline.exporting",
    "load": "hepmva.pipeline.model_loading",
    "load_results": "hepmva.pipeline.outputs.results",
    "train": "hepmva.pipeline.training.command",
    "tune": "hepmva.pipeline.tuning",
}

if TYPE_CHECKING:
    from hepmva.pipeline.applying.command import apply
    from hepmva.pipeline.checking import check
    from hepmva.pipeline.exporting import export
    from hepmva.pipeline.model_loading import load
    from hepmva.pipeline.outputs.results import load_results
    from hepmva.pipeline.training.command import train
    from hepmva.pipeline.tuning import tune
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'hepmva' has no attribute '{name}'")
        return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
