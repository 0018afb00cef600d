"""A learner that is specified as a TMVA booking, and delegates to the hepmva method that it translates to."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self, override

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.parsing import LEARNERS, register_learner
from hepmva.methods.wrappers.category_options import SHARED_OPTIONS, Category
from hepmva.tmva.booking import classical, common, densities, networks, syntax, trees
from hepmva.tmva.booking.categories import expand_category_booking
from hepmva.tmva.booking.translation import Settings, Translation
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import normalise_key, validate_options
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import Task

METHODS = {
    "BDT": trees.BDT,
    "MLP": networks.MLP,
    "Fisher": classical.FISHER,
    "LD": classical.LD,
    "Likelihood": classical.LIKELIHOOD,
    "KNN": classical.KNN,
    "SVM": classical.SVM,
    "Cuts": classical.CUTS,
    "PDERS": densities.PDERS,
    "PDEFoam": densities.PDEFOAM,
    "HMatrix": densities.HMATRIX,
    "TMlpANN": networks.TMLP,
    "CFMlpANN": networks.CFMLP,
}
MAX_LENGTH = 20_000
_NEAREST_TYPES = {
    "fda": "linear",
    "rulefit": "bdt",
    "dt": "tree",
    "dnn": "mlp",
    **dict.fromkeys(("dl", "pykeras", "pytorch"), "mlp (or cnn or rnn, for such layers)"),
}
# Before events are read, options are checked as for a sample of this shape.
_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT = 10_000, 1
# `fit_learner` applies these before it calls `fit`, so the delegate must not have them.
_PREPROCESSING_FIELDS = ("transform", "negative_weights")


def _remove_qualifiers(spelling: str) -> str:
    return re.split(r"::|\.", spelling.strip())[-1]


def _join_options(value: object) -> object:
    """Join a list of options into an option string."""
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return ":".join(value)
    return value


class Booking(Learner):
    """The type and option string of a call to TMVA's BookMethod."""

    type: str = Field("", description="The kind of method that the booking becomes. It is filled in.")
    tmva: str = Field(max_length=100, description=f"TMVA's method: {', '.join(METHODS)} or Category.")
    options: Annotated[str, BeforeValidator(_join_options, json_schema_input_type=str | list[str])] = Field(
        "", max_length=MAX_LENGTH, description="TMVA's option string, in quotes."
    )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        items = value.items() if isinstance(value, Mapping) else ()
        spelling = next((str(item) for key, item in items if normalise_key(key) == "tmva"), "")
        is_category = _remove_qualifiers(spelling).lower().removeprefix("k") == "category"
        return expand_category_booking(value) if is_category else value

    @field_validator("tmva")
    @classmethod
    def _resolve_method_name(cls, spelling: str) -> str:
        unqualified = _remove_qualifiers(spelling)
        names = {name.lower(): name for name in METHODS}
        for word in (unqualified.lower(), unqualified.lower().removeprefix("k")):
            if word in names:
                return names[word]
            if word in _NEAREST_TYPES:
                raise ValueError(
                    f"the options of {unqualified} are not translated. Use type: {_NEAREST_TYPES[word]}, "
                    "which is the nearest method."
                )
        raise ValueError(f"'{spelling}' is not a TMVA method that can be booked. {suggest_name(unqualified, METHODS)}")

    @model_validator(mode="after")
    def _derive_fields(self) -> Self:
        """Set `type`, `transform` and `negative_weights` where the option string determines them."""
        settings, _ = self._translate_options(_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT, "binary")
        learner = self._build_learner(settings)
        for name in ("type", *_PREPROCESSING_FIELDS):
            if name not in settings:
                continue
            if getattr(self, name) not in (getattr(learner, name), type(self).model_fields[name].default):
                raise ValueError(f"the booking makes {name} {_format_yaml(settings[name])}. Remove the key '{name}'.")
            # The model is frozen, but validation is not finished yet.
            object.__setattr__(self, name, getattr(learner, name))
        return self

    @model_serializer(mode="wrap")
    def _omit_ambiguous_type(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit `type` if it depends on the task, as for PDERS. It holds the type for classification."""
        is_ambiguous = self.get_fitted_type("regression") != self.type
        return {key: value for key, value in dump(self).items() if key != "type" or not is_ambiguous}

    @override
    def check_task(self, task: Task) -> None:
        self._check_uniformity_task(task)
        self._build_delegate(self._translate_options(_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT, task)[0]).check_task(
            task
        )

    @override
    def get_category_learner(self, category: Category) -> Self:
        # The fields that this booking derived from its option string need not hold for the category's.
        derived, _ = self._translate_options(_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT, "binary")
        explicit = (name for name in _PREPROCESSING_FIELDS if name not in derived)
        inherited = self.model_dump(mode="json", include={"tmva", "options", *explicit, *SHARED_OPTIONS})
        return validate_options(type(self), inherited | category.overrides, f"TMVA's {self.tmva}")

    @override
    def get_fitted_type(self, task: Task) -> str:
        return str(self._translate_options(_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT, task)[0]["type"])

    @override
    def get_auxiliary_names(self) -> tuple[str, ...]:
        return self._build_delegate(
            self._translate_options(_NOMINAL_ROW_COUNT, _NOMINAL_VARIABLE_COUNT, "binary")[0]
        ).get_auxiliary_names()

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        settings, _ = self._translate_options(len(data.x), data.x.shape[1], data.task)
        return self._build_delegate(settings).fit(data, seed, progress)

    def get_settings(self, rows: int, variables: int, task: Task = "binary") -> Settings:
        """Translate the booking to a hepmva method.

        Args:
            rows: The number of training events.
            variables: The number of input variables.
            task: The learning task.

        Returns:
            The method's type and options, as in a config.
        """
        fields = self.model_dump(mode="json", include=set(_PREPROCESSING_FIELDS))
        changed = {name: fields[name] for name in fields if getattr(self, name) != Learner.model_fields[name].default}
        settings, _ = self._translate_options(rows, variables, task)
        return settings | {name: value for name, value in changed.items() if name not in settings}

    @override
    def describe_translation(self, rows: int, variables: int, task: Task = "binary") -> str:
        if self.categories:
            return "\n".join(
                f"Category {name}: {line}"
                for name, category in self.categories.items()
                for line in self.get_category_learner(category)
                .describe_translation(rows, len(category.variables) or variables, task)
                .splitlines()
            )
        _, remarks = self._translate_options(rows, variables, task)
        summary = f"TMVA's {self.tmva} became {_format_yaml(self.get_settings(rows, variables, task))}"
        return "\n".join((summary, *remarks))

    def _translate_options(self, rows: int, variables: int, task: Task) -> tuple[Settings, list[str]]:
        method = METHODS[self.tmva]
        declared = {**method.options, **common.OPTIONS}
        translation = Translation(syntax.parse_options(self.options, declared), declared, max(rows, 1), variables, task)
        return common.apply_common_options(translation, method.translate(translation)), translation.format_remarks()

    def _build_learner(self, settings: Settings) -> Learner:
        return validate_options(LEARNERS[settings["type"]], settings, f"TMVA's {self.tmva} as {settings['type']}")

    def _build_delegate(self, settings: Settings) -> Learner:
        return self._build_learner(
            {name: value for name, value in settings.items() if name not in _PREPROCESSING_FIELDS}
        )


register_learner(Booking, selector_key="tmva")


def _format_yaml(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf)
    return text.strip()[1:-1]
