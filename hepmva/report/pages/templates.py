"""The figures and tables of the fit templates."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from hepmva.evaluation.records import Channel, MulticlassResults, Results, ScoreBins
from hepmva.report.figures.histograms import plot_channel
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, CollapsedTable, Gallery, Plot
from hepmva.report.tables.cells import (
    Table,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_number_cell,
    make_text_cell,
)
from hepmva.report.tables.main import make_method_cell


def build_template_blocks(results: Results | MulticlassResults) -> list[Block]:
    """Return the figure of each channel of each method in `results`, and the tables of their bins."""
    by_method = {name: bins for name in results.ranking if (bins := results.methods[name].score_bins)}
    if not by_method:
        return []
    note = "Backgrounds are stacked, and signal is drawn over them."
    if results.run.classes:
        samples = next(iter(by_method.values())).samples
        signal = next(name for name, template in samples.items() if template.sample_class == "signal")
        note += f" The signal is the class {results.samples[signal].sample_class}."
    return [
        Gallery("Fit templates", list(_create_channel_plots(results, by_method)), note),
        _build_significance_table(by_method, results.run.normalised),
        CollapsedTable(_build_bin_table(by_method)),
    ]


def _describe_selection(channel: Channel) -> str:
    low, high = channel.score_range
    conditions = [
        f"{channel.score_class} has the highest score" if channel.score_class else "",
        "" if low is None else f"score ≥ {low:.6g}",
        "" if high is None else f"score < {high:.6g}",
    ]
    return ", ".join(filter(None, conditions))


def _create_channel_plots(results: Results | MulticlassResults, by_method: Mapping[str, ScoreBins]) -> Iterator[Plot]:
    infos = results.run.variables | results.run.spectators
    for name, bins in by_method.items():
        for channel in bins.get_channels():
            x_label = " ".join(filter(None, ["Bin of the", name, channel.score_class, "score"]))
            if channel.observable:
                x_label = get_variable_label(channel.observable, infos[channel.observable])
            draw = partial(plot_channel, channel, x_label)
            if channel.name == "score":
                yield Plot(f"score_bins_{name}", name, draw, method=name)
            else:
                title = f"{name}: {channel.name}"
                yield Plot(f"score_bins_{name}_{channel.name}", title, draw, _describe_selection(channel), name)


def _build_significance_table(by_method: Mapping[str, ScoreBins], is_normalised: bool) -> Table:
    rows = [
        [
            make_method_cell(name),
            make_number_cell("bins", "Bins", sum(channel.bin_count for channel in bins.get_channels())),
            make_estimate_cell("significance", "Z" if is_normalised else "Z (unnormalised)", bins.significance),
            make_flag_cell("enough_background", "Sufficient background", bins.enough_background),
        ]
        for name, bins in by_method.items()
    ]
    note = "Z adds the bins' Asimov significances in quadrature, without systematics."
    return Table.from_cells("binned_significance", "Significance of the binned scores", rows, note)


def _build_bin_table(by_method: Mapping[str, ScoreBins]) -> Table:
    has_channel_column = any(channel.name != "score" for bins in by_method.values() for channel in bins.channels)
    rows = [
        [
            make_method_cell(name),
            *([make_text_cell("channel", "Channel", channel.name)] if has_channel_column else []),
            make_number_cell("bin", "Bin", index + 1),
            make_number_cell("low_edge", "Lower edge", channel.edges[index]),
            make_number_cell("high_edge", "Upper edge", channel.edges[index + 1]),
            make_text_cell("sample", "Sample", sample),
            make_error_cell("yield", "Yield", counts.sum_weights[index], math.sqrt(counts.sum_squared_weights[index])),
        ]
        for name, bins in by_method.items()
        for channel in bins.get_channels()
        for index in range(channel.bin_count)
        for sample, counts in channel.samples.items()
    ]
    return Table.from_cells("score_bins", "Edges and yields of every score bin", rows)
