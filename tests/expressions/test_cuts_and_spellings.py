"""Stored NaN in cuts, and TTreeFormula's alternative spellings. Expected values are ROOT 6.38's."""

import awkward as ak
import numpy as np
import pytest

from hepmva import InputError
from hepmva.expressions import EventBatch, Namespace, split_name

COLUMNS = {
    "flag": np.array([0, 1, np.nan], np.float32),
    "chi2": np.array([1, 9, np.inf]),
    "x": np.array([-1.0, 1.0, 1.0]),
    "flags": ak.Array([[1.0, np.nan], [], [np.nan]]),
}
DEFINITIONS = {"unmatched": "flag != 1"}


def evaluate_cut(text, batch=None):
    formula = Namespace(COLUMNS, DEFINITIONS).compile(text, is_cut=True)
    passes, undecided = (batch or EventBatch(COLUMNS, 0, 3, 3)).evaluate_per_event(formula).to_cut_masks()
    return np.where(undecided, None, passes.astype(int)).tolist()


@pytest.mark.parametrize("operator", ["<", "<=", ">", ">=", "==", "!="])
@pytest.mark.parametrize("name", ["flag", "chi2"])
def test_comparisons_follow_ieee_754(name, operator):
    compare = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
    expected = (compare | {"==": np.equal, "!=": np.not_equal})[operator](COLUMNS[name], 1)
    assert evaluate_cut(f"{name} {operator} 1") == expected.tolist()
    assert evaluate_cut(f"!({name} {operator} 1)") == (~expected).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("flag", [0, 1, 1]),
        ("!flag", [1, 0, 0]),
        ("flag && 1", [0, 1, 1]),
        ("flag || 0", [0, 1, 1]),
        ("flag ? 1 : 0", [0, 1, 1]),
        ("flag != flag", [0, 0, 1]),
        ("abs(2*flag) != 2", [1, 0, 1]),
        ("unmatched", [1, 0, 1]),
        ("Sum$(flags != 1) == 1", [1, 0, 1]),
        ("Length$(flags[flags != 1]) == 1", [1, 0, 1]),
        ("isnan(flag) && !isnan(chi2) && isinf(chi2)", [0, 0, 1]),
        # Absent and undefined values still leave a cut undecided.
        ("log(x) != 5", [None, 1, 1]),
        ("flags[0] != 1", [0, None, 1]),
        ("flag != flags[1]", [1, None, None]),
    ],
)
def test_stored_nan_in_a_cut(text, expected):
    assert evaluate_cut(text) == expected


def test_definition_shared_with_a_cut_stays_missing_in_a_variable():
    batch, namespace = EventBatch(COLUMNS, 0, 3, 3), Namespace(COLUMNS, DEFINITIONS)
    for _ in range(2):
        assert batch.evaluate_per_event(namespace.compile("unmatched", is_cut=True)).to_cut_masks()[0][2]
        np.testing.assert_array_equal(
            batch.evaluate_per_event(namespace.compile("unmatched")).to_floats(), [1, 0, np.nan]
        )


def test_definitions_do_not_use_root_arithmetic():
    columns = {"pt": ak.Array([[10.0, 40.0, 50.0]]), "zero": np.zeros(1)}
    namespace = Namespace(columns, {"pt": "pt[pt > 30]"})
    batch = EventBatch(columns, 0, 1, 1, root_arithmetic=True)
    assert batch.evaluate_per_event(namespace.compile("Sum$(pt) + log(zero)")).to_floats().tolist() == [90]


SPELLINGS = {
    "p4->Pt()": 5,
    "@w->size()": 2,
    "(float)id/2": 1.5,
    "( Double_t )(id)/2": 1.5,
    "t.id": 3,
    "t.p4.Pt()": 5,
    "id.id": 3,
    "id-->0": None,
    "(int)id": None,
    "p4.Vect()": None,
    "p4.Vect().M()": None,
    "v.Rho()": 5,
    "v.R()": 13,
    "p4.Rho()": 13,
    "p4.Vect().Mag()": 13,
    "p4->Vect().Mag2()": 169,
    "p4.Vect().Perp()": 5,
}


@pytest.mark.parametrize(("text", "expected"), SPELLINGS.items())
def test_alternative_spelling_is_evaluated_or_rejected(text, expected):
    members = {"fX": 3.0, "fY": 4.0, "fZ": 12.0}
    values = {f"{prefix}.{key}": value for prefix in ("p4.fP", "v.fCoordinates") for key, value in members.items()}
    columns = {name: np.array([value]) for name, value in (values | {"p4.fE": 20.0, "id": 3}).items()}
    columns["w"] = ak.Array([[1.0, 2.0]])
    namespace = Namespace(columns, tree_name="t")
    if expected is None:
        with pytest.raises(InputError):
            namespace.compile(text)
    else:
        assert EventBatch(columns, 0, 1, 1).evaluate_per_event(namespace.compile(text)).to_floats() == pytest.approx(
            expected
        )


def test_blank_inside_the_name_separator():
    assert split_name("ht : = a ? b : c") == ("ht", "a ? b : c")
