import pytest

from hepmva.config.loader import load_config
from hepmva.config.schema import Config
from hepmva.utils.errors import HepmvaWarning
from tests.data.reading import describe_problems

AXIS = {"expr": "eta", "bins": 4, "range": [0, 1]}
SAMPLES = {"signal": "s.root", "background": "b.root"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objects": {"a": {"features": []}}}, "objects.a: 'features' is empty"),
        ({"objects": {"a": {"features": "pt", "sortby": "pt"}}}, "Did you mean 'sort_by'"),
        ({"objects": {"a": {"features": "pt", "ascending": True}}}, "Add 'sort_by'"),
        ({"objects": {"a": {"features": "pt", "max_length": 10**6}}}, "4096"),
        ({"objects": {"a": ["pt", "pt := 2 * pt"]}}, "2 features are called 'pt'"),
        ({"objects": {"a": [f"f{index}" for index in range(257)]}}, "the limit is 256"),
        ({"objects": {f"a{index}": "pt" for index in range(17)}}, "the limit is 16"),
        ({"objects": {"a": {"features": "pt", "parent": "jet"}}}, "a row of 'per_object'"),
        ({"objects": {"features": ["pt"], "max_length": 4}}, "needs a name"),
        ({"images": {"branch": "p", "shape": [4, 4]}}, "needs a name"),
        ({"objects": {"x": "pt"}}, "clashes with the variable 'x'"),
        ({"objects": {"a": "pt"}, "images": {"a": "p"}}, "clashes with 'a'"),
        ({"images": {"a": {"x": AXIS}}}, "both 'x' and 'y'"),
        ({"images": {"a": {"x": AXIS, "y": AXIS, "branch": "p"}}}, "Keep one"),
        ({"images": {"a": {"x": AXIS, "y": AXIS, "shape": [4, 4]}}}, "Remove 'shape'"),
        ({"images": {"a": {"x": AXIS, "y": AXIS | {"range": [1, 0]}}}}, "lower edge first"),
        ({"images": {"a": {"x": AXIS, "y": AXIS | {"range": 1}}}}, "expected two numbers"),
        ({"images": {"a": {"x": AXIS, "y": AXIS | {"bins": 10**5}}}}, "1024"),
        ({"images": {"a": {"branch": "p", "shape": [3, 4, 4]}}}, "expected two numbers"),
        ({"images": {"a": [f"p{index}" for index in range(65)]}}, "the limit is 64"),
        ({"objects": {"a": "pt"}, "variables": []}, "methods.bdt: it needs 'variables'"),
        ({"objects": {"a": "pt"}, "methods": ["cnn"]}, "Declare one under 'images'"),
        ({"objects": {"a": "pt"}, "methods": ["lstm"]}, "{type: rnn, cell: lstm}"),
        ({"objects": {"a": "pt"}, "methods": {"rnn": {"variables": ["X"]}}}, "Did you mean 'x'"),
        ({"variables": None}, "variables: the list is empty or absent"),
    ],
)
def test_invalid_definitions_are_reported(keys, message):
    assert message in describe_problems(**{"variables": ["x"], "methods": ["bdt"], **keys})


def test_default_methods_depend_on_the_inputs():
    def list_methods(**keys):
        return list(Config.model_validate({"samples": SAMPLES, **keys}).methods)

    assert list_methods(objects={"a": "pt"}) == ["attention"]
    assert list_methods(objects={"a": "pt"}, images={"b": "p"}) == ["attention", "cnn"]
    assert list_methods(variables=["x"], images={"b": "p"}) == [*list_methods(variables=["x"]), "cnn"]


def test_unused_structure_is_not_read():
    with pytest.warns(HepmvaWarning, match="no method learns from 'a'"):
        loaded = load_config({"samples": SAMPLES, "variables": "x", "objects": {"a": "pt"}, "methods": "bdt"})
    assert loaded.config.structures == {}
