"""TTreeFormula's results outside a function's domain, for models that TMVA trained on those values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hepmva.expressions import lists, operators
from hepmva.expressions.functions import FUNCTIONS
from hepmva.expressions.operators import Kernel, make_float_kernel
from hepmva.expressions.values import ABSENT, Values
from hepmva.utils.arrays import Array

_MAX_EXPONENT = 700


def _make_guarded_kernel(is_inside: Callable[[Array], Array], function: Callable[[Array], Array]) -> Kernel:
    return make_float_kernel(lambda x: np.where(is_inside(x), function(x), 0.0))


def _fill_absent(primary: Values, alternative: Values) -> Values:
    """Replace absent elements but not NaN, as ROOT's Alt$ does."""
    present = np.ones(1, bool) if primary.flags is None else primary.flags & ABSENT == 0
    return operators.apply_conditional(Values(present), primary, alternative)


# The spellings with TMath:: are calls of C++, which have no such guards.
_KERNELS: dict[str, Kernel] = {
    "/": make_float_kernel(lambda a, b: np.where(b == 0, 0.0, a / b)),
    "sqrt": make_float_kernel(lambda x: np.sqrt(np.abs(x))),
    "log": _make_guarded_kernel(lambda x: x > 0, np.log),
    "log10": _make_guarded_kernel(lambda x: x > 0, np.log10),
    "exp": _make_guarded_kernel(lambda x: x >= -_MAX_EXPONENT, lambda x: np.exp(np.minimum(x, _MAX_EXPONENT))),
    "asin": _make_guarded_kernel(lambda x: np.abs(x) <= 1, np.arcsin),
    "acos": _make_guarded_kernel(lambda x: np.abs(x) <= 1, np.arccos),
    "acosh": _make_guarded_kernel(lambda x: x >= 1, np.arccosh),
    "atanh": _make_guarded_kernel(lambda x: np.abs(x) <= 1, np.arctanh),
    "Alt$": lambda primary, fallback: lists.apply_alternative(primary, fallback, _fill_absent),
}

ROOT_FUNCTIONS = FUNCTIONS | {name: replace(FUNCTIONS[name], kernel=kernel) for name, kernel in _KERNELS.items()}


def to_integer_index(index: Values) -> Values:
    """Return `index` with booleans as integers: in ROOT, a condition in brackets picks element 0 or 1."""
    return replace(index, data=index.data.view(np.int8)) if index.data.dtype == bool else index
