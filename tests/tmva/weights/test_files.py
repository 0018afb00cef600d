"""Weight files in various encodings, and files that must be rejected."""

import gzip
import re

import numpy as np
import pytest

from hepmva import InputError
from hepmva.tmva.weights import document, read_weight_file
from tests.tmva.weights.documents import make_category_xml, make_fisher_xml, make_method_xml, make_stump_xml

VALID_XML = '<?xml version="1.0"?>\n' + make_fisher_xml("x")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (" \n" + VALID_XML, "a.xml"),
        ("\ufeff" + VALID_XML.replace("><", ">\r\n<"), "a.xml"),
        (VALID_XML.replace("title0", "µ").encode("latin-1"), "a.xml"),
        (gzip.compress(VALID_XML.encode()), "a.XML.GZ"),
    ],
    ids=["blanks", "windows", "latin-1", "gzip"],
)
def test_encodings_and_compression_are_accepted(read_model, content, name):
    assert read_model(content, name).predict({"x": [2.0]}).tolist() == [2]


@pytest.mark.parametrize("cut", [0.1, 0.0, -3.0, 1e30])
@pytest.mark.parametrize("cut_type", [0, 1])
def test_an_event_on_a_cut_counts_as_above_it(read_model, cut, cut_type):
    x = np.nextafter(np.float32(cut), np.float32([-np.inf, cut, np.inf]))
    assert read_model(make_stump_xml(cut, cut_type)).predict({"x": x}).tolist() == (
        [-1, 1, 1] if cut_type else [1, -1, -1]
    )


@pytest.mark.parametrize(("cut", "side"), [("inf", -1), ("1e300", -1), ("nan", -1), ("-inf", 1)])
def test_non_finite_cuts_send_all_events_to_one_child(read_model, cut, side):
    assert read_model(make_stump_xml(cut)).predict({"x": [-1e38, 1e38]}).tolist() == [side, side]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_method_xml("SVM", ["x"], "<Weights/>"), "the method SVM is not supported"),
        (make_category_xml(["a"], [("a>0", "a")]).replace("Fisher", "KNN"), "category 'mine': the method KNN"),
        (make_category_xml(["a"], [("a>0", "b")]), "'b', which is not among the variables"),
        (make_stump_xml(0, options="BoostType=Magic"), "BoostType=Magic is not supported"),
        (make_fisher_xml("x", options="Normalise=True"), "Normalise"),
        (make_fisher_xml("x", transforms='<Transform Name="Rearrange"/>'), "the transform Rearrange"),
        ("", "its XML is invalid"),
        ("#GEN -*-*-*- general info -*-*-*-", "its XML is invalid"),
        (VALID_XML[:-20], "its XML is invalid"),
        ("<html/>", "XML that starts with <html> is not supported"),
        (VALID_XML.replace('NVar="1"', 'NVar="2"'), "1 entries with 'VarIndex' where 2"),
        (VALID_XML.replace('Value="1"', 'Value="nan"'), 'Value="nan"'),
        (make_stump_xml(0).replace('IVar="0"', 'IVar="1"'), "IVar=1"),
        (make_stump_xml(0).replace('pos="l"', 'pos="r"'), "a left and a right child"),
        ('<!DOCTYPE x [<!ENTITY a "x">]>' + make_fisher_xml("x").replace('"x"', '"&a;"'), "DOCTYPE"),
        ("<a>" * 100_000, "500 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_file_and_the_cause(read_model, content, message):
    with pytest.raises(InputError, match=r"mine\.weights\.xml: ") as caught:
        read_model(content)
    assert message in str(caught.value)


def test_bdt_without_variables_names_its_inputs_by_index(read_model):
    def remove_variables(content):
        return re.sub("<Variables.*</Variables>", "", content)

    with pytest.warns(UserWarning, match="named input0 to input2"):
        model = read_model(remove_variables(make_stump_xml(0.5).replace('IVar="0"', 'IVar="2"')))
    assert model.predict({"input0": [1, 0], "input1": [1, 0], "input2": [0, 1]}).tolist() == [-1, 1]
    with pytest.raises(InputError, match="the method Fisher without <Variables> is not supported"):
        read_model(remove_variables(make_fisher_xml("x")))


def test_truncated_or_missing_file_is_rejected(read_model, tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_model(gzip.compress(VALID_XML.encode())[:-30], "a.xml.gz")
    with pytest.raises(InputError, match="there is no weight file"):
        read_weight_file(tmp_path / "absent.xml")


@pytest.mark.slow
def test_decompressed_size_is_limited(read_model):
    with pytest.raises(InputError, match="tags"):
        read_model(gzip.compress(b"<a/>" * (document.MAX_TAGS + 1), 1), "a.xml.gz")
    with pytest.raises(InputError, match="bytes"):
        read_model(gzip.compress(b" " * 2**20) * (document.MAX_BYTES // 2**20 + 1), "a.xml.gz")
