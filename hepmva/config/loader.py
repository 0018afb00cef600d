"""Loading and validation of a config from a YAML file or a dict, with line numbers in errors."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hepmva.config import consistency
from hepmva.config.hypotheses import find_hypothesis_problems
from hepmva.config.methods import ExistingModel
from hepmva.config.reweighting import find_reweighting_problems
from hepmva.config.schema import Config, get_default_methods
from hepmva.config.signal_region import find_region_problems
from hepmva.config.systematics import find_systematic_problems
from hepmva.config.templates import find_template_problems
from hepmva.config.varied_training import find_varied_training_problems
from hepmva.utils import yaml_document
from hepmva.utils.errors import InputError, make_missing_file_error, prefix_errors, warn
from hepmva.utils.options import KeyPath, describe_validation_errors
from hepmva.utils.paths import expand_user

_MAX_PROBLEMS_SHOWN = 50


@dataclass
class ConfigProblems:
    """Collects the errors of a config, so that all of them are reported together."""

    origin: str
    values: Any
    _files_by_problem: dict[tuple[int, str], list[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._files_by_problem)

    def add(self, path: KeyPath, message: str, file: str = "", line: int | None = None) -> None:
        """Record a problem. One that recurs in several input files is reported once.

        Args:
            path: The config key that caused it.
            message: The cause and the remedy.
            file: The input file that was being read, if any.
            line: The config's line number. By default, that of `path`.
        """
        line = line or yaml_document.find_line_number(self.values, path)
        keys = ".".join(part for part in path if isinstance(part, str))
        location = f"{self.origin}, line {line}" if line else self.origin
        files = self._files_by_problem.setdefault((line or 0, ": ".join(filter(None, (location, keys, message)))), [])
        if file and file not in files:
            files.append(file)

    @contextmanager
    def collect_at(self, path: KeyPath, file: str = "") -> Iterator[None]:
        """Record an InputError from the block under the key `path` and the input `file`, and suppress it."""
        try:
            yield
        except InputError as error:
            self.add(path, str(error), file)

    def build_error(self) -> InputError:
        """Return an InputError that lists the problems in line order."""
        lines = []
        for (_, text), files in sorted(self._files_by_problem.items(), key=lambda item: item[0][0]):
            others = f" and {len(files) - 1} more" if len(files) > 1 else ""
            lines.append(f"{text}\n  (reading {files[0]}{others})" if files else text)
        if len(lines) > 1:
            truncation_note = (
                f", of which the first {_MAX_PROBLEMS_SHOWN} follow" if len(lines) > _MAX_PROBLEMS_SHOWN else ""
            )
            lines.insert(0, f"{len(lines)} problems{truncation_note}")
        return InputError("\n".join(lines[: _MAX_PROBLEMS_SHOWN + 1]))

    def raise_if_any(self) -> None:
        """Raise the result of `build_error` if any problem was recorded."""
        if self:
            raise self.build_error()


@dataclass(frozen=True)
class LoadedConfig:
    """A validated config, its file and the problems recorded so far."""

    config: Config
    """Without the parts that `problems` names, so that the rest can still be checked against the files."""
    path: Path | None
    problems: ConfigProblems

    @property
    def name(self) -> str:
        """The config file's stem, or "analysis" for a dict."""
        return self.path.stem if self.path else "analysis"

    @property
    def base_directory(self) -> Path:
        """The directory that relative input paths are resolved against."""
        return self.path.parent if self.path else Path.cwd()

    def get_existing_model_paths(self) -> dict[str, Path]:
        """Return the file of each method that is an existing model."""
        methods = self.config.methods.items()
        return {
            name: self.base_directory / expand_user(item.model)
            for name, item in methods
            if isinstance(item, ExistingModel)
        }


def _copy_containers(values: Any, depth: int = 0) -> Any:
    """Copy nested dicts and lists, which overrides modify, but not the arrays inside them."""
    if depth > yaml_document.MAX_DEPTH:
        raise InputError(f"the config is nested deeper than {yaml_document.MAX_DEPTH} levels. Flatten it.")
    if isinstance(values, Mapping):
        return {key: _copy_containers(value, depth + 1) for key, value in values.items()}
    return [_copy_containers(item, depth + 1) for item in values] if isinstance(values, list) else values


def _apply_override(values: dict[str, Any], setting: str) -> None:
    """Apply one KEY=VALUE, where KEY is dotted and VALUE is YAML."""
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise InputError("expected KEY=VALUE, as in methods.bdt.trees=200.")
    path = key.strip().split(".")
    if path[0] == "methods" and len(path) > 1:
        # Setting one method's option must not drop the methods that were listed or implied.
        methods = values.get("methods") or list(get_default_methods(values))
        if isinstance(methods, list) and all(isinstance(name, str) for name in methods):
            values["methods"] = dict.fromkeys(methods)
    container: Any = values
    parent: Any
    slot: str | int
    for part in path:
        if isinstance(container, list) and part.isdecimal() and int(part) < len(container):
            parent, slot = container, int(part)
        elif isinstance(container, dict):
            parent, slot = (yaml_document.resolve_path(container, (part,)) or [(container, part)])[0]
            if parent.get(slot) is None:
                parent[slot] = {}
        else:
            raise InputError(f"there is no '{part}' to set there. Set the parent key as a whole.")
        container = parent[slot]
    parent[slot] = _copy_containers(yaml_document.parse_yaml(text)[0])


def _validate_config(values: dict[str, Any], problems: ConfigProblems) -> Config:
    """Validate `values`, recording each invalid value in `problems` and removing it."""
    is_first_pass = True
    while True:
        try:
            config = Config.model_validate(values)
            break
        except ValidationError as error:
            failures = describe_validation_errors(error)
        # Failures in later passes are only consequences of the removals.
        for path, message in failures if is_first_pass else ():
            problems.add(path, message)
        is_first_pass = False
        resolved_paths = [yaml_document.resolve_path(values, path) for path, _ in failures]
        if not all(resolved_paths):
            raise problems.build_error()
        invalid_entries = {(id(steps[-1][0]), steps[-1][1]): steps[-1][0] for steps in resolved_paths}
        # Delete in reverse, so that list indices stay valid.
        for (_, key), container in reversed(invalid_entries.items()):
            del container[key]
    if is_first_pass:
        for check in (
            consistency.find_missing_keys,
            consistency.find_invalid_method_options,
            consistency.find_missing_method_inputs,
            find_hypothesis_problems,
            find_region_problems,
            find_reweighting_problems,
            find_systematic_problems,
            find_template_problems,
            find_varied_training_problems,
        ):
            for path, message in check(config):
                problems.add(path, message)
    for name, learner in config.learners.items():
        with problems.collect_at(("methods", name)):
            learner.check_task(config.task)
    for path, message in (*consistency.find_incompatible_keys(config), *consistency.find_name_collisions(config)):
        problems.add(path, message)
    return config


def load_config(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> LoadedConfig:
    """Read and validate a config.

    Args:
        source: A YAML file, or a mapping with the same keys.
        overrides: KEY=VALUE strings, with a dotted KEY and a YAML VALUE.

    Returns:
        The config and its `problems`, which the caller extends and then raises.
    """
    if isinstance(source, Mapping):
        path, origin, values, duplicates = None, "config", _copy_containers(source), list[tuple[int, str]]()
    else:
        path, origin = Path(source).absolute(), os.fspath(source)
        if not path.exists() or path.is_dir():
            raise make_missing_file_error("config file", Path(source))
        with prefix_errors(origin), path.open("rb") as file:
            values, duplicates = yaml_document.parse_yaml(file.read(yaml_document.MAX_BYTES + 1))
    if not isinstance(values, dict):
        raise InputError(f"{origin}: a config needs the keys 'samples' and 'variables'. 'hepmva init' writes one.")
    for setting in overrides:
        with prefix_errors(f"override '{setting}'"):
            _apply_override(values, setting)
    problems = ConfigProblems(origin, values)
    for line, message in duplicates:
        problems.add((), message, line=line)
    config = _validate_config(values, problems)
    for name in () if problems else sorted(config.structure_kinds.keys() - config.structures.keys()):
        warn(f"no method learns from '{name}', so it is not read. Add one that does, or remove it.")
    return LoadedConfig(config, path, problems)
