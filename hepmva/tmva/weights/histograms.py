"""The histogram that a weight file holds for each PDF."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from hepmva.predictors.tabulated import TabulatedFunction
from hepmva.tmva.weights.document import (
    get_child,
    make_malformed_error,
    read_integer,
    read_number,
    read_numbers,
    round_to_float32,
)
from hepmva.utils.arrays import Floats

_MAX_BINS = 1_000_000


def compute_bin_centres(low: float, high: float, bins: int) -> Floats:
    """Return the centres of `bins` equal bins from `low` to `high`."""
    return low + (np.arange(bins) + 0.5) * ((high - low) / bins)


@dataclass(frozen=True, eq=False)
class PdfHistogram:
    """The unsmoothed histogram from which TMVA builds a PDF."""

    low: float
    high: float
    contents: Floats
    edges: Floats | None
    """None for equal bins."""

    @classmethod
    def from_element(cls, pdf: Element) -> PdfHistogram:
        """Read the histogram of the <PDF> element `pdf`."""
        node = get_child(pdf, "Histogram")
        bins = read_integer(node, "NBins", range(1, _MAX_BINS + 1))
        low, high, edges = read_number(node, "XMin"), read_number(node, "XMax"), None
        if node.get("HasEquidistantBins") == "0":
            edges = read_numbers(get_child(pdf, "HistogramBinning"), bins + 1)
            low, high = float(edges[0]), float(edges[-1])
        if not 0 < high - low < np.inf or (edges is not None and (np.diff(edges) < 0).any()):
            raise make_malformed_error("the bins of a <Histogram> are not in increasing order")
        return cls(low, high, round_to_float32(read_numbers(node, bins)), edges)

    @property
    def centres(self) -> Floats:
        if self.edges is None:
            return compute_bin_centres(self.low, self.high, len(self.contents))
        return self.edges[:-1] + 0.5 * np.diff(self.edges)

    def get_contents_at(self, x: Floats) -> Floats:
        """Return the content of the bin that holds each value of `x`."""
        if self.edges is None:
            return TabulatedFunction(0, self.low, self.high, self.contents, stepped=True).evaluate(x)
        return self.contents[self.edges[1:-1].searchsorted(x, "right")]
