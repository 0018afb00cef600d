"""The declarations of the auxiliary columns: optional per-row values that a config key asks for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from hepmva.config.reweighting import get_requests
from hepmva.config.samples import SampleOptions
from hepmva.config.schema import Config
from hepmva.config.signal_region import get_region_cut
from hepmva.methods.base import Learner
from hepmva.utils.errors import InputError
from hepmva.utils.names import BY_SCORE, CANDIDATE_RANK, REGION_FACTOR, REWEIGHT_FACTOR, SIDEBAND_VARIABLE, TARGET
from hepmva.utils.options import KeyPath


@dataclass(frozen=True)
class AuxiliaryColumn:
    """How one column is filled. It is 0 in the rows of samples that have no expression for it.

    Attributes:
        key: The config key that errors name. ("samples", KEY) is a key of each sample.
        get_expression: Returns a sample's expression, or None if the column does not apply to the sample.
        rule: "number" is a finite float64. "weight" is also multiplied by the tree weight and the sample's
            normalisation. "target" is a number without the target's sentinels. "event_cut" is one bool
            for each event. "cut" is one bool for each row.
            "window" is a bool that is true where the value is missing.
        is_saved: Whether scores.root has a branch of the column's name.
    """

    key: KeyPath
    get_expression: Callable[[Config, SampleOptions], str | None]
    rule: Literal["number", "weight", "target", "cut", "event_cut", "window"] = "number"
    is_saved: bool = False

    def get_key_path(self, sample_name: str) -> KeyPath:
        """Return the path of the config key that holds the expression of the sample `sample_name`."""
        return ("samples", sample_name, *self.key[1:]) if self.key[0] == "samples" else self.key


AUXILIARY_COLUMNS = {
    TARGET: AuxiliaryColumn(
        ("target",), lambda config, _: config.target.expr if config.target else None, "target", is_saved=True
    ),
    "train_weight": AuxiliaryColumn(
        ("samples", "train_weight"),
        lambda _, sample: sample.train_weight if sample.is_used_in_training else None,
        "weight",
    ),
    "passes_test": AuxiliaryColumn(
        ("split", "test"), lambda config, sample: config.split.test if sample.is_used_in_training else None, "event_cut"
    ),
    # Simulation needs the window only to be compared with data or the signal region, or matched to data.
    "passes_blind": AuxiliaryColumn(
        ("blind",),
        lambda config, _: config.blind if config.has_data or config.signal_region or get_requests(config) else None,
        "window",
    ),
    # `reweight_samples` overwrites the rows of the reweighted samples.
    REWEIGHT_FACTOR: AuxiliaryColumn(
        ("samples", "reweight"), lambda config, _: "1" if get_requests(config) else None, is_saved=True
    ),
    # The pipeline replaces a sideband's values with its transfer factor.
    REGION_FACTOR: AuxiliaryColumn(("signal_region",), get_region_cut, "cut", is_saved=True),
    SIDEBAND_VARIABLE: AuxiliaryColumn(
        ("samples", "extrapolate", "variable"),
        lambda _, sample: sample.extrapolate.variable if sample.extrapolate else None,
    ),
    CANDIDATE_RANK: AuxiliaryColumn(
        ("best_candidate",), lambda config, _: None if config.best_candidate == BY_SCORE else config.best_candidate
    ),
    "true_log_ratio": AuxiliaryColumn(
        ("true_log_ratio",), lambda config, sample: None if sample.sample_class == "data" else config.true_log_ratio
    ),
}


def list_learner_variants(config: Config, method: str) -> list[Learner]:
    """Return the learner of `method` in `config` with its own options, each fold's and each tuning extreme's."""
    learner, ranges = config.learners[method], config.tune.ranges.get(method, {})
    changes = [{option: value} for option, values in ranges.items() for value in values.iterate_extremes()]
    variants = [learner]
    for options in (*config.fold_options.get(method, ()), *changes):
        # `consistency.find_invalid_method_options` reports invalid options.
        with suppress(InputError):
            variants.append(learner.with_options(options))
    return variants


def list_required_columns(config: Config, method: str) -> list[str]:
    """List the columns that a method declares, with its own options, a fold's or a tuning range's.

    Args:
        config: The config.
        method: A key of `config.learners`.

    Returns:
        Sorted names of spectators and auxiliary columns.
    """
    return sorted({name for learner in list_learner_variants(config, method) for name in learner.get_auxiliary_names()})
