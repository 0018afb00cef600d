"""Measures of separation, written apart from hepmva's own, and a plain table."""

from collections.abc import Sequence

import numpy as np

from benchmarks.problems import Events


def _compute_roc(scores: np.ndarray, events: Events) -> tuple[np.ndarray, np.ndarray]:
    _, rank = np.unique(-np.asarray(scores, float), return_inverse=True)
    signal, background = (
        np.append(0, np.bincount(rank, events.weight * (events.y == label)).cumsum()) for label in (1, 0)
    )
    return signal / signal[-1], background / background[-1]


def compute_auc(scores: np.ndarray, events: Events) -> float:
    return float(np.trapezoid(*_compute_roc(scores, events)))


def compute_efficiency_at(background_efficiency: float, scores: np.ndarray, events: Events) -> float:
    signal, background = _compute_roc(scores, events)
    return float(np.interp(background_efficiency, np.maximum.accumulate(background), signal))


def print_row(*cells: object, widths: Sequence[int] = (30, 13, 13, 13, 13, 13, 13, 13, 13)) -> None:
    texts = (
        f"{cell:<{width}}" if index == 0 else f"{cell:>{width}}"
        for index, (cell, width) in enumerate(zip(cells, widths, strict=False))
    )
    print("  " + "".join(texts), flush=True)
