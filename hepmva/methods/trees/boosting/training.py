"""The steps from training events to boosted trees, in order."""

from hepmva.methods.base import FitResult
from hepmva.methods.losses import ExponentialLoss, Loss
from hepmva.methods.trees.boosting.early_stopping import boost_trees
from hepmva.methods.trees.boosting.params import BoostingParams
from hepmva.methods.trees.calibration import calibrate_ensemble, sample_calibration_rows
from hepmva.methods.trees.preparation import PreparedData
from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from hepmva.utils.progress import Progress

_CALIBRATION_EVENT_COUNT = 100_000


def fit_boosted_trees(prepared: PreparedData, params: BoostingParams, loss: Loss, progress: Progress) -> FitResult:
    """Boost trees, calibrate those of AdaBoost, and describe the fit.

    Args:
        prepared: The binned training events.
        params: The options.
        loss: The loss to minimise.
        progress: Called with the completed fraction.

    Returns:
        The ensemble and its diagnostics.
    """
    data = prepared.data
    result = boost_trees(data, prepared.binned, params, loss, progress)
    ensemble = result.ensemble
    if isinstance(loss, ExponentialLoss):
        sample = data.select_rows(sample_calibration_rows(data, _CALIBRATION_EVENT_COUNT))
        ensemble = calibrate_ensemble(ensemble, ensemble.predict_raw(sample.x), sample)
    progress(1.0)
    diagnostics = Diagnostics(
        history=result.history,
        notes=(*_describe_fit(params, result.history, data.output_count), *prepared.notes),
        against_overtraining=_get_overtraining_advice(params),
    )
    return FitResult(prepared.to_target_units(ensemble), diagnostics)


def _describe_fit(params: BoostingParams, history: LossHistory, output_count: int) -> list[str]:
    fits = "One fit" if params.fits == 1 else f"The mean of {params.fits} fits, each"
    trees = "trees" if output_count == 1 else "trees for each class"
    notes = [
        f"{fits} of {history.kept} {trees}, with max_depth {params.max_depth}, learning_rate "
        f"{params.learning_rate:.3g} and min_leaf_events {params.min_leaf_events:.3g}."
    ]
    if params.early_stopping and not history.validation:
        notes.append("There were too few events for a validation set, so early stopping was not used.")
    elif params.early_stopping and history.kept == params.trees:
        notes.append("The validation loss was still falling at the last tree: more trees may do better.")
    return notes


def _get_overtraining_advice(params: BoostingParams) -> str:
    first = "Lower" if params.early_stopping else "Set early_stopping: true, lower"
    return f"{first} max_depth or learning_rate, or raise min_leaf_events."
