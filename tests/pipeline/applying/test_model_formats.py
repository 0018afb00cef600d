"""Model files are recognised by their contents, and other programs' formats are refused by name."""

import gzip
import pickle
import zipfile

import pytest

import hepmva
from tests.tmva.weights.documents import make_fisher_xml, make_method_xml


def create_archive_writer(member):
    def write_archive(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, "")

    return write_archive


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.json", b'[{"nodeid": 0}]', "an XGBoost dump"),
        ("m.model", b"binf", "an XGBoost model in the old binary format"),
        ("m.json", b'{"name": "tree"}', "a LightGBM dump"),
        ("m.pt", create_archive_writer("m/data.pkl"), "a PyTorch model"),
        ("m.keras", create_archive_writer("model.weights.h5"), "a Keras model"),
        ("m.npz", create_archive_writer("x.npy"), "a zip archive without model.json"),
        ("m.pkl", pickle.dumps({}), "a Python pickle"),
        ("m.hepmva", pickle.dumps({}), "a Python pickle"),
        ("m.pkl.gz", gzip.compress(pickle.dumps({})), "a Python pickle"),
        ("m.xml", b"#GEN -*-*-*- general info -*-*-*-", "a TMVA 3 text weight file"),
        ("m.xml", b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        ("m.xml", b"", "an empty file"),
        ("m.pmml", b'<?xml version="1.0"?><PMML/>', "XML that starts with <PMML>"),
        ("m.xml", make_method_xml("PyKeras", ["x"], "").encode(), "the method PyKeras"),
        ("m.yaml", b"methods: [bdt]", "in an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_refused_by_name(tmp_path, name, content, expected):
    path = tmp_path / name
    content(path) if callable(content) else path.write_bytes(content)
    with pytest.raises(hepmva.InputError) as caught:
        hepmva.load(path)
    message = str(caught.value).removeprefix(f"{path}: ")
    assert expected in message
    assert "not supported" in message
    assert "damaged" not in message


@pytest.mark.parametrize(("name", "encode"), [("m.weights", bytes), ("m.xml.gzip", gzip.compress)])
def test_weight_file_is_recognised_under_any_name(tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(make_fisher_xml("x").encode()))
    assert hepmva.load(tmp_path / name).predict({"x": [2.0]}).tolist() == [2]
