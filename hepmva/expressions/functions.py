"""The table of everything that an expression can call, operators included."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hepmva.expressions import integers, kinematics, lists, operators
from hepmva.expressions.operators import Kernel, make_float_kernel, propagate_flags
from hepmva.expressions.values import STORED_NAN, Values
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

MAX_ARGUMENTS = 256


@dataclass(frozen=True)
class Function:
    """A function or operator of the expression language.

    Attributes:
        kernel: Computes the result's `Values` from those of the arguments.
        arity: The accepted argument counts.
        is_elementwise: Whether `kernel` receives flat, broadcast data. Otherwise it receives lists, and no constants.
        is_reduction: Whether it reduces lists, so that Iteration$ in its arguments indexes their elements.
        takes_text: Whether `kernel` accepts or rejects strings itself.
    """

    kernel: Kernel
    arity: range
    is_elementwise: bool = True
    is_reduction: bool = False
    takes_text: bool = False


def _make_arity(count: int) -> range:
    return range(count, count + 1)


def _define_float_function(
    function: Callable[..., Array], min_arguments: int = 1, max_arguments: int | None = None
) -> Function:
    return Function(make_float_kernel(function), range(min_arguments, (max_arguments or min_arguments) + 1))


def _define_reduction(kernel: Kernel, argument_count: int = 1, takes_text: bool = False) -> Function:
    return Function(kernel, _make_arity(argument_count), is_elementwise=False, is_reduction=True, takes_text=takes_text)


def _call_special(name: str, *arguments: Array) -> Array:
    import scipy.special  # Slow to import, and few expressions need it.

    return np.asarray(getattr(scipy.special, name)(*arguments))


def _compute_absolute(a: Values) -> Values:
    if a.data.dtype.kind != "i":  # The most negative integer of a type has no positive counterpart in it.
        return Values(np.abs(a.data), a.flags)
    return operators.apply_conditional(Values(a.data < 0), operators.negate_values(a), a)


def _compute_extreme(ufunc: np.ufunc, *operands: Values) -> Values:
    dtype = integers.find_common_type(*(operand.data for operand in operands))
    data = operands[0].data.astype(dtype, copy=False)
    for operand in operands[1:]:
        data = ufunc(data, operand.data.astype(dtype, copy=False))
    return propagate_flags(data, *operands)


def _define_rounding(function: Callable[[Array], Array]) -> Function:
    return Function(lambda a: a if integers.is_integer(a.data) else make_float_kernel(function)(a), _make_arity(1))


def _round_half_away(x: Array) -> Array:
    integer_part = np.trunc(x)
    return np.asarray(integer_part + np.trunc(2 * (x - integer_part)))


def _is_infinite(a: Values) -> Values:
    infinite = np.isinf(a.data) if a.data.dtype.kind == "f" else np.zeros(len(a.data), bool)
    return Values(infinite if a.flags is None else infinite & (a.flags & ~STORED_NAN == 0))


def _is_finite(a: Values) -> Values:
    return Values(np.ones(len(a.data), bool) if a.missing_flags is None else a.missing_flags == 0)


def _is_nan(a: Values) -> Values:
    return Values(~(_is_finite(a).data | _is_infinite(a).data))


def _has_parity(remainder: int, a: Values) -> Values:
    lowest_bit = operators.INFIX["&"](a, Values(np.array([1])))
    return Values(lowest_bit.data == remainder, lowest_bit.flags)


def _contains_substring(text: Values, substring: Values) -> Values:
    if not (text.is_text and substring.is_text):
        raise InputError('strstr() takes two texts, as in strstr(name, "ttH").')
    return propagate_flags(np.strings.find(text.data, substring.data) >= 0, text, substring)


def _compute_gaussian(x: Array, mean: Array | float = 0, sigma: Array | float = 1, norm: Array | float = 0) -> Array:
    height = np.where(sigma == 0, np.nan, np.exp(-0.5 * ((x - mean) / sigma) ** 2))
    return np.where(norm, height / (math.sqrt(2 * math.pi) * sigma), height)


def _compute_breit_wigner(x: Array, mean: Array | float = 0, width: Array | float = 1) -> Array:
    return width / ((x - mean) ** 2 + width**2 / 4) / (2 * math.pi)


def _compute_chi2_probability(chi2: Array, degrees: Array) -> Array:
    degrees = np.trunc(degrees)
    return np.where(degrees > 0, _call_special("chdtrc", degrees, np.where(chi2 < 0, np.nan, chi2)), np.nan)


def _compute_poisson(count: Array, mean: Array) -> Array:
    logarithm = _call_special("xlogy", count, mean) - mean - _call_special("gammaln", count + 1)
    return np.where(count < 0, 0, np.exp(logarithm))


# Each key lists the spellings of one function.
_SPELLINGS: dict[str, Function] = {
    "sin TMath::Sin": _define_float_function(np.sin),
    "cos TMath::Cos": _define_float_function(np.cos),
    "tan TMath::Tan": _define_float_function(np.tan),
    "asin TMath::ASin": _define_float_function(np.arcsin),
    "acos TMath::ACos": _define_float_function(np.arccos),
    "atan TMath::ATan": _define_float_function(np.arctan),
    "atan2 TMath::ATan2": _define_float_function(np.arctan2, 2),
    "sinh TMath::SinH": _define_float_function(np.sinh),
    "cosh TMath::CosH": _define_float_function(np.cosh),
    "tanh TMath::TanH": _define_float_function(np.tanh),
    "asinh TMath::ASinH": _define_float_function(np.arcsinh),
    "acosh TMath::ACosH": _define_float_function(np.arccosh),
    "atanh TMath::ATanH": _define_float_function(np.arctanh),
    "exp TMath::Exp": _define_float_function(np.exp),
    "expm1": _define_float_function(np.expm1),
    "log TMath::Log": _define_float_function(np.log),
    "log10 TMath::Log10": _define_float_function(np.log10),
    "log2 TMath::Log2": _define_float_function(np.log2),
    "log1p": _define_float_function(np.log1p),
    "sqrt TMath::Sqrt": _define_float_function(np.sqrt),
    "cbrt": _define_float_function(np.cbrt),
    "sq TMath::Sq": _define_float_function(np.square),
    "pow TMath::Power": Function(operators.INFIX["^"], _make_arity(2)),
    "hypot TMath::Hypot": _define_float_function(np.hypot, 2),
    "fmod": _define_float_function(np.fmod, 2),
    "abs fabs TMath::Abs": Function(_compute_absolute, _make_arity(1)),
    "sign": _define_float_function(lambda x: np.where(x < 0, -1.0, 1.0)),
    "copysign TMath::Sign": _define_float_function(np.copysign, 2),
    "min fmin TMath::Min": Function(partial(_compute_extreme, np.minimum), range(2, MAX_ARGUMENTS + 1)),
    "max fmax TMath::Max": Function(partial(_compute_extreme, np.maximum), range(2, MAX_ARGUMENTS + 1)),
    "TMath::Range": _define_float_function(lambda low, high, x: np.clip(x, low, high), 3),
    "floor TMath::Floor TMath::FloorNint": _define_rounding(np.floor),
    "ceil TMath::Ceil TMath::CeilNint": _define_rounding(np.ceil),
    "round": _define_rounding(_round_half_away),
    "rint TMath::Nint": _define_rounding(np.rint),
    "int trunc": _define_rounding(np.trunc),
    "double": _define_float_function(lambda x: x),
    "float": _define_float_function(lambda x: x.astype(np.float32)),
    "bool": Function(Values.to_condition, _make_arity(1)),
    "TMath::Even": Function(partial(_has_parity, 0), _make_arity(1)),
    "TMath::Odd": Function(partial(_has_parity, 1), _make_arity(1)),
    "isnan TMath::IsNaN": Function(_is_nan, _make_arity(1)),
    "isinf": Function(_is_infinite, _make_arity(1)),
    "isfinite TMath::Finite": Function(_is_finite, _make_arity(1)),
    "erf TMath::Erf": _define_float_function(partial(_call_special, "erf")),
    "erfc TMath::Erfc": _define_float_function(partial(_call_special, "erfc")),
    "TMath::ErfInverse": _define_float_function(partial(_call_special, "erfinv")),
    "TMath::ErfcInverse": _define_float_function(partial(_call_special, "erfcinv")),
    "TMath::Freq": _define_float_function(partial(_call_special, "ndtr")),
    "TMath::NormQuantile": _define_float_function(partial(_call_special, "ndtri")),
    "tgamma TMath::Gamma": _define_float_function(partial(_call_special, "gamma")),
    "lgamma TMath::LnGamma": _define_float_function(partial(_call_special, "gammaln")),
    "TMath::Factorial": _define_float_function(lambda n: _call_special("gamma", np.trunc(n) + 1)),
    "TMath::Gaus": _define_float_function(_compute_gaussian, 1, 4),
    "TMath::BreitWigner": _define_float_function(_compute_breit_wigner, 1, 3),
    "TMath::Poisson": _define_float_function(_compute_poisson, 2),
    "TMath::Prob": _define_float_function(_compute_chi2_probability, 2),
    "strstr": Function(_contains_substring, _make_arity(2), takes_text=True),
    "TVector2::Phi_mpi_pi": _define_float_function(kinematics.wrap_angle),
    "TVector2::Phi_0_2pi": _define_float_function(lambda angle: angle % (2 * np.pi)),
    "deltaPhi": _define_float_function(lambda phi1, phi2: kinematics.wrap_angle(phi1 - phi2), 2),
    "deltaR": _define_float_function(kinematics.compute_delta_r, 4),
    # ROOT::VecOps has the other sign, and another order of arguments.
    "DeltaPhi": _define_float_function(lambda phi1, phi2: kinematics.wrap_angle(phi2 - phi1), 2),
    "DeltaR": _define_float_function(
        lambda eta1, eta2, phi1, phi2: kinematics.compute_delta_r(eta1, phi1, eta2, phi2), 4
    ),
    "mass invariantMass InvariantMass": Function(
        kinematics.compute_invariant_mass, range(4, MAX_ARGUMENTS + 1, 4), is_elementwise=False
    ),
    "InvariantMasses": _define_float_function(kinematics.compute_mass_of_sum, 8),
    "concat Concatenate": Function(lists.concatenate_lists, range(2, MAX_ARGUMENTS + 1), is_elementwise=False),
    "order": Function(lists.argsort_descending, _make_arity(1), is_elementwise=False),
    "Alt$": Function(lists.apply_alternative, _make_arity(2), is_elementwise=False, takes_text=True),
    "Length$": _define_reduction(lists.count_elements, takes_text=True),
    "Sum$": _define_reduction(lists.sum_elements),
    "Min$": _define_reduction(partial(lists.find_extreme, np.minimum)),
    "Max$": _define_reduction(partial(lists.find_extreme, np.maximum)),
    "MinIf$": _define_reduction(partial(lists.find_extreme, np.minimum), 2),
    "MaxIf$": _define_reduction(partial(lists.find_extreme, np.maximum), 2),
}

NAMED_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}
"""The functions that users call by name."""

FUNCTIONS = {
    **NAMED_FUNCTIONS,
    **{
        symbol: Function(kernel, _make_arity(2), takes_text=symbol in ("==", "!="))
        for symbol, kernel in operators.INFIX.items()
    },
    **{f"{symbol}x": Function(kernel, _make_arity(1)) for symbol, kernel in operators.PREFIX.items()},
    "?": Function(operators.apply_conditional, _make_arity(3), takes_text=True),
    "x.size": Function(
        partial(lists.get_sizes, outermost=False), _make_arity(1), is_elementwise=False, takes_text=True
    ),
    "@x.size": Function(
        partial(lists.get_sizes, outermost=True), _make_arity(1), is_elementwise=False, takes_text=True
    ),
}
"""The named functions, and the operators and methods."""

CONSTANTS: dict[str, bool | float] = {
    "true": True,
    "kTRUE": True,
    "True": True,
    "false": False,
    "kFALSE": False,
    "False": False,
    "pi": math.pi,
    "M_PI": math.pi,
}

CONSTANT_CALLS = {
    "TMath::Pi": math.pi,
    "TMath::TwoPi": 2 * math.pi,
    "TMath::PiOver2": math.pi / 2,
    "TMath::PiOver4": math.pi / 4,
    "TMath::InvPi": 1 / math.pi,
    "TMath::DegToRad": math.pi / 180,
    "TMath::RadToDeg": 180 / math.pi,
    "TMath::E": math.e,
    "TMath::Sqrt2": math.sqrt(2),
    "TMath::Ln10": math.log(10),
    "TMath::LogE": math.log10(math.e),
    "TMath::C": 299_792_458.0,
}
