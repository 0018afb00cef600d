"""An estimator's parameters, signature and parameter documentation, generated from its learner's fields."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic.fields import FieldInfo
from sklearn.base import BaseEstimator

import hepmva.tmva.booking  # noqa: F401  Registers TMVA bookings, which can be members of an ensemble.
from hepmva.methods.base import Learner
from hepmva.utils.errors import InputError
from hepmva.utils.foreign_options import suggest_option
from hepmva.utils.options import get_union_members, validate_options

_RUNTIME_FIELDS: dict[str, FieldInfo] = {
    "seed": FieldInfo(default=1, description="The seed of all random choices in the fit."),
    "threads": FieldInfo(default=None, description="The maximum number of threads. Results do not depend on it."),
}
_DOCSTRING_WIDTH = 100


class LearnerParameters(BaseEstimator):  # type: ignore[misc]
    """An estimator whose keyword parameters are the fields of `learner`, plus `seed` and `threads`.

    Parameter names are validated when they are set, and their values in `fit`.
    """

    learner: ClassVar[type[Learner]]
    _defaults: ClassVar[dict[str, Any]]
    seed: int
    threads: int | None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "learner" not in vars(cls):
            return
        # A method's own options come first, then those common to all methods.
        names = sorted(cls.learner.model_fields, key=lambda name: name in Learner.model_fields)
        fields = {name: cls.learner.model_fields[name] for name in names if name != "type"} | _RUNTIME_FIELDS
        cls._defaults = {name: field.default for name, field in fields.items()}
        cls.__init__ = _create_constructor(cls._defaults)  # type: ignore[method-assign]
        entries = (_format_parameter(name, field) for name, field in fields.items())
        cls.__doc__ = "\n".join((inspect.cleandoc(cls.__doc__ or ""), "", "Args:", *entries))

    @property
    def transform(self) -> Any:
        """Write-only, because scikit-learn treats any object with this attribute as a transformer."""
        raise AttributeError("'transform' is a parameter, not a method. Read get_params()['transform'].")

    @transform.setter
    def transform(self, value: Any) -> None:
        self.__dict__["transform"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name.

        Args:
            deep: Whether to include the parameters of a nested estimator, as `name__parameter`.

        Returns:
            The values as they were set, without validation.
        """
        parameters = {name: self.__dict__[name] for name in self._defaults}
        return parameters | {
            f"{name}__{nested_name}": nested_value
            for name, value in parameters.items()
            if deep and isinstance(value, BaseEstimator)
            for nested_name, nested_value in value.get_params().items()
        }

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name.

        Args:
            **params: The new values. An unknown name raises an InputError.

        Returns:
            This estimator.
        """
        for name in params:
            if name not in self._defaults:
                raise InputError(
                    f"{type(self).__name__} has no option '{name}'. {suggest_option(name, self._defaults)}"
                )
        self.__dict__.update(params)
        return self

    def as_learner(self) -> Learner:
        """Validate the parameters.

        Returns:
            The learner with these options, which do not include `seed` and `threads`.
        """
        options = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in _RUNTIME_FIELDS and value is not self._defaults[name]
        }
        return validate_options(self.learner, options, type(self).__name__)


def _create_constructor(defaults: Mapping[str, Any]) -> Callable[..., None]:
    """Return an `__init__` whose signature lists `defaults`, which is where scikit-learn reads them."""

    def __init__(self: LearnerParameters, **params: Any) -> None:
        self.set_params(**{**defaults, **params})

    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()
    ]
    instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    __init__.__signature__ = inspect.Signature([instance, *keywords])  # type: ignore[attr-defined]
    return __init__


def _format_parameter(name: str, field: FieldInfo) -> str:
    literals = [member for member in get_union_members(field.annotation) if get_origin(member) is Literal]
    choices = ", ".join(repr(choice) for literal in literals for choice in get_args(literal))
    entry = f"{name} (default {field.default!r}): {field.description}"
    if choices:
        entry += f" Choices: {choices}."
    return textwrap.fill(entry, _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
