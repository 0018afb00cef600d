"""Counts of the rows whose score is a placeholder, or depends on a missing value unseen in training."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hepmva.predictors.base import Predictor
from hepmva.predictors.responses import Guarded, Router
from hepmva.utils.arrays import Bools, Floats, Matrix, count_true

if TYPE_CHECKING:
    from hepmva.models.model import Model


def _find_router(predictor: Predictor | None) -> Router | None:
    """Return the Router of a TMVA Category model, inside the forms that wrap it."""
    while predictor is not None and not isinstance(predictor, Router):
        predictor = getattr(predictor, "predictor", None)
    return predictor


def _find_problems(model: Model, x: Matrix, scores: Floats) -> dict[str, Bools]:
    """Return the mask of affected rows for each problem description."""
    guard, masks = model.predictors[0], {}
    flag_columns: list[int] = []
    if isinstance(guard, Router):
        flag_columns = guard.flag_columns.tolist()
        matches = (x[:, flag_columns] > 0.5).sum(axis=1)
        default = "a score of almost 0" if model.task == "binary" else "a placeholder score"
        masks[f"are in no category ({', '.join(guard.names)}) and get {default}"] = matches == 0
        masks["are in several categories and are scored by the first"] = matches > 1
    if isinstance(guard, Guarded):
        placeholder = "NaN" if guard.missing is None else f"{guard.missing:g}"
        first_output = scores if scores.ndim == 1 else scores[:, 0]
        is_unexplained = np.isnan(first_output) | (first_output == guard.missing)
        for name, is_missing in zip(model.variables, np.isnan(x).T, strict=True):
            masks[f"lack the variable '{name}' and get the score {placeholder}"] = is_missing
        is_complete = ~np.isnan(x).any(axis=1)
        if router := _find_router(guard):
            matches = (x[:, router.flag_columns] > 0.5).sum(axis=1)
            default = "NaN" if router.otherwise is None else f"{router.otherwise:g}"
            masks[f"are in no TMVA category and get the score {default}"] = is_complete & (matches == 0)
            masks[f"are in several TMVA categories and get the score {placeholder}"] = is_complete & (matches > 1)
            is_unexplained &= matches == 1
        masks[f"have no finite response and get the score {placeholder}"] = is_unexplained & is_complete
    elif model.test_vectors and np.isnan(x.min(initial=0.0)):
        for index in np.setdiff1d(np.flatnonzero(~model.test_vectors.seen_missing), np.array(flag_columns, np.intp)):
            description = f"lack the variable '{model.variables[index]}', which was never missing in training"
            masks[f"{description}, so their scores are unreliable"] = np.isnan(x[:, index])
    return masks


@dataclass
class InputProblems:
    """Counts accumulated over the chunks of one input."""

    row_count: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def add_rows(self, model: Model, x: Matrix, scores: Floats, mask: Bools | None = None) -> None:
        """Count the problems of one chunk.

        Args:
            model: The model that scored the rows.
            x: Its variables, with NaN for missing values.
            scores: The rows' scores.
            mask: The rows to count, or None for all.
        """
        self.row_count += len(x) if mask is None else count_true(mask)
        for description, is_affected in _find_problems(model, x, scores).items():
            self.counts[description] += count_true(is_affected if mask is None else is_affected & mask)

    def format_messages(self, subject: str = "events") -> list[str]:
        """Return one sentence for each problem that occurred. `subject` names what was counted."""
        return [
            f"{row_count:,} of {self.row_count:,} {subject} {description}."
            for description, row_count in self.counts.items()
            if row_count
        ]
