"""The report section on the signal region and the best candidates."""

from functools import partial

from hepmva.evaluation.records import Results
from hepmva.report.figures.sidebands import plot_sideband_fit
from hepmva.report.page import Block, Gallery, Plot, Section
from hepmva.report.pages.shared import collapse_if_long
from hepmva.report.tables import signal_region as tables


def build_region_section(results: Results) -> Section:
    """Return the section for `results`, which is empty without `signal_region` and `best_candidate`."""
    plots = [
        Plot(f"sideband_{name}", name, partial(plot_sideband_fit, name, sample.extrapolation))
        for name, sample in results.samples.items()
        if sample.extrapolation
    ]
    blocks: list[Block] = [
        tables.build_region_table(results),
        tables.build_extrapolation_table(results),
        Gallery("Sideband fits", plots, "All selected events, before any cut on a score."),
        collapse_if_long(tables.build_slope_table(results)),
    ]
    introduction = (
        f"{tables.describe_region(results.run)} Training, the overtraining and sculpting tests, the calibration and "
        "the distributions of variables and data use all selected rows."
    )
    return Section("Signal region" if results.run.signal_region else "Best candidates", blocks, introduction)
