"""Estimators that combine fits of other methods."""

from typing import Any, Self

from sklearn.base import clone

from hepmva.estimators.base import Classifier, LearnerEstimator, Regressor
from hepmva.methods.ensemble.bagging import BaggingLearner
from hepmva.methods.ensemble.stack import StackLearner
from hepmva.methods.parsing import parse_learner


class _BaggingEstimator(LearnerEstimator):
    method: Any

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name.

        Args:
            **params: The new values. `method__name` sets the option `name` of the bagged method.

        Returns:
            This estimator.
        """
        nested_names = [name for name in params if name.startswith("method__")]
        nested_params = {name.removeprefix("method__"): params.pop(name) for name in nested_names}
        super().set_params(**params)
        if nested_params and isinstance(self.method, LearnerEstimator):
            self.method = clone(self.method).set_params(**nested_params)
        elif nested_params:
            self.method = parse_learner(self.method).with_options(nested_params)
        return self


class Bagging(_BaggingEstimator, Classifier):
    """The mean of many fits of one classifier. `method` may be a type, a dict or an estimator."""

    learner = BaggingLearner


class BaggingRegressor(_BaggingEstimator, Regressor):
    """The mean of many fits of one regressor. `method` may be a type, a dict or an estimator."""

    learner = BaggingLearner


class Stack(Classifier):
    """A weighted sum of classifiers. `methods` may hold types, dicts and estimators."""

    learner = StackLearner


class StackRegressor(Regressor):
    """A weighted sum of regressors. `methods` may hold types, dicts and estimators."""

    learner = StackLearner
