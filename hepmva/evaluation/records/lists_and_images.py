"""Records of the object lists and images that the networks take as input, in the test set of each class."""

from hepmva.data.structure_definitions import ImageDefinition, ListDefinition
from hepmva.evaluation.records.common import Numbers
from hepmva.evaluation.records.distributions import Distribution
from hepmva.predictors.diagnostics import Record


class Filling(Record):
    """The occupancy of the lists or images of one class. All values are weighted."""

    mean_count: float
    """The mean number of objects after truncation, or of filled pixels."""
    empty: float
    """The fraction of rows without any object or filled pixel."""
    left_out: float | None
    """The fraction of lists that were truncated, or of the first channel's absolute weight that is outside the
    image.

    None for a stored image.
    """


class ListSummary(Record):
    """The summary of one object list."""

    definition: ListDefinition
    """The list's definition in the config."""
    used_by: tuple[str, ...]
    """The names of the methods that take it as input."""
    filling: dict[str, Filling]
    """The occupancy, by class name."""
    multiplicity: Distribution
    """The number of objects that pass the list's cut, before truncation."""
    features: dict[str, Distribution]
    """Each feature's distribution after truncation, with event weights. Classes without objects are absent."""


class ImageSummary(Record):
    """The summary of one image."""

    definition: ImageDefinition
    """The image's definition in the config."""
    used_by: tuple[str, ...]
    """The names of the methods that take it as input."""
    filling: dict[str, Filling]
    """The occupancy, by class name."""
    x_edges: Numbers
    """The x edges of the cells of `means`. In a large image, a cell contains several pixels."""
    y_edges: Numbers
    """The y edges of the cells."""
    means: dict[str, dict[str, tuple[Numbers, ...]]]
    """The mean pixel value, indexed by channel, class, x cell and y cell."""
