"""The optional branches of `apply`: the physical weight, named quantities, and all systematic variations."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np

from hepmva.data.folds import assign_folds
from hepmva.data.rows import RowChunk, RowReader
from hepmva.expressions import Formula
from hepmva.io import Source
from hepmva.loading.selection import require_finite
from hepmva.models.analysis import AnalysisSpec, SampleSpec, VariationSpec
from hepmva.models.input_spec import InputSpec, ModelInputReader, ModelInputs
from hepmva.models.model import Model
from hepmva.models.saved_tables import get_source_kind
from hepmva.pipeline.applying.candidates import create_flagger, get_flag_branch
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.errors import InputError, prefix_errors, suggest_name, warn
from hepmva.utils.names import PASSES_CUT, make_identifier

_WEIGHT = "weight"
_UNSUPPORTED_WEIGHT_REASONS = {
    "splot": "they come from a mass fit",
    "reweight": "they include the factors of a reweighter",
    "yield": "their normalisation depends on blinded events",
}


@dataclass(frozen=True)
class BranchRequest:
    """The optional branches to write.

    Attributes:
        analysis: The description of the models' run.
        quantities: The names of definitions, variables and spectators.
        sample: The sample whose cut and physical weight apply to the inputs.
        variations: The variations of the weight, and those that are rescored.
    """

    analysis: AnalysisSpec
    quantities: tuple[str, ...]
    sample: SampleSpec | None
    variations: tuple[VariationSpec, ...]


def _select_variations(analysis: AnalysisSpec, sample: str | None) -> tuple[VariationSpec, ...]:
    """Return the variations that can be written, and warn of the others."""
    if not analysis.variations:
        raise InputError("systematics: the model has none. Add 'systematics' to its config, and train again.")
    variations = [item for item in analysis.variations if sample is None or sample in item.samples]
    if not variations:
        warn(f"no source of systematic uncertainty affects the sample '{sample}', so only nominal values are written.")
    if names := dict.fromkeys(item.source for item in variations if item.is_alternative):
        warn(f"the events of {', '.join(names)} are in other trees or files. Apply the model to those separately.")
    variations = [item for item in variations if not item.is_alternative]
    if sample is None and (
        names := dict.fromkeys(item.source for item in variations if item.weight or not item.shifts)
    ):
        warn(
            f"the varied weights of {', '.join(names)} are not written. Set the sample option to one of "
            f"{', '.join(analysis.samples)}."
        )
    return tuple(item for item in variations if sample is not None or item.shifts)


def build_branch_request(
    models: Sequence[Model], quantities: Sequence[str], sample: str | None, systematics: bool
) -> BranchRequest | None:
    """Validate the options of `apply` that ask for optional branches.

    Args:
        models: The models, which come from one run.
        quantities: The option `write`.
        sample: The option `sample`.
        systematics: The option `systematics`.

    Returns:
        The request, or None if none of these options is set.
    """
    if not (quantities or sample is not None or systematics):
        return None
    analysis = models[0].analysis
    if (sample is not None or systematics) and not analysis.samples:
        raise InputError(
            f"the model '{models[0].name}' does not describe its samples and systematics, since it was imported or "
            "is older than version 0.3. List it under 'methods' in a config, and apply that run's results."
        )
    if sample is not None and sample not in analysis.samples:
        raise InputError(f"sample: the model's config has no '{sample}'. {suggest_name(sample, analysis.samples)}")
    spec = None if sample is None else analysis.samples[sample]
    if spec and (key := spec.unsupported_key):
        raise InputError(
            f"sample: the weights of '{sample}' cannot be computed from a file alone, since "
            f"{_UNSUPPORTED_WEIGHT_REASONS.get(key, 'they depend on a fit')} ('{key}'). Read them from scores.root."
        )
    variations = _select_variations(analysis, sample) if systematics else ()
    return BranchRequest(analysis, tuple(dict.fromkeys(quantities)), spec, variations)


def _group_by_event(rows: RowChunk, column: Any) -> Any:
    return column if rows.counts is None else ak.unflatten(np.ascontiguousarray(column), rows.counts)


class _QuantityEvaluator:
    """Evaluates the sample's cut, its weight and the named quantities, with the names in `shifts` replaced."""

    def __init__(
        self,
        request: BranchRequest,
        specs: Sequence[InputSpec],
        source: Source,
        shifts: Mapping[str, str],
        weight: str | None,
        cut: str | None,
    ) -> None:
        varied_spectators = {
            item.name: item.expr
            for item in request.analysis.spectators
            if item.name in shifts and item.name not in source.columns and item.name not in specs[0].define
        }
        self.reader = RowReader(source, specs[0].define, shifts, variables=varied_spectators)
        self._cuts, self._weight, self._factor = list[Formula](), None, 1.0
        if sample := request.sample:
            # A run removes the common cut from the input spec of an existing model.
            common_cut = request.analysis.cut if cut is None and specs[0].cut is None else None
            with prefix_errors("the sample's cut"):
                self._cuts = [self.reader.compile(text, is_cut=True) for text in (sample.cut, common_cut) if text]
            with prefix_errors("the sample's weight"):
                self._weight = self.reader.compile(weight or sample.weight, is_cut=True)
            self._factor = sample.factor * (source.weight if sample.uses_tree_weight else 1.0)
        variables = {
            name: (spec_index, index)
            for spec_index, spec in reversed(list(enumerate(specs)))
            for index, variable in enumerate(spec.variables)
            for name in (variable.name, variable.branch)
        }
        spectators = {name: item for item in request.analysis.spectators for name in (item.name, item.branch)}
        self._variables, self._spectators, self._definitions = {}, {}, {}
        for name in request.quantities:
            with prefix_errors(f"write: '{name}'"):
                if name in variables:
                    self._variables[name] = variables[name]
                elif name in spectators:
                    item = spectators[name]
                    text = item.name if item.name in varied_spectators else item.expr
                    self._spectators[name] = self.reader.compile(text), item.missing
                elif name in specs[0].define:
                    self._definitions[name] = self.reader.compile(name)
                else:
                    hint = suggest_name(name, [*variables, *spectators, *specs[0].define])
                    advice = "Copy a branch with the keep option." if name in source.columns else hint
                    raise InputError(f"the model has no such definition, variable or spectator. {advice}")

    def make_rows(self, rows: RowChunk) -> RowChunk:
        """Return `rows` with this evaluator's arithmetic, which a TMVA model's does not share."""
        return replace(self.reader.make_chunk(rows.columns, rows.entries), counts=rows.counts)

    def evaluate_cuts(self, rows: RowChunk, passes: Bools) -> Bools:
        """Return the mask `passes` of `rows`, without the rows that fail the sample's cut."""
        for formula in self._cuts:
            passes = passes & rows.evaluate(formula).to_cut_masks()[0]
        return passes

    def evaluate_weight(self, rows: RowChunk, passes: Bools, formula: Formula | None = None) -> Floats | None:
        """Return the physical weight of `rows`, or that with `formula`. It must be finite in the mask `passes`."""
        if not (formula := formula or self._weight):
            return None
        values = rows.evaluate(formula).to_floats()
        require_finite(rows, passes, values, formula)
        return self._factor * np.nan_to_num(values)

    def evaluate_quantities(self, rows: RowChunk, by_spec: Sequence[ModelInputs]) -> dict[str, Any]:
        """Return the branch of each named quantity. The variables are those of the model inputs `by_spec`."""
        columns = {name: by_spec[spec_index].x[:, index] for name, (spec_index, index) in self._variables.items()}
        # One type for all chunks, of which only some may have a missing value.
        columns |= {name: rows.evaluate_spectator(*item).astype(np.float64) for name, item in self._spectators.items()}
        branches = {name: _group_by_event(rows, np.ascontiguousarray(column)) for name, column in columns.items()}
        for name, formula in self._definitions.items():
            with prefix_errors(f"write: '{name}'"):
                is_per_object = rows.counts is not None and formula.depends_on_rows
                values = rows.evaluate(formula) if is_per_object else rows.batch.evaluate_nested(formula)
                if len(values.lists) > 1:
                    raise InputError("it is a list of lists, which a TTree branch cannot hold. Define one of them.")
            counts = rows.counts if is_per_object else values.lists[0].counts if values.lists else None
            branches[name] = values.to_floats() if counts is None else ak.unflatten(values.to_floats(), counts)
        return {make_identifier(name): column for name, column in branches.items()}


class _ShiftedScorer:
    """Scores chunks under one variation that replaces names."""

    def __init__(
        self,
        request: BranchRequest,
        variation: VariationSpec,
        models: Sequence[Model],
        specs: Sequence[InputSpec],
        source: Source,
        cut: str | None,
        suffix: str,
    ) -> None:
        self._models, self._specs, self._suffix = models, specs, variation.suffix + suffix
        # The folds follow the nominal event id, so that no event moves to a model that trained on it.
        unfolded_specs = (spec.model_copy(update={"folds": 0, "event_id": None}) for spec in specs)
        self._readers = [ModelInputReader(spec, source, variation.shifts, cut) for spec in unfolded_specs]
        self._evaluator = _QuantityEvaluator(request, specs, source, variation.shifts, variation.weight, cut)
        nominal_readers = [RowReader(source, spec.define) for spec in specs]
        self._event_ids = [
            reader.compile(spec.event_id or "Entry$") if spec.folds else None
            for spec, reader in zip(specs, nominal_readers, strict=True)
        ]
        self.flagger = create_flagger(models, self._readers[0].reader, self._suffix)
        self.columns = self._evaluator.reader.columns.union(*(item.reader.columns for item in self._readers))

    def compute_branches(self, nominal_rows: RowChunk, chunk_count: int) -> dict[str, Any]:
        """Return the varied branches of the chunk `nominal_rows`, which is one of `chunk_count`."""
        by_spec = [
            reader.evaluate_inputs(reader.reader.make_chunk(nominal_rows.columns, nominal_rows.entries))
            for reader in self._readers
        ]
        rows = self._evaluator.make_rows(by_spec[0].rows)
        passes = self._evaluator.evaluate_cuts(rows, by_spec[0].passes_cut)
        columns: dict[str, Any] = {}
        for model in self._models:
            index = self._specs.index(model.input_spec)
            fold = by_spec[index].fold
            if formula := self._event_ids[index]:
                fold = assign_folds(rows.evaluate_event_ids(formula, passes), model.input_spec.folds)
            columns |= model.split_by_branch(model.score_features(by_spec[index].features, fold))
        if self.flagger:
            scores = [columns[model.branches[0]] for model in self._models]
            self.flagger.add_chunk({}, replace(by_spec[0], passes_cut=passes), scores, chunk_count)
        columns[PASSES_CUT] = passes
        if (weight := self._evaluator.evaluate_weight(rows, passes)) is not None:
            columns[_WEIGHT] = weight
        branches = {name: _group_by_event(rows, column) for name, column in columns.items()}
        branches |= self._evaluator.evaluate_quantities(rows, by_spec)
        return {name + self._suffix: column for name, column in branches.items()}


def _describe_variation(variation: VariationSpec) -> str:
    return f"the source '{variation.source}' ({variation.direction}; for {', '.join(variation.samples)})"


class ExtraBranchEvaluator:
    """Computes the branches of a `BranchRequest` on one source, from the chunks that the nominal reader has read.

    Args:
        request: The branches to compute.
        models: The models of `apply`.
        specs: Their distinct input specs. The first defines the cut.
        reader: The nominal reader. The columns that the branches need are added to it.
        replacements: The expressions that replace names in the nominal branches.
        cut: The expression that replaces the models' cut, if any.
        suffix: Text appended to the names of the branches.
    """

    def __init__(
        self,
        request: BranchRequest,
        models: Sequence[Model],
        specs: Sequence[InputSpec],
        reader: RowReader,
        replacements: Mapping[str, str],
        cut: str | None,
        suffix: str,
    ) -> None:
        source = reader.source
        if get_source_kind(source) not in ("raw", specs[0].table_kind):
            raise InputError(
                "the options write, sample and systematics need the raw branches, but this input holds evaluated "
                "variables and weights. Apply the model to the original files."
            )
        self._request, self._models, self._suffix = request, models, suffix
        self._nominal = _QuantityEvaluator(request, specs, source, replacements, None, cut)
        self._scorers: list[tuple[VariationSpec, _ShiftedScorer]] = []
        self._weights: list[tuple[VariationSpec, Formula | None]] = []
        for item in request.variations:
            with prefix_errors(_describe_variation(item)):
                if item.shifts:
                    self._scorers.append((item, _ShiftedScorer(request, item, models, specs, source, cut, suffix)))
                else:
                    formula = self._nominal.reader.compile(item.weight, is_cut=True) if item.weight else None
                    self._weights.append((item, formula))
        reader.columns.update(self._nominal.reader.columns, *(scorer.columns for _, scorer in self._scorers))

    def check_names(self, copied_names: Iterable[str]) -> None:
        """Raise an InputError if two branches of the output, including `copied_names`, would have the same name."""
        names = [
            PASSES_CUT,
            *([_WEIGHT] if self._request.sample else []),
            *map(make_identifier, self._request.quantities),
            *(branch for model in self._models for branch in model.branches),
            *filter(None, dict.fromkeys(map(get_flag_branch, self._models))),
        ]
        names += [name + item.suffix for item, _ in self._scorers for name in names]
        names += [_WEIGHT + item.suffix for item, _ in self._weights]
        name, count = Counter([*copied_names, *(name + self._suffix for name in names)]).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"apply would write two branches '{name}'. Remove one from keep or write, or set a suffix."
            )

    def apply_sample_cut(self, inputs: ModelInputs) -> ModelInputs:
        """Return the nominal `inputs` with the sample's cut added to `passes_cut`."""
        return replace(
            inputs, passes_cut=self._nominal.evaluate_cuts(self._nominal.make_rows(inputs.rows), inputs.passes_cut)
        )

    def compute_branches(self, by_spec: Sequence[ModelInputs], chunk_count: int) -> dict[str, Any]:
        """Return the branches of one of `chunk_count` chunks, whose nominal inputs are `by_spec`."""
        rows, passes = self._nominal.make_rows(by_spec[0].rows), by_spec[0].passes_cut
        branches = self._nominal.evaluate_quantities(rows, by_spec)
        if (nominal := self._nominal.evaluate_weight(rows, passes)) is not None:
            branches[_WEIGHT] = _group_by_event(rows, nominal)
            for item, formula in self._weights:
                with prefix_errors(_describe_variation(item)):
                    weight: Any = self._nominal.evaluate_weight(rows, passes, formula) if formula else nominal
                weight = 2 * nominal - weight if item.is_mirrored else item.factor * weight
                branches[_WEIGHT + item.suffix] = _group_by_event(rows, weight)
        branches = {name + self._suffix: column for name, column in branches.items()}
        # One variation at a time, so that only one copy of the varied inputs is in memory.
        for item, scorer in self._scorers:
            with prefix_errors(_describe_variation(item)):
                branches |= scorer.compute_branches(rows, chunk_count)
        return branches

    def add_candidate_flags(self, chunks: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Yield the branches in `chunks` with each variation's best-candidate flags, once all chunks are computed."""
        flags = [scorer.flagger.iter_flagged_chunks() for _, scorer in self._scorers if scorer.flagger]
        for parts in zip(chunks, *flags, strict=True):
            yield {name: column for part in parts for name, column in part.items()}
