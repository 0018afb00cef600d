"""The rcParams and the experiment label of each style."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import RLock
from typing import Any

import matplotlib.style
import mplhep
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from hepmva.evaluation.inputs import RunInfo
from hepmva.report.figures.text import escape_text

# mplhep registers this font. It has the metrics of Helvetica and Arial, which the HTML page uses.
_SANS_SERIF = "TeX Gyre Heros"
_PLAIN_STYLE = {
    "figure.figsize": (5.75, 4.25),
    "font.size": 12.5,
    "axes.labelsize": 14,
    "legend.fontsize": 12,
    "mathtext.fontset": "custom",
    **{f"mathtext.{variant}": _SANS_SERIF for variant in ("rm", "sf", "tt", "cal")},
    "mathtext.it": f"{_SANS_SERIF}:italic",
    "mathtext.bf": f"{_SANS_SERIF}:bold",
    **{f"{axis}tick.direction": "in" for axis in "xy"},
    **{f"{axis}tick.major.size": 5 for axis in "xy"},
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
}
_OVERRIDES = {
    "figure.dpi": 72,  # One pixel is one point.
    "savefig.dpi": 200,
    "savefig.bbox": "standard",
    "savefig.format": "png",
    "svg.fonttype": "none",
    "text.hinting": "no_hinting",
    "mathtext.fallback": "stix",
    "axes.titley": 1,
    "axes.ymargin": 0.05,
    "axes.xmargin": 0.05,
    "axes.autolimit_mode": "data",
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "legend.borderpad": 0.2,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
}

_active_run: ContextVar[RunInfo | None] = ContextVar("active_run", default=None)
_rc_params_lock = RLock()


@contextmanager
def use_style(run: RunInfo | None) -> Iterator[None]:
    """Apply a run's style and label to the figures created in the block, and restore rcParams on exit.

    Args:
        run: Provides `style`, `label` and `luminosity`. None selects the plain style without a label.
    """
    style = _PLAIN_STYLE if run is None or run.style == "plain" else getattr(mplhep.style, run.style)
    with (
        _rc_params_lock,
        matplotlib.style.context([style, _OVERRIDES], after_reset=True),
        warnings.catch_warnings(),
        _active_run.set(run),
        ExitStack() as stack,
    ):
        # The command line sets this to skip the scan of system fonts, but it also hides mplhep's fonts.
        if value := os.environ.pop("MPL_IGNORE_SYSTEM_FONTS", ""):
            stack.callback(os.environ.update, MPL_IGNORE_SYSTEM_FONTS=value)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        font = rcParams["font.serif"][0] if rcParams["font.family"] == ["serif"] else _SANS_SERIF
        size = get_font_size("legend.fontsize")
        derived: dict[Any, Any] = {
            "font.family": [font, "DejaVu Sans"],
            "legend.title_fontsize": size,
            "legend.borderaxespad": rcParams["ytick.major.size"] / size + 0.2,
            **{f"{axis}tick.major.pad": 0.4 * get_font_size() for axis in "xy"},
            "lines.linewidth": size / 8,
            "lines.markersize": size / 3.2,
            "patch.linewidth": size / 10,
        }
        rcParams.update(derived)
        yield


def get_font_size(key: Any = "xtick.labelsize") -> float:
    """Return the font size of the rcParams entry `key`, in points."""
    return FontProperties(size=rcParams[key]).get_size_in_points()


def add_experiment_label(axes: Axes, allow_inside: bool) -> None:
    """Add the active run's label and luminosity. The experiment is named only if the run has a label.

    Args:
        axes: The axes to label.
        allow_inside: Whether the label may be inside the frame, if that is the experiment's convention.
    """
    if (run := _active_run.get()) is None:
        return
    label = escape_text(run.label)
    unit = "fb⁻¹" if run.style == "plain" else "fb$^{-1}$"  # Parsing mathtext is slow.
    luminosity = f"{run.luminosity:g} {unit}" if run.luminosity else ""
    if run.label and run.style != "plain":
        options = {} if allow_inside else {"loc": 0}
        if run.style == "ATLAS":  # Its other text sizes are larger than its font.size.
            options["fontsize"] = round(get_font_size())
        experiment = getattr(mplhep, run.style.lower())
        experiment.label(ax=axes, llabel=label, rlabel=luminosity, scilocator_adjust=False, **options)
        return
    for x, alignment, text in (0, "left", label), (1, "right", luminosity):
        if text:
            axes.text(x, 1.02, text, ha=alignment, size=get_font_size(), transform=axes.transAxes)
