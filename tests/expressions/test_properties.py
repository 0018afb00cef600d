"""Fuzzing, and comparisons with reference implementations in Python."""

import operator

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hepmva.expressions import EventBatch, Namespace
from hepmva.expressions.functions import NAMED_FUNCTIONS
from hepmva.expressions.operators import INFIX, PREFIX
from hepmva.utils.errors import InputError

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)

SIZE = 4
COLUMNS = {
    "x": np.array([0.5, np.nan, -np.inf, -3e38], np.float32),
    "n": np.array([0, 1, -128, 2], np.int8),
    "b": np.array([True, False, True, True]),
    "big": np.array([2**64 - 1, 0, 2**53 + 1, 1], np.uint64),
    "low": np.array([-(2**63), 2**63 - 1, -1, 0]),
    "s": ak.Array(["a", "", None, "bc"]),
    "pt": ak.Array([[50.0, None, 1e300], [], [0.0], [-1.0, 2.0]]),
    "i": ak.Array([[2, 0, -1], [], [0], [1, 2**62]]),
    "other": ak.Array([[1.0], [2.0], None, [3.0, 4.0]]),
    "vv": ak.Array([[[1, 0], [], [2]], [], [[0]], [[1], [0, 1]]]),
    "never": ak.Array([[], [], [], []]),
    "p.fX": ak.Array([[1.0], [], [0.0], []]),
    "p.fY": ak.Array([[1.0], [], [0.0], []]),
}
NAMESPACE = Namespace(COLUMNS, {"hard": "pt[pt > 1]", "rank": "Iteration$"})
LEAVES = [
    *COLUMNS,
    *("hard", "rank", "p.Phi()", "Entry$", "Length$", "pt > 0", "pt[0]", "Alt$(other, n)", "big - 1"),
    *("0", "1", "2", "64", "0.5", "1e308", "18446744073709551615", "true", "'a'"),
]


def generate_expression(random, depth):
    def generate_operand():
        return generate_expression(random, depth - 1)

    def generate_call():
        name = random.choice([name for name in NAMED_FUNCTIONS if "$" in name or random.random() < 0.1])
        return f"{name}({', '.join(generate_operand() for _ in range(random.choice(NAMED_FUNCTIONS[name].arity[:2])))})"

    forms = [
        generate_call,
        generate_call,
        lambda: f"({generate_operand()}) {random.choice(list(INFIX))} ({generate_operand()})",
        lambda: f"{random.choice(list(PREFIX))}({generate_operand()})",
        lambda: f"({generate_operand()}) ? {generate_operand()} : {generate_operand()}",
        lambda: f"({generate_operand()})[{generate_operand()}]",
        lambda: f"vv[{random.choice([generate_operand(), ''])}][{generate_operand()}]",
        lambda: f"({generate_operand()}).size()",
    ]
    return random.choice(forms)() if depth and random.random() < 0.8 else random.choice(LEAVES)


def try_evaluate(text, start=0, stop=SIZE):
    """Return the values of the events from `start` to `stop`, or None after an InputError."""
    try:
        formula = NAMESPACE.compile(text)
        columns = {name: COLUMNS[name][start:stop] for name in formula.columns}
        values = EventBatch(columns, start, stop - start, SIZE).evaluate_per_event(formula)
    except InputError:
        return None
    assert values.to_floats(np.float32).shape == values.to_cut_masks()[0].shape == (stop - start,)
    return values.to_floats()


@seeded
@given(st.text() | st.lists(st.sampled_from([*LEAVES, *INFIX, *"()[]?:,.@`\"'!~= \n"])).map("".join))
def test_any_text_gives_values_or_a_clear_error(text):
    result = try_evaluate(text)
    assert result is None or not np.isinf(result).any()


@pytest.mark.slow
@settings(seeded, max_examples=1000)
@given(st.randoms(use_true_random=True), st.sampled_from(["{}", "Sum$({})", "({})[1]"]))
def test_no_value_depends_on_the_other_events_of_its_batch(random, wrapper):
    text = wrapper.format(generate_expression(random, 3))
    expected = try_evaluate(text)
    if expected is not None:
        parts = [try_evaluate(text, start, stop) for start, stop in ((0, 0), (0, 1), (1, 2), (2, SIZE))]
        np.testing.assert_allclose(np.concatenate(parts), expected, rtol=1e-12, err_msg=text)


EXACT = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "<": operator.lt,
    "==": operator.eq,
    "%": lambda a, b: (abs(a) % abs(b)) * (-1 if a < 0 else 1),
}


@st.composite
def integer_columns(draw):
    limits = np.iinfo(draw(st.sampled_from([np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])))
    elements = st.sampled_from([limits.min, limits.max]) | st.integers(limits.min, limits.max)
    return np.array(draw(st.lists(elements.filter(bool), min_size=3, max_size=3)), limits.dtype)


@pytest.mark.slow
@seeded
@given(integer_columns(), integer_columns(), st.sampled_from(list(EXACT)))
def test_integer_operators_match_python(a, b, symbol):
    formula = Namespace("ab").compile(f"(a {symbol} b) % 1000003")
    expected = [EXACT["%"](EXACT[symbol](x, y), 1000003) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert EventBatch({"a": a, "b": b}, 0, 3, 3).evaluate_per_event(formula).data.tolist() == expected


def get_element(row, index):
    return row[index] if 0 <= index < len(row) else np.nan


REFERENCES = {
    "Sum$(a*a)": lambda a, b: sum(x * x for x in a),
    "Min$(a)": lambda a, b: min(a, default=0),
    "MaxIf$(a, a < Length$(b))": lambda a, b: max((x for x in a if x < len(b)), default=0),
    "a[Length$(a) - 1]": lambda a, b: get_element(a, len(a) - 1),
    "a[a > 0][1]": lambda a, b: get_element([x for x in a if x > 0], 1),
    "Sum$(a[b])": lambda a, b: sum(a[i] for i in b if 0 <= i < len(a)),
    "Sum$(a*Iteration$)": lambda a, b: sum(i * x for i, x in enumerate(a)),
    "Sum$(a*Alt$(b, 7))": lambda a, b: sum(x * y for x, y in zip(a, b + [7] * len(a), strict=False)),
    "concat(a, b)[2]": lambda a, b: get_element(a + b, 2),
    "a[order(a)][1]": lambda a, b: get_element(sorted(a, reverse=True), 1),
}
rows = st.lists(st.integers(-2, 5), max_size=4)


@settings(seeded, max_examples=100)
@given(st.lists(st.tuples(rows, rows), min_size=1, max_size=6))
def test_list_operations_match_python(events):
    # Reversed twice and cut, so that the lists do not start at 0 and are not stored in order.
    columns = {name: ak.Array([[9], *(event[i] for event in events)][::-1])[::-1][1:] for i, name in enumerate("ab")}
    batch = EventBatch(columns, 0, len(events), len(events))
    for text, reference in REFERENCES.items():
        values = batch.evaluate_per_event(Namespace(columns).compile(text)).to_floats()
        np.testing.assert_array_equal(values, [reference(*event) for event in events], err_msg=text)
