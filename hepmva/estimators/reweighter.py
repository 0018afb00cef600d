"""`Reweighter`: weights that match one sample to another, on arrays."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from hepmva.data.variables import Variable
from hepmva.methods.reweighting import fitting
from hepmva.models.input_spec import InputSpec
from hepmva.models.reweighter import build_reweighter_model
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats, Keys, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.options import validate_options


def _hash_rows(x: Matrix) -> Keys:
    keys = np.zeros(len(x), np.uint64)
    for column in x.T:
        keys = hashing.hash_integers(keys ^ column.view(np.uint32), "row")
    return keys


def _check_weights(name: str, weight: ArrayLike | None, row_count: int) -> Floats:
    if weight is None:
        return np.ones(row_count)
    values: Floats = check_array(weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if values.shape != (row_count,):
        raise InputError(f"{name} has the shape {values.shape}, and there are {row_count} events. Give one per event.")
    return values


class Reweighter(BaseEstimator):  # type: ignore[misc]
    """Weights that make the distribution of an original sample match that of a target.

    Args:
        max_factor: The upper limit of the weight factors, whose mean is 1. The default is 50, or the square root of
            the effective event count if that is smaller.
        seed: The random seed.
    """

    def __init__(self, max_factor: float | None = None, seed: int = 1) -> None:
        self.max_factor, self.seed = max_factor, seed

    def _check_variables(self, x: Any, reset: bool = False) -> Matrix:
        if np.ndim(x) == 1:
            x = np.asarray(x)[:, None]
        matrix = validate_data(self, x, reset=reset, dtype=np.float32, order="C", ensure_all_finite=False)
        return np.where(np.isfinite(matrix), matrix, np.float32(np.nan))

    def fit(
        self,
        original: Any,
        target: Any,
        original_weight: ArrayLike | None = None,
        target_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the ratio of the target's density to the original's.

        Args:
            original: The events to reweight: a DataFrame, or an array of shape (events, variables) or (events,).
            target: The events to match, with the same variables.
            original_weight: The signed weights of `original`. The default is 1.
            target_weight: The signed weights of `target`, such as sWeights. The default is 1.

        Returns:
            The fitted reweighter.
        """
        options = validate_options(fitting.ReweightingOptions, {"max_factor": self.max_factor}, "Reweighter")
        samples = []
        for name, values, weight in (("original", original, original_weight), ("target", target, target_weight)):
            x = self._check_variables(values, reset=name == "original")
            key = hashing.hash_integers(np.arange(len(x)), self.seed)
            samples.append(fitting.WeightedEvents(x, _check_weights(f"{name}_weight", weight, len(x)), key))
        events = samples[0]
        self.log_ratio_ = fitting.fit_log_ratio(events, samples[1], self.seed)
        # Equal rows in several folds, as of discrete variables, cannot be told apart and use the mean of the folds.
        fold = fitting.assign_reweighting_folds(events.key)
        self._row_hashes, first_rows, inverse = np.unique(_hash_rows(events.x), return_index=True, return_inverse=True)
        self._row_folds = np.append(fold[first_rows], -1)
        self._row_folds[inverse[fold != self._row_folds[inverse]]] = -1
        log_ratio = self.log_ratio_.predict(events.x, self._row_folds[inverse])
        self.lookup_ = fitting.fit_factor_lookup(log_ratio, events.weight, options)
        return self

    def predict_weights(self, x: Any, original_weight: ArrayLike | None = None) -> Floats:
        """Return the new weights. An event of the fitted original sample gets its out-of-fold value.

        Args:
            x: Events of the original's kind, in the format of `fit`.
            original_weight: Their current weights. The default is 1, which returns the factors.

        Returns:
            `original_weight` times each event's factor. The factors preserve the yield of the fitted sample.
        """
        check_is_fitted(self, "lookup_")
        matrix = self._check_variables(x)
        fold = self._row_folds[hashing.find_indices(_hash_rows(matrix), self._row_hashes)]
        factors = fitting.compute_factors(self.lookup_, self.log_ratio_.predict(matrix, fold))
        return factors * _check_weights("original_weight", original_weight, len(matrix))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file whose prediction is the factor of new events.

        Args:
            path: The output file. Its inputs are the DataFrame's column names, or x0, x1 and so on.
        """
        check_is_fitted(self, "lookup_")
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        variables = tuple(
            Variable.model_validate({"name": name, "expr": name if name.isidentifier() else f"`{name}`"})
            for name in names
        )
        predictor = fitting.build_factor_predictor(self.log_ratio_, self.lookup_)
        build_reweighter_model("reweight", self.get_params(), InputSpec(variables=variables), predictor).save(path)
