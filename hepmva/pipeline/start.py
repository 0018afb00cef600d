"""The first step of `train` and `tune`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from hepmva.config.loader import LoadedConfig, load_config
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.inputs import find_inputs
from hepmva.utils.errors import warn

type ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


def load_config_and_inputs(source: ConfigSource, overrides: Sequence[str]) -> tuple[LoadedConfig, SampleInputs]:
    """Return the validated config from `source` with `overrides` applied, and each sample's inputs."""
    loaded = load_config(source, overrides)
    loaded.problems.raise_if_any()
    inputs = find_inputs(loaded)
    loaded.problems.raise_if_any()
    if loaded.config.luminosity and not any(sample.cross_section for sample in loaded.config.samples.values()):
        warn("no sample has a cross_section, so the luminosity only labels figures and scales nothing.")
    return loaded, inputs
