"""Every key of a config. Each description is also its row in the docs and its help in an editor."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, override

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from hepmva.config.methods import Methods
from hepmva.config.samples import Luminosity, SampleOptions, expand_sample
from hepmva.config.systematic_options import SourceName, SystematicOptions
from hepmva.data.structure_definitions import Images, Lists, StructureDefinition
from hepmva.data.variables import OptionalText, Text, Variable
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.execution.cluster.options import OptionalCluster
from hepmva.methods import DEFAULT_METHODS
from hepmva.methods.base import Learner, StructureKinds
from hepmva.report.styles import Style
from hepmva.tuning.ranges import TuneOptions
from hepmva.utils.errors import InputError
from hepmva.utils.options import Options, UnitFraction, normalise_key
from hepmva.utils.shorthand import accept_single_item, convert_path_to_text, keep_value
from hepmva.utils.tasks import BINARY_CLASSES, MAX_CLASSES, Task

MAX_FOLDS = 100
_SPLIT_KEYS = ("test_fraction", "folds", "test")
_DEFAULT_NETWORKS = {"objects": "attention", "images": "cnn"}


class SplitOptions(Options):
    """The assignment of events to the training set, the test set and folds."""

    test_fraction: Annotated[UnitFraction, Field(gt=0, lt=1)] | None = Field(
        None, description="The fraction of events in the test set. 0.5 unless `folds` or `test` is given."
    )
    folds: int | None = Field(
        None, ge=2, le=MAX_FOLDS, description="Train this many models, and test every event. It needs `event_id`."
    )
    test: OptionalText = Field(None, description="An expression that is true for test events.")
    event_id: OptionalText = Field(
        None,
        description="An integer expression. Rows with equal values are never split between the training and test sets.",
    )
    max_train: PositiveInt | dict[str, PositiveInt] | None = Field(
        None, description="The maximum number of training events per sample: a number, or numbers by sample name."
    )
    max_test: PositiveInt | dict[str, PositiveInt] | None = Field(
        None, description="The maximum number of test events per sample, in the same form."
    )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        provided = {normalise_key(key) for key, item in value.items() if item is not None}
        return value if provided & {*_SPLIT_KEYS} else value | {"test_fraction": 0.5}

    @model_validator(mode="after")
    def _check_single_kind(self) -> SplitOptions:
        kinds = [name for name in _SPLIT_KEYS if getattr(self, name) is not None]
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(kinds)} are different ways to split. Keep one.")
        if self.folds and not self.event_id:
            raise ValueError("folds need 'event_id'. Name the event number, or write 'event_id: Entry$'.")
        if self.folds and self.max_test:
            raise ValueError("with folds every event is a test event. Remove 'max_test'.")
        return self


class ReportOptions(Options):
    """The figures and optional studies of the report."""

    figures: bool = Field(
        True,
        description="Draw the figures. With `false`, the page has only its tables and the interactive ROC, "
        "and `plots/` is not written. `hepmva report` draws the figures later.",
    )
    style: Style = Field("plain", description="The style of the figures.")
    label: Annotated[OptionalText, AfterValidator(lambda text: text or "")] = Field(
        "", description="Puts the experiment's name on the figures, followed by this text, such as `Internal`."
    )
    learning_curve: bool = Field(
        False, description="Also train on 1/16 to 1/2 of the training events, and draw the trend."
    )
    drop_variables: bool = Field(
        False, description="Also train without each variable in turn, and show the loss in performance."
    )


class Config(Options):
    """The description of an analysis: its samples, variables, methods and outputs."""

    output: Annotated[OptionalText, BeforeValidator(convert_path_to_text)] = Field(
        None,
        description="The results directory, relative to the working directory. By default `results/<config name>`.",
    )
    seed: int = Field(1, ge=0, description="Seeds the split and every method.")
    samples: Annotated[
        dict[str, SampleOptions], BeforeValidator(keep_value, dict[str, SampleOptions | str | list[str]])
    ] = Field(description="Samples by name.")
    classes: Annotated[tuple[Text, ...], Field(max_length=MAX_CLASSES)] = Field(
        (), description="The class names of a multiclass task, instead of signal and background."
    )
    target: Annotated[Variable | None, BeforeValidator(keep_value, Variable | str | None)] = Field(
        None, description="The regression target, with the syntax of a variable. It makes the task a regression."
    )
    luminosity: Luminosity = Field(
        None, description="With its unit, such as `139 /fb`. It scales samples that have a `cross_section`."
    )
    define: dict[str, Text] = Field({}, description="Names for expressions, which any other expression may use.")
    per_object: OptionalText = Field(None, description="A collection, such as `Jet`, to make one row of each object.")
    cut: OptionalText = Field(None, description="The cut that all samples must pass.")
    signal_region: OptionalText = Field(
        None, description="Yields and metrics count only the rows that pass this. Training uses all selected rows."
    )
    best_candidate: OptionalText = Field(
        None,
        description="`score` or an expression. Yields and metrics count only the row of each event in which it is "
        "highest, and `apply` flags that row. It needs `split.event_id` or `per_object`.",
    )
    variables: Annotated[tuple[Variable, ...], accept_single_item(Variable | str)] = Field(
        (), description="The input variables. Optional for networks that use `objects` or `images`."
    )
    objects: Lists = Field({}, description="Lists of objects by name, for `rnn` and `attention`.")
    images: Images = Field({}, description="Images by name, for `cnn`.")
    spectators: Annotated[tuple[Variable, ...], accept_single_item(Variable | str)] = Field(
        (), description="Saved and plotted, never trained on."
    )
    split: SplitOptions = Field(
        default_factory=lambda: SplitOptions.model_validate({}), description="The split into training and test sets."
    )
    methods: Methods = Field(
        default_factory=dict,
        description="Methods by name, or a list of types. By default "
        f"{', '.join(DEFAULT_METHODS['binary'])}; for regression {', '.join(DEFAULT_METHODS['regression'])}. "
        "`objects` add attention, and `images` add cnn.",
    )
    fold_options: dict[str, tuple[dict[str, Any], ...]] = Field(
        {}, description="For a method by name, a list of the options that differ in each fold. `hepmva tune` writes it."
    )
    tune: TuneOptions = Field(
        default_factory=lambda: TuneOptions.model_validate({}), description="The search space of `hepmva tune`."
    )
    working_points: Annotated[tuple[WorkingPointRequest, ...], accept_single_item(WorkingPointRequest)] = Field(
        (), description="The cuts to find. Methods are ranked at the first, or else by AUC."
    )
    systematics: dict[SourceName, SystematicOptions] = Field(
        {}, description="The sources of systematic uncertainty. Each name is also that of its parameter in the fit."
    )
    templates: TemplateRequest = Field(
        default_factory=lambda: TemplateRequest.model_validate({}), description="How scores are binned for a fit."
    )
    blind: OptionalText = Field(None, description="Data events that pass this are left out of every output.")
    unblind: bool = Field(
        False, description="`true` keeps the data events above the methods' cuts for 50% signal efficiency."
    )
    true_log_ratio: OptionalText = Field(
        None, description="For toys: the true log likelihood ratio, drawn as the limit of the ROC curves."
    )
    report: ReportOptions = Field(
        default_factory=lambda: ReportOptions.model_validate({}),
        description="The style of the figures, and further studies.",
    )
    cluster: OptionalCluster = Field(
        None, description="Distribute the work over Dask workers. By default it runs in one process."
    )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        """Fill in what depends on the task: the samples' classes and the default methods."""
        if not isinstance(value, Mapping):
            return value
        value, keys = dict(value), {normalise_key(key): key for key in value}
        task, classes = _infer_task(value), value.get(keys.get("classes"))
        names = (
            list(map(str, classes)) if task == "multiclass" and isinstance(classes, list | tuple) else BINARY_CLASSES
        )
        if isinstance(samples := value.get(keys.get("samples")), Mapping):
            default = "simulation" if task == "regression" else None
            value[keys["samples"]] = {
                str(name): expand_sample(name, sample, names, default) for name, sample in samples.items()
            }
        if value.get(keys.get("methods")) is None:
            value[keys.get("methods", "methods")] = get_default_methods(value)
        return value

    @property
    def learners(self) -> dict[str, Learner]:
        """The methods to train, which excludes existing models."""
        return {name: method for name, method in self.methods.items() if isinstance(method, Learner)}

    def get_learner(self, name: str, fold: int) -> Learner:
        """Return the learner of the method `name`, with the `fold_options` of `fold` applied."""
        by_fold = self.fold_options.get(name)
        return self.learners[name].with_options(by_fold[fold]) if by_fold else self.learners[name]

    @property
    def declared_structures(self) -> list[tuple[str, StructureDefinition]]:
        """The name and definition of every object list and image, whether used or not."""
        return [*self.objects.items(), *self.images.items()]

    @property
    def structure_kinds(self) -> StructureKinds:
        """The kind of each declared structure, by name."""
        return {**dict.fromkeys(self.objects, "objects"), **dict.fromkeys(self.images, "image")}

    @property
    def structures(self) -> dict[str, StructureDefinition]:
        """The object lists and images that some method learns from. No others are read."""
        used_names: set[str] = set()
        for learner in self.learners.values():
            # `find_missing_method_inputs` reports the error.
            with suppress(InputError):
                used_names.update(learner.select_structures(self.structure_kinds))
        return {name: definition for name, definition in self.declared_structures if name in used_names}

    @property
    def has_data(self) -> bool:
        """Whether any sample has `class: data`."""
        return any(sample.sample_class == "data" for sample in self.samples.values())

    @property
    def has_search_data(self) -> bool:
        """Whether any sample has `class: data` and no `splot`."""
        return any(sample.is_search_data for sample in self.samples.values())

    @property
    def task(self) -> Task:
        """The task that `target` and `classes` imply."""
        return _infer_task(dict(self))

    @property
    def class_names(self) -> tuple[str, ...]:
        """The class names, in the order of a learner's targets. Empty for regression."""
        return () if self.target else self.classes or BINARY_CLASSES


def _get_provided_keys(values: Mapping[Any, Any]) -> set[str]:
    return {normalise_key(key) for key, value in values.items() if value}


def get_default_methods(values: Mapping[Any, Any]) -> tuple[str, ...]:
    """Return the default methods for the task and the inputs of the unvalidated config `values`."""
    provided = _get_provided_keys(values)
    networks = tuple(network for key, network in _DEFAULT_NETWORKS.items() if key in provided)
    return networks if networks and "variables" not in provided else DEFAULT_METHODS[_infer_task(values)] + networks


def _infer_task(values: Mapping[Any, Any]) -> Task:
    provided = _get_provided_keys(values)
    return "regression" if "target" in provided else "multiclass" if "classes" in provided else "binary"


def build_json_schema() -> dict[str, Any]:
    """Return the JSON schema for editors. It covers the usual spellings, and the loader accepts more."""
    schema = Config.model_json_schema()
    # A sample's name may imply its class.
    schema["$defs"][SampleOptions.__name__]["required"] = ["files"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "hepmva config"}
