"""Saving figures as reproducible PDF files and as SVG elements for the HTML page."""

import io
import json
import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib
from matplotlib.figure import Figure

from hepmva.evaluation.inputs import RunInfo
from hepmva.report.figures.style import use_style
from hepmva.report.page import Plot

_NAMESPACE = re.compile(r"\{.*?\}")
_EXCESS_DIGITS = re.compile(r"(?<=\.\d\d)\d+")
_FONT_FAMILY = re.compile(r"font-family: [^;]*;? ?")


class RenderedPlot(NamedTuple):
    """A plot in both output formats."""

    pdf: bytes
    svg: str


def render_plots(plots: Sequence[Plot], run: RunInfo) -> list[RenderedPlot]:
    """Draw and save `plots` in this process.

    Args:
        plots: The plots.
        run: Provides the style of the PDF files. The SVG elements always have the plain style.

    Returns:
        The contents for each plot, which depend only on the arguments.
    """
    pdfs, svgs = [], []
    with use_style(run):
        for plot in plots:
            figure, pdf = plot.draw(), io.BytesIO()
            figure.savefig(pdf, format="pdf", metadata={"Title": plot.title, "CreationDate": None})
            pdfs.append(pdf.getvalue())
            if run.style == "plain":
                svgs.append(_to_inline_svg(figure, plot))
    if run.style != "plain":
        with use_style(None):
            svgs = [_to_inline_svg(plot.draw(), plot) for plot in plots]
    return list(map(RenderedPlot, pdfs, svgs, strict=True))


def _to_inline_svg(figure: Figure, plot: Plot) -> str:
    """Return a compact `<svg>` element, with the `data-axes` and `data-series` attributes for roc.js."""
    # The salt makes the ids of clip paths and markers reproducible, and distinct between figures.
    matplotlib.rcParams["svg.hashsalt"] = plot.name
    figure.savefig(
        document := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    root = ElementTree.fromstring(document.getvalue())
    root.remove(root[0])  # A global style sheet, which would apply to the whole page.
    for element in root.iter():
        element.tag, element.tail = _NAMESPACE.sub("", element.tag), None
        attributes = element.attrib = {_NAMESPACE.sub("", key): value for key, value in element.items()}
        if len(element):
            element.text = None
        if element.tag == "g" and (group_id := attributes.pop("id", "")).startswith("series-"):
            attributes["data-series"] = group_id.removeprefix("series-")
        for key in {"d", "x", "y"} & attributes.keys():
            attributes[key] = _EXCESS_DIGITS.sub("", " ".join(attributes[key].split()))
        if "style" in attributes:
            attributes["style"] = _FONT_FAMILY.sub("", attributes["style"])
    axes, (width, height) = figure.axes[0], figure.bbox.size
    frame = axes.bbox
    mapping = {
        "x": [*axes.get_xlim(), frame.x0, frame.x1],
        "y": [*axes.get_ylim(), height - frame.y0, height - frame.y1],
    }
    root.attrib = {
        "class": "chart",
        "role": "img",
        "aria-label": plot.title,
        "viewBox": root.attrib["viewBox"],
        "width": f"{1.15 * width:.0f}",
        "data-axes": json.dumps(mapping),
    }
    return ElementTree.tostring(root, encoding="unicode")
