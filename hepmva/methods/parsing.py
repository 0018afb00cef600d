"""Parsing of method specifications into learners, and the registration of the classes that it selects from.

This module imports no concrete learner, so that ensembles can use it to parse their members.
"""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from hepmva.methods.base import Learner
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import as_list, normalise_key

MAX_MEMBER_COUNT = 30
_TYPE_ALIASES = {"lda": "fisher"}
_ARCHITECTURES = {
    **{cell: f"{{type: rnn, cell: {cell}}}" for cell in ("lstm", "gru", "elman")},
    "transformer": "{type: attention}",
    "deep_sets": "{type: attention, layers: 0}",
}


LEARNERS: dict[str, type[Learner]] = {}
"""The registered learner classes by `type`. `registry.py` lists the built-in ones."""
_LEARNERS_BY_KEY: dict[str, type[Learner]] = {}


def register_learner(learner_class: type[Learner], selector_key: str | None = None) -> None:
    """Make a learner class available in configs and as a member of ensembles.

    Args:
        learner_class: The class. By default it is selected by the default value of its `type` field.
        selector_key: An option whose presence selects the class instead, such as `tmva` for a booking.
    """
    if selector_key is None:
        LEARNERS[learner_class.model_fields["type"].default] = learner_class
    else:
        _LEARNERS_BY_KEY[selector_key] = learner_class


def parse_learner(options: Any) -> Learner:
    """Parse a method specification.

    Args:
        options: A type, a mapping such as {type: bdt, trees: 100}, a learner or an estimator.

    Returns:
        The validated learner.
    """
    if isinstance(options, Learner):
        return options
    if hasattr(options, "as_learner"):
        return parse_learner(options.as_learner())
    options = {"type": options} if isinstance(options, str) else options
    if not isinstance(options, Mapping):
        raise ValueError("expected a method's type, or its options as keys with values.")
    for key in map(normalise_key, options):
        if key in _LEARNERS_BY_KEY:
            return _LEARNERS_BY_KEY[key].model_validate(options)
    options = {("type" if normalise_key(key) == "type" else key): value for key, value in options.items()}
    if "model" in options or "score" in options:
        raise ValueError("an existing model or score can only be compared, under the config's own 'methods'.")
    type_name = str(options.get("type", ""))
    type_key = _TYPE_ALIASES.get(normalise_key(type_name), normalise_key(type_name))
    if type_key in _ARCHITECTURES:
        raise ValueError(f"'{type_name}' is not a method type. Write {_ARCHITECTURES[type_key]}.")
    if type_key not in LEARNERS:
        raise ValueError(
            f"'{type_name}' is not a method type. {suggest_name(type_name, LEARNERS)} "
            "A method with a name of its own needs 'type'."
        )
    return LEARNERS[type_key].model_validate(options | {"type": type_key})


AnyLearner = Annotated[SerializeAsAny[Learner], BeforeValidator(parse_learner, str | dict[str, Any])]


def _get_selector_value(options: Mapping[Any, Any], is_named: bool = True) -> Any:
    """Return the value of the key that selects the learner class, or None."""
    # Where a method has no name yet, `score: bdt` names one.
    selector_keys = ("type", "model", *_LEARNERS_BY_KEY, *(["score"] if is_named else []))
    return next((value for key, value in options.items() if normalise_key(key) in selector_keys), None)


def _get_named_pairs(item: Any) -> list[tuple[str, Any]]:
    if isinstance(item, str):
        return [(item, item)]
    if not isinstance(item, Mapping):
        learner = parse_learner(item)
        return [(learner.type, learner)]
    if isinstance(type_key := _get_selector_value(item, "name" in item), str):
        return [(str(item.get("name", type_key)), {key: value for key, value in item.items() if key != "name"})]
    pairs = ((str(name), {} if options is None else options) for name, options in item.items())
    return [
        (
            name,
            {"type": name, **options} if isinstance(options, Mapping) and not _get_selector_value(options) else options,
        )
        for name, options in pairs
    ]


def parse_named_methods(methods: Any) -> list[tuple[str, Any]]:
    """Pair each method with its name, which defaults to its type.

    Args:
        methods: One method specification, a list of them, or a mapping from names to them.

    Returns:
        The name and the unparsed options of each method.
    """
    return [pair for item in as_list(methods) for pair in _get_named_pairs(item)]


def _index_by_unique_name(methods: Any) -> dict[str, Any]:
    """Return the options by name, with a numeric suffix on each duplicate name."""
    pairs = parse_named_methods(methods)
    if not 1 <= len(pairs) <= MAX_MEMBER_COUNT:
        raise ValueError(f"expected from 1 to {MAX_MEMBER_COUNT} methods, but got {len(pairs)}.")
    options_by_name: dict[str, Any] = {}
    for name, options in pairs:
        candidates = (f"{name}_{number}" if number > 1 else name for number in itertools.count(1))
        options_by_name[next(candidate for candidate in candidates if candidate not in options_by_name)] = options
    return options_by_name


NamedLearners = Annotated[
    dict[str, AnyLearner], BeforeValidator(_index_by_unique_name, str | list[Any] | dict[str, Any])
]
