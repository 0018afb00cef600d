"""Estimators whose `X` holds object lists or images, alone or paired with ordinary variables."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import awkward as ak
import numpy as np
from sklearn.utils import Tags

from hepmva.data.features import Features, Image, ObjectList
from hepmva.estimators.base import LearnerEstimator
from hepmva.utils.arrays import Array, Ints, Matrix, as_matrix
from hepmva.utils.errors import InputError, suggest_name

_STRUCTURE_NAME = "X"
_LIST_FORMAT_MESSAGE = (
    "X must hold a list for each event, of records or of equally many numbers. Make records of jagged "
    "branches with ak.zip({'pt': pt, 'eta': eta}), without padding. In a pair, the lists come first."
)


class _StructureEstimator(LearnerEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    @abstractmethod
    def _convert_structure(self, values: Any, is_fitted: bool) -> ObjectList | Image: ...

    def _get_table(self, X: Any) -> Any:
        return X[1] if isinstance(X, tuple) and len(X) == 2 else None

    def _convert_features(self, X: Any, is_fitted: bool) -> Features:
        table = self._get_table(X)
        structure = self._convert_structure(X if table is None else X[0], is_fitted)
        if table is not None:
            x = super()._convert_features(X, is_fitted).x
        elif is_fitted and self.n_features_in_:
            raise InputError("the fit included ordinary variables, so X must be a pair with their table second.")
        else:
            x = np.empty((len(structure), 0), np.float32)
        if len(x) != len(structure):
            raise InputError(f"the two parts of X have {len(structure)} and {len(x)} events, but must match.")
        return Features(x, {_STRUCTURE_NAME: structure})


class ImageEstimator(_StructureEstimator):
    """X has the shape (events, rows, columns) or (events, rows, columns, channels). NaN counts as 0."""

    def _convert_structure(self, values: Any, is_fitted: bool) -> Image:
        try:
            images = np.asarray(values)
            event_count, row_count, column_count, channel_count = (
                images.shape if images.ndim == 4 else (*images.shape, 1)
            )
            pixels = as_matrix(images.reshape(-1, channel_count))
        except ValueError as error:
            raise InputError(
                "X must hold numbers in the shape (events, rows, columns), with or without channels last."
            ) from error
        nonzero_indices = np.flatnonzero((np.abs(pixels) > 0).any(axis=1))
        offsets = np.searchsorted(nonzero_indices, np.arange(event_count + 1) * row_count * column_count)
        pixel_indices = (nonzero_indices % (row_count * column_count)).astype(np.int32)
        return Image(
            _create_index_names(channel_count),
            offsets,
            np.nan_to_num(pixels[nonzero_indices]),
            (row_count, column_count),
            pixel_indices,
        )


class ListEstimator(_StructureEstimator):
    """X holds a list for each event, of records or of equally many numbers: an awkward or NumPy array."""

    def _convert_structure(self, values: Any, is_fitted: bool) -> ObjectList:
        counts, objects = _flatten_lists(values)
        if is_fitted and not len(objects):
            table = np.empty((0, self.n_object_features_), np.float32)
        elif is_fitted:
            table = _stack_fields(objects, self.object_fields_)
        else:
            self.object_fields_: tuple[str, ...] = objects.dtype.names or ()
            table = _stack_fields(objects, self.object_fields_)
            self.n_object_features_: int = table.shape[1]
        offsets = np.concatenate(([0], np.cumsum(counts)))
        return ObjectList(_create_index_names(table.shape[1]), offsets, table, int(counts.max(initial=0)))


def _stack_fields(objects: Array, fields: Sequence[str]) -> Matrix:
    available_fields = objects.dtype.names or ()
    for name in fields:
        if name not in available_fields:
            raise InputError(f"X has no field '{name}'. {suggest_name(name, available_fields)}")
    table = np.column_stack([objects[name] for name in fields]) if fields else objects
    if table.ndim != 2:
        raise InputError(_LIST_FORMAT_MESSAGE)
    return as_matrix(table)


def _flatten_lists(values: Any) -> tuple[Ints, Array]:
    """Return the length of each list, and the concatenation of all lists."""
    try:
        lists = ak.Array(values)
        objects = ak.fill_none(ak.flatten(lists), np.nan, axis=None)
        return ak.to_numpy(ak.num(lists), allow_missing=False), ak.to_numpy(objects)
    except (ValueError, TypeError) as error:
        raise InputError(_LIST_FORMAT_MESSAGE) from error


def _create_index_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
