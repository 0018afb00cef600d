"""The keys of a sample."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, override

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from hepmva.config import units
from hepmva.data.variables import OptionalText, Text, Variable
from hepmva.evaluation.splot.options import SplotOptions
from hepmva.io import is_table
from hepmva.methods.reweighting.fitting import ReweightingOptions
from hepmva.utils.options import Options, normalise_key
from hepmva.utils.shorthand import accept_single_item, has_key, keep_value


def _make_unit_validator(parse: Callable[[str], float]) -> AfterValidator:
    def check_unit(text: str | None) -> str | None:
        if text is not None:
            parse(text)
        return text

    return AfterValidator(check_unit)


def _parse_patterns(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise ValueError("expected a path, a glob or a URL, or a list of them.")
    return tuple(map(os.fspath, items))


def parse_files_or_table(value: Any) -> Any:
    """Return an in-memory table unchanged, or else the file patterns in `value` as a tuple."""
    return value if is_table(value) else _parse_patterns(value)


def _check_parameter_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("a parameter's name may have only letters, digits and underscores, and no leading digit.")
    return name


ParameterName = Annotated[str, AfterValidator(_check_parameter_name)]
ParameterValue = Annotated[float, Field(gt=-1e30, lt=1e30)]
Luminosity = Annotated[OptionalText, _make_unit_validator(units.parse_luminosity)]


class FriendOptions(Options):
    """A friend tree, whose entries are aligned with the sample's."""

    files: Annotated[
        tuple[str, ...] | None, BeforeValidator(lambda value: value and _parse_patterns(value), str | list[str] | None)
    ] = Field(
        None, description="One file for each of the sample's, in the same order. By default, the sample's own files."
    )
    tree: OptionalText = Field(None, description="The friend tree.")

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"files": value}

    @model_validator(mode="after")
    def _check_not_empty(self) -> FriendOptions:
        if not self.files and not self.tree:
            raise ValueError("a friend needs 'files', 'tree' or both.")
        return self


class SumWeightsOptions(Options):
    """The source of a sample's sum of generator weights."""

    value: float | None = Field(None, gt=0, description="The sum itself. Short form: `sum_weights: 1.2e6`.")
    expr: OptionalText = Field(
        None, description="An expression to sum over all entries, before any cut. Short form: `sum_weights: genWeight`."
    )
    tree: OptionalText = Field(None, description="Sum `expr` over this tree of each file, such as `Runs`.")
    histogram: OptionalText = Field(None, description="A histogram or TParameter in each file.")
    bin: int | str | None = Field(None, description="Its bin, by ROOT's number or by label. By default, all bins.")

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            # As an expression, a quoted number would be counted once for each entry.
            try:
                return {"value": float(value)}
            except ValueError:
                return {"expr": value}
        return value if isinstance(value, Mapping | cls) else {"value": value}

    @model_validator(mode="after")
    def _check_single_source(self) -> SumWeightsOptions:
        provided = {name for name, value in self if value is not None}
        if provided not in ({"value"}, {"expr"}, {"expr", "tree"}, {"histogram"}, {"histogram", "bin"}):
            raise ValueError(
                "give a number, an expression, {tree: Runs, expr: genEventSumw} or {histogram: NAME, bin: N}."
            )
        return self


class ReweightOptions(ReweightingOptions):
    """The target that a sample's distribution is matched to."""

    to: Text = Field(description="The name of the target sample.")
    variables: Annotated[tuple[Variable, ...], accept_single_item(Variable | str), Field(min_length=1)] = Field(
        description="The expressions whose joint distribution is matched. They need not be inputs."
    )
    apply_to: Literal["training", "all"] | None = Field(
        None,
        description="`all` also changes efficiencies, yields after cuts and templates. Default: `training` if the "
        "target describes another class, as when background is matched to signal, and otherwise `all`.",
    )


class ExtrapolationOptions(Options):
    """The prediction of a background's yield in the signal region from its sidebands."""

    variable: Text = Field(
        description="The expression, usually a mass, in which the cuts define the sidebands and the signal window."
    )
    shape: Literal["exponential", "linear", "flat"] = Field(
        "exponential", description="The background's density in that variable."
    )


class SampleOptions(Options):
    """The files, class, selection and normalisation of one sample."""

    sample_class: Text = Field(
        alias="class",
        description="`signal`, `background`, `data` or one of `classes`. Optional where the sample has that "
        "name, and for regression.",
    )
    files: Annotated[Any, PlainValidator(parse_files_or_table, str | list[str])] = Field(
        description="A path, glob, URL or text file of these, or a list. Paths are relative to the config."
    )
    tree: OptionalText = Field(None, description="Optional where each file holds one tree.")
    friends: Annotated[tuple[FriendOptions, ...], accept_single_item(FriendOptions | str)] = Field(
        (), description="Friend trees."
    )
    cut: OptionalText = Field(None, description="A cut for this sample, in addition to the common one.")
    weight: OptionalText = Field(None, description="Each event's weight. By default 1.")
    scale: float = Field(1.0, description="A factor on every weight.")
    cross_section: Annotated[OptionalText, _make_unit_validator(units.parse_cross_section)] = Field(
        None, description="With its unit, such as `0.2 pb`. It needs `luminosity` and `sum_weights`."
    )
    luminosity: Luminosity = Field(None, description="Replaces the common luminosity for this sample.")
    sum_weights: Annotated[
        SumWeightsOptions | None, BeforeValidator(keep_value, SumWeightsOptions | float | str | None)
    ] = Field(None, description="The sum of generator weights before any skim. Weights are divided by it.")
    expected_yield: float | None = Field(
        None,
        alias="yield",
        gt=0,
        description="Scales the weights of the selected rows to this sum, before `signal_region` and `best_candidate`.",
    )
    extrapolate: ExtrapolationOptions | None = Field(
        None, description="Makes the sample a sideband, from which its yield in `signal_region` is predicted."
    )
    is_data: bool | None = Field(
        None,
        description="`true` marks recorded data that has a training class, such as a sideband, so that "
        "`blind` applies to it. Implied by `class: data` and, unless `false`, by `splot` or by a file that a data "
        "sample also reads.",
    )
    hypothesis: dict[ParameterName, ParameterValue] | None = Field(
        None,
        min_length=1,
        description="The parameters of a signal sample, as in `{mass: 300}`. Each hypothesis is evaluated separately, "
        "and has the same total weight in training.",
    )
    train: bool = Field(True, description="`false` makes every event a test event.")
    train_weight: OptionalText = Field(None, description="Replaces `weight` in training only.")
    splot: SplotOptions | None = Field(
        None, description="A mass fit, which defines `sweight_signal` and `sweight_background` for the weights."
    )
    reweight: ReweightOptions | None = Field(
        None, description="Match another sample's distribution, with out-of-fold weights that preserve the yield."
    )

    @property
    def holds_data(self) -> bool:
        """Whether the events are recorded data, of `class: data` or of a training class."""
        return self.sample_class == "data" or bool(self.splot if self.is_data is None else self.is_data)

    @property
    def is_search_data(self) -> bool:
        """Whether the score may blind the sample. A mass fit shows the signal, so it applies to known signals."""
        return self.sample_class == "data" and not self.splot

    @property
    def is_used_in_training(self) -> bool:
        """Whether the sample contributes events to the training set."""
        return self.train and self.sample_class != "data"


def expand_sample(name: str, sample: Any, classes: Sequence[str], default_class: str | None) -> Any:
    """Expand a sample's shorthand to a mapping with an explicit class.

    Args:
        name: The sample's name, which may imply its class.
        sample: Its value in the config.
        classes: The class names, whose letter case is adopted.
        default_class: The class if none is given or implied.

    Returns:
        The sample's options, not yet validated.
    """
    if isinstance(sample, Mapping):
        # A mapping of columns is a table; a mapping of options names its files or holds text.
        is_shorthand = not has_key(sample, "files") and all(hasattr(item, "__array__") for item in sample.values())
    else:
        is_shorthand = not isinstance(sample, SampleOptions)
    if not (is_shorthand or isinstance(sample, Mapping)):
        return sample
    options = {"files": sample} if is_shorthand else dict(sample)
    key = next((key for key in options if normalise_key(key) == "class"), "class")
    class_name = str(name if options.get(key) is None else options[key])
    matches = [candidate for candidate in (*classes, "data") if candidate.lower() == class_name.lower()]
    if matches and class_name not in classes:
        options[key] = matches[0]
    elif options.get(key) is None:
        options[key] = class_name if matches else default_class
    return options
