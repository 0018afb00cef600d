"""The state of one translation: the consumed options and the remarks for the user."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hepmva.tmva.booking.syntax import OptionDeclarations, ParsedOption
from hepmva.utils.tasks import Task

type Settings = dict[str, Any]
"""A hepmva method's type and options, as in a config."""


@dataclass
class Translation:
    """A booking's parsed options. Any that is not consumed is reported, so none is dropped silently."""

    provided: Mapping[str, ParsedOption]
    declared: OptionDeclarations
    row_count: int
    variable_count: int
    task: Task
    _consumed: set[str] = field(default_factory=set)
    _approximations: list[str] = field(default_factory=list)

    def get_option(self, name: str, default: Any = None) -> Any:
        """Return the value of the option `name`, or `default`, without consuming it."""
        return self.provided[name].value if name in self.provided else default

    def consume_option(self, name: str, default: Any = None) -> Any:
        """Mark the option `name` as consumed, and return its value or `default`."""
        self._consumed.add(name)
        return self.get_option(name, default)

    def consume_option_if(self, name: str, *values: Any) -> bool:
        """Consume the option `name` if it has one of `values`, and return whether it has."""
        if matches := self.get_option(name) in values:
            self._consumed.add(name)
        return matches

    def note_approximation(self, name: str, description: str) -> None:
        """Consume the option `name`, and record the `description` of how it is approximated."""
        self._consumed.add(name)
        token = self.provided[name].text if name in self.provided else f"TMVA's default {name}"
        self._approximations.append(f"Approximated: {token} ({description}).")

    def note_substitution(self, description: str) -> None:
        """Record that another method replaces the booked one. `description` says how it differs."""
        self._approximations.append(f"Approximated: the method itself, by the nearest one ({description}).")

    def format_remarks(self) -> list[str]:
        """Return the lines that report approximated, unused, ignored and overridden options."""
        unused = defaultdict(list)
        for key, option in self.provided.items():
            if key not in self._consumed:
                unused[self.declared[option.name].unused_reason].append(option.text)
        lines = [f"No counterpart: {', '.join(texts)} ({reason})." for reason, texts in unused.items()]
        lines += [
            f"Ignored: '{option.ignored}' in {option.text} (TMVA reads only {option.value:g}; "
            "a colon must separate options)."
            for option in self.provided.values()
            if option.ignored
        ]
        lines += [
            f"Overridden: {', '.join(option.overridden)} (by the later {option.text})."
            for option in self.provided.values()
            if option.overridden
        ]
        return [*dict.fromkeys(self._approximations), *lines]


class MethodTranslator(NamedTuple):
    """The options of one TMVA method, and the function that translates them."""

    options: OptionDeclarations
    translate: Callable[[Translation], Settings]
