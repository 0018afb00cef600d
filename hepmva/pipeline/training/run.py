"""The first steps of `train`, which a complete run, a shard and a status query have in common."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hepmva.config.loader import LoadedConfig
from hepmva.config.reweighting import get_requests
from hepmva.config.varied_training import add_reference_methods
from hepmva.data.event_table import EventTable
from hepmva.loading import splits
from hepmva.loading.chunks import SampleInputs, strip_inputs
from hepmva.loading.events import load_events
from hepmva.loading.inputs import InputFile
from hepmva.loading.variation_checks import check_variations
from hepmva.loading.variation_inputs import read_alternative_signatures
from hepmva.models.model import Model
from hepmva.pipeline.outputs import results, scores_file
from hepmva.pipeline.outputs.directory import OutputDirectory, list_files, lock_directory
from hepmva.pipeline.start import ConfigSource, load_config_and_inputs
from hepmva.pipeline.training import run_info
from hepmva.pipeline.training.existing_models import load_existing_models
from hepmva.pipeline.training.fit_runner import FitRunner, compute_marker_names
from hepmva.pipeline.training.fit_store import FitStore
from hepmva.pipeline.training.fit_tasks import RunEvents
from hepmva.pipeline.training.reweighting import get_reweighter_path, reweight_samples
from hepmva.pipeline.training.varied_training import add_varied_events
from hepmva.runtime.executor import Executor
from hepmva.utils.arrays import count_true
from hepmva.utils.errors import InputError
from hepmva.utils.files import require_writable
from hepmva.utils.fingerprints import compute_fingerprint, get_code_fingerprint
from hepmva.utils.paths import expand_user
from hepmva.utils.progress import Monitor, log

type Output = str | os.PathLike[str] | None

CONFIG_NAME = "config.yaml"
_SUBDIRECTORIES = ("models", "plots", "tables", "templates")


def _check_output_directory(
    loaded: LoadedConfig, inputs: SampleInputs, path: Path, config_text: str, force: bool
) -> OutputDirectory:
    """Verify before training that the results may be written to `path`."""
    if loaded.path is None:
        owner: str | None = f"a Python config with the samples {', '.join(loaded.config.samples)}"
    elif loaded.path.resolve() == (path / CONFIG_NAME).resolve():
        owner = None
    else:
        owner = os.path.relpath(loaded.path.resolve(), path.resolve())
    # Existing manifests store this SHA-256 digest.
    directory = OutputDirectory(path, owner, hashlib.sha256(config_text.encode()).hexdigest(), force)
    names = [
        "report.html",
        results.RESULTS_NAME,
        scores_file.SCORES_NAME,
        CONFIG_NAME,
        *map(results.get_model_path, loaded.config.methods),
        *map(get_reweighter_path, get_requests(loaded.config)),
    ]
    require_writable(path)
    with lock_directory(path):
        previous_files = directory.check(names).files
        if not previous_files:
            directory.check(f"{name}/{file}" for name in _SUBDIRECTORIES for file in list_files(path / name))
    if owner is None and CONFIG_NAME not in previous_files:
        raise InputError(
            f"the results would replace the config '{loaded.path}' itself. Choose another output directory."
        )
    input_paths = {
        Path(item.location.path).resolve() for items in inputs.values() for item in items if isinstance(item, InputFile)
    } | {file.resolve() for file in loaded.get_existing_model_paths().values()}
    for name in (*names, *previous_files):
        if (path / name).resolve() in input_paths:
            raise InputError(f"the results would replace the input '{path / name}'. Choose another output directory.")
    return directory


@dataclass(frozen=True, eq=False)
class Run:
    """A validated config with its inputs, existing models and output directory."""

    loaded: LoadedConfig
    inputs: SampleInputs
    existing: dict[str, Model]
    config_text: str
    directory: OutputDirectory

    def get_fingerprinted_directory(self, file_signatures: Sequence[Sequence[str]]) -> OutputDirectory:
        """Return the output directory with the run fingerprint for each sample's `file_signatures`."""
        file_signatures = [*file_signatures, *read_alternative_signatures(self.loaded, self.inputs)]
        return replace(
            self.directory,
            run_fingerprint=compute_fingerprint(
                get_code_fingerprint(), self.config_text, file_signatures, self.existing
            ),
        )


def prepare_run(config: ConfigSource, output: Output, overrides: Sequence[str], force: bool) -> Run:
    """Validate the config and the output directory, and return the run. The arguments are those of `train`."""
    loaded, inputs = load_config_and_inputs(config, overrides)
    loaded = replace(loaded, config=add_reference_methods(loaded.config))
    path = expand_user(output or loaded.config.output or Path("results", loaded.name))
    config_text = run_info.dump_full_config(loaded, inputs, path)
    directory = _check_output_directory(loaded, inputs, path, config_text, force)
    existing = load_existing_models(loaded)
    loaded.problems.raise_if_any()
    check_variations(loaded, inputs, existing)
    return Run(loaded, inputs, existing, config_text, directory)


def get_file_signatures(table: EventTable) -> list[list[str]]:
    """Return the signatures of each sample's files in `table`."""
    return [[file.file_signature for file in sample.files] for sample in table.samples.values()]


def read_events(run: Run, store: FitStore, executor: Executor, monitor: Monitor) -> FitRunner:
    """Read and split the events of a run.

    Args:
        run: The validated run.
        store: The store for the fits.
        executor: The executor for reading and fitting.
        monitor: Receives the progress.

    Returns:
        The runner that fits on those events.
    """
    with monitor.track_step("Reading events") as progress:
        table = load_events(run.loaded, run.inputs, progress, executor)
    reweighted = reweight_samples(run.loaded, run.inputs, table, store, monitor)
    events = RunEvents(
        strip_inputs(run.loaded.config), table, splits.assign_split(run.loaded, table), reweighted=reweighted
    )
    events = add_varied_events(events, run.loaded, run.inputs, monitor)
    # Counting data here would reveal how many events are blinded.
    train_count, test_count = count_true(events.split.is_train), count_true(events.split.is_test & ~events.is_data)
    log.info("%s rows to train on and %s to test", f"{train_count:,}", f"{test_count:,}")
    return FitRunner(
        run.loaded, events, store, compute_marker_names(events.config, get_file_signatures(table)), executor, monitor
    )
