"""Types that uproot misreads or refuses, against the values that ROOT writes and reads."""

import json
import struct
import tracemalloc

import awkward as ak
import numpy as np
import pytest
import uproot
import xxhash

from hepmva.io import Location, open_source
from hepmva.utils.errors import InputError
from tests.io.reading import assert_ranges_match, assert_same, read_file, read_source, write_tree
from tests.io.write_types_with_root import COLUMNS


@pytest.fixture(scope="module")
def typed_tree(root_types):
    with open_source(Location(str(root_types / "types.root"))) as source:
        yield source, json.loads((root_types / "expected.json").read_text())


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.slow
def test_column_equals_ttreeformula(typed_tree, name):
    source, expected = typed_tree
    assert any(expected[name])
    for values, rows in [
        (read_source(source, [name])[name], expected[name]),
        (source.read([name], 17, 41)[name], expected[name][17:41]),
    ]:
        assert [np.ravel(entry).tolist() for entry in values.tolist()] == rows


@pytest.mark.slow
def test_packed_arrays_keep_their_dimensions(typed_tree):
    types = {name: str(values.type) for name, values in read_source(typed_tree[0], ["f4", "d5"]).items()}
    assert types == {"f4": "60 * var * 3 * float32", "d5": "60 * 2 * 3 * float64"}


@pytest.mark.slow
def test_unsupported_type_error_names_the_type(typed_tree):
    with pytest.raises(InputError, match=r"column 'opaque': its type Holder is not supported"):
        typed_tree[0].read(["opaque"], 0, 1)


@pytest.mark.slow
def test_rntuple_chars_and_deferred_and_suppressed_columns(root_types):
    entry = np.arange(60)
    late = np.where(entry >= 25, entry, 0)
    expected = {
        "letter": entry - 30,
        "small": entry - 30,
        "byte": entry + 190,
        "letters": ak.Array([[-i, i] for i in range(60)]),
        "objects.inherited": ak.Array([[float(i)] * (i % 3) for i in entry]),
        "single": entry * 1.0,
        "quantised": entry + 4_000_000_001.0,
        "real": entry * 1.0,
        "text": ak.Array([str(i) for i in entry]),
        "late": late * 1.0,
        "late_array": np.stack([late, -late], axis=1),
    }
    with open_source(Location(str(root_types / "ntuple_types.root"))) as source:
        assert_ranges_match(source, expected)
        read_source(source)


def write_feature_flags(path, flags):
    """Write an uncompressed RNTuple, then change its footer's flags and checksum."""
    with uproot.recreate(path, compression=None) as file:
        file["t"] = {"x": np.arange(3)}
    with uproot.open(path) as file:
        start, size = file["t"].member("fSeekFooter"), file["t"].member("fLenFooter")
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, start + 8, flags)
    struct.pack_into("<Q", data, start + size - 8, xxhash.xxh3_64_intdigest(data[start : start + size - 8]))
    path.write_bytes(data)
    return path


def test_only_known_rntuple_feature_flags_are_accepted(tmp_path):
    assert read_file(write_feature_flags(tmp_path / "a.root", 1)) == {"x": [0, 1, 2]}
    for flags in (2, 2**63):
        with pytest.raises(InputError, match=f"feature flags {flags:#x}, which are not supported"):
            read_file(write_feature_flags(tmp_path / "a.root", flags))


def test_any_changed_byte_of_a_page_list_is_an_error(tmp_path):
    path = write_feature_flags(tmp_path / "a.root", 0)
    with uproot.open(path) as file:
        locator = file["t"].footer.cluster_group_records[0].page_list_link.locator
    data = path.read_bytes()
    for offset in range(locator.offset, locator.offset + locator.num_bytes, 5):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        with pytest.raises(InputError, match="page list fails its checksum"):
            read_file(path)


@pytest.mark.slow
def test_name_of_both_a_leaf_and_a_branch_is_refused(root_types):
    path = root_types / "trees.root"
    for name, spellings in [("pt", "pt.pt .* first.pt"), ("mass", "mass.m .* other.mass"), ("early", "early.e")]:
        with pytest.raises(InputError, match=f"'{name}': the name is ambiguous.* Write {spellings}"):
            read_file(path, [name], "clash")
    # `own` is also a later branch's leaf, but ROOT too takes the branch of that name.
    expected = {"pt.pt": [3], "first.pt": [1], "mass.m": [5], "other.mass": [4], "own": [4]}
    assert read_file(path, list(expected), "clash") == expected
    assert len(read_file(path, tree="clash")) == 9


@pytest.mark.parametrize("kind", ["ttree", "rntuple"])
def test_flags_and_text_in_large_records(tmp_path, kind):
    entry = np.arange(4_400_000)
    columns = {"flag": entry % 7 == 0}
    if kind == "ttree":
        write_tree(tmp_path / "a.root", columns, compression=uproot.LZ4(1))
    else:
        with uproot.recreate(tmp_path / "a.root", compression=uproot.LZ4(1)) as file:
            file["t"] = columns
    with open_source(Location(str(tmp_path / "a.root"))) as source:
        assert_same(source.read(["flag"], 1003, 5001)["flag"], columns["flag"][1003:5001])
    words = {"word": ak.Array([f"{index:0200}" for index in range(25_000)])}
    with open_source(write_tree(tmp_path / "b.root", words, compression=uproot.LZ4(1))) as source:
        assert_ranges_match(source, words, 2)


def test_memory_does_not_depend_on_the_size_of_pages(tmp_path):
    columns = dict.fromkeys("abcdefghijklmnop", np.ones(2_000_000))
    with uproot.recreate(tmp_path / "a.root", compression=uproot.LZ4(1)) as file:
        file["t"] = columns
    tracemalloc.start()
    try:
        with open_source(Location(str(tmp_path / "a.root"))) as source:
            total = sum(source.read(columns, *chunk)["p"].sum() for chunk in source.get_chunk_ranges(columns))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 2_000_000
    assert peak < sum(values.nbytes for values in columns.values()) / 3


@pytest.mark.slow
def test_tree_weight_is_read(root_types):
    with open_source(Location(str(root_types / "trees.root"), "weighted")) as source:
        assert source.weight == 0.25
