"""Evaluation of formulas on one chunk of events."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepmva.expressions import integers, lists
from hepmva.expressions.columns import convert_column
from hepmva.expressions.formula import Formula, Node, sort_topologically
from hepmva.expressions.functions import FUNCTIONS
from hepmva.expressions.root_arithmetic import ROOT_FUNCTIONS, to_integer_index
from hepmva.expressions.syntax import TextPosition
from hepmva.expressions.values import STORED_NAN, ListOffsets, UnequalListsError, Values, make_flags, merge_flags
from hepmva.utils.arrays import Ints
from hepmva.utils.errors import InputError

_NAMED_OPERATIONS = ("definition", "variable", "alias", "variation")


class EventBatch:
    """A chunk of events, which converts each column and evaluates each definition only once.

    Args:
        columns: NumPy or awkward arrays, by name.
        first_entry: The entry number of the chunk's start in its file.
        size: The number of events.
        total_entries: The file's entry count, which is the value of Entries$.
        root_arithmetic: Whether log(0), 1/0 and the like have TTreeFormula's values instead of being missing.
            It does not apply inside definitions, which have the same meaning for all models.
        events: The events' offsets from `first_entry`, if they are not consecutive.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        first_entry: int,
        size: int,
        total_entries: int,
        root_arithmetic: bool = False,
        events: Ints | None = None,
    ) -> None:
        self.columns = columns
        self.first_entry = first_entry
        self.size = size
        self.total_entries = total_entries
        self.root_arithmetic = root_arithmetic
        self.events = events
        self._converted: dict[str, Values] = {}
        self._named_values: dict[bool, dict[Node, Values]] = {False: {}, True: {}}  # Keyed by Formula.is_cut.

    def with_columns(self, columns: Mapping[str, Any]) -> EventBatch:
        """Return a batch of the same events with other `columns`."""
        return EventBatch(columns, self.first_entry, self.size, self.total_entries, self.root_arithmetic, self.events)

    def select_events(self, events: Ints, names: Iterable[str]) -> EventBatch:
        """Return a batch of the indices `events` of this consecutive batch, with only the columns `names`."""
        columns = {name: self.columns[name][events] for name in names}
        return EventBatch(columns, self.first_entry, len(events), self.total_entries, self.root_arithmetic, events)

    def get_entry_number(self, event: int) -> int:
        """Return the entry number in the file of the event with index `event`."""
        return self.first_entry + (event if self.events is None else int(self.events[event]))

    def evaluate_nested(self, formula: Formula, rows: ListOffsets | None = None) -> Values:
        """Return the numbers of `formula` in any nesting. An unbound Iteration$ may index `rows`."""
        values = self._evaluate_formula(formula, rows)
        return replace(_require_numbers(values, formula), lists=values.lists, padding=values.padding)

    def evaluate_per_event(self, formula: Formula) -> Values:
        """Return one number of `formula` for each event."""
        values = self._evaluate_formula(formula)
        if values.lists:
            name = formula.text.strip() if formula.steps[-1].operation in ("column", *_NAMED_OPERATIONS) else "x"
            raise TextPosition(formula.text, 0).make_error(
                "The expression gives a list for each event, where one number is needed. Pick an element, as in "
                f"{name}{'[0]' * len(values.lists)}, or combine them, as in Sum$({name}) or Max$({name})."
            )
        return _require_numbers(values, formula)

    def count_objects(self, formula: Formula) -> Ints:
        """Return the length of the list that `formula` gives in each event."""
        values = self._evaluate_formula(formula)
        if not values.lists:
            raise TextPosition(formula.text, 0).make_error(
                "The expression gives one value for each event, not a list of objects."
            )
        return values.lists[0].counts

    def evaluate_per_object(self, formula: Formula, counts: Ints) -> Values:
        """Return one number of `formula` per object, given the events' object `counts`. Event values repeat."""
        rows = ListOffsets.from_counts(counts)
        values = self._evaluate_formula(formula, rows)
        location = TextPosition(formula.text, 0)
        if len(values.lists) > 1:
            raise location.make_error("The expression gives a list for each object. Pick an element, as in x[][0].")
        if values.lists and values.padding is None and not values.lists[0].matches(rows):
            event = int(np.argmax(values.lists[0].counts != counts))
            raise location.make_error(
                f"The expression gives {values.lists[0].counts[event]} values in entry {self.get_entry_number(event)}, "
                f"which has {counts[event]} objects. Use a branch of the same collection, or one value per "
                "event, such as x[0] or Sum$(x)."
            )
        return _require_numbers(lists.broadcast_to_lists(values, (rows,)), formula)

    def _evaluate_formula(self, formula: Formula, rows: ListOffsets | None = None) -> Values:
        root, cache = formula.steps[-1], self._named_values[formula.is_cut]
        results = {step: cache[step] for step in formula.steps if step in cache}
        root_steps = set(sort_topologically([root], _is_not_definition) if self.root_arithmetic else ())
        steps = [step for step in sort_topologically([root], lambda step: step not in results) if step not in results]
        use_counts = Counter(operand for step in steps for operand in step.operands)
        follows_rows = formula.depends_on_rows  # If so, the results depend on `rows` and cannot be cached.
        with np.errstate(all="ignore"):
            for step in steps:
                try:
                    operands = [results[operand] for operand in step.operands]
                    results[step] = self._evaluate_step(step, operands, rows, step in root_steps)
                except UnequalListsError as error:
                    raise step.location.make_error(
                        f"Lists of different lengths ({error.lengths[0]} and {error.lengths[1]} in entry "
                        f"{self.get_entry_number(error.event)}) cannot be paired element by element. Pick one element, "
                        "as in x[0], or apply the same selection to both."
                    ) from None
                except InputError as error:
                    raise step.location.make_error(str(error)) from None
                if step.operation == "column" and formula.is_cut:
                    results[step] = _flag_stored_nan(results[step])
                if step.operation in _NAMED_OPERATIONS and not follows_rows:
                    cache[step] = results[step]
                for operand in step.operands:
                    use_counts[operand] -= 1
                    if not use_counts[operand]:
                        del results[operand]
        return self._expand_constant(results[root])

    def _evaluate_step(
        self, step: Node, operands: list[Values], rows: ListOffsets | None, root_arithmetic: bool
    ) -> Values:
        match step.operation:
            case "column":
                return self._get_column(step.detail)
            case "constant":
                return Values(np.array([step.detail]))
            case "Entry$":
                return Values(self.first_entry + (np.arange(self.size) if self.events is None else self.events))
            case "Entries$":
                return Values(np.array([self.total_entries]))
            case "rows":
                return Values(np.zeros(1)) if rows is None else Values(np.zeros(rows.element_count), None, (rows,))
            case "iteration":
                return lists.get_iteration(*operands)
            case "loop length":
                return lists.get_loop_length(*operands)
            case "subscript":
                index_operands = map(to_integer_index, operands[1:]) if root_arithmetic else operands[1:]
                indices = map(self._expand_constant, index_operands)
                return lists.apply_subscript(
                    operands[0], [next(indices) if has_index else None for has_index in step.detail]
                )
            case operation if operation in _NAMED_OPERATIONS:
                return operands[0]
        function = (ROOT_FUNCTIONS if root_arithmetic else FUNCTIONS)[step.operation]
        if not function.takes_text and any(operand.is_text for operand in operands):
            raise InputError('This operation needs numbers, but got text. Compare text, as in name == "text".')
        if function.is_elementwise:
            return lists.apply_elementwise(function.kernel, *operands)
        return function.kernel(*map(self._expand_constant, operands))

    def _get_column(self, name: str) -> Values:
        if name not in self._converted:
            values = convert_column(name, self.columns[name])
            self._converted[name] = replace(values, lists=tuple(map(self._intern_offsets, values.lists)))
        return self._converted[name]

    def _intern_offsets(self, level: ListOffsets) -> ListOffsets:
        """Return one shared object for equal offsets, so that a collection's lengths are compared only once."""
        levels = (other for values in self._converted.values() for other in values.lists)
        return next((other for other in levels if other.matches(level)), level)

    def _expand_constant(self, values: Values) -> Values:
        """Repeat a constant for each event, and return other values unchanged."""
        if values.lists or len(values.data) == self.size:
            return values
        flags = None if values.flags is None else np.repeat(values.flags, self.size)
        return Values(np.repeat(values.data, self.size), flags)


def _is_not_definition(step: Node) -> bool:
    return step.operation != "definition"


def _flag_stored_nan(column: Values) -> Values:
    if column.data.dtype.kind != "f":
        return column
    return replace(column, flags=merge_flags(column.flags, make_flags(~np.isfinite(column.data), STORED_NAN)))


def _require_numbers(values: Values, formula: Formula) -> Values:
    if values.is_text:
        raise TextPosition(formula.text, 0).make_error(
            'The expression gives text, not a number. Compare it, as in name == "text".'
        )
    data = integers.narrow_dtype(values.data)
    return Values(data.astype(np.float64) if data.dtype == object else data, values.flags)
