import math
import pickle

import awkward as ak
import numpy as np
import pytest

from hepmva.data.list_sorting import select_leading
from hepmva.data.structure_definitions import ListDefinition
from hepmva.data.structure_reader import StructureBuffer
from hepmva.expressions.values import ListOffsets
from hepmva.utils.errors import InputError
from tests.data.reading import generate_particles, read_objects, to_nested_lists


def replace_nan_with_none(value):
    return None if math.isnan(value) else value


@pytest.mark.parametrize("seed", range(24))
def test_lists_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    events, limit = generate_particles(seed, max_count=int(rng.choice([1, 5, 40]))), int(rng.integers(1, 20))
    sort_by, cut, ascending = [None, "pt", "pt"][seed % 3], seed % 2 and "phi > -1", seed % 3 == 2
    passes = rng.random(60) < [1, 0.5, 0.1, 0][seed // 6]
    keys = {"features": ["eta - shift", "pt", "Iteration$", "Entry$"], "max_length": limit}
    object_list = read_objects(
        events, keys | {"cut": cut or None, "sort_by": sort_by, "ascending": ascending}, passes=passes
    )

    expected = []
    for entry in np.flatnonzero(passes):
        pt, eta, phi = (events[name][entry].tolist() for name in ("pt", "eta", "phi"))
        selected = [index for index in range(len(pt)) if not cut or phi[index] > -1]
        if sort_by:
            missing_keys = [index for index in selected if math.isnan(pt[index])]
            others = [index for index in selected if index not in missing_keys]
            selected = sorted(others, key=pt.__getitem__, reverse=not ascending) + missing_keys
        shift = events["shift"][entry]
        expected.append(
            [
                [replace_nan_with_none(eta[index] - shift), replace_nan_with_none(pt[index]), index, entry]
                for index in selected
            ]
        )
    assert to_nested_lists(object_list) == [row[:limit] for row in expected]
    assert object_list.left_out.tolist() == [len(row[limit:]) for row in expected]
    assert object_list.names == ("eta_shift", "pt", "Iteration", "Entry")


def test_long_lists_sort_as_numpy_does():
    rng = np.random.default_rng(0)
    lists = ListOffsets.from_counts(np.array([0, 1, 2, 3, 1000, 1024, 1025, 0]))
    keys = rng.integers(0, 50, lists.element_count).astype(float)
    np.testing.assert_array_equal(select_leading(keys, lists, lists), np.lexsort((keys, lists.list_indices)))


def test_sentinels_apply_only_to_their_own_feature():
    events = {"d0": ak.Array([[-999.0, -2.0], [3.0]])}
    features = [{"expr": "abs(d0)", "missing": -999}, "d0", {"expr": "d0 + 1", "missing": 4}]
    assert to_nested_lists(read_objects(events, features)) == [[[None, -999, -998], [2, -2, -1]], [[3, 3, None]]]


def test_features_support_definitions_concat_and_alt():
    events = {"mu": ak.Array([[1.0], []]), "el": ak.Array([[5.0, 2.0], [7.0]]), "met": np.array([10.0, 20.0])}
    keys = {"features": ["lep", "met", "Alt$(mu, -1)", "1"], "sort_by": "lep"}
    object_list = read_objects(events, keys, define={"lep": "concat(mu, el)"})
    assert to_nested_lists(object_list) == [[[5, 10, -1, 1], [2, 10, -1, 1], [1, 10, 1, 1]], [[7, 20, -1, 1]]]


def test_lists_of_lists_are_flattened():
    events = {"hit": ak.Array([[[1, 2], [], [3]], []]), "layer": ak.Array([[10, 20, 30], []])}
    assert to_nested_lists(read_objects(events, ["layer", "hit"])) == [[[10, 1], [10, 2], [30, 3]], []]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["a", "b"], "in entry 2, 'a' has 2 values and 'b' has 1"),
        ({"features": "a", "cut": "b > 0"}, "in entry 2, 'a' has 2 values and 'b > 0' has 1"),
        (["a * b"], r"\(2 and 1 in entry 2\)"),
        (["Sum$(a)"], "none gives a list"),
    ],
)
@pytest.mark.parametrize("passes", [None, [False, True, True]])
def test_lists_of_unequal_length_are_rejected(keys, message, passes):
    events = {"a": ak.Array([[1], [], [1, 2]]), "b": ak.Array([[1], [], [1]])}
    with pytest.raises(InputError, match=message):
        read_objects(events, keys, passes=passes)


JETS = {
    "Jet_pt": ak.Array([[10.0, 20.0], [], [40.0]]),
    "Jet_tracks": ak.Array([[[1.0, 2.0], [3.0]], [], [[]]]),
    "Track_pt": ak.Array([[3.0, 9.0, 1.0, 2.0, 9.0], [9.0], []]),
    "Track_jet": ak.Array([[1, -1, 0, 0, 2], [0], []]),
}


@pytest.mark.parametrize("passes", [[True, True, True], [False, True, True], [True, False, False]])
@pytest.mark.parametrize(
    "keys",
    [
        {"features": ["Jet_tracks", "Jet_pt"], "sort_by": "Jet_tracks"},
        {"features": ["Track_pt", "Jet_pt[Track_jet]"], "sort_by": "Track_pt", "parent": "Track_jet"},
    ],
)
def test_each_jet_has_its_own_tracks(keys, passes):
    expected = [[[2, 10], [1, 10]], [[3, 20]], []]
    object_list = read_objects(JETS, keys, per_object="Jet", passes=passes)
    assert to_nested_lists(object_list) == [
        row for row, is_selected in zip(expected, passes, strict=True) if is_selected
    ]


def test_rows_of_objects_need_their_own_lists():
    with pytest.raises(InputError, match="add 'parent'"):
        read_objects(JETS, ["Track_pt"], per_object="Jet")
    with pytest.raises(InputError, match="entry 0 has 5 rows, but 2 lists"):
        read_objects(JETS, ["Jet_tracks"], per_object="Track")


@pytest.mark.parametrize(
    "rows",
    [slice(5, 20), slice(0, 0), slice(50, 90), slice(None, None, -7), np.array([3, 3, 59, 0]), np.arange(60) % 3 == 0],
)
def test_row_indexing_matches_list_indexing(rows):
    object_list = pickle.loads(
        pickle.dumps(read_objects(generate_particles(1), {"features": ["pt", "eta"], "max_length": 4}))
    )
    indices = np.arange(60)[rows]
    assert to_nested_lists(object_list[rows]) == [to_nested_lists(object_list)[index] for index in indices]
    np.testing.assert_array_equal(object_list[rows].left_out, object_list.left_out[indices])


def test_concatenated_chunks_equal_a_single_read():
    events, keys = generate_particles(2), {"features": ["pt", "eta"], "sort_by": "phi", "max_length": 5}
    buffer = StructureBuffer(ListDefinition.model_validate(keys))
    for part in slice(0, 0), slice(0, 25), slice(25, 25), slice(25, 60):
        buffer.append(read_objects({name: column[part] for name, column in events.items()}, keys))
    assert to_nested_lists(buffer.structure) == to_nested_lists(read_objects(events, keys))
    np.testing.assert_array_equal(buffer.structure.left_out, read_objects(events, keys).left_out)
