"""Images as (events, rows, columns), and lists as (events, places, features) padded with NaN."""

from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from benchmarks.problems import Events

SAMPLES = Path(__file__).parents[2] / "samples"


def _standardise_events(x: np.ndarray, y: np.ndarray) -> Events:
    """hepmva scales its inputs itself. This spares the peers a bad start."""
    return Events(((x - x.mean()) / x.std()).astype(np.float32), y.astype(np.int8), np.ones(len(y)))


def _compute_gaussian_bins(bins: int, mean: np.ndarray, width: np.ndarray) -> np.ndarray:
    """The fraction of a Gaussian in each bin from 0 to 10, along a new last axis."""
    centres = (np.arange(bins) + 0.5) * 10 / bins
    density = np.exp(-0.5 * ((centres - mean[..., None]) / width[..., None]) ** 2)
    return density / density.sum(axis=-1, keepdims=True)


def generate_blobs(events: int) -> Events:
    """As in ROOT's TMVA_CNN_Classification: 16 x 16 noisy counts of a Gaussian that is 3% oval in signal."""
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=events)
    down, across = (_compute_gaussian_bins(16, rng.uniform(3, 7, events), 3 + step * y) for step in (0.1, -0.1))
    counts = rng.poisson(10_000 * down[:, :, None] * across[:, None, :])
    return _standardise_events(rng.normal(counts, 5), y)


def generate_drifts(events: int) -> Events:
    """As in ROOT's TMVA_RNN_Classification: 10 noisy histograms of 30 bins, of a Gaussian that drifts."""
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=events)
    phase = np.pi * np.arange(10) / 10
    drift = np.where(y[:, None], np.cos(phase), np.sin(phase))
    counts = rng.poisson(1000 * _compute_gaussian_bins(30, 5 + 0.2 * drift, 4 + 0.3 * drift))
    return _standardise_events(rng.normal(counts, 10), y)


def _load_jets(events: int) -> tuple[ak.Array, np.ndarray]:
    """The constituents of jets drawn from samples/, and whether each jet is a top quark's."""
    classes = []
    for name in ("qcd", "top"):
        with uproot.open(SAMPLES / f"jets_{name}.root") as file:
            classes.append(file["Events"].arrays(filter_name="Constituent_*", how="zip")["Constituent"])
    y = np.repeat(np.int8([0, 1]), list(map(len, classes)))
    rows = np.random.default_rng(1).choice(len(y), events, replace=False)
    return ak.concatenate(classes)[rows], y[rows]


def load_jet_lists(events: int) -> Events:
    """The 40 hardest constituents. A third of the positions are padding."""
    jets, y = _load_jets(events)
    features = (np.log(jets.pt) - 2, 4 * jets.deta, 4 * jets.dphi)
    padded = [ak.fill_none(ak.pad_none(feature, 40, clip=True), np.nan).to_numpy() for feature in features]
    return Events(np.stack(padded, axis=-1).astype(np.float32), y, np.ones(events))


def load_jet_images(events: int) -> Events:
    """log(1 + pT) in 24 x 24 pixels, of which one in 25 is filled."""
    jets, y = _load_jets(events)
    indices = [np.repeat(np.arange(events), ak.num(jets)), ak.flatten(jets.deta), ak.flatten(jets.dphi)]
    ranges = [(0, events), (-0.8, 0.8), (-0.8, 0.8)]
    x, _ = np.histogramdd(np.column_stack(indices), (events, 24, 24), ranges, weights=ak.flatten(jets.pt))
    return Events(np.log1p(x).astype(np.float32), y, np.ones(events))
