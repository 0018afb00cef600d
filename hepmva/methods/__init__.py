"""Learners: each fits a predictor to a training set. `registry.py` lists them.

The classes of `hepmva.estimators`, such as `BDT`, can be imported from here too.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hepmva.methods.parsing import LEARNERS as LEARNERS
from hepmva.methods.registry import DEFAULT_METHODS as DEFAULT_METHODS

if TYPE_CHECKING:
    from hepmva.estimators import *  # noqa: F403
    from hepmva.estimators import Reweighter as Reweighter
else:

    def __getattr__(name: str) -> Any:
        # Submodules are looked up here too, and importing one must not import scikit-learn.
        if name[:1].isupper() or name == "__all__":
            estimators = importlib.import_module("hepmva.estimators")
            if hasattr(estimators, name):
                return getattr(estimators, name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
