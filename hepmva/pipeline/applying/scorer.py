"""Scoring one source, chunk by chunk, with one or several models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from hepmva.data.rows import RowReader
from hepmva.external.reading import describe_unnamed_features
from hepmva.io import Source
from hepmva.io.root.tree_writer import TreeWriter
from hepmva.models.blinding import BlindingDetector
from hepmva.models.input_problems import InputProblems
from hepmva.models.input_spec import InputSpec, ModelInputReader, ModelInputs
from hepmva.models.model import Model
from hepmva.models.overlap import OverlapCounter
from hepmva.pipeline.applying.candidates import create_flagger, get_flag_branch
from hepmva.pipeline.applying.extra_branches import BranchRequest, ExtraBranchEvaluator
from hepmva.runtime import threads
from hepmva.utils.errors import InputError, prefix_errors, suggest_name, warn
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.names import PASSES_CUT
from hepmva.utils.progress import Progress

# Independent of the CPU count, so that memory use is bounded. Scoring itself uses all CPUs.
_PREFETCH_CHUNK_COUNT = 2


def _read_model_inputs(readers: Sequence[ModelInputReader], entries: range) -> list[ModelInputs]:
    """Read `entries` once, with the first reader, and evaluate every reader's inputs."""
    first_inputs = readers[0].read_inputs(entries)
    return [
        first_inputs,
        *(other.evaluate_inputs(other.reader.make_chunk(first_inputs.rows.columns, entries)) for other in readers[1:]),
    ]


@dataclass(frozen=True)
class Scorer:
    """The models and options of `apply`.

    Attributes:
        models: The models to score with.
        cut: The expression that replaces the training cut, if any.
        keep: Names or patterns of the branches to copy.
        variations: Expressions that replace inputs, by name.
        suffix: Text appended to the names of the new branches.
        request: The optional branches, if any.
    """

    models: Sequence[Model]
    cut: str | None
    keep: Sequence[str]
    variations: Mapping[str, str]
    suffix: str
    request: BranchRequest | None

    def _list_input_specs(self) -> list[InputSpec]:
        """Return the distinct input specs, first those with a cut, which a run removes from existing models."""
        specs: list[InputSpec] = []
        for model in sorted(self.models, key=lambda model: model.input_spec.cut is None):
            specs += [] if model.input_spec in specs else [model.input_spec]
        return specs

    def _match_copied_columns(self, source: Source) -> list[str]:
        copied_names: dict[str, None] = {}
        for pattern in self.keep:
            matches = [name for name in source.distinct_columns if fnmatchcase(name, pattern)]
            if not matches and pattern not in source.columns:
                raise InputError(f"keep: there is no branch '{pattern}'. {suggest_name(pattern, source.columns)}")
            copied_names |= dict.fromkeys([pattern] if pattern in source.columns else matches)
        flags = filter(None, map(get_flag_branch, self.models))
        for name in (PASSES_CUT, *flags, *(branch for model in self.models for branch in model.branches)):
            if name + self.suffix in copied_names:
                raise InputError(f"keep: apply also writes a branch '{name}{self.suffix}'. Set a different suffix.")
        return list(copied_names)

    def _check_variations(self, by_model: Sequence[ModelInputReader]) -> None:
        """Reject a variation of an unused input, which would label the nominal scores as a systematic."""
        for name in self.variations:
            unaffected_models = [
                model.name
                for model, reader in zip(self.models, by_model, strict=True)
                if not any(name in formula.variations for formula in reader.formulas)
            ]
            if len(unaffected_models) == len(self.models):
                formulas = [formula for reader in by_model for formula in reader.formulas]
                used_names = sorted(
                    {used_name for formula in formulas for used_name in formula.columns | formula.definitions}
                )
                raise InputError(
                    f"variation of {name}: the model does not use '{name}'. {suggest_name(name, used_names)}"
                )
            if unaffected_models:
                warn(f"varying {name} changes nothing for {', '.join(unaffected_models)}, whose inputs do not use it.")

    def _compute_branches(
        self,
        by_model: Sequence[ModelInputs],
        first_inputs: ModelInputs,
        problems: Sequence[InputProblems],
        detectors: Sequence[BlindingDetector],
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for model, inputs, counter, detector in zip(self.models, by_model, problems, detectors, strict=True):
            scores = model.score_features(inputs.features, inputs.fold)
            # The cut usually removes the events that lack a variable, and `passes_cut` marks them.
            counter.add_rows(model, inputs.x, scores, first_inputs.passes_cut)
            detector.add_rows(first_inputs.rows, scores)
            columns |= model.split_by_branch(scores)
        counts = first_inputs.rows.counts
        return {
            name + self.suffix: column if counts is None else ak.unflatten(np.ascontiguousarray(column), counts)
            for name, column in (columns | {PASSES_CUT: first_inputs.passes_cut}).items()
        }

    def _create_overlap_counters(self, reader: RowReader) -> dict[int, OverlapCounter]:
        """Return counters by model index. Models with the same inputs and training events need only one."""
        indices = {
            compute_fingerprint(model.input_spec, model.trained_on, model.training_digests): index
            for index, model in enumerate(self.models)
        }
        counters = {}
        for index in indices.values():
            counters[index] = OverlapCounter(self.models[index].trained_on, self.models[index].training_digests)
            counters[index].request_columns(reader)
        return counters

    def _create_readers(self, source: Source) -> tuple[list[ModelInputReader], list[str]]:
        """Return a reader for each input spec, and the names of the columns to copy."""
        specs = self._list_input_specs()
        for model in self.models:
            undefined = [name for name in model.variables if name not in self.variations and name not in source.columns]
            if undefined and (description := describe_unnamed_features(model)):
                raise InputError(f"{description} Define each by a variation, as in {undefined[0]}=pt.")
        readers = [ModelInputReader(spec, source, self.variations, self.cut) for spec in specs]
        self._check_variations([readers[specs.index(model.input_spec)] for model in self.models])
        copied_names = self._match_copied_columns(source)
        readers[0].reader.columns.update(copied_names, *(other.reader.columns for other in readers))
        return readers, copied_names

    def _create_extra_evaluator(self, reader: RowReader, copied_names: Sequence[str]) -> ExtraBranchEvaluator | None:
        if not self.request:
            return None
        evaluator = ExtraBranchEvaluator(
            self.request, self.models, self._list_input_specs(), reader, self.variations, self.cut, self.suffix
        )
        evaluator.check_names(copied_names)
        return evaluator

    def _warn_about_problems(self, label: str, problems: Sequence[InputProblems]) -> None:
        """Warn once about each problem, with the names of the affected models."""
        cut = self._list_input_specs()[0].cut if self.cut is None else self.cut
        model_names = defaultdict(list)
        for model, counter in zip(self.models, problems, strict=True):
            for message in counter.format_messages("events that pass the cut" if cut else "events"):
                model_names[message].append(model.name)
        for message, names in model_names.items():
            warn(f"{label}, {', '.join(names)}: {message}")

    def check(self, source: Source) -> None:
        """Raise the errors in `source` that can be detected without reading events."""
        with prefix_errors(source.label):
            readers, copied_names = self._create_readers(source)
            create_flagger(self.models, readers[0].reader, self.suffix)
            self._create_extra_evaluator(readers[0].reader, copied_names)

    def write(self, source: Source, tree: TreeWriter, progress: Progress) -> None:
        """Append the scores of all entries in `source` to `tree`, and report the completed fraction to `progress`."""
        specs = self._list_input_specs()
        problems = [InputProblems() for _ in self.models]
        with prefix_errors(source.label):
            readers, copied_names = self._create_readers(source)
            counters = self._create_overlap_counters(readers[0].reader)
            detectors = [BlindingDetector(model.blinding, readers[0].reader) for model in self.models]
            flagger = create_flagger(self.models, readers[0].reader, self.suffix)
            extra = self._create_extra_evaluator(readers[0].reader, copied_names)
            chunks = readers[0].reader.get_chunk_ranges() or [range(0)]
            input_chunks = threads.parallel_imap(partial(_read_model_inputs, readers), chunks, _PREFETCH_CHUNK_COUNT)
            with closing(input_chunks):
                for chunk_number, by_spec in enumerate(input_chunks, 1):
                    by_spec[0] = extra.apply_sample_cut(by_spec[0]) if extra else by_spec[0]
                    by_model = [by_spec[specs.index(model.input_spec)] for model in self.models]
                    copied = {name: by_spec[0].rows.columns[name] for name in copied_names}
                    scored = self._compute_branches(by_model, by_spec[0], problems, detectors)
                    scored |= extra.compute_branches(by_spec, len(chunks)) if extra else {}
                    if flagger:
                        scores = [scored[model.branches[0] + self.suffix] for model in self.models]
                        flagger.add_chunk(scored | copied, by_spec[0], scores, len(chunks))
                    else:
                        tree.extend(source.tree_name, scored | copied)
                    for index, counter in counters.items():
                        counter.add_rows(by_model[index])
                    progress(chunk_number / len(chunks))
            flagged_chunks = flagger.iter_flagged_chunks() if flagger else iter(())
            for branches in extra.add_candidate_flags(flagged_chunks) if extra else flagged_chunks:
                tree.extend(source.tree_name, branches)
        self._warn_about_problems(source.label, problems)
        for message in sorted({message for detector in detectors for message in detector.messages}):
            warn(f"{source.label}: {message}")
        # A model without training digests stores only a sample of fingerprints, so any match counts.
        if any(
            counter.is_significant or (counter.fingerprint_matches and not self.models[index].training_digests)
            for index, counter in counters.items()
        ):
            warn(
                f"{source.label} holds events that the model trained on, and their scores are biased. "
                "Use only the test events (is_test in scores.root), or train with folds by event number."
            )
        if any(reader.folds_by_entry for reader in readers):
            warn(
                "this model's folds go by Entry$, which changes in a skimmed or merged copy of its "
                "training files. In such a copy, events would be scored by the fold that trained on them."
            )
