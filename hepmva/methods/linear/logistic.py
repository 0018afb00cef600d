"""Logistic regression, with ridge and lasso penalties."""

from typing import ClassVar, Literal, override

from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.linear.base import DesignMatrix
from hepmva.methods.losses import Loss, LossData, get_default_loss
from hepmva.methods.negative_weight_fitting import fit_with_signed_weights
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events


class LogisticLearner(Learner):
    """A linear log likelihood ratio, fitted by penalised maximum likelihood."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"l2": {"low": 1e-07, "high": 1.0, "log": True}, "l1": [0.0, 0.0001, 0.001, 0.01]}

    type: Literal["logistic"] = "logistic"
    l2: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="Ridge: adds l2 b^2 / 2 to the mean loss for each standardised slope b. "
        "Default: 1 / the effective number of events.",
    )
    l1: float = Field(
        0.0, ge=0, le=1e6, description="Lasso: adds l1 |b| to the mean loss for each standardised slope b."
    )

    def create_loss(self, data: TrainingSet) -> Loss:
        """Return the loss to minimise on `data`."""
        return get_default_loss(data)

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        return fit_with_signed_weights(self._fit_events, data, seed)

    def _fit_events(self, data: TrainingSet) -> FitResult:
        design = DesignMatrix.from_data(data)
        events = LossData(data.target, data.weight, data.auxiliary)
        l2 = 1 / count_effective_events(data.weight) if self.l2 is None else self.l2
        coefficients = design.build_objective(events, self.create_loss(data), l2, self.l1).minimise()
        return design.build_result(coefficients, data, "Raise l2 or l1, or use fewer variables.")
