"""Each method's score bins, as ROOT histograms, a pyhf workspace and a Combine datacard."""

import json
from collections.abc import Sequence
from pathlib import Path

import hist
import numpy as np
import uproot
from numpy.typing import ArrayLike

from hepmva.evaluation.records import Channel, MulticlassResults, Results, ScoreBins
from hepmva.evaluation.sensitivity.datacard import build_datacard
from hepmva.evaluation.sensitivity.workspace import build_pyhf_workspace
from hepmva.utils.errors import warn
from hepmva.utils.hypotheses import append_hypothesis
from hepmva.utils.names import make_identifier


def _make_histogram(
    edges: Sequence[float], name: str, yields: ArrayLike, variances: ArrayLike
) -> hist.Hist[hist.storage.Weight]:
    histogram = hist.Hist(hist.axis.Variable(edges, name=name), storage=hist.storage.Weight())
    histogram[...] = np.column_stack((yields, variances))
    return histogram


def _write_histograms(path: Path, stem: str, bins: ScoreBins) -> None:
    """Write a TH1 for each sample, variation and the data, in a directory for each channel unless it is `score`."""
    with uproot.recreate(path) as file:
        for channel in bins.get_channels():
            contents: dict[str, tuple[Sequence[float], Sequence[float]]] = {}
            for sample, template in channel.samples.items():
                name, squares = make_identifier(sample), template.sum_squared_weights
                contents[name] = template.sum_weights, squares
                for source, variation in template.variations.items():
                    contents[f"{name}__{make_identifier(source)}Up"] = variation.up, squares
                    contents[f"{name}__{make_identifier(source)}Down"] = variation.down, squares
            if channel.observed is not None:
                contents["data_obs"] = channel.observed, channel.observed
            prefix = "" if channel.name == "score" else f"{channel.name}/"
            for name, columns in contents.items():
                file[prefix + name] = _make_histogram(channel.edges, channel.observable or stem, *columns)


def write_datacard(path: Path, channels: Sequence[Channel]) -> None:
    """Write the Combine datacard of `channels` to `path`, and its shapes file with the suffix .shapes.root."""
    shapes_path = path.with_suffix(".shapes.root")
    if not (card := build_datacard(channels, shapes_path.name)):
        warn(f"the datacard {path.name} is not written, since no bin has a positive signal and background yield.")
        return
    path.write_text(card.text, encoding="utf-8")
    with uproot.recreate(shapes_path) as file:
        for name, shape in card.shapes.items():
            file[name] = _make_histogram(shape.edges, "x", shape.yields, shape.variances)


def write_templates(directory: Path, results: Results | MulticlassResults) -> None:
    """Create `directory`, and write histograms, a pyhf workspace and a datacard to it for each method in `results`."""
    bins_by_stem = {
        make_identifier(name): bins for name, method in results.methods.items() if (bins := method.score_bins)
    }
    for entry in results.hypotheses if isinstance(results, Results) else ():
        bins_by_stem |= {
            append_hypothesis(name, entry.hypothesis): item.score_bins for name, item in entry.methods.items()
        }
    for stem, bins in bins_by_stem.items():
        directory.mkdir(exist_ok=True)
        _write_histograms(directory / f"{stem}.root", stem, bins)
        write_datacard(directory / f"{stem}.txt", bins.get_channels())
        (directory / f"{stem}.json").write_text(json.dumps(build_pyhf_workspace(bins), indent=1), encoding="utf-8")
