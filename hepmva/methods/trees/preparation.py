"""The binning, target scaling and weight handling common to all tree methods."""

from dataclasses import dataclass, replace

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.negative_weights import SIGNS_NOTE
from hepmva.methods.regression import RegressingLearner
from hepmva.methods.trees.binning import BinnedEvents, bin_events
from hepmva.methods.trees.boosting.params import estimate_event_weight, sample_rows_by_class
from hepmva.methods.trees.sign_classifier import fit_positive_weights
from hepmva.predictors.trees import TreeEnsemble


@dataclass(frozen=True, eq=False)
class PreparedData:
    """A training set in the form that trees are grown on."""

    data: TrainingSet
    """The weights are positive, and a regression's target is (target - centre) / spread."""
    binned: BinnedEvents
    event_weight: float
    """The weight of one effective event."""
    centre: float
    spread: float
    notes: tuple[str, ...]

    def to_target_units(self, ensemble: TreeEnsemble) -> TreeEnsemble:
        """Return `ensemble` with the standardisation of a regression's target reversed."""
        if self.data.task != "regression":
            return ensemble
        baseline = self.centre + self.spread * ensemble.baseline
        return replace(ensemble, value=self.spread * ensemble.value, baseline=baseline)


def prepare_data(learner: RegressingLearner, data: TrainingSet, max_bins: int, seed: int) -> PreparedData:
    """Bin the variables, standardise a regression's target, and make the weights positive.

    Args:
        learner: Its loss defines the centre and spread of the target.
        data: The training events.
        max_bins: The maximum number of bins per variable.
        seed: The seed of the sign classifier.

    Returns:
        The prepared events.
    """
    samples = sample_rows_by_class(data)
    binned = bin_events(data.x, samples, max_bins)
    is_signed = data.weight.min() < 0
    centre, spread = 0.0, 1.0
    if data.task == "regression":
        centre = learner.estimate_centre(data.target, data.weight)
        spread = learner.estimate_spread(data.target - centre, data.weight) or 1.0
        data = replace(data, target=np.asarray((data.target - centre) / spread))
    if is_signed:
        data = replace(data, weight=fit_positive_weights(data, binned, seed))
    notes = (SIGNS_NOTE,) if is_signed else ()
    return PreparedData(data, binned, estimate_event_weight(data.weight, samples), centre, spread, notes)
