"""The base class of learners, and the result of a fit."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hepmva.data.extra_inputs import HYPOTHESIS_INPUT, ExtraInput
from hepmva.data.training_set import TrainingSet
from hepmva.methods.preprocessing.transforms import Transforms
from hepmva.methods.wrappers.category_options import Categories, Category
from hepmva.predictors.base import Predictor
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.options import Options, normalise_key, validate_options
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import TASK_DESCRIPTIONS, Task

StructureKinds = Mapping[str, Literal["objects", "image"]]
"""The kind of each structure that is named under `objects` and `images`."""

UNIFORM_PARAMETERISED_ERROR = "uniform_in would hold only on average over the hypotheses of 'parameterised'. Keep one."


class NotInstalledError(InputError):
    """A method's options are valid, but it requires a package that is not installed."""


@dataclass(frozen=True)
class FitResult:
    """A fitted predictor, and the diagnostics of its fit."""

    predictor: Predictor
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


def _parse_sources(value: object) -> object:
    return (value,) if isinstance(value, str) else value or False


class Learner(Options):
    """A method's options and its fitting algorithm. Each field is a YAML key, a keyword and a row in the docs."""

    tasks: ClassVar[tuple[Task, ...]] = ("binary",)
    tuning_ranges: ClassVar[Mapping[str, Any]] = {}
    """The default search range of each option, in the syntax of a config's `tune.ranges`."""
    has_uniformity_penalty: ClassVar[bool] = False
    """Whether `fit` implements `uniformity: penalty`."""

    type: str = Field(description="The kind of method.")
    transform: Transforms = Field((), description="Transforms of the variables, applied in order.")
    negative_weights: Literal["keep", "drop", "abs"] = Field(
        "keep", description="How training treats negative weights. Evaluation always keeps their sign."
    )
    categories: Categories = Field(
        None,
        description="Train one model for each of these categories: a name with a cut, as in "
        "{low: pt < 3, high: pt >= 3}, or with a cut, variables and options.",
    )
    parameterised: bool = Field(
        False, description="Train one model for all signal hypotheses, with their parameters as inputs."
    )
    uniform_in: dict[str, Literal["background", "signal"]] | None = Field(
        None,
        description="One or two spectators, each with the class whose efficiency must not depend on it, "
        "as in {mass: background}.",
    )
    uniformity: Literal["quantile", "penalty"] = Field(
        "quantile",
        description="How `uniform_in` is achieved: by mapping the score to its quantile at the event's spectator "
        "values, or by a penalty in the training loss.",
    )
    train_on_systematics: Annotated[bool | tuple[str, ...], BeforeValidator(_parse_sources, bool | str | list[str])] = (
        Field(False, description="Train on varied events too: `true` for all sources of `systematics`, or their names.")
    )

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        for name, category in (self.categories or {}).items():
            with prefix_errors(f"in the category '{name}'"):
                self.get_category_learner(category)
        return self

    @model_validator(mode="after")
    def _check_uniformity(self) -> Self:
        classes = list((self.uniform_in or {}).values())
        if classes and self.parameterised:
            raise ValueError(UNIFORM_PARAMETERISED_ERROR)
        if len(classes) > 2:
            raise ValueError(f"uniform_in has {len(classes)} spectators, and the maximum is 2. Remove the others.")
        if len(set(classes)) > 1:
            raise ValueError("uniform_in names both background and signal. Give both spectators the same class.")
        if self.uniformity == "penalty" and not classes:
            raise ValueError("uniformity: penalty needs a spectator. Add one, as in uniform_in: {mass: background}.")
        if self.uniformity == "penalty" and not self.has_uniformity_penalty:
            raise ValueError(
                "uniformity: penalty is for the types bdt and mlp and the deep networks. Use uniformity: quantile."
            )
        return self

    @property
    def uniform_spectators(self) -> tuple[str, ...]:
        """The spectators of `uniform_in`."""
        return tuple(self.uniform_in or ())

    @property
    def protected_class_index(self) -> int:
        """The target value of the class of `uniform_in`: 0 for background, 1 for signal."""
        return int("signal" in (self.uniform_in or {}).values())

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return a validated copy in which `options` replace the current values."""
        changes = {normalise_key(name): value for name, value in options.items()}
        return validate_options(type(self), self.model_dump(mode="json") | changes, self.type)

    def get_category_learner(self, category: Category) -> Self:
        """Return the learner that is fitted in `category`, which is one of `categories`."""
        return self.with_options(category.overrides | {"categories": None})

    def describe_translation(self, row_count: int, variable_count: int, task: Task = "binary") -> str:
        """Describe how options in another tool's syntax, such as a TMVA booking, were translated.

        Args:
            row_count: The number of training events.
            variable_count: The number of input variables.
            task: The task.

        Returns:
            One line for each note. Empty for native options.
        """
        return ""

    def get_fitted_type(self, task: Task) -> str:
        """Return the type of the method that is fitted for `task`. For a TMVA booking, it can differ from `type`."""
        return self.type

    def check_task(self, task: Task) -> None:
        """Raise an InputError if these options do not support `task`. It is called before any event is read."""
        if task not in self.tasks:
            supported = " and ".join(TASK_DESCRIPTIONS[other] for other in self.tasks)
            raise InputError(
                f"{self.type} cannot do {TASK_DESCRIPTIONS[task]}, only {supported}. Choose another method."
            )
        self._check_uniformity_task(task)

    def _check_uniformity_task(self, task: Task) -> None:
        if self.uniform_in and task != "binary":
            raise InputError(f"uniform_in is for signal and background, not {TASK_DESCRIPTIONS[task]}. Remove it.")

    def select_structures(self, available: StructureKinds) -> tuple[str, ...]:
        """Return the names of the `available` object lists and images that it uses, or raise an InputError."""
        return ()

    def get_auxiliary_names(self) -> tuple[str, ...]:
        """Return the names of the columns that `fit` reads from `TrainingSet.auxiliary`."""
        return self.uniform_spectators if self.uniformity == "penalty" else ()

    def get_extra_inputs(self) -> tuple[ExtraInput, ...]:
        """Return the model inputs that its wrappers and its members need in addition to the variables."""
        requests = list(self.get_member_inputs())
        requests += map(ExtraInput, self.uniform_spectators if self.uniformity == "quantile" else ())
        categories = self.categories or {}
        for category in categories.values():
            requests += (*category.variable_inputs, *self.get_category_learner(category).get_extra_inputs())
        requests += (category.get_flag_input(name) for name, category in categories.items())
        if self.parameterised:
            requests.append(HYPOTHESIS_INPUT)
        return tuple(dict.fromkeys(requests))

    def get_member_inputs(self) -> tuple[ExtraInput, ...]:
        """Return the extra inputs that `fit` receives, to pass them on to the members of an ensemble."""
        return ()

    def check_variables(self, names: Sequence[str], expressions: Sequence[str]) -> None:
        """Raise an InputError if the options refer to a variable that is not among `names` or `expressions`."""

    def needs_tie_breaker(self, has_ties: bool) -> bool:
        """Return whether `uniformity: quantile` adds a discriminant to its output, given whether that `has_ties`."""
        return has_ties

    def needs_variables(self) -> bool:
        """Return whether it requires at least one scalar input variable."""
        return True

    @abstractmethod
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        """Fit a predictor. Call it through `fitting.fit_learner`.

        Args:
            data: Balanced events, to which `transform` and `negative_weights` are already applied.
            seed: The random seed.
            progress: Called with the completed fraction.

        Returns:
            The predictor and its diagnostics.
        """


type FitFunction = Callable[[Learner, TrainingSet, int, Progress], FitResult]
"""The function with which a wrapper fits the inner method. Its predictor takes all columns of the training set."""
