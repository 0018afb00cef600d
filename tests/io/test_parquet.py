import sys

import awkward as ak
import numpy as np
import pandas as pd
import pytest

from hepmva.io import Location, open_source
from hepmva.utils.errors import InputError
from tests.io.reading import assert_ranges_match, read_file, read_source

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.mark.parametrize("extension_types", [False, True])
def test_awkward_files(tmp_path, events, extension_types):
    table = ak.Array({**events, "Jet": ak.zip({"pt": events["pt"], "eta": -events["pt"]})})
    ak.to_parquet(table, tmp_path / "a.pq", row_group_size=900, extensionarray=extension_types)
    with open_source(Location(str(tmp_path / "a.pq"))) as source:
        assert_ranges_match(source, {**events, "Jet.pt": events["pt"], "Jet_eta": -events["pt"]})
        assert list(read_source(source)) == [*events, "Jet.pt", "Jet.eta"]


def test_large_row_group_is_read_in_parts(tmp_path):
    entry = np.arange(200_000)
    columns = {"x": entry / 2, "list": ak.unflatten(np.arange(100_000), entry % 2)}
    kinds = pa.array(["e", "mu"] * 100_000)
    table = pa.table(
        {
            "x": columns["x"],
            "list": ak.to_arrow(columns["list"], extensionarray=False),
            "kind": kinds.dictionary_encode(),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    with open_source(Location(str(tmp_path / "a.parquet"))) as source:
        assert_ranges_match(source, {**columns, "kind": ak.Array(kinds.to_pylist())}, 5)


def test_nulls_become_nan_or_empty_lists(tmp_path):
    table = pa.table({"n": [1, 2, None], "id": [2**60 + 1, 2, None], "list": [[1.0], None, [None]], "a.b": [1, 2, 3]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    with open_source(Location(str(tmp_path / "a.parquet"))) as source:
        assert source.read(["n"], 0, 2)["n"].dtype == np.float64
        actual = read_source(source, ["n", "list", "a.b"])
        assert (
            str([values.tolist() for values in actual.values()]) == "[[1.0, 2.0, nan], [[1.0], [], [nan]], [1, 2, 3]]"
        )
        with pytest.raises(InputError, match=r"'id'.*would be rounded"):
            source.read(["id"], 0, 2)


def test_pandas_files(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "kind": pd.Categorical(["e", "mu", "e"])}, index=[5, 3, 9])
    frame.to_parquet(tmp_path / "a.parquet.gzip", compression="gzip")
    assert read_file(tmp_path / "a.parquet.gzip") == frame.to_dict("list")
    frame[:0].to_parquet(tmp_path / "empty.parquet")
    with open_source(Location(str(tmp_path / "empty.parquet"))) as source:
        assert (source.entry_count, source.get_chunk_ranges(["x"]), len(source.read(["x"], 0, 9)["x"])) == (0, [], 0)


def test_missing_pyarrow_error_names_the_extra(tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    monkeypatch.delitem(sys.modules, "hepmva.io.parquet", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r'pip install "\.\[parquet\]"'):
        read_file(tmp_path / "a.parquet")


def test_public_file_equals_pandas(public_data):
    path = public_data / "alice_pid" / "pi_fromV0_data_filtered.parquet.gzip"
    with open_source(Location(str(path))) as source:
        assert_ranges_match(source, {name: c.to_numpy() for name, c in pd.read_parquet(path).items()}, 2)
