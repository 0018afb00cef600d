"""The accepted forms of a config's `methods` key."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from hepmva.data.variables import Text, Variable
from hepmva.methods import LEARNERS
from hepmva.methods.base import Learner
from hepmva.methods.parsing import parse_learner, parse_named_methods
from hepmva.tmva.booking import Booking
from hepmva.utils.options import Options
from hepmva.utils.shorthand import convert_path_to_text, has_key


class ExistingModel(Options):
    """A trained model that is evaluated alongside the config's methods."""

    model: Annotated[str, BeforeValidator(convert_path_to_text)] = Field(
        description="A hepmva, TMVA, XGBoost, LightGBM or ONNX model file to compare with, relative to the config."
    )
    inputs: tuple[Variable, ...] = Field(
        (),
        description="For XGBoost, LightGBM and ONNX: the expression of each feature, in the model's order. By default, "
        "the feature names in the file.",
    )


class ExistingScore(Options):
    """A score that the input files already hold, which is evaluated alongside the config's methods."""

    score: Text = Field(min_length=1, description="A branch or an expression. Higher values are more signal-like.")


def _index_methods_by_name(methods: Any) -> dict[str, Any]:
    by_name = {}
    for name, options in parse_named_methods(methods):
        if name in by_name:
            raise ValueError(f"'{name}' is given twice. Give each its own name, as in 'other: {{type: {name}}}'.")
        by_name[name] = options
    return by_name


def _parse_method(options: Any) -> Learner | ExistingModel | ExistingScore:
    for key, kind in (("model", ExistingModel), ("score", ExistingScore)):
        if isinstance(options, kind) or (isinstance(options, Mapping) and has_key(options, key)):
            return kind.model_validate(options)
    return parse_learner(options)


_Existing: Any = ExistingModel | ExistingScore
_MethodType: Any = Literal[tuple(LEARNERS)]
_MethodsByName: Any = dict[str, reduce(or_, LEARNERS.values(), _MethodType) | Booking | _Existing | None]  # type: ignore[misc]


Methods = Annotated[
    dict[str, Annotated[SerializeAsAny[Options], BeforeValidator(_parse_method)]],
    BeforeValidator(_index_methods_by_name, _MethodsByName | list[_MethodType | _MethodsByName] | _MethodType),
]
