"""The link functions, and the forms that compute the response of an imported model."""

from collections.abc import Callable

import numpy as np

from hepmva.exports.onnx.forms import ACTIVATIONS
from hepmva.exports.onnx.graph import Tensor, where, write_form
from hepmva.predictors.links import LINEAR_TAIL_LOGIT, Link
from hepmva.predictors.responses import CentralMean, Guarded, Mapped, Rescaled, RoundedLinear, Router
from hepmva.predictors.transforms import MaskZeros


def _build_softmax(z: Tensor) -> Tensor:
    odds = (z - z.max(1)).apply("Exp")
    return odds / odds.sum(1)


def _compress_logit(logit: Tensor) -> Tensor:
    linear = logit.clip(-LINEAR_TAIL_LOGIT, LINEAR_TAIL_LOGIT)
    return linear + ((logit - linear).apply("Abs") + 1).apply("Log") * logit.apply("Sign")


LINKS: dict[Link, Callable[[Tensor], Tensor]] = {
    "logistic": lambda z: 1 / ((_compress_logit(z) * -1).apply("Exp") + 1),
    "softmax": lambda z: _build_softmax(_compress_logit(z - z.max(1))),
    "identity": lambda z: z,
}
_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = ACTIVATIONS | {
    "abs": lambda z: z.apply("Abs"),
    "clip": lambda z: z.clip(-1.0, 1.0),
    "exp": lambda z: z.apply("Exp"),
    "gaussian": lambda z: (z * z * -0.5).apply("Exp"),
    "softmax": _build_softmax,
    "square": lambda z: z * z,
}


@write_form.register
def _write_mask_zeros(form: MaskZeros, x: Tensor) -> Tensor:
    return where(x.apply("Abs").compare("LessOrEqual", form.limits.astype(np.float32)), np.array(np.nan, np.float32), x)


@write_form.register
def _write_mapped(form: Mapped, x: Tensor) -> Tensor:
    values = _FUNCTIONS[form.function](write_form(form.predictor, x))
    return values if form.weights is None or form.biases is None else values @ form.weights + form.biases


@write_form.register
def _write_rescaled(form: Rescaled, x: Tensor) -> Tensor:
    values = write_form(form.predictor, x).cast(np.float32)
    for step in form.steps:
        values = write_form(step, values)
    return values.to_float64()


@write_form.register
def _write_rounded_linear(form: RoundedLinear, x: Tensor) -> Tensor:
    values, total = x.to_float64(), x.graph.constant(form.biases.astype(np.float32))
    for column, weights in enumerate(form.weights):
        total = (total.to_float64() + values.take(np.array([column]), axis=1) * weights).cast(np.float32)
    return total.to_float64()


@write_form.register
def _write_central_mean(form: CentralMean, x: Tensor) -> Tensor:
    count = len(form.weights)
    values, order = write_form(form.predictor, x).find_smallest(count)
    is_above_median: Tensor = (
        order.index_into(form.weights).apply("CumSum", np.array(1)) > form.weights.cumsum()[-1] / 2
    )
    median = is_above_median.cast(np.int32).apply("ArgMax", dtype=np.int64, axis=1)
    is_central = ((median - np.arange(count)).apply("Abs") <= count // 6).to_float64()
    return (values * is_central).sum(1) / is_central.sum(1)


@write_form.register
def _write_router(form: Router, x: Tensor) -> Tensor:
    flags = form.flag_columns
    values = x.graph.constant(np.nan if form.otherwise is None else form.otherwise)
    for predictor, flag in zip(form.predictors[::-1], flags[::-1, None], strict=True):
        values = where(x.take(flag, axis=1) > 0.5, write_form(predictor, x), values)
    return values if form.names else where((x.take(flags, axis=1) > 0.5).to_float64().sum(1) > 1, np.nan, values)


@write_form.register
def _write_guarded(form: Guarded, x: Tensor) -> Tensor:
    missing = x.is_nan()
    values = write_form(form.predictor, where(missing, 0.0, x))
    is_invalid = missing.any(1) | (values.is_nan() | values.compare("IsInf")).any(1)
    return where(is_invalid, np.nan if form.missing is None else form.missing, values)
