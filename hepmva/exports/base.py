"""The result type, errors and usage notes that all export formats share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hepmva.data.variables import Variable
from hepmva.models.model import Model
from hepmva.predictors.links import LINEAR_TAIL_LOGIT
from hepmva.utils.errors import InputError
from hepmva.utils.hypotheses import get_input_name

CUT_MARGIN, FLOAT32_CUT_MARGIN = 2e-6, 2e-5
"""The relative rounding error allowed for in a logit: by default, and for a network computed in float32."""


@dataclass(frozen=True)
class Export:
    """The contents of the exported files, with their usage notes."""

    contents: tuple[bytes, ...]
    """One file, or one per fold."""
    notes: tuple[str, ...]
    """Usage instructions."""


def create_unsupported_error(format_name: str, feature: str, remedy: str = "Export it to cpp instead.") -> InputError:
    """Return the error that `format_name` cannot represent `feature`, followed by `remedy`."""
    return InputError(f"{format_name} cannot represent {feature}. {remedy}")


def reject_structures(format_name: str, model: Model) -> None:
    """Raise an InputError that names `format_name` if `model` reads object lists or images."""
    if names := ", ".join(f"'{name}'" for name in model.input_spec.structures):
        raise create_unsupported_error(
            format_name, f"a network that reads lists or images ({names})", "Export it to onnx instead."
        )


def format_variables(variables: Sequence[Variable]) -> str:
    """Return `variables` as text, with the expression of each that differs from its name."""
    return "; ".join(
        variable.name if variable.name == variable.expr else f"{variable.name} := {variable.expr}"
        for variable in variables
    )


def describe_inputs(model: Model) -> list[str]:
    """Return notes on the inputs of `model`, which the caller computes because exports have no expressions."""
    input_spec, notes = model.input_spec, []
    if variable_list := format_variables(input_spec.variables):
        notes.append(f"Its inputs are these variables' values, which you compute, in this order: {variable_list}.")
    notes += (
        f"{get_input_name(name)} is the hypothesis, not a property of the event: pass the {name} to test, the same "
        f"for all events. Scores outside the trained range, {low:g} to {high:g}, are an extrapolation."
        for name, (low, high) in input_spec.parameters.items()
    )
    if input_spec.define:
        notes.append(f"Definitions: {'; '.join(f'{name} := {text}' for name, text in input_spec.define.items())}.")
    if input_spec.per_object:
        notes.append(f"It scores one object of {input_spec.per_object} at a time.")
    if input_spec.cut:
        notes.append(f"It does not apply the training cut, {input_spec.cut}.")
    quantities = [
        *input_spec.variables,
        *(variable for structure in input_spec.structures.values() for variable in structure.quantities.values()),
    ]
    for missing in dict.fromkeys(variable.missing for variable in quantities if variable.missing):
        names = ", ".join(variable.name for variable in quantities if variable.missing == missing)
        values = " or ".join(f"{value:.9g}" for value in missing)
        notes.append(f"{values} means missing in {names}, and in the branches that you compute them from.")
    if model.classes:
        notes.append(f"Its outputs are {', '.join(model.classes)}, in this order.")
    return notes


def compute_response_cut(score: float, margin: float = CUT_MARGIN) -> float:
    """Return the logit of `score`, lowered by the relative `margin` so that events at the cut pass it.

    >>> import numpy as np
    >>> from hepmva.predictors.links import logit_to_score
    >>> round(compute_response_cut(float(logit_to_score(np.array([-40.0]))[0])), 3)
    -40.0
    """
    if not 0 < score < 1:
        return math.copysign(math.inf, score - 0.5)
    logit = math.log(score) - math.log1p(-score)
    if abs(logit) > LINEAR_TAIL_LOGIT:
        logit = math.copysign(LINEAR_TAIL_LOGIT + math.expm1(min(abs(logit) - LINEAR_TAIL_LOGIT, 700)), logit)
    return logit - margin * max(abs(logit), 1)


def describe_working_points(model: Model) -> list[str]:
    """Return one note per working point of `model`."""
    return [f"Working point {label}: score >= {cut!r}" for label, cut in model.working_points]
