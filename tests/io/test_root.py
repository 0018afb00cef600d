import threading
import tracemalloc

import awkward as ak
import numpy as np
import pytest
import uproot

from hepmva.io import Location, open_source, read_histogram_sum
from hepmva.runtime import threads
from hepmva.utils.errors import HepmvaWarning, InputError
from tests.io.reading import assert_ranges_match, assert_same, read_file, read_source, write_tree

ENTRY = np.arange(3000)
WRITTEN = {
    "n": ENTRY % 4,
    "id": 2**63 + ENTRY.astype(np.uint64),
    "flag": ENTRY % 3 == 0,
    "pt": ak.Array([[i + j / 4 for j in range(i % 4)] for i in range(3000)]),
    "grid": ENTRY[:, None, None] * np.arange(6.0).reshape(2, 3),
}
WORDS = ak.Array([f"w{i}" for i in ENTRY])
NESTED = ak.Array([[[i] * j for j in range(i % 4)] for i in range(3000)])
PAIRS = ak.Array([[[i, -j] for j in range(i % 4)] for i in range(3000)])


def open_path(path, tree=None, **options):
    return open_source(Location(str(path), tree), **options)


@pytest.mark.parametrize("name", ["zlib", "lzma", "lz4", "zstd", "plain", "unflushed"])
def test_trees_written_by_root(written_by_root, name):
    with open_path(written_by_root / f"{name}.root") as source:
        extra_columns = {"v": WRITTEN["pt"], "bytes": ak.local_index(WRITTEN["pt"]), "event": WRITTEN["id"]}
        assert_ranges_match(source, {**WRITTEN, **extra_columns, "word": WORDS, "pairs": PAIRS}, 5)
        assert source.aliases == {"twice": "2*n"}
        assert source.read(["pt"], 7, 7)["pt"].type == ak.types.from_datashape("0 * var * float32", True)


def test_omitted_entry_offsets_are_derived(written_by_root):
    with open_path(written_by_root / "offset_map.root") as source:
        assert_ranges_match(source, {"pt": WRITTEN["pt"], "pairs": PAIRS})


@pytest.mark.parametrize("name", ["ntuple", "plain_ntuple"])
def test_rntuples_written_by_root(written_by_root, name):
    steps = ENTRY % 1000 - 500.0
    extra_columns = {
        "word": WORDS,
        "nested": NESTED,
        "negative": -ENTRY,
        "maybe": np.where(ENTRY % 2, ENTRY, np.nan),
        "bits": (ENTRY[:, None] >> np.arange(3)) % 2 == 1,
        "pair._1": ENTRY / 2,
        "late": np.where(ENTRY >= 1500, ENTRY, 0.0),
        "late_list": ak.Array([[i] * (i >= 1500) for i in range(3000)]),
        **dict.fromkeys(["half", "truncated", "quantised"], steps),
    }
    with open_path(written_by_root / f"{name}.root") as source:
        assert_ranges_match(source, {**WRITTEN, **extra_columns})
        read_source(source, [*WRITTEN, *extra_columns])
        with pytest.raises(InputError, match=r"either.*variant.*not supported"):
            source.read(["either"], 0, 1)


def test_public_trees_equal_uproot(public_data):
    for path in sorted((public_data / "formats").glob("uproot-*.root")):
        with uproot.open(path) as file, open_path(path) as source:
            actual = source.read(source.distinct_columns, 0, source.entry_count)
            assert {len(values) for values in actual.values()} == {source.entry_count}
            for name, branch in file[source.tree_name].items(full_paths=False):
                if (name := name.partition("[")[0]) in actual and source.entry_count:
                    assert_same(actual[name], branch.array())


def test_columns_are_named_as_in_ttreeformula(public_data):
    directory = public_data / "formats"
    names = ["P3.Px", "evt.P3.Px", "I32", "evt.I32", "ArrayF32", "SliceI16"]
    split = read_file(directory / "uproot-small-evnt-tree-fullsplit.root", names)
    assert [split[name][2] for name in names] == [1, 1, 2, 2, [2.0] * 10, [2, 2]]
    leaves = read_file(directory / "uproot-leaflist.root", ["leaflist.x", "y"])
    assert leaves == {"leaflist.x": [1.1, 2.2, 3.3, 4.0, 5.5], "y": [1, 2, 3, 4, 5]}
    objects = read_file(directory / "uproot-HZZ-objects.root", ["muonp4.fP.fX", "muonp4.fE", "MET.fX"])
    flat_branches = read_file(directory / "uproot-HZZ.root", ["Muon_Px", "Muon_E", "MET_px"])
    assert list(objects.values()) == list(flat_branches.values())


@pytest.mark.slow
def test_nanoaod_is_the_same_as_ttree_and_rntuple(public_data):
    tree_path = public_data / "formats" / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    ntuple_path = next(public_data.glob("formats/cmsopendata*"))
    with open_path(ntuple_path) as ntuple, open_path(tree_path) as tree:
        assert sorted(ntuple.distinct_columns) == sorted(tree.distinct_columns)
        names = [*tree.distinct_columns[::7], "nJet", "event"]
        fields = uproot.open(ntuple_path)["Events"]
        assert_ranges_match(ntuple, {name: fields[name].array() for name in ("Jet_pt", "nJet", "event")}, 3)
        expected = uproot.open(tree_path)["Events"].arrays(names)
        assert_ranges_match(tree, {name: expected[name] for name in names}, 1)
        kinds = [{name: values.ndim for name, values in s.read(names, 0, 5).items()} for s in (tree, ntuple)]
        assert kinds[0] == kinds[1]


def test_unreadable_branch_fails_only_when_read(public_data):
    with open_path(public_data / "cms_ttv" / "MC13TeV_2017_TTWJetsToLNu.root") as source:
        assert len(read_source(source, ["t_weight"])["t_weight"]) == 26831
        with pytest.raises(InputError, match=r"TTWJetsToLNu\.root.*norm_evWgt_chargeflip"):
            source.read(["norm_evWgt_chargeflip"], 0, 10)


@pytest.mark.parametrize("compression", [uproot.LZ4(1), None])
@pytest.mark.parametrize("kind", ["ttree", "rntuple"])
def test_records_of_several_blocks_are_read_in_parts(tmp_path, kind, compression):
    entry = np.arange(2_200_000)
    columns = {"x": entry * 0.5, "list": ak.unflatten(np.arange((entry % 2).sum(), dtype=np.int32), entry % 2)}
    if kind == "ttree":
        write_tree(tmp_path / "a.root", columns, compression=compression)
    else:
        with uproot.recreate(tmp_path / "a.root", compression=compression) as file:
            file["t"] = columns
    with open_path(tmp_path / "a.root") as source:
        assert max(stop - start for start, stop in source.get_chunk_ranges(columns)) <= 500_000
        for name, values in read_source(source, list(columns)).items():
            assert_same(values, columns[name])


def test_memory_does_not_depend_on_the_size_of_baskets(tmp_path):
    columns = dict.fromkeys("abcdefghijklmnop", np.ones(2_000_000))
    location = write_tree(tmp_path / "a.root", columns, compression=uproot.LZ4(1))
    tracemalloc.start()
    try:
        with open_source(location) as source:
            total = sum(source.read(columns, *chunk)["p"].sum() for chunk in source.get_chunk_ranges(columns))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 2_000_000
    assert peak < sum(values.nbytes for values in columns.values()) / 3


def test_nested_rntuple_fields_have_the_names_of_the_ttree(tmp_path, events):
    columns = {"Jet": ak.zip({"pt": events["pt"], "eta": -events["pt"]})}
    write_tree(tmp_path / "tree.root", columns)
    with uproot.recreate(tmp_path / "ntuple.root") as file:
        file["t"] = columns
    expected = {"Jet_eta": (-events["pt"]).tolist()}
    assert read_file(tmp_path / "ntuple.root", expected) == read_file(tmp_path / "tree.root", expected) == expected


def test_chunks_end_at_baskets(tmp_path):
    location = write_tree(tmp_path / "a.root", {"x": np.zeros(1_000_000, np.int8)}, basket_entries=150_000)
    with open_source(location) as source:
        assert source.get_chunk_ranges(["x"]) == [(0, 450_000), (450_000, 900_000), (900_000, 1_000_000)]
        assert source.get_chunk_ranges([]) == [(0, 500_000), (500_000, 1_000_000)]
        assert source.read([], 0, 10) == {}


def test_no_thread_is_started(tmp_path, events):
    location = write_tree(tmp_path / "a.root", {**events, "word": ak.Array(["a"] * 5000)}, basket_entries=700)
    before = set(threading.enumerate())
    with threads.limit_threads(1), open_source(location) as source:
        read_source(source)
        assert set(threading.enumerate()) <= before


def test_default_tree_selection(tmp_path):
    def write_trees(*names):
        with uproot.recreate(tmp_path / "a:b.root") as file:
            for number, name in enumerate(names):
                file.mktree(name, {"x": np.array([number])})
        return tmp_path / "a:b.root"

    assert read_file(write_trees("Runs", "Events", "LuminosityBlocks")) == {"x": [1]}
    assert read_file(write_trees("t", "t")) == {"x": [1]}
    with open_path(write_trees("dir/deep")) as source:
        assert source.tree_name == "deep"
    with pytest.raises(InputError, match=r"a:b\.root.*several trees: Events, Other"):
        open_path(write_trees("Events", "Other"))
    with pytest.raises(InputError, match="Did you mean 'dir/deep'"):
        open_path(write_trees("dir/deep", "other"), "deep")
    with pytest.raises(InputError, match="holds no tree"):
        open_path(write_trees())
    with open_path(write_trees("t")) as source, pytest.raises(InputError, match=r"no column 'X'\. Did you mean 'x'"):
        source.read(["X"], 0, 1)


def test_friend_columns_are_joined(tmp_path):
    main = write_tree(tmp_path / "main.root", {"x": np.array([1, 2])})
    friend = write_tree(tmp_path / "friend.root", {"x": np.array([3, 4]), "y": np.array([5, 6])}, "extra")
    with open_source(main, [friend]) as source:
        assert source.distinct_columns == ["x", "extra.x", "y"]
        actual = read_source(source, ["x", "extra.x", "y", "extra.y"])
        assert [values.tolist() for values in actual.values()] == [[1, 2], [3, 4], [5, 6], [5, 6]]
    with pytest.raises(InputError, match=r"short\.root has 1 entries, but .*main\.root has 2"):
        open_source(main, [write_tree(tmp_path / "short.root", {"y": np.array([1])})])


def test_friends_stored_in_the_tree(written_by_root):
    with open_path(written_by_root / "friends.root", "main") as source:
        actual = source.read(["x", "y", "near.y", "z", "nick.z"], 4, 5)
        assert [values[0] for values in actual.values()] == [4, 8, 8, 12, 12]
        # As in ROOT, an index is ignored if the main tree lacks its keys.
        assert source.read(["key"], 4, 5)["key"].tolist() == [28]
        with pytest.raises(InputError, match="has 6 entries"):
            source.get_chunk_ranges(["long_y"])
    with pytest.warns(HepmvaWarning, match=r"gone\.root does not exist"):
        assert read_file(written_by_root / "friends.root", tree="orphan") == {"x": [0, 1, 2, 3, 4]}


def test_histogram_sums_and_parameters_are_read(written_by_root):
    location = Location(str(written_by_root / "numbers.root"))
    assert read_histogram_sum(location, "flow", None) == 1 + 11 + 21 + 31 + 41 + 51
    assert [read_histogram_sum(location, "flow", bin) for bin in (0, 1, 5, "sum of weights")] == [1, 11, 51, 31]
    assert [read_histogram_sum(location, name, None) for name in ("real", "whole")] == [2.5, 12345678901]
    assert read_file(location.path) == {"a": [1, 3], "b": [2, 4]}
    for name, bin, message in [
        ("flow", 6, "no bin 6"),
        ("flow", -1, "no bin -1"),
        ("flow", "sum of weight", "Did you mean 'sum of weights'"),
        ("flaw", None, "Did you mean 'flow'"),
        ("real", 1, "no bins"),
        ("t", None, "is a TNtuple"),
    ]:
        with pytest.raises(InputError, match=rf"numbers\.root.*{message}"):
            read_histogram_sum(location, name, bin)
