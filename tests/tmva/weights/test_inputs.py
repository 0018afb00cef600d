"""Which columns an imported model reads."""

import numpy as np
import pytest

from hepmva import HepmvaWarning, InputError
from hepmva.io import open_memory_source
from hepmva.models.input_spec import ModelInputReader
from tests.tmva.weights.documents import make_category_xml, make_fisher_xml

pytestmark = pytest.mark.filterwarnings("error::hepmva.HepmvaWarning", "ignore:.*get the score")


def score_event(model, **columns):
    return model.predict({name: np.array([float(value)]) for name, value in columns.items()})[0]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"x": 16}, 4),
        ({"x": 16, "root": 5}, 5),
        ({"x": 16, "internal0": 6}, 6),
        ({"x": 16, "root": 5, "sqrt(x)": 7}, 7),
        ({"x": 16, "title0": 8}, 4),
    ],
)
def test_precomputed_columns_take_precedence_over_the_expression(read_model, columns, expected):
    assert score_event(read_model(make_fisher_xml("root := sqrt(x)")), **columns) == expected


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("log(x)", 0, 0),
        ("log(x)", -1, 0),
        ("1/x", 0, 0),
        ("acos(x)", 2, 0),
        ("sqrt(x)", -4, 2),
        ("TMath::Log(x)", 0, -999),
        ("log(x)", np.nan, -999),
        ("x", np.inf, -999),
    ],
)
def test_arithmetic_matches_ttreeformula(read_model, expression, x, expected):
    assert score_event(read_model(make_fisher_xml(expression)), x=x) == expected


def test_raw_branch_is_not_used_as_the_variable_of_the_same_name(read_model):
    assert score_event(read_model(make_fisher_xml("pt := sqrt(pt)")), pt=16) == 4
    assert score_event(read_model(make_fisher_xml("a := b", "b := 2*a")), a=1, b=5) == 2005
    with pytest.raises(InputError, match="Unknown name 'scale'"):
        score_event(read_model(make_fisher_xml("pt := pt*scale")), pt=16)


def test_table_of_evaluated_variables_is_detected(read_model):
    model = read_model(make_fisher_xml("pt := sqrt(pt)", "size := abs(eta)"))
    with pytest.warns(HepmvaWarning, match=r"'pt' is taken to hold sqrt\(pt\)"):
        assert score_event(model, pt=16, size=2) == 2016
    assert score_event(model, pt=16, size=2, eta=-2) == 2004


def test_title_is_matched_only_if_the_expression_is_a_branch(read_model):
    with pytest.warns(HepmvaWarning, match="'title0' is used"):
        assert score_event(read_model(make_fisher_xml("pt")), title0=3) == 3
    with pytest.raises(InputError, match="Unknown name 'pt'"):
        score_event(read_model(make_fisher_xml("log(pt)")), title0=3)


def test_variation_applies_to_a_variable_with_a_precomputed_column(read_model):
    input_spec = read_model(make_fisher_xml("x", "twice := 2*x")).input_spec
    source = open_memory_source({"x": np.array([3.0]), "twice": np.array([6.0])}, "the events")
    assert ModelInputReader(input_spec, source, {"x": "x + 1"}).read_inputs(range(1)).x.tolist() == [[4, 8]]


def test_invalid_expression_is_not_executed_but_can_name_a_column(read_model):
    text = 'gSystem->Exec("touch x")'
    model = read_model(make_fisher_xml(text))
    assert score_event(model, **{text: 3}) == 3
    with pytest.raises(InputError, match="the model's variable"):
        score_event(model, x=3)


def test_categories_route_by_their_cuts(read_model):
    model = read_model(make_category_xml(["a", "b"], [("eta<0", "a"), ("eta>1||eta<-5", "b")]))
    scores = [score_event(model, a=3, b=4, eta=eta) for eta in (-1, 2, 0.5, -6, np.nan)]
    assert scores == [3, 4, 0, -999, -999]
    assert score_event(model, a=3, b=4, mine_cat1=0, mine_cat2=1) == 4
