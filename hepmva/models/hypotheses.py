"""Fixing the hypothesis of a parameterised model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

from hepmva.utils.errors import InputError, warn
from hepmva.utils.hypotheses import Hypothesis, append_hypothesis, get_input_name

if TYPE_CHECKING:
    from hepmva.models.model import Model


def _check_hypothesis(model: Model, hypothesis: Hypothesis) -> None:
    parameters = model.input_spec.parameters
    if not parameters:
        raise InputError(f"the model '{model.name}' is not parameterised. Remove the hypothesis.")
    if not hasattr(hypothesis, "keys") or hypothesis.keys() != parameters.keys():
        raise InputError(
            f"the model '{model.name}' needs a value for exactly these parameters: {', '.join(parameters)}. "
            f"Got {hypothesis!r}."
        )
    for name, (low, high) in parameters.items():
        value = hypothesis[name]
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"the parameter '{name}' must be a finite number, not {value!r}.")
        if not low <= value <= high:
            warn(
                f"{model.name}: {name}={value:g} is outside the trained range, {low:g} to {high:g}, "
                "so its scores are an extrapolation."
            )


def fix_hypothesis(model: Model, hypothesis: Hypothesis) -> Model:
    """Return the parameterised `model` with constant inputs for `hypothesis`, and with that in its name."""
    _check_hypothesis(model, hypothesis)
    constants = {get_input_name(name): repr(float(value)) for name, value in hypothesis.items()}
    variables = tuple(
        variable.model_copy(update={"expr": constants.get(variable.name, variable.expr)})
        for variable in model.input_spec.variables
    )
    input_spec = model.input_spec.model_copy(update={"variables": variables, "parameters": {}})
    return replace(model, name=append_hypothesis(model.name, hypothesis), input_spec=input_spec)


def expand_hypotheses(models: Sequence[Model], hypotheses: Sequence[Hypothesis]) -> list[Model]:
    """Replace each parameterised one of `models` by a model for each of `hypotheses`."""
    if hypotheses and not any(model.input_spec.parameters for model in models):
        raise InputError("no model is parameterised. Remove the hypothesis.")
    expanded: dict[str, Model] = {}
    for model in models:
        if not hypotheses:
            model.input_spec.require_no_parameters()
        variants = [fix_hypothesis(model, item) for item in hypotheses] if model.input_spec.parameters else [model]
        expanded |= {variant.name: variant for variant in variants}
    return list(expanded.values())
