"""Operations within each event's lists: broadcasting, indexing, selection, reduction and concatenation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepmva.expressions import integers, operators
from hepmva.expressions.values import (
    ABSENT,
    ListOffsets,
    Values,
    get_deepest_nesting,
    make_flags,
    merge_flags,
    repeat_into_lists,
)
from hepmva.utils.arrays import Array, Bools, Ints
from hepmva.utils.errors import InputError

_MAX_LEVELS = 4


def broadcast_to_lists(values: Values, lists: tuple[ListOffsets, ...]) -> Values:
    """Return `values` repeated or padded to one element for each element of the nesting `lists`."""
    if values.padding is None or values.lists[0].matches(lists[0]):
        return repeat_into_lists(values, lists)
    return repeat_into_lists(
        apply_elementwise(operators.fill_missing, _resize_lists(values, lists[0]), values.padding), lists
    )


def _resize_lists(values: Values, level: ListOffsets) -> Values:
    return _index_lists(values, 0, Values(level.get_local_indices(), None, (level,)))


def apply_elementwise(kernel: operators.Kernel, *operands: Values) -> Values:
    """Return `kernel` applied to paired elements of `operands`. Event values repeat for each list element."""
    lists = get_deepest_nesting(operands)
    if not lists:
        return kernel(*operands)
    result = kernel(
        *(
            operand if not operand.lists and len(operand.data) == 1 else broadcast_to_lists(operand, lists)
            for operand in operands
        )
    )
    return Values(result.data, result.flags, lists)


def apply_alternative(primary: Values, fallback: Values, fill: operators.Kernel = operators.fill_missing) -> Values:
    """Return Alt$(`primary`, `fallback`), combining elements with the kernel `fill`.

    As in ROOT, the result takes the length of any list that it is later paired with.
    """
    if len(primary.lists) == 1 and len(fallback.lists) == 1:
        primary = _resize_lists(primary, fallback.lists[0])
    result = apply_elementwise(fill, primary, fallback)
    return replace(result, padding=fallback) if len(primary.lists) == 1 and not fallback.lists else result


def apply_subscript(values: Values, indices: Sequence[Values | None]) -> Values:
    """Return `values[i][j]...` for the `indices` i, j..., where None stands for `[]`."""
    axis = 0
    for index in indices:
        if index is not None and index.is_text:
            raise InputError("An index must be a number or a condition, not text.")
        if axis >= len(values.lists):
            # ROOT treats a scalar as a list of length 1.
            if index is not None and (index.lists or index.flags is not None or index.data.any()):
                raise InputError("The indexed operand is a single value, not a list.")
        elif index is None:
            axis += 1
        elif index.lists and index.data.dtype == bool:
            values = _select_elements(values, index)
        else:
            inner_depth = len(values.lists) - axis - 1
            if inner_depth and len(index.lists) + inner_depth > _MAX_LEVELS:
                raise InputError(f"The index would nest lists more than {_MAX_LEVELS} deep.")
            values = _index_lists(values, axis, index)
            if inner_depth:
                axis = len(values.lists) - inner_depth
    return values


def _select_elements(values: Values, condition: Values) -> Values:
    """Return the elements where `condition`, a list of the same lengths, is true and not missing."""
    depth = len(condition.lists)
    if depth > len(values.lists):
        raise InputError("The condition has more levels of lists than the values that it selects from.")
    mask, _ = repeat_into_lists(condition, values.lists[:depth]).to_cut_masks()
    rows = np.flatnonzero(mask)
    selected_level = values.lists[depth - 1].select_elements(mask)
    taken = _take_rows(Values(values.data, values.flags, values.lists[depth:]), rows)
    return Values(taken.data, taken.flags, (*values.lists[: depth - 1], selected_level, *taken.lists))


def _index_lists(values: Values, axis: int, index: Values) -> Values:
    """Return the element at `index` (or at each of a list of indices) of each list at level `axis`."""
    outer, level = values.lists[:axis], values.lists[axis]
    lists = index.lists if len(index.lists) > axis else outer
    index = repeat_into_lists(integers.truncate_to_integers(index), lists)
    starts, counts = (
        repeat_into_lists(Values(array, None, outer), lists).data for array in (level.starts, level.counts)
    )
    in_range = (index.data >= 0) & (index.data < counts)
    flags = make_flags(~in_range, ABSENT)
    if index.flags is not None:
        in_range &= index.flags == 0
        flags = np.where(index.flags != 0, index.flags, np.uint8(0) if flags is None else flags)
    rows = starts + np.where(in_range, index.data, 0).astype(np.int64, copy=False)
    taken = _take_rows(Values(values.data, values.flags, values.lists[axis + 1 :]), rows, in_range)
    if taken.lists:
        return Values(taken.data, taken.flags, lists + taken.lists)
    return Values(taken.data, merge_flags(flags, None if taken.flags is None else taken.flags * in_range), lists)


def _take_rows(values: Values, rows: Ints, in_range: Bools | None = None) -> Values:
    """Return `rows` of `values`. A row that is not `in_range` gives an empty list or an arbitrary number."""
    lists = []
    for level in values.lists:
        counts = _gather_clipped(level.counts, rows)
        lists.append(ListOffsets.from_counts(counts if in_range is None else counts * in_range))
        rows = _gather_clipped(level.starts, rows).take(lists[-1].list_indices) + lists[-1].get_local_indices()
        in_range = None
    flags = None if values.flags is None else _gather_clipped(values.flags, rows)
    return Values(_gather_clipped(values.data, rows), flags, tuple(lists))


def _gather_clipped(data: Array, rows: Ints) -> Array:
    return data.take(rows, mode="clip") if len(data) else np.zeros(len(rows), data.dtype)


def flatten_lists(lists: tuple[ListOffsets, ...]) -> ListOffsets:
    """Return the offsets of the outermost level of `lists`, counted in innermost elements."""
    outer = lists[0]
    for level in lists[1:]:
        outer = ListOffsets(level.offsets[outer.offsets])
    return outer


def _flatten_per_event(values: Values) -> Values:
    """Return the same elements as exactly one list per event."""
    level = flatten_lists(values.lists) if values.lists else ListOffsets(np.arange(len(values.data) + 1))
    return Values(values.data, values.flags, (level,))


def _drop_absent(values: Values) -> Values:
    values = _flatten_per_event(values)
    if values.flags is None:
        return values
    return _select_elements(values, Values(values.flags & ABSENT == 0, None, values.lists))


def _reduce_lists(ufunc: np.ufunc, data: Array, level: ListOffsets, dtype: type | None = None) -> Array:
    """Reduce each list with `ufunc`. An empty list gives 0."""
    result = np.zeros(len(level.counts), dtype or data.dtype)
    if ufunc in (np.minimum, np.maximum):
        np.copyto(result, _gather_clipped(data, level.starts), where=level.counts > 0)
    ufunc.at(result, level.list_indices, data.astype(result.dtype, copy=False))
    return result


def _reduce_values(ufunc: np.ufunc, values: Values, dtype: type | None = None) -> Values:
    return Values(
        integers.narrow_dtype(_reduce_lists(ufunc, values.data, values.lists[0], dtype)), reduce_flags(values)
    )


def reduce_flags(values: Values) -> Array | None:
    """Return for each event the bitwise OR of the missing flags of its elements in `values`."""
    return (
        None
        if values.missing_flags is None
        else _reduce_lists(np.bitwise_or, values.missing_flags, _flatten_per_event(values).lists[0])
    )


def sum_elements(values: Values) -> Values:
    """Return Sum$(`values`), which is exact for integers."""
    values = _drop_absent(values)
    if values.data.dtype == bool:
        return Values(values.lists[0].select_elements(values.data).counts, reduce_flags(values))
    if not integers.is_integer(values.data):
        return _reduce_values(np.add, values, np.float64)
    bounds = (bound * len(values.data) for bound in integers.get_bounds(values.data))
    return _reduce_values(np.add, values, integers.select_integer_type(0, *bounds))


def find_extreme(ufunc: np.ufunc, values: Values, condition: Values | None = None) -> Values:
    """Return Min$ or Max$ of `values` according to `ufunc`, or MinIf$ or MaxIf$ with a `condition`.

    As in ROOT, the result is 0 for an event without elements.
    """
    if condition is None:
        return _reduce_values(ufunc, _drop_absent(values))
    lists = get_deepest_nesting([values, condition])
    values, condition = (
        _flatten_per_event(broadcast_to_lists(values, lists)),
        _flatten_per_event(broadcast_to_lists(condition, lists)),
    )
    result = find_extreme(ufunc, _select_elements(values, condition))
    return Values(result.data, merge_flags(result.flags, reduce_flags(_drop_absent(condition))))


def count_elements(values: Values) -> Values:
    """Return Length$(`values`)."""
    return Values(_drop_absent(values).lists[0].counts)


def get_sizes(values: Values, outermost: bool) -> Values:
    """Return the innermost list lengths of `values` (x.size()), or the `outermost` ones (@x.size())."""
    if not values.lists:
        raise InputError("size() needs a list, but got a single value.")
    axis = 0 if outermost else len(values.lists) - 1
    return Values(values.lists[axis].counts, None, values.lists[:axis])


def _find_loop_shape(candidates: Sequence[Values]) -> Values:
    """Return zeros in the shape of the first list among `candidates`."""
    lists = next((values.lists for values in candidates if values.lists and values.padding is None), None)
    if lists is None:
        raise InputError("There is no list here to loop over. Combine it with a list, as in Sum$(pt*Iteration$).")
    return repeat_into_lists(Values(np.zeros(1, bool)), lists)


def get_iteration(*candidates: Values) -> Values:
    """Return Iteration$ for a loop over the first list among `candidates`."""
    loop = _find_loop_shape(candidates)
    return Values(_flatten_per_event(loop).lists[0].get_local_indices(), None, loop.lists)


def get_loop_length(*candidates: Values) -> Values:
    """Return Length$ for a loop over the first list among `candidates`."""
    return count_elements(_find_loop_shape(candidates))


def concatenate_lists(*parts: Values) -> Values:
    """Return one list per event with the elements of all `parts`. An event value counts as one element."""
    if any(len(part.lists) > 1 for part in parts):
        raise InputError("concat() joins flat lists, such as Muon_pt and Electron_pt, not lists of lists.")
    levels = [_flatten_per_event(part).lists[0] for part in parts]
    output_level = ListOffsets(np.sum([level.offsets for level in levels], axis=0))
    data = np.empty(output_level.element_count, integers.find_common_type(*(part.data for part in parts)))
    flags = np.zeros(output_level.element_count, np.uint8) if any(part.flags is not None for part in parts) else None
    starts = output_level.starts
    for part, level in zip(parts, levels, strict=True):
        rows = (starts - level.starts).take(level.list_indices) + np.arange(level.element_count)
        data[rows] = part.data
        if flags is not None and part.flags is not None:
            flags[rows] = part.flags
        starts = starts + level.counts
    return Values(data, flags, (output_level,))


def argsort_descending(values: Values) -> Values:
    """Return the indices that sort each list of `values` in descending order, with missing elements last."""
    if len(values.lists) != 1:
        raise InputError("order() needs one list per event, such as Jet_pt.")

    import awkward as ak

    keys = ak.unflatten(np.nan_to_num(-values.to_floats(), nan=np.inf), values.lists[0].counts)
    return Values(ak.to_numpy(ak.flatten(ak.argsort(keys, stable=True))), None, values.lists)
