"""Resolving the inputs that methods request in addition to the config's variables."""

from collections.abc import Mapping
from dataclasses import dataclass

from hepmva.config.auxiliary_columns import list_learner_variants
from hepmva.config.hypotheses import get_parameter_ranges, list_trained_hypotheses
from hepmva.config.samples import SampleOptions
from hepmva.config.schema import Config
from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.variables import Variable
from hepmva.utils.hypotheses import get_input_name
from hepmva.utils.options import validate_options


@dataclass(frozen=True)
class MethodInputs:
    """The extra inputs of one method."""

    variables: tuple[Variable, ...]
    """The inputs that follow the config's variables in the model."""
    column_names: Mapping[ExtraInput, tuple[str, ...]]
    """The columns that each request resolves to, which may be among the config's variables."""


def _resolve_request(config: Config, request: ExtraInput) -> tuple[Variable, ...]:
    if request.kind == "hypothesis":
        return tuple(Variable.model_validate(get_input_name(name)) for name in get_parameter_ranges(config))
    if request.kind == "cut":
        return (Variable.model_validate({"name": request.name, "expr": f"({request.text}) != 0"}),)
    declared = (*config.variables, *config.spectators)
    for key in ("name", "branch", "expr"):
        if matches := [variable for variable in declared if getattr(variable, key) == request.text]:
            return (matches[0],)
    return (validate_options(Variable, request.text, f"'{request.text}'"),)


def resolve_extra_inputs(config: Config, method: str) -> MethodInputs:
    """Resolve the requests of a method, with its own options, a fold's or a tuning range's.

    Args:
        config: The config.
        method: A key of `config.learners`.

    Returns:
        The additional variables, and the columns of each request.
    """
    by_branch, column_names = {variable.branch: variable for variable in config.variables}, {}
    for learner in list_learner_variants(config, method):
        for request in learner.get_extra_inputs():
            names = []
            for variable in _resolve_request(config, request):
                unique = variable
                while by_branch.setdefault(unique.branch, unique) != unique:
                    unique = unique.model_copy(update={"name": f"{unique.branch}_2"})
                names.append(unique.branch)
            column_names[request] = tuple(names)
    return MethodInputs(tuple(by_branch.values())[len(config.variables) :], column_names)


def list_extra_inputs(config: Config, method: str) -> tuple[Variable, ...]:
    """Return the inputs that the model of `method` has after the variables of `config`."""
    return resolve_extra_inputs(config, method).variables


def collect_extra_inputs(config: Config) -> dict[tuple[str, str, str], Variable]:
    """Return each distinct extra input of `config`, under a key path that names the first method to use it."""
    paths: dict[Variable, tuple[str, str, str]] = {}
    for method in config.learners:
        for variable in list_extra_inputs(config, method):
            paths.setdefault(variable, ("methods", method, variable.name))
    return {path: variable for variable, path in paths.items()}


def get_sample_expression(config: Config, sample: SampleOptions, variable: Variable) -> str | None:
    """Return the expression that gives the extra input `variable` of `config` in `sample`, or None for NaN."""
    for headline in list_trained_hypotheses(config)[:1]:
        for name, value in (sample.hypothesis or headline).items():
            if variable.expr == get_input_name(name):
                return repr(value)
    return variable.expr
