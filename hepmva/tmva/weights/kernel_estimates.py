"""TMVA's PDFInterpol=KDE: a Gaussian for each bin of a histogram, summed in float32."""

from xml.etree.ElementTree import Element

import numpy as np

from hepmva.tmva.weights.document import make_unsupported_error, read_integer, read_number, round_to_float32, to_float32
from hepmva.tmva.weights.histograms import PdfHistogram
from hepmva.utils.arrays import Array, Floats

_MAX_BINS = 20_000

_ADAPTIVE = 2
_RENORMALISED, _MIRRORED = 2, 3


def _integrate_kernel(edges: Floats, mean: float, width: float) -> Array:
    """Return the fraction of the integral of exp(-((x - mean) / width)²) in each bin of `edges`."""
    from scipy.special import erf  # Slow to import, and few files need it.

    return np.asarray(0.5 * np.diff(erf(round_to_float32((edges - mean) / width))))


def _sum_kernels(histogram: PdfHistogram, widths: Floats, border: int, bins: int) -> Floats:
    """Sum the kernels in `bins` equal bins. TMVA omits the last bin of both the source and the result."""
    edges = round_to_float32(histogram.low + np.arange(bins) * ((histogram.high - histogram.low) / bins))
    limits, source_count, centres = round_to_float32([histogram.low, histogram.high]), len(widths), histogram.centres
    total = np.zeros(bins, np.float32)
    for source in np.flatnonzero(histogram.contents[:-1]):
        means = [centres[source]]
        if border == _MIRRORED and source + 1 < source_count // 5:
            means.append(2 * limits[0] - centres[source])
        if border == _MIRRORED and source + 1 > 4 * source_count // 5:
            means.append(2 * limits[1] - centres[source])
        for mean in round_to_float32(means):
            integrals = _integrate_kernel(edges, mean, widths[source])
            if border == _RENORMALISED:
                integrals *= round_to_float32(1 / _integrate_kernel(limits, mean, widths[source]))
            total[:-1] += to_float32(histogram.contents[source] * round_to_float32(integrals))
    return round_to_float32(total)


def compute_kernel_estimate(pdf: Element, histogram: PdfHistogram, grid_size: int) -> Floats:
    """Tabulate TMVA's kernel density estimate.

    Bandwidths follow Scott's rule. Adaptive ones are then divided by the square root of a pilot estimate.

    Args:
        pdf: The <PDF> element, which holds the KDE options.
        histogram: The source histogram.
        grid_size: The number of equal bins of the result.

    Returns:
        The unnormalised estimate in each bin.
    """
    contents, centres, border = histogram.contents, histogram.centres, read_integer(pdf, "KDE_border")
    if len(contents) > _MAX_BINS:
        raise make_unsupported_error(f"PDFInterpol=KDE with more than {_MAX_BINS:,} bins")
    count = contents.sum()
    deviation = np.sqrt(abs(contents @ centres**2 / count - (contents @ centres / count) ** 2))
    widths = round_to_float32(np.full(len(contents), np.sqrt(2) * (4 / 3) ** 0.2 * deviation * count**-0.2))
    if read_integer(pdf, "KDE_iter") == _ADAPTIVE:
        pilot = _sum_kernels(histogram, widths, border, len(contents))
        integral = 0.0
        for area in pilot * ((histogram.high - histogram.low) / len(pilot)):
            integral = float(to_float32(integral + area))
        scaled = to_float32(read_number(pdf, "KDE_finefactor")) * to_float32(widths)
        widths = round_to_float32(scaled / np.sqrt(round_to_float32(pilot * (1 / integral))))
    return _sum_kernels(histogram, widths, border, grid_size)
