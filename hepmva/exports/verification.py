"""The comparison of an export's scores with the test vectors of its model."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hepmva.models.model import Model
from hepmva.models.verification import get_test_vectors
from hepmva.utils.arrays import Floats, Ints, Matrix
from hepmva.utils.errors import InputError

TOLERANCE = 1e-5
DEEP_TOLERANCE = 1e-4
"""For networks of lists and images, which are exported in float32."""


class NoRuntimeError(Exception):
    """The runtime of an export is not installed. The message names it."""


@dataclass(frozen=True, eq=False)
class RuntimeScores:
    """The scores from an export's runtime, with hepmva's expected scores."""

    runtime: str
    actual: Floats
    expected: Floats
    """Both have the shape (rows, outputs)."""
    tolerance: float = TOLERANCE


def expand_test_vectors(model: Model) -> tuple[Matrix, Ints, Floats]:
    """Return the inputs, event ids and scores of each test vector in each fold of `model`.

    Missing values cycle through NaN, the sentinels and the infinities.
    """
    test_vectors, folds = get_test_vectors(model), len(model.predictors)
    x = test_vectors.x.copy()
    for column, sentinels in zip(x.T, model.sentinels, strict=True):
        missing = np.isnan(column)
        column[missing] = np.resize([np.nan, *sentinels, np.inf, -np.inf], missing.sum())
    # These ids exceed the precision of a double, which detects conversions to floating point.
    ids = (2**55 + np.arange(folds * len(x))) * folds + np.arange(folds).repeat(len(x))
    return np.tile(x, (folds, 1)), ids, np.concatenate(test_vectors.scores)


def run_command(command: Sequence[str | Path], directory: Path) -> str | None:
    """Run `command` in `directory`, and return its error message, or None if it succeeds."""
    name = Path(command[0]).name
    try:
        process = subprocess.run(command, cwd=directory, input="", capture_output=True, text=True, errors="replace")
    except PermissionError as error:
        raise NoRuntimeError(f"permission to run '{command[0]}'") from error
    return f"{name}: {(process.stderr or process.stdout)[-500:].strip()}" if process.returncode else None


def create_verification_error(cause: str) -> InputError:
    """Return the error for an export that failed its check because of `cause`."""
    return InputError(f"the export failed its check, and was not written: {cause}. Try another format.")


def compute_max_difference(model: Model, actual: Floats, expected: Floats) -> float:
    """Return the maximum difference between scores, which is relative for large values.

    Args:
        model: The model. A regression is compared relative to at least its median magnitude.
        actual: The scores of the export.
        expected: hepmva's scores. NaN entries are ignored.
    """
    magnitudes = np.abs(expected[~np.isnan(expected)])
    scale = np.maximum(
        magnitudes, max(1.0, np.median(magnitudes) if model.task == "regression" and len(magnitudes) else 0.0)
    )
    return float((np.abs(actual - expected)[~np.isnan(expected)] / scale).max(initial=0.0))


def verify_scores(model: Model, scores: RuntimeScores) -> str:
    """Return a note that the runtime's `scores` agree with those of `model`, or raise an InputError."""
    actual, expected = scores.actual.astype(np.float64), scores.expected
    if actual.shape != expected.shape or (np.isnan(actual) != np.isnan(expected)).any():
        raise create_verification_error(
            f"in {scores.runtime}, its scores differ from hepmva's in shape or in missing values"
        )
    max_difference = compute_max_difference(model, actual, expected)
    if max_difference > scores.tolerance:
        raise create_verification_error(
            f"in {scores.runtime}, it differs from hepmva by {max_difference:.1e} on a test input"
        )
    return (
        f"Checked with {scores.runtime} on {len(actual)} test inputs: the largest difference is {max_difference:.1g}."
    )
