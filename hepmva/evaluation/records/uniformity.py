"""Records of how a method's efficiency depends on the spectators."""

from hepmva.evaluation.records.common import Numbers
from hepmva.evaluation.records.performance import Difference
from hepmva.predictors.diagnostics import Record


class EfficiencyProfile(Record):
    """The efficiency of one cut in each bin of a spectator."""

    overall: float
    """The efficiency in all bins together."""
    efficiency: Numbers
    error: Numbers


class SpectatorDependence(Record):
    """How the efficiency of one class depends on one spectator, or on two jointly, on the test set."""

    spectators: tuple[str, ...]
    class_name: str
    nonuniformity: float
    """The RMS relative deviation of the efficiency over quantile bins, at 50% and 10% efficiency of this class."""
    floor: float
    """The RMS value of `nonuniformity` for a uniform score on as many events."""
    centres: Numbers = ()
    """The median of the spectator in each bin. Empty for two spectators."""
    profiles: tuple[EfficiencyProfile, ...] = ()
    """One for each of the two cuts. Empty for two spectators."""


class Uniformity(Record):
    """One method's dependence on the spectators, and what its `uniform_in` cost."""

    uniform_in: dict[str, str]
    """The protected class, by spectator. Empty for a method without `uniform_in`."""
    dependences: tuple[SpectatorDependence, ...]
    reference: str | None = None
    """The method of the run that has the same options, but no `uniform_in`."""
    auc_change: Difference | None = None
    """The test AUC minus that of `reference`. Without one, minus that of an additional fit without `uniform_in`."""

    def get_protected(self) -> list[SpectatorDependence]:
        """Return the dependences that `uniform_in` is meant to remove."""
        return [
            dependence
            for dependence in self.dependences
            if all(self.uniform_in.get(name) == dependence.class_name for name in dependence.spectators)
        ]
