"""Expressions whose expected values are computed by hand."""

import math
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from hepmva.expressions import EventBatch, Namespace, split_name
from hepmva.expressions.functions import CONSTANT_CALLS, NAMED_FUNCTIONS
from hepmva.utils.errors import InputError

_ = math.nan

COLUMNS = {
    "pt": ak.Array([[50.0, 30.0], [], [20.0]]),
    "eta": ak.Array([[1.0, -3.0], [], [0.5]]),
    "other": ak.Array([[7.0], [8.0, 9.0], []]),
    "link": ak.Array([[1], [0, -1], []]),
    "tight": ak.Array([[False, True], [], [True]]),
    "nested": ak.Array([[[1, 2], [3]], [], [[4, 5, 6]]]),
    "fixed": ak.from_numpy(np.arange(12.0).reshape(3, 2, 2)),
    "n": np.array([2, 0, 1], np.int32),
    "small": np.array([-128, 127, 0], np.int8),
    "unsigned": np.array([0, 1, 2], np.uint32),
    "tenth": np.array([0.1, 0.1, 0.1], np.float32),
    "holes": np.array([1, np.nan, np.inf], np.float32),
    "nullable": ak.Array([1, None, 3]),
    "patchy": ak.Array([[1.0, None], None, [2.0]]),
    "Type": ak.Array(["GT", "größe", None]),
    "tags": ak.Array([["a", "bb"], [], ["bb"]]),
    "id": np.array([2**53 + 1, 0, 2**64 - 1], np.uint64),
    "jet1_b-tag": np.array([1.0, 2.0, 3.0]),
    "evt.P3.Px": np.array([4.0, 5.0, 6.0]),
    "Jet.PT": ak.Array([[5.0], [], [6.0, 7.0]]),
    "records": ak.Array([{"x": 1}, {"x": 2}, {"x": 3}]),
}


def evaluate_text(text, columns=COLUMNS, **names):
    size = len(next(iter(columns.values())))
    return EventBatch(columns, 10, size, 100).evaluate_per_event(Namespace(columns, **names).compile(text))


def assert_values(text, expected, **context):
    values = evaluate_text(text, **context)
    expected = np.broadcast_to(np.array(expected, float), values.data.shape)
    np.testing.assert_allclose(values.to_floats(), expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_array_equal(np.isnan(expected), False if values.missing is None else values.missing)


AS_IN_ROOT = {
    "2^3^2": 64,
    "-2^2": -4,
    "2**3": 8,
    "-7%3": -1,
    "7.5%3": 1,
    "2&&1": 1,
    "(2>0)+(2>1)": 2,
    "n/2": [1, 0, 0.5],
    "17%5*2": 7,
    "1<<2+1": 5,
    "0x1F + 010 + 1e-3 + .5 + 2.": 43.501,
    "Alt$(pt[1],-1)": [30, -1, -1],
    "Sum$(pt>25)": [2, 0, 0],
    "Length$(pt)": [2, 0, 1],
    "Max$(pt)": [50, 0, 20],
    "Min$(pt[])": [30, 0, 20],
    "MinIf$(pt, eta>0)": [50, 0, 20],
    "MaxIf$(Iteration$, eta<0)": [1, 0, 0],
    "Sum$(pt[1]>20)": [1, 0, 0],
    "Sum$(pt/Length$)": [40, 0, 20],
    "Sum$(pt + Alt$(other, 1))": [88, 0, 21],
    "Sum$(pt*Iteration$) + Sum$(other*Iteration$)": [30, 9, 0],
    "Entry$ + Entries$": [110, 111, 112],
    "tenth > 0.1": 1,
    "unsigned - 1": [-1, 0, 1],
    "abs(small) + small*small": [128 + 128**2, 127 + 127**2, 0],
    "n[0]": [2, 0, 1],
    "evt.P3.Px*2": [8, 10, 12],
    "Sum$(nested)": [6, 0, 15],
    "Sum$(nested[][1])": [2, 0, 5],
    "Sum$(nested[0])": [3, 0, 15],
    "Sum$(nested*pt)": [240, 0, 300],
    "fixed[1][0]": [2, 6, 10],
    "@nested.size() + 10*nested[0].size()": [22, 0, 31],
    "@Jet.size()": [1, 0, 2],
    'Sum$(tags=="bb")': [1, 0, 1],
}

UNLIKE_ROOT = {
    "1/0": _,
    "log(0)": _,
    "log(-1)": _,
    "acos(2)": _,
    "sqrt(-4)": _,
    "1/(1/0)": _,
    "log(0) < 1": _,
    "pow(1/0, 0)": _,
    "5 % n": [1, _, 0],
    "1 << 64": _,
    "8>>1>3": 1,
    "-1|0": -1,
    "pt[1]": [30, _, _],
    "pt[n-1]": [30, _, 20],
    "pt[link[0]]": [30, _, _],
    "pt[1/0]": _,
    "nested[0][2]": [_, _, 6],
    "Length$(pt)<2 || pt[1]>20": 1,
    "Length$(pt)>1 ? pt[1] : -1": [30, -1, -1],
    "holes > 0": [1, _, _],
    "Alt$(holes, -1)": [1, -1, -1],
    "TMath::IsNaN(holes) + 2*isinf(holes) + 4*TMath::Finite(holes)": [4, 1, 2],
    "nullable + 1": [2, _, 4],
    "Sum$(patchy)": [_, 0, 2],
    "Sum$(Alt$(patchy, 5))": [6, 0, 2],
    "Max$(log(eta))": [_, 0, math.log(0.5)],
    "MaxIf$(pt, log(eta) < 1)": [_, 0, 20],
    "Sum$(pt[link])": [30, 0, 0],
    "Sum$(Alt$(pt, 0) + Alt$(other, 0))": [87, 17, 20],
    "id % 2": [1, 0, 1],
}

ADDITIONS = {
    "1.f + 0.5F + 2UL + 0b11 + true + kTRUE + kFALSE": 8.5,
    "tenth == 0.1f": 1,
    "7 & ~n": [5, 7, 6],
    "std::max(1, n, 0.5)": [2, 1, 1],
    "jet1_b-tag": [1, 2, 3],
    "`jet1_b-tag` - 1": [0, 1, 2],
    'Type=="GT"': [1, 0, _],
    "Type!='größe'": [1, 0, _],
    "strstr(Type, 'G')": [1, 0, _],
    "Jet[1].PT": [_, _, 7],
    "pt.at(0)": [50, _, 20],
    "pt[pt < 40][0]": [30, _, 20],
    "pt[tight][0]": [30, _, 20],
    "Length$(pt[(pt > 25)*(eta > 0)])": [1, 0, 0],
    "Sum$(pt[log(eta) < 1])": [50, 0, 20],
    "Sum$(pt[Alt$(log(eta) < -0.1, 1)])": [30, 0, 20],
    "Sum$(pt[eta > 0 ? pt > 25 : 0])": [50, 0, 0],
    "Sum$(pt[Iteration$ < 1])": [50, 0, 20],
    "Sum$(nested[tight])": [3, 0, 15],
    "nested[nested > 1][0][0]": [2, _, 4],
    "Sum$(nested[link][0])": [3, 0, 0],
    "concat(pt, other)[1]": [30, 9, _],
    "Length$(concat(pt, other, n, pt[1]))": [5, 3, 2],
    "concat(eta, other)[order(concat(pt, 5*other))][1]": [7, 8, _],
    "deltaPhi(3, -3)": 6 - 2 * math.pi,
    "ROOT::VecOps::DeltaPhi(3, -3)": 2 * math.pi - 6,
    "deltaR(1, 3, 2, -3)": math.hypot(1, 2 * math.pi - 6),
    "DeltaR(1, 2, 3, -3)": math.hypot(1, 2 * math.pi - 6),
    "Sum$(deltaR(eta, 0, 1, 0))": [4, 0, 0.5],
    "mass(45, 0, 0, 0, 45, 0, pi, 0)": 90,
    "mass(pt, 0, eta, 3)": [math.sqrt(18 + 2 * (math.hypot(50, 3) * math.hypot(30, 3) - 1500 * math.cos(4))), _, 3],
    "mass(50, 1, 0, 0, 30, -3, 0, 0)": math.sqrt(2 * 50 * 30 * (math.cosh(4) - 1)),
    "InvariantMass(0*pt, eta, eta, 3)": [6, _, 3],
}
CASES = AS_IN_ROOT | UNLIKE_ROOT | ADDITIONS


@pytest.mark.parametrize("text", CASES)
def test_expression_has_expected_value(text):
    assert_values(text, CASES[text])


def test_an_empty_batch_gives_empty_results():
    empty = {name: column[:0] for name, column in COLUMNS.items()}
    assert all(evaluate_text(text, empty).to_floats().shape == (0,) for text in CASES)


def test_three_valued_logic():
    columns = {"a": np.repeat([0, 1, _], 3), "b": np.tile([0, 1, _], 3)}
    assert_values("a && b", [0, 0, 0, 0, 1, _, 0, _, _], columns=columns)
    assert_values("a || b", [0, 1, _, 1, 1, 1, _, 1, _], columns=columns)
    assert_values("!a", [1, 1, 1, 0, 0, 0, _, _, _], columns=columns)
    assert_values("a ? b : 5", [5, 5, 5, 0, 1, _, _, _, _], columns=columns)


def test_a_missing_cut_fails_and_is_counted():
    passes, undecided = evaluate_text("pt[0] > 25").to_cut_masks()
    assert (passes.tolist(), undecided.tolist()) == ([True, False, False], [False, True, False])
    passes, undecided = evaluate_text("holes").to_cut_masks()
    assert (passes.tolist(), undecided.tolist()) == ([True, False, False], [False, True, True])


def test_a_bare_column_is_not_copied():
    assert evaluate_text("id").data is COLUMNS["id"]
    assert evaluate_text("tenth").to_floats(np.float32) is COLUMNS["tenth"]


def test_float32_overflow_is_missing():
    np.testing.assert_array_equal(evaluate_text("n*2e38").to_floats(np.float32), np.float32([_, 0, 2e38]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("abs(id)", [2**53 + 1, 0, 2**64 - 1]),
        ("id - 1 + 1", [2**53 + 1, 0, 2**64 - 1]),
        ("(id*2654435761) % 1000", [value * 2654435761 % 1000 for value in (2**53 + 1, 0, 2**64 - 1)]),
        ("id > 9007199254740992.", [1, 0, 1]),
        ("id == 9007199254740993", [1, 0, 0]),
        ("n ? id : n", [2**53 + 1, 0, 2**64 - 1]),
        ("Sum$(concat(id, n)) - n", [2**53 + 1, 0, 2**64 - 1]),
        ("(n << 60) | 1", [2**61 + 1, 1, 2**60 + 1]),
    ],
)
def test_integers_stay_exact(text, expected):
    assert evaluate_text(text).data.tolist() == expected


def test_branch_takes_precedence_over_constant_or_function():
    columns = {name: np.array([2.0]) for name in ("pi", "tau", "e", "mass", "true")}
    assert_values("pi + tau + e + true + mass(0, 0, 0, mass)", 10, columns=columns)


@pytest.mark.parametrize(
    ("members", "values"),
    [
        ("fP.fX fP.fY fP.fZ fE", (3, 4, 12, 85)),
        ("fCoordinates.fX fCoordinates.fY fCoordinates.fZ fCoordinates.fT", (3, 4, 12, 85)),
        ("fCoordinates.fX fCoordinates.fY fCoordinates.fZ fCoordinates.fM", (3, 4, 12, 84)),
        (
            "fCoordinates.fPt fCoordinates.fEta fCoordinates.fPhi fCoordinates.fE",
            (5, math.log(5), math.atan2(4, 3), 85),
        ),
        (
            "fCoordinates.fPt fCoordinates.fEta fCoordinates.fPhi fCoordinates.fM",
            (5, math.log(5), math.atan2(4, 3), 84),
        ),
    ],
)
def test_four_vectors_agree_in_any_coordinates(members, values):
    columns = {f"p.{name}": np.array([value]) for name, value in zip(members.split(), values, strict=True)}
    expected = {"Px": 3, "py": 4, "Pz": 12, "pt": 5, "P": 13, "Eta": math.log(5), "E": 85, "mass": 84}
    for method, value in expected.items():
        assert_values(f"p.{method}()", value, columns=columns)


def test_a_method_reads_only_the_members_that_it_needs():
    namespace = Namespace(["p.fX", "p.fY", "p.fZ"])
    assert namespace.compile("p.Perp()").columns == {"p.fX", "p.fY"}
    assert namespace.compile("p.Mag()").columns == {"p.fX", "p.fY", "p.fZ"}


class TestNames:
    def test_split_name(self):
        assert split_name(" myvar1 := var1+var2") == ("myvar1", "var1+var2")
        assert split_name("Type=='a:=b'") == (None, "Type=='a:=b'")
        with pytest.raises(InputError, match="needs a name"):
            split_name(":= x")

    def test_definitions_resolve_in_any_order_and_shadow_branches(self):
        assert_values("b", [21, 1, 11], definitions={"b": "n + 1", "n": "n*10"})

    def test_branch_takes_precedence_over_alias(self):
        assert_values("n + twice", [6, 0, 3], aliases={"n": "100", "twice": "2*n"})

    def test_definitions_do_not_change_an_alias(self):
        assert_values("n", [5, 1, 3], definitions={"n": "twice + 1"}, aliases={"twice": "2*n"})

    def test_a_variation_reaches_definitions_and_aliases(self):
        names = {"definitions": {"ht": "Sum$(pt)"}, "aliases": {"first": "pt[0]"}}
        assert_values("ht + first", [260, _, 80], **names, variations={"pt": "2*pt"})
        assert_values("ht + first", [131, _, 41], **names, variations={"ht": "ht + 1"})

    def test_variations_see_nominal_values(self):
        variations = {"n": "unsigned", "unsigned": "copy"}
        assert_values("10*n + unsigned", [2, 10, 21], definitions={"copy": "n"}, variations=variations)

    def test_a_variation_of_a_redefined_branch_applies_once(self):
        assert_values("n", [21, 1, 11], definitions={"n": "10*n"}, variations={"n": "n + 1"})

    def test_a_formula_lists_what_it_uses(self):
        definitions = {"a": "b + Entry$", "b": "c", "unused": "("}
        formula = Namespace(COLUMNS, definitions, {"c": "pt[n]"}, {"n": "unsigned", "eta": "0"}).compile("a")
        assert (formula.columns, formula.definitions) == ({"pt", "unsigned"}, {"a", "b"})
        assert (formula.aliases, formula.variations, formula.uses_entry) == ({"c"}, {"n"}, True)
        assert not Namespace([]).compile("Entries$").uses_entry

    def test_a_batch_evaluates_a_definition_once(self):
        namespace, batch = Namespace(COLUMNS, {"ht": "Sum$(pt)"}), EventBatch(COLUMNS, 0, 3, 3)
        assert (
            batch.evaluate_per_event(namespace.compile("ht")).data
            is batch.evaluate_per_event(namespace.compile("(ht)")).data
        )

    def test_one_batch_serves_nominal_and_varied_formulas(self):
        batch = EventBatch(COLUMNS, 0, 3, 3)
        for variations, expected in (({}, 80), ({"pt": "2*pt"}, 160)):
            formula = Namespace(COLUMNS, {"ht": "Sum$(pt)"}, {}, variations).compile("ht")
            assert batch.evaluate_per_event(formula).data[0] == expected


class TestObjects:
    @staticmethod
    def evaluate_objects(text, collection="pt"):
        namespace, batch = Namespace(COLUMNS, {"rank": "Iteration$"}), EventBatch(COLUMNS, 10, 3, 100)
        return batch.evaluate_per_object(namespace.compile(text), batch.count_objects(namespace.compile(collection)))

    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("pt", [50, 30, 20]),
            ("n", [2, 2, 1]),
            ("1", [1, 1, 1]),
            ("pt/Sum$(pt)", [0.625, 0.375, 1]),
            ("other[0]", [7, 7, _]),
            ("rank", [0, 1, 0]),
            ("nested[][1]", [2, _, 5]),
            ("nested.size()", [2, 1, 3]),
        ],
    )
    def test_expression_has_expected_value(self, text, expected):
        np.testing.assert_array_equal(self.evaluate_objects(text).to_floats(), expected)

    def test_iteration_follows_the_rows_of_each_call(self):
        formula, batch = Namespace([], {"rank": "Iteration$"}).compile("rank"), EventBatch({}, 0, 2, 2)
        assert batch.evaluate_per_object(formula, np.array([1, 2])).data.tolist() == [0, 0, 1]
        assert batch.evaluate_per_object(formula, np.array([3, 0])).data.tolist() == [0, 1, 2]

    @pytest.mark.parametrize(
        ("text", "collection", "message"),
        [
            ("other", "pt", "1 values in entry 10, which has 2 objects"),
            ("nested", "pt", "a list for each object"),
            ("n", "n", "not a list of objects"),
        ],
    )
    def test_invalid_object_expression_is_rejected(self, text, collection, message):
        with pytest.raises(InputError, match=message):
            self.evaluate_objects(text, collection)


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("pt", 0, r"pt\[0\].*Sum\$\(pt\)"),
        ("1<2<3", 3, "&&"),
        ("n>0 == n>1", 4, "cannot be chained"),
        ("n>0 and n<2", 4, "Write &&"),
        ("n>0 OR n<2", 4, r"Write \|\|"),
        ("not n", 4, "Write !"),
        ("not(n)", 0, "Write !"),
        ("n = 2", 2, "Write =="),
        ("~(n>1)", 0, "Write !"),
        ("n + * 2", 4, "A value is missing"),
        ("2 n", 2, "An operator is missing"),
        ("n # 2", 2, "Unexpected '#'"),
        ("n +", 3, "ends too early"),
        ("2*(n + (1)", 2, "never closed"),
        ("pt[0)", 4, "no opening bracket"),
        ("Type=='GT", 6, "never closed"),
        ("1 + PT[0]", 4, "Did you mean 'pt'"),
        ("jet1_b-tag > 1", 0, "`jet1_b-tag`"),
        ("evt.P3", 0, "members, such as evt.P3.Px"),
        ("e", 0, "Unknown name 'e'"),
        ("sum$(pt)", 0, r"Did you mean 'Sum\$'"),
        ("__import__('os')", 0, "Unknown function"),
        ("1 + atan2(n)", 4, "takes 2 arguments, not 1"),
        ("mass(1, 2, 3, 4, 5)", 0, "4, 8, 12"),
        ("pt.Eta()", 3, "needs a vector"),
        ("pt[-1]", 3, "last element"),
        ("n[1]", 0, "single value"),
        ("Sum$(pt*other)", 7, r"different lengths \(2 and 1"),
        ("Sum$(pt[other > 1])", 5, "different lengths"),
        ("Iteration$", 0, "no list here"),
        ("Type", 0, "gives text"),
        ("Type + 1", 5, "needs numbers"),
        ("Type == 1", 5, "text and the other is a number"),
        ("1 + records", 4, "records.x"),
        ("1e999", 0, "too large"),
    ],
)
def test_error_shows_its_position(text, position, message):
    with pytest.raises(InputError, match=message) as error:
        evaluate_text(text)
    assert str(error.value).splitlines()[-2:] == [f"    {text}", f"    {' ' * position}^"]


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ({"a": "b", "b": "c + 1", "c": "a"}, "a -> b -> c -> a"),
        ({"a": "a + 1"}, "defined by itself"),
        ({"a": "b", "b": "1 +"}, "^in the definition 'b': The expression ends"),
        ({"a": " "}, "empty"),
    ],
)
def test_invalid_definition_is_rejected(definitions, message):
    with pytest.raises(InputError, match=message):
        evaluate_text("a", definitions=definitions)


class TestSize:
    def test_thousands_of_terms(self):
        assert_values(" || ".join(f"n == {2 * i + 1}" for i in range(3000)), [0, 0, 1])

    def test_deeply_nested_conjunction(self):
        assert_values("(" * 900 + "n>0" + ")&&(n<2)" * 900, [0, 0, 1])

    def test_a_long_table_of_weights(self):
        assert_values("".join(f"n > {i} ? {i} : " for i in range(2000, -1, -1)) + "-1", [1, -1, 0])

    def test_repeated_definitions_share_nodes(self):
        definitions = {"d0": "n"} | {f"d{i + 1}": f"d{i} + d{i}" for i in range(60)}
        assert_values("d60", [2**61, 0, 2**60], definitions=definitions)

    def test_deep_formula_can_be_pickled(self):
        formula = pickle.loads(pickle.dumps(Namespace(["n"]).compile("+".join(["n"] * 3000))))
        assert EventBatch(COLUMNS, 0, 3, 3).evaluate_per_event(formula).data.tolist() == [6000, 0, 3000]

    @pytest.mark.parametrize(
        ("text", "definitions", "message"),
        [
            ("n+" * 60_000 + "n", {}, "limit is 100,000"),
            ("(" * 5000 + "n" + ")" * 5000, {}, "nested more than"),
            ("-" * 60_000 + "n", {}, "50,000 operations"),
            ("1" * 5000, {}, "too many digits"),
            ("d0", {f"d{i}": f"d{i + 1}" for i in range(5000)}, "more than 64 others"),
            ("d0", {f"d{i}": f"concat(d{i + 1}, d{i + 1})" for i in range(40)} | {"d40": "pt"}, "joined"),
            ("nested[" * 40 + "link" + "]" * 40, {}, "nest lists"),
        ],
        ids=range(7),
    )
    def test_expression_beyond_a_limit_is_rejected(self, text, definitions, message):
        with pytest.raises(InputError, match=message) as error:
            evaluate_text(text, definitions=definitions)
        assert len(str(error.value)) < 400


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs/reference/expressions.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`([\w$]+)[`(]", manual))
    assert {name.rpartition("::")[2] for name in [*NAMED_FUNCTIONS, *CONSTANT_CALLS]} <= documented


def test_threads_share_a_namespace():
    namespace = Namespace(COLUMNS, {"ht": "Sum$(pt)"})

    def get_first_value(i):
        return EventBatch(COLUMNS, 0, 3, 3).evaluate_per_event(namespace.compile(f"ht + {i} + 0*log(n)")).data[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(get_first_value, range(200))) == list(range(80, 280))
