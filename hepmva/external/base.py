"""The result and the errors that all readers share."""

from dataclasses import dataclass

from hepmva.predictors.base import Predictor
from hepmva.predictors.links import Link
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import Task

MAX_FEATURES = 100_000


@dataclass(frozen=True, eq=False)
class ExternalModel:
    """The contents of another library's model file."""

    library: str
    predictor: Predictor
    link: Link
    task: Task | None
    """None for a single output that may be either a score or a regression's prediction."""
    feature_names: tuple[str, ...]
    """The features' names in the file or, unless `has_names`, the library's placeholders."""
    has_names: bool
    output_count: int = 1
    missing: tuple[float, ...] = ()
    """The values that mean missing in every feature."""


def make_unsupported_error(feature: str, remedy: str) -> InputError:
    """Return the error that the model uses `feature`, followed by `remedy`."""
    return InputError(f"it uses {feature}, which is not supported. {remedy}")


def generate_placeholders(prefix: str, feature_count: int) -> tuple[str, ...]:
    """Return `feature_count` numbered names that start with `prefix`."""
    if not 0 < feature_count <= MAX_FEATURES:
        raise InputError(f"it has {feature_count} features, and must have from 1 to {MAX_FEATURES:,}.")
    return tuple(f"{prefix}{index}" for index in range(feature_count))
