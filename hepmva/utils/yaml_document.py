"""YAML parsing into plain values that record their line numbers.

Scalars follow YAML 1.2, so `1e-3` is a number and a branch named `no` is text. Tags are rejected.
"""

import re
from dataclasses import dataclass
from typing import Any, override

import yaml

from hepmva.utils.errors import InputError
from hepmva.utils.options import KeyPath, normalise_key

MAX_BYTES = 4_000_000
MAX_DEPTH = 30
_MAX_VALUES = 200_000

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_QUOTE_HINT = (
    "Check the indentation, and use plain spaces: no tabs or no-break spaces. An expression needs quotes if "
    "it starts with ! or holds "
    "': ', or if it holds brackets or commas inside a [list]."
)


class _YamlMapping(dict[str, Any]):
    """A YAML mapping, with the line of each key."""

    lines: dict[str, int]


class _YamlList(list[Any]):
    """A YAML list, with the line of each item."""

    lines: list[int]

    @override
    def __delitem__(self, index: Any) -> None:
        super().__delitem__(index)
        del self.lines[index]


class _Composer(yaml.BaseLoader):
    depth = 0

    @override
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise _make_node_error(event, "a value that starts with ! is a YAML tag. Put the expression in quotes.")
        if self.depth >= MAX_DEPTH:
            raise _make_node_error(event, f"it is nested deeper than {MAX_DEPTH} levels. Flatten it.")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _get_node_line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _make_node_error(node: Any, message: str) -> InputError:
    return InputError(f"line {_get_node_line(node)}: {message}")


def _parse_scalar(node: yaml.ScalarNode) -> object:
    text: str = node.value
    if node.style:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) < 100 and _NUMBER.fullmatch(text):
        return float(text)
    return _CONSTANTS.get(text.lower(), text)


@dataclass
class _Builder:
    duplicates: list[tuple[int, str]]
    value_count: int = 0

    def build_value(self, node: yaml.Node, depth: int = 0) -> Any:
        self.value_count += 1
        # Aliases can be recursive, or expand exponentially.
        if depth > MAX_DEPTH or self.value_count > _MAX_VALUES:
            raise _make_node_error(
                node,
                f"the config expands past {_MAX_VALUES} values or {MAX_DEPTH} levels. "
                "Remove aliases that repeat themselves, and put long lists of files in a text file.",
            )
        if isinstance(node, yaml.ScalarNode):
            return _parse_scalar(node)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, depth)
        items = _YamlList(self.build_value(item, depth + 1) for item in node.value)
        items.lines = [_get_node_line(item) for item in node.value]
        return items

    def _build_mapping(self, node: yaml.MappingNode, depth: int) -> _YamlMapping:
        mapping = _YamlMapping()
        mapping.lines = {}
        inherited = []
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _make_node_error(key_node, f"a key must be a plain name. {_QUOTE_HINT}")
            key, value = key_node.value, self.build_value(value_node, depth + 1)
            if key == "<<":
                inherited += [(key_node, item) for item in (value if isinstance(value, list) else [value])]
            elif key in mapping:
                message = f"duplicate key '{key}', already given on line {mapping.lines[key]}. Keep one."
                self.duplicates.append((_get_node_line(key_node), message))
            else:
                mapping[key], mapping.lines[key] = value, _get_node_line(key_node)
        for key_node, parent in inherited:
            if not isinstance(parent, _YamlMapping):
                raise _make_node_error(key_node, "'<<' takes the alias of a mapping, such as *common.")
            mapping.update({key: value for key, value in parent.items() if key not in mapping})
            mapping.lines = parent.lines | mapping.lines
        return mapping


def parse_yaml(text: str | bytes) -> tuple[Any, list[tuple[int, str]]]:
    """Parse `text`, and return its values and the line number and error message of each duplicate key."""
    if len(text) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // 10**6} MB, so it is not a config. Check the path.")
    try:
        node = yaml.compose(text, _Composer)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        position = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{position}this is not valid YAML ({error.problem}). {_QUOTE_HINT}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"it is not YAML text ({error.reason}). Save the config as UTF-8.") from None
    builder = _Builder([])
    return (None if node is None else builder.build_value(node)), builder.duplicates


class _Dumper(yaml.SafeDumper):
    @override
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quote text such as 1e3, which PyYAML would leave plain and `parse_yaml` would read as a number."""
        is_text = isinstance(_parse_scalar(yaml.ScalarNode("", data)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_text else "'")


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(values: Any) -> str:
    """Return YAML text that `parse_yaml` reads back as `values`."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def resolve_path(values: Any, path: KeyPath) -> list[tuple[Any, Any]]:
    """Return the (container, key) pairs of the longest prefix of `path` in `values`, ignoring letter case."""
    steps: list[tuple[Any, Any]] = []
    for part in path:
        if isinstance(values, dict):
            equivalent_keys = [key for key in values if normalise_key(key) == normalise_key(part)]
            matches = [part] if part in values else equivalent_keys
        else:
            matches = [part] if isinstance(values, list) and part in range(len(values)) else []
        if not matches:
            break
        steps.append((values, matches[0]))
        values = values[matches[0]]
    return steps


def find_line_number(values: Any, path: KeyPath) -> int | None:
    """Return the line number of the deepest key of `path` that `values` read from the file, or None."""
    for container, key in reversed(resolve_path(values, path)):
        if isinstance(container, _YamlList):
            return container.lines[int(key)]
        if isinstance(container, _YamlMapping) and key in container.lines:
            return container.lines[key]
    return None
