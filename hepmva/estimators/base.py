"""Input validation, fitting and prediction, shared by all classifiers and regressors."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn import exceptions
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d

from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.features import Features
from hepmva.data.training_set import TrainingSet
from hepmva.estimators.parameters import LearnerParameters
from hepmva.methods import fitting
from hepmva.predictors.base import Predictor
from hepmva.predictors.links import logit_to_score, softmax
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Floats, Matrix, as_matrix
from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.tasks import MAX_CLASSES


class NotFittedError(InputError, exceptions.NotFittedError):  # type: ignore[misc]
    """A prediction was requested before `fit`. Both hepmva's and scikit-learn's error class catch it."""


class LearnerEstimator(LearnerParameters):
    """An estimator that fits its learner to arrays.

    Attributes:
        predictor_: The fitted predictor.
        diagnostics_: The notes, training curves and other records of the fit.
        n_features_in_: The number of ordinary variables in the fit.
        feature_names_in_: Their names, if the fit was given a DataFrame.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def _limit_threads(self) -> AbstractContextManager[None]:
        if self.threads is not None and not (isinstance(self.threads, int | np.integer) and self.threads >= 0):
            raise InputError(
                f"{type(self).__name__}: threads: expected a positive integer, or None for all available "
                f"CPUs, but got {self.threads!r}."
            )
        return threads.limit_threads(self.threads)

    def _get_table(self, X: Any) -> Any:
        """Return the part of `X` that holds ordinary variables."""
        return X

    def _convert_features(self, X: Any, is_fitted: bool) -> Features:
        table = self._get_table(X)
        return Features(self._select_fitted_columns(table) if is_fitted else _convert_table(table))

    def _select_fitted_columns(self, table: Any) -> Matrix:
        """Return the columns that the fit used: by name if both tables have names, otherwise by index."""
        if hasattr(table, "columns") and hasattr(self, "feature_names_in_"):
            for name in self.feature_names_in_:
                if name not in table.columns:
                    suggestion = suggest_name(str(name), map(str, table.columns))
                    raise InputError(f"X has no column '{name}'. {suggestion}")
            table = table[list(self.feature_names_in_)]
        x = _convert_table(table)
        if x.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return x

    def _create_training_set(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, target_dtype: DTypeLike | None = None
    ) -> TrainingSet:
        features = self._convert_features(X, is_fitted=False)
        row_count = len(features.x)
        target = _convert_column(y, "y", row_count, target_dtype)
        sample_weight = np.ones(row_count) if sample_weight is None else sample_weight
        weight = _convert_column(sample_weight, "sample_weight", row_count, np.float64)
        if not weight.any():
            raise InputError("X must have at least one row whose sample_weight is not zero.")
        # Rows of weight zero are not counted, so that they cannot change the others' validation split.
        key = hashing.hash_integers(np.cumsum(weight != 0), self.seed)
        names = tuple(map(str, getattr(self._get_table(X), "columns", ())))
        return TrainingSet(
            features.x, target, weight, key, names=names, expressions=names, structures=features.structures
        )

    def _fit_learner(self, X: Any, training_set: TrainingSet) -> None:
        learner = self.as_learner()
        training_set = _reserve_auxiliary_columns(
            fitting.add_default_names(training_set), learner.get_auxiliary_names()
        )
        with self._limit_threads():
            result = fitting.fit_learner(learner, training_set, self.seed)
        self.predictor_, self.diagnostics_ = result.predictor, result.diagnostics
        self.n_features_in_ = training_set.x.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(table := self._get_table(X), "columns"):
            self.feature_names_in_ = np.asarray(table.columns, dtype=object)

    def _get_predictor(self) -> Predictor:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet. Call fit first.")
        return self.predictor_

    def _predict_raw(self, X: Any) -> Floats:
        with self._limit_threads():
            return self._get_predictor().predict_raw_features(self._convert_features(X, is_fitted=True))


class Classifier(ClassifierMixin, LearnerEstimator):  # type: ignore[misc]
    """A classifier. Training balances the classes, so `predict_proba` assumes equal priors.

    Attributes:
        classes_: The sorted labels. Of two labels, the greater is the signal.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = "multiclass" in self.learner.tasks
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Args:
            X: The training events, of shape (events, variables). NaN and infinities are missing values.
            y: The class label of each event.
            sample_weight: The weight of each event, which may be negative. The default is 1.

        Returns:
            This estimator.
        """
        training_set = self._create_training_set(X, y, sample_weight)
        classes, class_indices = np.unique(training_set.target, return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"y has {len(classes)} class label(s), but must have from 2 to {MAX_CLASSES}. "
                "A continuous target needs a regressor."
            )
        training_set = replace(training_set, target=class_indices.astype(np.int8))
        if len(classes) > 2:
            if "multiclass" not in self.learner.tasks:
                raise InputError(
                    f"y has {len(classes)} class labels, too many for {type(self).__name__}. "
                    "Only binary classification is supported."
                )
            training_set = replace(training_set, task="multiclass", classes=tuple(map(str, classes)))
        self._fit_learner(X, training_set)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Estimate log likelihoods.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            For two classes, each event's log likelihood ratio of signal to background. Otherwise the log
            likelihoods up to a constant per event, of shape (events, classes).
        """
        raw = self._predict_raw(X)
        return raw[:, 0] if len(self.classes_) == 2 else raw

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Estimate class probabilities for equal priors.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            An array of shape (events, classes), in the order of `classes_`.
        """
        raw = self._predict_raw(X)
        if len(self.classes_) > 2:
            return softmax(raw)
        score = logit_to_score(raw[:, 0])
        return np.column_stack((1.0 - score, score))

    def predict(self, X: ArrayLike) -> Array:
        """Predict class labels.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            The label of each event's most probable class.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class DensityClassifier(Classifier):
    """A classifier that models the probability density of each class."""

    def log_density(self, X: ArrayLike) -> Floats:
        """Evaluate the logarithm of each class's density.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            An array of shape (events, classes), in the order of `classes_`.
        """
        with self._limit_threads():
            return self._get_predictor().log_density(self._select_fitted_columns(X))

    def density(self, X: ArrayLike) -> Floats:
        """Evaluate each class's density.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            An array of shape (events, classes), in the order of `classes_`.
        """
        return np.exp(self.log_density(X))


class Regressor(RegressorMixin, LearnerEstimator):  # type: ignore[misc]
    """A regressor for one continuous target."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the regressor.

        Args:
            X: The training events, of shape (events, variables). NaN and infinities are missing values.
            y: The finite target value of each event.
            sample_weight: The weight of each event, which may be negative. The default is 1.

        Returns:
            This estimator.
        """
        training_set = self._create_training_set(X, y, sample_weight, np.float64)
        self._fit_learner(X, replace(training_set, task="regression", classes=()))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Predict the target.

        Args:
            X: The events, in the same format as for `fit`.

        Returns:
            One value per event.
        """
        return self._predict_raw(X)[:, 0]


def _reserve_auxiliary_columns(data: TrainingSet, names: tuple[str, ...]) -> TrainingSet:
    """Make the columns `names` of `data.x` auxiliary, so that the loss reads them and the model does not."""
    auxiliary = {name: data.x[:, data.find_columns(ExtraInput(name))[0]].astype(np.float64) for name in names}
    return replace(data, auxiliary=auxiliary, reserved_names=names)


def _convert_table(table: Any) -> Matrix:
    try:
        with np.errstate(over="ignore"):
            x = check_array(table, dtype=np.float32, order="C", ensure_all_finite=False, ensure_min_samples=0)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers in the shape (events, variables). {error}") from error
    return as_matrix(x)


def _convert_column(values: ArrayLike, name: str, row_count: int, dtype: DTypeLike | None) -> Array:
    requirement = f"{name} must hold one value for each of the {row_count} rows of X"
    try:
        column: Array = column_or_1d(np.asarray(values, dtype), input_name=name, warn=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{requirement}: {error}") from error
    if len(column) != row_count:
        raise InputError(f"{requirement}, but holds {len(column)}.")
    if column.dtype.kind == "f" and not np.isfinite(column).all():
        raise InputError(f"{name} is not finite in row {np.argmin(np.isfinite(column))}.")
    return column
