import numpy as np
import pytest
import uproot

from hepmva.utils.errors import InputError
from tests.io.reading import read_file, write_tree


@pytest.fixture(params=["ttree", "rntuple", "parquet", "csv.gz"])
def valid_file(request, tmp_path, events):
    path = tmp_path / f"data.{request.param}"
    columns = {name: values[:600] for name, values in events.items()}
    if request.param == "ttree":
        write_tree(path, columns, basket_entries=200)
    elif request.param == "rntuple":
        with uproot.recreate(path) as file:
            file["t"] = columns
    elif request.param == "parquet":
        parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
        parquet.write_table(arrow.table({"x": columns["x"]}), path, write_page_checksum=True)
    else:
        pytest.importorskip("pandas").DataFrame({"x": columns["x"]}).to_csv(path)
    return path


def test_truncation_error_names_the_file(valid_file):
    data = valid_file.read_bytes()
    for length in [0, 3, 60, len(data) // 2, len(data) - 1]:
        valid_file.write_bytes(data[:length])
        with pytest.raises(InputError, match=valid_file.name):
            read_file(valid_file)


def test_zeroed_bytes_never_give_a_short_read_or_another_error(valid_file):
    data, expected, errors = valid_file.read_bytes(), read_file(valid_file), 0
    for start in np.random.default_rng(0).integers(0, len(data) - 64, 40):
        valid_file.write_bytes(data[:start] + bytes(64) + data[start + 64 :])
        try:
            actual = read_file(valid_file, list(expected))
        except InputError as error:
            assert valid_file.name in str(error)
            errors += 1
        else:
            assert {len(values) for values in actual.values()} == {600}
    assert errors > 5


@pytest.mark.parametrize("name", ["zlib.root", "lzma.root", "lz4.root"])
def test_bit_flip_in_a_basket_is_detected(written_by_root, tmp_path, name):
    with uproot.open(written_by_root / name) as file:
        branch = file["Events/pt"]
        offset = branch.member("fBasketSeek")[3] + branch.member("fBasketBytes")[3] - 60
    data = bytearray((written_by_root / name).read_bytes())
    data[offset] ^= 1
    (tmp_path / name).write_bytes(data)
    assert len(read_file(tmp_path / name, ["n"])["n"]) == 3000
    with pytest.raises(InputError, match=f"{name}, column 'pt'.*corrupt"):
        read_file(tmp_path / name, ["pt"])


def test_bit_flip_in_an_uncompressed_page_is_detected(written_by_root, tmp_path):
    data = bytearray((written_by_root / "plain_ntuple.root").read_bytes())
    data[data.index((2**63 + 77).to_bytes(8, "little"))] ^= 1
    (tmp_path / "a.root").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.root, column 'id'.*checksum"):
        read_file(tmp_path / "a.root", ["id"])


def test_unknown_format_and_missing_file_are_rejected(tmp_path):
    (tmp_path / "page.root").write_text("<html>Please sign in</html>")
    with pytest.raises(InputError, match=r"page\.root: the file is not in ROOT or Parquet format"):
        read_file(tmp_path / "page.root")
    with pytest.raises(InputError, match=r"none\.root: the file cannot be opened"):
        read_file(tmp_path / "none.root")
