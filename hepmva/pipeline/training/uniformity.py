"""What the evaluation needs to know about a method's `uniform_in`."""

from typing import Any

from hepmva.config.baselines import find_baseline_method
from hepmva.config.extra_inputs import resolve_extra_inputs
from hepmva.config.schema import Config
from hepmva.data.extra_inputs import ExtraInput
from hepmva.utils.names import make_identifier


def describe_uniformity(config: Config, method: str) -> dict[str, Any]:
    """Return the fields of `TrainedMethod` that describe the `uniform_in` of `method` in `config`."""
    learner = config.learners[method]
    if not learner.uniform_in:
        return {}
    column_names = resolve_extra_inputs(config, method).column_names
    return {
        "uniform_in": {
            column_names.get(ExtraInput(name), (make_identifier(name),))[0]: class_name
            for name, class_name in learner.uniform_in.items()
        },
        "is_quantile": learner.uniformity == "quantile",
        "baseline_method": find_baseline_method(config, method, "uniform_in"),
    }
