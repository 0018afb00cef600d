import subprocess
import sys

import awkward as ak
import numpy as np
import pandas as pd
import pytest

from hepmva.io import is_table, open_memory_source
from hepmva.utils.errors import InputError
from tests.io.reading import assert_ranges_match, assert_same


def read_column(values):
    return open_memory_source({"c": values}, "table").read(["c"], 0, len(values))["c"]


def test_every_kind_of_table_gives_the_same_columns(events):
    flat = {name: events[name] for name in ("x", "id", "flag")}
    structured = np.rec.fromarrays(flat.values(), dtype=[("x", ">f4"), ("id", ">u8"), ("flag", "?")])
    frame = pd.DataFrame({**flat, "pt": events["pt"].tolist()}).set_axis(range(5000, 0, -1))
    for table in events, ak.Array(events), frame, {name: values.tolist() for name, values in events.items()}:
        assert_ranges_match(open_memory_source(table, "table"), events, 3)
    assert_ranges_match(open_memory_source(structured, "table"), flat, 3)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, None], dtype="Int32"), np.array([1, np.nan])),
        (pd.Series([2**63 + 1, 1], dtype="UInt64"), np.array([2**63 + 1, 1], np.uint64)),
        (pd.Series([True, None], dtype="boolean"), np.array([1, np.nan])),
        (pd.Series([0.5, None], dtype="Float32"), np.array([0.5, np.nan], np.float32)),
        (pd.Series([11, 13, 11], dtype="category"), np.array([11, 13, 11])),
        (pd.Series([11, None], dtype="category"), np.array([11, np.nan])),
        (pd.Series([0, 1.5], dtype=pd.SparseDtype(float, 0)), np.array([0, 1.5])),
        (np.ma.array([1, 2], mask=[False, True]), np.array([1, np.nan])),
        (np.array([0.5], np.float16), np.array([0.5], np.float32)),
        ([2**63 + 1, 1], np.array([2**63 + 1, 1], np.uint64)),
        ([1, None, 2.5], np.array([1, np.nan, 2.5])),
        ([], np.array([])),
    ],
)
def test_flat_numbers_convert_to_numpy(values, expected):
    np.testing.assert_array_equal(read_column(values), expected, strict=True)


def test_missing_lists_and_text_are_empty():
    assert_same(read_column([[1, None], None, []]), ak.Array([[1, np.nan], [], []]))
    assert read_column(pd.Series(["e", None, "mu"], dtype="category")).tolist() == ["e", "", "mu"]
    assert read_column(np.array(["e", "mu"])).tolist() == ["e", "mu"]


@pytest.mark.parametrize("convert", [dict, ak.Array])
def test_nested_records(convert):
    table = {"Jet": [[], [{"pt": 1.0, "eta": 2.0}]], "Jet_eta": [7, 8], "MET": [{"pt": 3}, {"pt": 4}]}
    source = open_memory_source(convert(table), "table")
    assert source.distinct_columns == ["Jet.pt", "Jet.eta", "Jet_eta", "MET.pt"]
    actual = source.read(["Jet.pt", "Jet_pt", "Jet_eta", "MET_pt"], 1, 2)
    assert [values.tolist() for values in actual.values()] == [[[1]], [[1]], [8], [4]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"c": [1], "d": [1, 2]}, "'c' has 1, 'd' has 2"),
        ({"c": 1.5}, "single value"),
        ({"c": [1, "a"]}, "different kinds"),
        ({"c": [object()]}, "must hold numbers"),
        ({"c": pd.Series([2**60 + 1, None], dtype="Int64")}, "would be rounded"),
        (pd.DataFrame([[1, 2]], columns=["c", "c"]), "several columns"),
        (np.zeros((2, 2)), "no named columns"),
    ],
)
def test_invalid_table_is_rejected(table, message):
    with pytest.raises(InputError, match=f"table.*{message}"):
        open_memory_source(table, "table").read(["c"], 0, 1)


def test_is_table_does_not_import_pandas():
    assert not any(map(is_table, ["a.root", ["a.root"], np.zeros(3), ak.Array([1]), None]))
    code = "import sys, hepmva.io as s; sys.exit(s.is_table(1) or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
