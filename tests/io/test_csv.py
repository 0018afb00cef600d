import gzip

import awkward as ak
import numpy as np
import pytest

from hepmva.data.rows import RowReader
from hepmva.io import Location, open_source
from hepmva.utils.errors import InputError
from tests.io.reading import assert_ranges_match, read_file, read_source

CLEAN = "id,pt,kind\n18446744073709551615,1.5,e\n7,-0.25,mu\n9,2e3,e\n"
EXPECTED = {"id": [2**64 - 1, 7, 9], "pt": [1.5, -0.25, 2000], "kind": ["e", "mu", "e"]}

DIALECT_SAMPLES = {
    "clean": CLEAN,
    "semicolon": CLEAN.replace(",", ";"),
    "tab": CLEAN.replace(",", "\t"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "title": "Muons, 2018\n\n" + CLEAN,
    "padded title": "Muons,,\nmade,2018,\n,,\n" + CLEAN,
    "comment": "# id, pt, and kind\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "whole numbers with a point": CLEAN.replace("615,", "615.0,").replace("7,", "7.0,"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "index": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.split())),
    "empty columns": CLEAN.replace("\n", ",,,,\n"),
}


def write_csv(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize("dialect", DIALECT_SAMPLES)
def test_dialect_is_detected(tmp_path, dialect):
    assert read_file(write_csv(tmp_path, DIALECT_SAMPLES[dialect])) == EXPECTED


def test_gzip_file_is_decompressed(tmp_path):
    assert read_file(write_csv(tmp_path, gzip.compress(DIALECT_SAMPLES["tab"].encode()), "A.TSV.GZ")) == EXPECTED
    assert read_file(write_csv(tmp_path, CLEAN, "decompressed.csv.gz")) == EXPECTED


@pytest.mark.parametrize("header", ["NJET,PT,PI,M", "njet,pt,pi_,m"])
def test_header_in_one_letter_case_matches_any_case(tmp_path, header):
    with open_source(Location(str(write_csv(tmp_path, f"{header}\n2,10,7,1\n")))) as source:
        reader = RowReader(source, {})
        with pytest.warns(UserWarning, match="has no column '(nJet|Pt)', so its column"):
            formula = reader.compile("nJet * Pt * pi")
        assert formula.columns == set(header.split(",")[:2])


@pytest.mark.parametrize(("header", "name"), [("nJet,PT", "pt"), ("PT,M", "m")])
def test_meaningful_letter_case_is_not_ignored(tmp_path, header, name):
    location = Location(str(write_csv(tmp_path, f"{header}\n2,10\n")))
    with open_source(location) as source, pytest.raises(InputError, match=f"Did you mean '{name.upper()}'"):
        RowReader(source, {}).compile(name)


def test_missing_boolean_and_quoted_cells_are_parsed(tmp_path):
    text = 'n,x,ok,note\n1,,True,"a, ""b""\n\nc"\n,nan,False,\n3,-inf,True,5" µ\n'
    assert str(read_file(write_csv(tmp_path, text))) == str(
        {
            "n": [1.0, np.nan, 3.0],
            "x": [np.nan, np.nan, -np.inf],
            "ok": [True, False, True],
            "note": ['a, "b"\n\nc', "", '5" µ'],
        }
    )
    assert str(read_file(write_csv(tmp_path, 'x\n1.5\n""\n2\n'))) == "{'x': [1.5, nan, 2.0]}"
    with open_source(Location(str(write_csv(tmp_path, "x,y\n")))) as source:
        assert (source.entry_count, len(source.read(["x"], 0, 5)["x"])) == (0, 0)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5 ", "nan ", "NAN", "NULL ", "-INF "], [1.5, np.nan, np.nan, np.nan, -np.inf]),
        (["TRUE ", "false ", "1"], [1, 0, 1]),
        (["True", "", "False"], [1.0, np.nan, 0.0]),
        (["none", "NA", "Null"], ["none", "", "Null"]),
        ([f"{2**53 + 1}.0", "-3.0"], [2**53 + 1, -3]),
        ([f"{2**53 + 1}", f"{2**64 - 1} "], [2**53 + 1, 2**64 - 1]),
        (["1e300", "0.1", ""], [1e300, 0.1, np.nan]),
    ],
    ids=str,
)
def test_keywords_and_large_values_are_exact(tmp_path, cells, expected):
    text = "x,y\n" + "".join(f"{cell},0\n" for cell in cells)
    assert str(read_file(write_csv(tmp_path, text))["x"]) == str(expected)


@pytest.mark.parametrize("spelling", ["{!r}", "{:.18e}"])
def test_floats_round_trip_exactly(tmp_path, spelling):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)).tolist()
    assert read_file(write_csv(tmp_path, "\n".join(["x", *map(spelling.format, values)]))) == {"x": values}


@pytest.fixture(scope="module")
def long_text():
    """Three blocks. Every row has a line break inside quotes, at which a block must not end."""
    return "id,x,late,note\n" + "".join(f'{2**62 + i},{i},,"{"a" * 200}\n{i}"\n' for i in range(40_000))


def test_a_column_has_one_type_in_all_chunks(tmp_path, long_text):
    entry = np.arange(40_000)
    expected = {
        "id": np.append(2**62 + entry.astype(np.uint64), np.uint64(2**63)),
        "x": np.append(entry, 0.5),
        "late": ak.Array([""] * 40_000 + ["word"]),
    }
    with open_source(Location(str(write_csv(tmp_path, long_text + f"{2**63},0.5,word,\n")))) as source:
        assert len(source.get_chunk_ranges(expected)) == 1
        assert_ranges_match(source, expected, 4)
        assert [values.dtype for values in source.read(["id", "x"], 0, 1).values()] == [np.uint64, np.float64]
        assert source.read(["note"], 39_999, 40_000)["note"].tolist() == ["a" * 200 + "\n39999"]


def test_parsing_is_lazy_and_its_error_is_raised_again(tmp_path, long_text):
    with open_source(Location(str(write_csv(tmp_path, long_text + "1,2")))) as source:
        assert source.read(["x"], 0, 1000)["x"].tolist() == list(range(1000))
        for _ in range(2):
            with pytest.raises(InputError, match="line 80002 has 2 cells"):
                read_source(source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,2", "line 5 has 2 cells"),
        (CLEAN + "1,2,e,4\n", "line 5 has 4 cells"),
        (CLEAN + '1,2,"e', "quote on line 5 is never closed"),
        pytest.param(CLEAN + '1,2,"e\n' + "1,2,e\n" * 30_000, "quote on line 5 is never closed", id="long quote"),
        ("pt,eta\nGeV,\n1,2\n3,4\n", "line 2 holds 'GeV'.*rows of units"),
        (f"id,x\n{2**63 + 1},1\n-1,2\n", "line 2 .* would be rounded"),
        (f"id,x\n1.5,1\n{2**53 + 1},2\n", "line 3 .* would be rounded"),
        (CLEAN + CLEAN, "line 5 holds 'id', but line 2 holds a number"),
        (CLEAN.partition("\n")[2], "line 1 holds numbers, not names"),
        ("x,y\n1,2,\n3,4,\n", "line 2 has 3 cells, but line 1 names 2"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells"),
        ("x,x\n1,2\n", "several columns"),
        ("x\ty\n1,234\t1\n5,678\t2\n", "line 2 holds '1,234'.*not clear"),
        ("x;y\n1.234,5;1\n2.345,5;2\n", "line 2 holds '1.234,5'.*not clear"),
        (f"id,x\n{2**60 + 1},1\n,2\n", "would be rounded"),
        (f"id,x\n{2**70 + 1},1\n", "64-bit"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "\0\0\0", "zero bytes"),
        ("\n\n", "blank lines"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        read_file(write_csv(tmp_path, text))
