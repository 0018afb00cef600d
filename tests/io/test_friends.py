import numpy as np
import pytest
import uproot

from hepmva.io import Location, find_files, open_source
from hepmva.utils.errors import InputError
from tests.io.reading import read_source, write_tree


@pytest.fixture
def open_with_friend(root_types):
    path = str(root_types / "trees.root")
    return lambda main, friend: open_source(Location(path, main), [Location(path, friend)])


@pytest.mark.slow
def test_friend_follows_its_index(open_with_friend):
    with open_with_friend("main", "indexed") as source:
        values = read_source(source, ["x", "y", "xs", "ys"])
        assert values["y"].tolist() == values["x"].tolist() == [1, 2, 11, 12, 23]
        assert values["ys"].tolist() == values["xs"].tolist()
        assert source.read(["y"], 2, 4)["y"].tolist() == [11, 12]


@pytest.mark.parametrize(
    ("friend", "message"),
    [("incomplete", "no entry for run = 1, id = 1"), ("repeated", "several entries for run = 0, id = 2")],
)
@pytest.mark.slow
def test_index_needs_one_entry_for_each_key(open_with_friend, friend, message):
    with open_with_friend("main", friend) as source, pytest.raises(InputError, match=message):
        source.read(["y"], 0, 5)


@pytest.mark.slow
def test_reshuffled_trees_are_refused(open_with_friend):
    with pytest.raises(InputError, match="reshuffled is marked as reshuffled"):
        open_with_friend("main", "reshuffled")
    with open_with_friend("reshuffled", "main") as source:
        assert source.read(["y"], 0, 2)["y"].tolist() == [2, 1]
        with pytest.raises(InputError, match="reshuffled is marked as reshuffled"):
            source.read(["x"], 0, 5)
        source.declare_event_id(["id"])
        with pytest.raises(InputError, match="'id' is 2 in entry 0, but 1 in the friend"):
            source.read(["x"], 0, 5)


def test_conventional_event_number_is_compared_at_the_narrower_precision(tmp_path):
    ids = 2**24 + np.arange(4)
    main = write_tree(tmp_path / "main.root", {"eventNumber": ids})
    rounded = write_tree(tmp_path / "a.root", {"eventNumber": ids.astype(np.float32), "y": np.arange(4)})
    with open_source(main, [rounded]) as source:
        assert source.read(["y"], 0, 4)["y"].tolist() == [0, 1, 2, 3]
    swapped = write_tree(tmp_path / "b.root", {"eventNumber": ids[[0, 1, 3, 2]], "y": np.arange(4)})
    with open_source(main, [swapped]) as source, pytest.raises(InputError, match="in entry 2"):
        source.read(["y"], 1, 4)


def test_tree_glob_reads_matching_trees_as_one(tmp_path):
    path = str(tmp_path / "a.root")
    with uproot.recreate(path) as file:
        for name, values, shifted in [("DF_2", [0, 1], [0]), ("DF_10", [2], [1, 2])]:
            file.mktree(f"{name}/cand", {"x": np.array(values)})
            file.mktree(f"{name}/truth", {"y": -np.array(values)})
            file.mktree(f"{name}/shifted", {"y": np.array(shifted)})
        file.mktree("DF_10/nested/cand", {"x": np.array([9])})
    [main] = find_files(["a.root:DF_*/cand"], tmp_path)
    with open_source(main, [Location(path, "DF_*/truth")]) as source:
        assert source.tree_name == "cand"
        assert [values.tolist() for values in read_source(source).values()] == [[0, 1, 2], [0, -1, -2]]
        assert source.read(["x"], 1, 3)["x"].tolist() == [1, 2]
    with pytest.raises(InputError, match="trees of different entry counts"):
        open_source(main, [Location(path, "DF_*/shifted")])
    with pytest.raises(InputError, match=r"no tree matches 'DF_\*/cnd'"):
        open_source(Location(path, "DF_*/cnd"))
    with pytest.raises(InputError, match="named twice"):
        find_files(["a.root:DF_*/cand", "a.root:DF_2/cand"], tmp_path)
