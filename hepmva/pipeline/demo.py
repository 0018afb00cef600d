"""`hepmva demo`: toy ntuples whose true likelihood ratio is known."""

from pathlib import Path

import numpy as np
import uproot

from hepmva.pipeline.outputs.directory import OutputDirectory
from hepmva.utils.arrays import Floats
from hepmva.utils.errors import InputError

_EVENT_COUNT = 10_000

_CONFIG = """\
# Written by `hepmva demo`. Change it, and run `hepmva train` on it.
samples:
  signal: {files: signal.root, weight: weight, scale: 0.01}
  background: {files: background.root, weight: weight, scale: 0.5}
variables:
  - {name: pt, label: "$p_T$ [GeV]"}
  - {name: eta, label: "$\\\\eta$"}
  - {name: width, label: "shower width"}
  - {name: depth, label: "shower depth"}
split: {test_fraction: 0.5, event_id: event}
working_points:
  - signal_efficiency: 80%
  - background_rejection: 99%
  - best: asimov
true_log_ratio: true_log_ratio   # no method can beat this curve
"""

# Each class is a mixture of Gaussians in (log pt, eta, width, depth): fraction, mean, widths, and the
# correlation of width with depth. Neither a linear nor a naive Bayes classifier is optimal for them.
_COMPONENTS = {
    "signal": [(1.0, (4.1, 0.0, 0.3, 0.3), (0.35, 1.0, 1.0, 1.0), 0.75)],
    "background": [
        (0.7, (3.7, 0.0, -0.3, -0.2), (0.40, 1.5, 1.0, 1.0), -0.5),
        (0.3, (4.0, 0.0, 1.8, -0.8), (0.55, 1.2, 0.7, 1.2), 0.2),
    ],
}


def _build_covariance(widths: tuple[float, ...], correlation: float) -> Floats:
    matrix = np.eye(len(widths))
    matrix[2, 3] = matrix[3, 2] = correlation
    return matrix * np.outer(widths, widths)


def _compute_log_density(sample_class: str, x: Floats) -> Floats:
    """Return the log density, up to a constant that is the same for both classes."""
    terms = []
    for fraction, mean, widths, correlation in _COMPONENTS[sample_class]:
        covariance = _build_covariance(widths, correlation)
        distance = np.einsum("ij,jk,ik->i", x - mean, np.linalg.inv(covariance), x - mean)
        terms.append(np.log(fraction) - 0.5 * (distance + np.log(np.linalg.det(covariance))))
    return np.asarray(np.logaddexp.reduce(terms))


def _generate_events(sample_class: str, first_event: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    components = _COMPONENTS[sample_class]
    counts = rng.multinomial(_EVENT_COUNT, [fraction for fraction, *_ in components])
    draws = [
        rng.multivariate_normal(mean, _build_covariance(widths, correlation), count, method="cholesky")
        for count, (_, mean, widths, correlation) in zip(counts, components, strict=True)
    ]
    x = rng.permutation(np.concatenate(draws))
    log_pt, eta, width, depth = x.T.astype(np.float32)
    return {
        "event": np.arange(first_event, first_event + _EVENT_COUNT, dtype=np.uint64),
        "weight": rng.gamma(25.0, 1 / 25.0, _EVENT_COUNT).astype(np.float32),
        "pt": np.exp(log_pt),
        "eta": eta,
        "width": width,
        "depth": depth,
        "true_log_ratio": _compute_log_density("signal", x) - _compute_log_density("background", x),
    }


def write_demo(directory: Path, force: bool = False) -> Path:
    """Write signal.root, background.root and config.yaml.

    Args:
        directory: The output directory.
        force: Whether to replace files that the demo did not write.

    Returns:
        The path of the config.
    """
    config = directory / "config.yaml"
    # A config that the user has edited is not overwritten.
    if not force and config.is_file() and config.read_bytes() != _CONFIG.encode():
        raise InputError(f"'{config}' is not the demo's config. Choose another directory, or set the force option.")
    output = OutputDirectory(directory, "hepmva demo", "hepmva demo", force)
    output.check([config.name, *(f"{sample_class}.root" for sample_class in _COMPONENTS)])
    rng = np.random.default_rng(1)
    with output.replace_files() as staging:
        (staging / config.name).write_text(_CONFIG, encoding="utf-8")
        for index, sample_class in enumerate(_COMPONENTS):
            events = _generate_events(sample_class, index * _EVENT_COUNT + 1, rng)
            with uproot.recreate(staging / f"{sample_class}.root") as file:
                file.mktree("Events", {name: column.dtype for name, column in events.items()}).extend(events)
    return config
