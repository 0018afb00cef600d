"""The peeling stage of PRIM (Friedman and Fisher, Stat. Comput. 9 (1999) 123)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.trees.binning import BinnedEvents
from hepmva.utils.arrays import Array, Bools, Floats
from hepmva.utils.statistics import count_effective_events

type Face = Literal["below", "above", "missing", "present"]

_FACES: tuple[Face, ...] = ("below", "above", "missing", "present")
_CODE_COUNT = 256
_MAX_PEELS = 600
# A slice removes this much of the sum of both efficiencies, or one of these fractions of the remainder.
_SLICE_SIZE = 1 / 150
_BOX_FRACTION = 0.1
_BACKGROUND_FRACTION = 0.25
_NEGLIGIBLE_EVENT_COUNT = 1e-3
_PRIOR_STRENGTH = 0.2


@dataclass(frozen=True)
class Peel:
    """The removal of the events that are below or above an edge in one variable, or where it is missing or present."""

    variable: int
    face: Face
    edge: float = 0.0


def generate_peels(data: TrainingSet, binned: BinnedEvents) -> Iterator[Peel]:
    """Yield the peels from the outermost box inwards, for `data` with positive weights and its codes `binned`."""
    weight = 2 * data.weight / data.weight.sum()
    event_weight = 2 / count_effective_events(weight)
    columns = np.ascontiguousarray(binned.by_event.T)
    is_inside = np.ones(len(weight), np.bool_)
    sums = _fill_histograms(columns, data.target, weight)
    for _ in range(_MAX_PEELS):
        next_slice = _select_slice(sums, event_weight)
        if next_slice is None:
            return
        face, variable, code = next_slice
        rows = np.flatnonzero(is_inside & _is_in_slice(columns[variable], face, code))
        is_inside[rows] = False
        sums -= _fill_histograms(binned.by_event[rows].T, data.target[rows], weight[rows])
        edge = binned.edges[variable][code - 1] if face in ("below", "above") else 0.0
        yield Peel(int(binned.variables[variable]), face, float(edge))


def _fill_histograms(columns: Array, target: Array, weight: Floats) -> Floats:
    """Return sums of weights, of shape (classes, variables, codes)."""
    offset = _CODE_COUNT * target.astype(np.intp)
    sums = [np.bincount(offset + codes, weight, 2 * _CODE_COUNT).reshape(2, _CODE_COUNT) for codes in columns]
    return np.stack(sums, axis=1)


def _is_in_slice(codes: Array, face: Face, code: int) -> Bools:
    if face == "missing":
        return np.asarray(codes == 0)
    return np.asarray(codes > code if face != "below" else (codes > 0) & (codes <= code))


def _select_slice(sums: Floats, event_weight: float) -> tuple[Face, int, int] | None:
    """Return a face, a variable and the last code below the edge, or None if the box cannot be split.

    The face is that with the most background-like slice of any thickness. Only a thin slice is removed from it, so
    that every efficiency has a box and the faces alternate.
    """
    background, signal = sums[:, 0].sum(axis=1)
    box, tolerance = background + signal, _NEGLIGIBLE_EVENT_COUNT * event_weight
    slices = _sum_slices(sums)
    size = slices.sum(axis=0)
    is_large_enough = (size >= min(_SLICE_SIZE, _BOX_FRACTION * box)) | (
        slices[0] >= _BACKGROUND_FRACTION * background + tolerance
    )
    # Slices that leave a variable no value at all are those of the face "present".
    leaves_values = size < size[3, :, :1] - tolerance
    leaves_values[2:] = True
    is_allowed = is_large_enough & leaves_values & (size > tolerance) & (size < box - tolerance)
    if not is_allowed.any():
        return None
    # Without this prior at the box's own background fraction, the noisiest slices would be selected.
    prior = _PRIOR_STRENGTH * np.sqrt(event_weight * box)
    impurity = np.where(is_allowed, (slices[0] + prior * background / box) / (size + prior), -1.0)
    face, variable = np.unravel_index(impurity.max(axis=2).argmax(), impurity.shape[:2])
    codes = np.flatnonzero(is_allowed[face, variable])
    return _FACES[face], int(variable), int(codes[-1] if _FACES[face] == "above" else codes[0])


def _sum_slices(sums: Floats) -> Floats:
    """Return the weight that each cut would remove, with shape (classes, faces, variables, codes)."""
    slices = np.zeros((2, len(_FACES), *sums.shape[1:]))
    np.cumsum(sums[..., 1:], axis=2, out=slices[:, 0, :, 1:])
    present = slices[:, 0, :, -1:]
    slices[:, 1] = present - slices[:, 0]
    slices[:, 2, :, :1], slices[:, 3, :, :1] = sums[..., :1], present
    return slices
