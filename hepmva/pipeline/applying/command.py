"""`hepmva apply`: score files chunk by chunk, and write the scores as friend trees."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from hepmva.config.samples import FriendOptions
from hepmva.execution.executors import ClusterChoice, open_executor
from hepmva.execution.shards import Shard, ShardStatus, parse_shard
from hepmva.io import find_files, is_table
from hepmva.io.root.tree_writer import BufferingTreeWriter, TreeWriter, open_tree_writer
from hepmva.loading.inputs import InputFile, attach_friends
from hepmva.models.hypotheses import expand_hypotheses
from hepmva.models.model import Model
from hepmva.pipeline.applying.extra_branches import build_branch_request
from hepmva.pipeline.applying.scorer import Scorer
from hepmva.pipeline.applying.tasks import Applier
from hepmva.pipeline.model_loading import load
from hepmva.pipeline.outputs.results import get_model_path, load_results
from hepmva.runtime.executor import LOCAL_EXECUTOR, Executor
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.files import refuse_overwriting, remove_partials
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.hypotheses import Hypothesis
from hepmva.utils.names import make_identifier
from hepmva.utils.paths import expand_user
from hepmva.utils.progress import Monitor, log

type PathLike = str | os.PathLike[str]

_MAX_FAILED_INPUTS = 10


def load_models(model: PathLike | Model) -> tuple[list[Model], list[Path]]:
    """Return the models in `model` (a model, a model file or a results directory) and their file paths."""
    if isinstance(model, Model):
        return [model], []
    paths = [expand_user(model)]
    if paths[0].is_dir():
        results = load_results(model)
        paths = [results.folder / get_model_path(name, results.run.naming_version) for name in results.methods]
    return [load(path) for path in paths], paths


def _is_directory(output: PathLike) -> bool:
    return os.fspath(output).endswith(("/", os.sep)) or expand_user(output).is_dir()


def _map_destinations(inputs: Sequence[InputFile], output: PathLike) -> dict[Path, list[InputFile]]:
    path = expand_user(output)
    if not _is_directory(output):
        if path.suffix.lower() != ".root":
            raise InputError(f"output '{output}' must end in .root for a ROOT file, or in / for a directory.")
        return {path: list(inputs)}
    paths = [path / Path(item.location.name).with_suffix(".root") for item in inputs]
    repeated, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} inputs would all be written to '{repeated}'. Apply to them in separate commands.")
    return {destination: [item] for destination, item in zip(paths, inputs, strict=True)}


def _fingerprint_destinations(destinations: Iterable[Path]) -> str:
    return f"@{compute_fingerprint([path.name for path in destinations])[:12]}"


@dataclass(frozen=True)
class _ApplyJob:
    """The validated work of one `apply` call."""

    applier: Applier
    destinations: dict[Path, list[InputFile]]
    finished: set[Path]


def _prepare_job(
    model: PathLike | Model,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    shard: Shard | None,
    tree: str | None,
    friends: Sequence[str],
    force: bool,
    *,
    keep: Sequence[str],
    variations: Mapping[str, str] | None,
    suffix: str,
    cut: str | None,
    hypothesis: Hypothesis | Sequence[Hypothesis],
    write: Sequence[str],
    sample: str | None,
    systematics: bool,
) -> _ApplyJob:
    if systematics and variations:
        raise InputError("the options systematics and variations both replace inputs. Use them in separate calls.")
    if make_identifier(f"x{suffix}") != f"x{suffix}":
        raise InputError(f"suffix '{suffix}': use only letters, digits and underscores, as in _jes_up.")
    if shard and not _is_directory(output):
        raise InputError(f"output '{output}': shards cannot write to the same file. Name a directory, such as scored/.")
    if is_table(inputs):
        raise InputError("apply scores files. For events in memory, use hepmva.load(model).predict(events).")
    models, model_paths = load_models(model)
    models = expand_hypotheses(models, [hypothesis] if isinstance(hypothesis, Mapping) else hypothesis)
    patterns = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    locations = find_files([os.fspath(pattern) for pattern in patterns], Path.cwd(), tree)
    files = attach_friends(locations, [FriendOptions.model_validate(pattern) for pattern in friends], Path.cwd())
    destinations = _map_destinations(files, output)
    if shard and shard.tasks_digest not in ("", _fingerprint_destinations(destinations)):
        raise InputError("the inputs are not the files that this job was submitted for. Submit again.")
    destinations = dict((shard or Shard()).select_tasks(list(destinations.items())))
    request = build_branch_request(models, [write] if isinstance(write, str) else write, sample, systematics)
    applier = Applier(Scorer(models, cut, keep, variations or {}, suffix, request))
    can_resume = _is_directory(output) and not force
    finished = {path for path, items in destinations.items() if can_resume and applier.has_written(items[0], path)}
    local_paths = [
        Path(location.path) for file in files for location in (file.location, *file.friends) if not location.is_remote
    ]
    refuse_overwriting(
        (path for path in destinations if path not in finished), local_paths + model_paths, "an input", force
    )
    return _ApplyJob(applier, destinations, finished)


def _write_directory(job: _ApplyJob, directory: Path, executor: Executor, monitor: Monitor) -> dict[Path, float]:
    """Write one file per input, continuing after invalid inputs, and return each file's start time."""

    def write_file(path: Path) -> float | InputError:
        [item] = job.destinations[path]
        with monitor.track_step(f"Scoring {item.location.name}") as progress:
            try:
                return executor.call(Applier.write_file, applier, item, path.absolute(), progress=progress)
            except InputError as error:
                return error

    if job.finished:
        log.info("%d of %d files are finished already", len(job.finished), len(job.destinations))
    paths, start_times, errors = [path for path in job.destinations if path not in job.finished], {}, []
    directory.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext() if executor is LOCAL_EXECUTOR else NamedTemporaryFile(dir=directory, prefix=".hepmva-") as marker
    ):
        applier = replace(job.applier, marker_file=Path(marker.name)) if marker else job.applier
        for path, outcome in zip(paths, executor.map(write_file, paths), strict=True):
            if isinstance(outcome, InputError):
                errors.append(str(outcome))
            else:
                start_times[path] = outcome
            if len(errors) == _MAX_FAILED_INPUTS:
                break
    if errors:
        summary = f"{len(paths) - len(start_times)} of the {len(job.destinations)} files are not scored."
        raise InputError("\n".join([*dict.fromkeys(errors), *([summary] if len(job.destinations) > 1 else [])]))
    return start_times


def _write_single_file(job: _ApplyJob, executor: Executor, monitor: Monitor) -> None:
    [(path, items)] = job.destinations.items()

    def score_file(item: InputFile) -> TreeWriter:
        with monitor.track_step(f"Scoring {item.location.name}") as progress:
            tree = writer if executor is LOCAL_EXECUTOR else BufferingTreeWriter()
            return executor.call(Applier.extend, job.applier, item, tree, progress=progress)

    with open_tree_writer(path) as writer:
        for item, tree in zip(items, executor.map(score_file, items), strict=True):
            with prefix_errors(str(item)):
                for name, branches in tree.chunks if isinstance(tree, BufferingTreeWriter) else ():
                    writer.extend(name, branches)


def apply(
    model: PathLike | Model,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    tree: str | None = None,
    friends: Sequence[str] = (),
    keep: Sequence[str] = (),
    write: Sequence[str] = (),
    sample: str | None = None,
    systematics: bool = False,
    variations: Mapping[str, str] | None = None,
    suffix: str = "",
    cut: str | None = None,
    hypothesis: Hypothesis | Sequence[Hypothesis] = (),
    force: bool = False,
    shard: str | None = None,
    threads: int | None = None,
    cluster: ClusterChoice = None,
    monitor: Monitor | None = None,
) -> list[Path]:
    """Score every entry of the input files, and write the scores as ROOT friend trees.

    Args:
        model: A model, a model file, a TMVA weight file, or a results directory to apply all of its methods.
        inputs: One or more paths, glob patterns or URLs, each optionally followed by `:tree`.
        output: A ROOT file for all inputs, or a directory (existing, or ending in `/`) for one file per input. In a
            directory, files that an identical earlier call completed are not written again.
        tree: The name of the input tree, if the files contain several.
        friends: Paths or patterns of friend trees, each matching one file per input.
        keep: Names or patterns of input branches to copy to the output.
        write: Names of the config's definitions, variables and spectators to write.
        sample: The config's sample that the inputs belong to. Its physical weight is written as `weight`, and
            `passes_cut` includes its cut.
        systematics: Whether to write the config's systematic variations too, in branches such as `bdt_jes_up` and
            `passes_cut_jes_up`. Varied weights, such as `weight_pileup_up`, require `sample`.
        variations: Expressions that replace inputs, by name, such as `{"Jet_pt": "Jet_pt * 1.02"}`.
        suffix: Text to append to the names of the new branches.
        cut: The expression for the `passes_cut` branch. The default is the model's training cut.
        hypothesis: The parameter values for parameterised models, such as `{"mass": 350}`, or a list of such
            mappings. Each gives a branch such as `mlp_mass_350`.
        force: Whether to replace existing output files.
        shard: `"I/N"` to score only the files of shard I of N, counting from 0. It requires an output directory.
        threads: The maximum number of threads. The default is the number of available CPUs.
        cluster: The Dask cluster to run on, in any form that a config's `cluster` key accepts.
        monitor: The receiver of progress updates.

    Returns:
        The paths of the output files, including those that were already complete.

    Raises:
        InputError: An argument or input file is invalid, or an output exists and `force` is false.
    """
    monitor, parsed_shard = monitor or Monitor(), None if shard is None else parse_shard(shard)
    job = _prepare_job(
        model,
        inputs,
        output,
        parsed_shard,
        tree,
        friends,
        force,
        keep=keep,
        variations=variations,
        suffix=suffix,
        cut=cut,
        hypothesis=hypothesis,
        write=write,
        sample=sample,
        systematics=systematics,
    )
    start_times = dict.fromkeys(job.destinations, time.time())
    with open_executor(threads, cluster) as executor:
        if _is_directory(output):
            start_times |= _write_directory(job, expand_user(output), executor, monitor)
        else:
            _write_single_file(job, executor, monitor)
    remove_partials(start_times)
    return list(job.destinations)


def get_apply_status(
    model: PathLike,
    inputs: Sequence[PathLike],
    output: PathLike,
    tree: str | None,
    friends: Sequence[str],
    force: bool,
    **options: Any,
) -> ShardStatus:
    """Return which output files of an `apply` call are complete, without reading events.

    The arguments are those of `apply`; `options` holds all those that define the output branches.
    """
    job = _prepare_job(model, inputs, output, Shard(), tree, friends, force, **options)
    with next(iter(job.destinations.values()))[0].open() as source:
        job.applier.scorer.check(source)
    return ShardStatus(
        expand_user(output),
        [path in job.finished for path in job.destinations],
        tasks_digest=_fingerprint_destinations(job.destinations),
    )
