"""The options of `tune`, and the selection of the ranges to search for a learner."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, override

from pydantic import BeforeValidator, Field, model_validator

from hepmva.methods.base import Learner, NotInstalledError
from hepmva.utils.errors import InputError
from hepmva.utils.options import Options, normalise_key
from hepmva.utils.tasks import Task


class SearchRange(Options):
    """The values that one option may take."""

    choices: tuple[Any, ...] = Field(
        (), max_length=1000, description="The values to choose from. Short form: a plain list."
    )
    low: int | float | None = Field(None, description="The lowest value.")
    high: int | float | None = Field(None, description="The highest value.")
    log: bool = Field(False, description="Sample uniformly in the logarithm.")

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        return {"choices": value} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _validate_bounds(self) -> SearchRange:
        if self.choices and self.low is None and self.high is None:
            return self
        if self.choices or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("expected a list of choices, or {low: ..., high: ...} with low below high.")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0.")
        return self

    def iterate_extremes(self) -> Iterator[Any]:
        """Yield every choice, or both bounds."""
        yield from self.choices or (self.low, self.high)


class TuneOptions(Options):
    """The `tune` section of the config."""

    methods: tuple[str, ...] = Field(
        (), description="The methods to tune. By default, all that have something to search."
    )
    trials: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="The maximum number of trials for each method and fold. 30 unless `minutes` is given.",
    )
    minutes: float | None = Field(None, gt=0, description="The time limit for all searches together, divided equally.")
    folds: Annotated[int, Field(ge=2)] | Literal["loo"] = Field(
        3, description="The inner folds, or `loo` to leave one event out at a time."
    )
    metric: Literal["default", "significance"] = Field(
        "default",
        description="What to optimise. `default` is the AUC, or the RMSE of a regression. `significance` is the "
        "expected discovery significance with `systematics`, in the bins of `templates`.",
    )
    ranges: dict[
        str, dict[str, Annotated[SearchRange, BeforeValidator(lambda value: value, SearchRange | list[Any])]]
    ] = Field({}, description="For each method by name, the options to search, in place of its default ranges.")


def _accepts_range(learner: Learner, option: str, values: SearchRange, task: Task) -> bool:
    try:
        for value in values.iterate_extremes():
            with suppress(NotInstalledError):
                learner.with_options({option: value}).check_task(task)
    except InputError:
        return False
    return True


def _cast_bounds(learner: Learner, option: str, values: SearchRange) -> SearchRange:
    """Cast the bounds to the option's type, so that integer bounds on a float option give a continuous range."""
    if values.low is None or values.high is None:
        return values
    option_type = type(getattr(learner.with_options({option: values.high}), option))
    if option_type not in (int, float):
        return values
    return values.model_copy(update={"low": option_type(values.low), "high": option_type(values.high)})


def get_search_ranges(
    learner: Learner, user_ranges: Mapping[str, SearchRange] | None, task: Task
) -> dict[str, SearchRange]:
    """Return the ranges to search, by option name.

    Args:
        learner: The method with its configured options.
        user_ranges: The ranges from the config, which replace the defaults if there are any.
        task: Default ranges are omitted if they are invalid for this task, or if the option is configured.
    """
    if user_ranges:
        return {
            normalise_key(option): _cast_bounds(learner, normalise_key(option), values)
            for option, values in user_ranges.items()
        }
    fields = type(learner).model_fields
    defaults = {option: SearchRange.model_validate(values) for option, values in learner.tuning_ranges.items()}
    return {
        option: values
        for option, values in defaults.items()
        if getattr(learner, option) == fields[option].default and _accepts_range(learner, option, values, task)
    }
