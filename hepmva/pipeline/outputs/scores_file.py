"""scores.root: one tree for each sample, with an entry for each selected row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import uproot

from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS
from hepmva.config.schema import Config
from hepmva.evaluation.hypotheses import list_sample_hypotheses
from hepmva.evaluation.inputs import RunInfo, SampleSummary, ScoredEvents
from hepmva.io import Location, open_source
from hepmva.models.input_spec import InputSpec
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.errors import InputError
from hepmva.utils.hypotheses import append_hypothesis
from hepmva.utils.names import (
    BEST_CANDIDATE,
    BY_SCORE,
    TARGET,
    get_best_candidate_branch,
    get_score_branches,
    make_identifier,
)

SCORES_NAME = "scores.root"

_BASKET_ROWS = 250_000
_EVALUATION_BRANCHES = ("weight", "eval_weight", "is_test", "is_train", "fold", "event_key")


def iter_sample_slices(counts: Mapping[str, int]) -> Iterator[tuple[str, slice]]:
    """Yield each sample's name and row slice in concatenated columns, from the row `counts` by sample."""
    start = 0
    for name, count in counts.items():
        yield name, slice(start, start + count)
        start += count


def write_scores(
    path: Path, branches: Mapping[str, Array], samples: Mapping[str, SampleSummary], config: Config
) -> None:
    """Write one tree per sample. Its title records the expression of each branch, for `apply`.

    Args:
        path: The file to write.
        branches: The columns of all samples, concatenated.
        samples: The sample summaries, in the order of their rows.
        config: The run's config.
    """
    spec = InputSpec(variables=config.variables, define=config.define, cut=config.cut, event_id=config.split.event_id)
    # The event id of a blinded sample is the constant -1, which must not pick a fold.
    masked_spec = spec.model_copy(update={"event_id": "-1"})
    # Scores and kinematics compress poorly, and compression would take longer than training.
    with uproot.recreate(path, compression=None) as file:
        for name, rows in iter_sample_slices({name: sample.selected for name, sample in samples.items()}):
            # ROOT shows one-byte integers as characters.
            types = {key: np.int32 if column.dtype == np.int8 else column.dtype for key, column in branches.items()}
            is_masked = np.any(branches["entry"][rows][:1] < 0)
            manifest = (masked_spec if is_masked else spec).build_manifest(config.spectators)
            tree = file.mktree(make_identifier(name), types, manifest.model_dump_json(exclude_defaults=True))
            for block in threads.split_into_blocks(rows.stop - rows.start, _BASKET_ROWS):
                tree.extend({key: column[rows][block] for key, column in branches.items()})


def build_scored_events(
    branches: Mapping[str, Array],
    samples: Mapping[str, SampleSummary],
    scores: Mapping[str, Floats],
    auxiliary: Mapping[str, Array],
    variables: Iterable[str] = (),
    spectators: Iterable[str] = (),
    visible: Array | None = None,
) -> ScoredEvents:
    """Build the input of the evaluation from the branches of scores.root.

    Args:
        branches: The columns of all samples, concatenated.
        samples: The sample summaries, in the order of their rows.
        scores: The scores, by method name.
        auxiliary: The auxiliary columns, by name.
        variables: The names of the branches that are input variables.
        spectators: The names of the branches that are spectators.
        visible: The mask of rows outside the blinded region. The default is all rows.

    Returns:
        The scored events.
    """
    return ScoredEvents(
        samples=samples,
        weight=branches["weight"],
        eval_weight=branches["eval_weight"],
        is_test=branches["is_test"],
        is_train=branches["is_train"],
        visible=np.ones_like(branches["is_test"]) if visible is None else visible,
        fold=branches["fold"],
        event=branches["event_key"],
        variables={name: branches[name] for name in variables},
        spectators={name: branches[name] for name in spectators},
        scores=scores,
        target=auxiliary.get(TARGET),
        auxiliary=auxiliary,
    )


def read_scores(path: Path, samples: Mapping[str, SampleSummary], methods: Sequence[str], run: RunInfo) -> ScoredEvents:
    """Read the saved scores and weights.

    Args:
        path: The scores.root file.
        samples: The run's sample summaries.
        methods: The methods whose scores to read.
        run: The run's metadata.

    Returns:
        The scored events, without variables and spectators.
    """
    by_method = {method: get_score_branches(method, run.classes, run.naming_version) for method in methods}
    names = [*_EVALUATION_BRANCHES, *(branch for method in methods for branch in by_method[method])]
    # A variable, spectator or method may have the name of an auxiliary column that its run does not use.
    other_names = {*run.variables, *run.spectators, *names}
    auxiliary_names = [
        name for name, column in AUXILIARY_COLUMNS.items() if column.is_saved and name not in other_names
    ]
    # Only parameterised methods have these.
    by_hypothesis = [append_hypothesis(method, item) for method in methods for item in list_sample_hypotheses(samples)]
    by_hypothesis = [name for name in by_hypothesis if name not in other_names]
    auxiliary_names += by_hypothesis
    if run.best_candidate:
        auxiliary_names += (
            map(get_best_candidate_branch, (*methods, *by_hypothesis))
            if run.best_candidate == BY_SCORE
            else [BEST_CANDIDATE]
        )
    parts = []
    for name, sample in samples.items():
        with open_source(Location(str(path.absolute()), make_identifier(name, run.naming_version))) as source:
            if source.entry_count != sample.selected or any(branch not in source.columns for branch in names):
                raise InputError(f"'{path}' does not belong to the results.json beside it. Run 'hepmva train' again.")
            auxiliary_names = [branch for branch in auxiliary_names if branch in source.columns]
            parts.append(source.read(names + auxiliary_names, 0, source.entry_count))
    branches = {name: np.concatenate([part[name] for part in parts]) for name in names + auxiliary_names}
    scores = {}
    for method in methods:
        columns = [branches[branch] for branch in by_method[method]]
        scores[method] = np.transpose(columns) if run.classes else columns[0]
    auxiliary = {name: branches[name] for name in auxiliary_names}
    hypothesis_scores = {name: auxiliary.pop(name) for name in by_hypothesis if name in auxiliary}
    return replace(build_scored_events(branches, samples, scores, auxiliary), hypothesis_scores=hypothesis_scores)
