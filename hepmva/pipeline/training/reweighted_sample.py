"""The result of reweighting one sample."""

from dataclasses import dataclass

from hepmva.models.model import Model
from hepmva.utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class ReweightedSample:
    """A fitted reweighter, and what it was fitted to."""

    name: str
    model: Model
    original_rows: Ints
    target_rows: Ints
    weight: Floats
    """The weights of all rows of the table, as they entered the fit."""
