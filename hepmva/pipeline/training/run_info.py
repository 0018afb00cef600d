"""The metadata of a run that its report records: the config, the versions, and each sample's cut flow."""

import math
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, cast

import numpy as np

from hepmva.config import units
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config, SplitOptions
from hepmva.data.event_table import SampleRows
from hepmva.data.variables import Variable
from hepmva.evaluation.inputs import CutStage, RunInfo, SampleSummary, VariableInfo
from hepmva.evaluation.splot.records import MassFit
from hepmva.evaluation.statistics.weights import summarise_weights
from hepmva.io import redact_url
from hepmva.loading.blinded_source import is_blinded
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.inputs import InputFile, SampleInput
from hepmva.loading.normalisation import find_normalised_classes
from hepmva.loading.selection import list_cuts
from hepmva.loading.variation_inputs import find_all_alternative_inputs
from hepmva.pipeline.training.blinding import describe_rules
from hepmva.utils import yaml_document
from hepmva.utils.arrays import Array, count_true
from hepmva.utils.names import NAMING_VERSION
from hepmva.utils.package import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "uproot", "awkward", "matplotlib")


def _describe_files(items: Sequence[SampleInput]) -> dict[str, Any]:
    friends = zip(*(item.friends for item in items if isinstance(item, InputFile)), strict=True)
    return {
        "files": [str(item) for item in items],
        "friends": [{"files": [redact_url(str(location)) for location in paired]} for paired in friends],
    }


def dump_full_config(loaded: LoadedConfig, inputs: SampleInputs, output: Path | None) -> str:
    """Serialise a config with all defaults and absolute paths, so that it runs from any directory.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        output: The results directory, or None for a tuned config.

    Returns:
        The YAML text.
    """
    config = loaded.config
    values = config.model_dump(mode="json", by_alias=True, exclude={"samples": {"__all__": {"files"}}})
    values["output"] = output and str(output.absolute())
    if output:
        # The results do not depend on the cluster.
        del values["cluster"]
    for name, items in inputs.items():
        values["samples"][name] |= _describe_files(items)
    for variation, by_sample in find_all_alternative_inputs(loaded, inputs).items():
        if variation.files is not None:
            paths = {name: list(map(str, items)) for name, items in by_sample.items()}
            values["systematics"][variation.source]["files"][variation.direction] = paths
    for name, path in loaded.get_existing_model_paths().items():
        values["methods"][name]["model"] = str(path)
    values["working_points"] = [request.model_dump(exclude_none=True) for request in config.working_points]
    return yaml_document.dump_yaml(values)


def _describe_split(split: SplitOptions) -> str:
    if split.folds:
        return f"{split.folds} folds by {split.event_id} % {split.folds}"
    if split.test:
        return f"test events are those with {split.test}"
    hashed = split.event_id or "file and entry"
    return f"{100 * (split.test_fraction or 0):g}% test events, by a seeded hash of {hashed}"


def _describe_variables(variables: Sequence[Variable]) -> dict[str, VariableInfo]:
    return {
        variable.branch: VariableInfo(expression=variable.expr, label=variable.label or variable.name)
        for variable in variables
    }


def build_run_info(name: str, config: Config, config_text: str) -> RunInfo:
    """Return the metadata of the run called `name`, from its `config` and the serialised `config_text`."""
    versions = {"hepmva": __version__, "python": platform.python_version()}
    normalised_classes = find_normalised_classes(config)
    return RunInfo(
        name=name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=config.seed,
        versions=versions | {name: metadata.version(name) for name in _LIBRARIES},
        config=config_text,
        split=_describe_split(config.split),
        folds=config.split.folds or 0,
        normalised={sample.sample_class for sample in config.samples.values()} <= {*normalised_classes, "data"},
        normalised_classes=normalised_classes,
        blinding=describe_rules(config),
        is_unblinded=config.has_search_data and config.unblind and not config.blind,
        variables=_describe_variables(config.variables),
        spectators=_describe_variables(config.spectators),
        classes=config.classes,
        target=_describe_variables([config.target])[config.target.branch] if config.target else None,
        signal_region=config.signal_region,
        best_candidate=config.best_candidate,
        naming_version=NAMING_VERSION,
        style=config.report.style,
        label=config.report.label or "",
        luminosity=units.parse_luminosity(config.luminosity) if config.luminosity else None,
    )


def summarise_sample(
    config: Config, name: str, items: Sequence[SampleInput], sample_rows: SampleRows, branches: Mapping[str, Array]
) -> SampleSummary:
    """Summarise a sample from its saved rows.

    Args:
        config: The run's config.
        name: The sample's name.
        items: The sample's inputs.
        sample_rows: The entry count and cut flow from reading it.
        branches: The sample's rows in scores.root.

    Returns:
        The summary. That of a blinded sample omits all counts before blinding.
    """
    weight = branches["weight"]
    total = summarise_weights(weight, branches["event_key"])
    stages = [
        CutStage(
            name=cut,
            entries=int(rows),
            sum_weights=sum_weights,
            sum_weights_error=math.sqrt(variance),
            undecided=int(undecided),
        )
        for cut, (rows, sum_weights, variance, undecided) in zip(
            ("all", *list_cuts(config, name).values()), sample_rows.cut_flow, strict=True
        )
    ]
    entries = sample_rows.entry_count
    if is_blinded(config, name, items[0].is_data):
        # Any earlier count could reveal how many events are blinded.
        entries = len(weight)
        stages = [
            CutStage(
                name="selected and not blinded",
                entries=entries,
                sum_weights=total.sum_weights,
                sum_weights_error=total.error,
            )
        ]
    return SampleSummary(
        sample_class=config.samples[name].sample_class,
        hypothesis=config.samples[name].hypothesis,
        files=tuple(map(str, items)),
        entries=entries,
        selected=len(weight),
        train_events=count_true(branches["is_train"]),
        test_events=count_true(branches["is_test"]),
        sum_weights=total.sum_weights,
        sum_weights_error=total.error,
        effective_events=total.effective_events,
        negative_share=count_true(weight < 0) / max(len(weight), 1),
        missing={
            variable.branch: count_true(np.isnan(branches[variable.branch]))
            for variable in (*config.variables, *config.spectators)
        },
        cut_flow=tuple(stages),
        has_repeats=sample_rows.has_repeats,
        splot=cast(MassFit | None, sample_rows.mass_fit),
    )
