"""Saved results: loading them, and computing working points from their scores."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hepmva.evaluation.hypotheses import select_hypothesis
from hepmva.evaluation.inputs import ScoredEvents, make_one_vs_rest
from hepmva.evaluation.performance.working_points import find_working_points
from hepmva.evaluation.records import AnyResults, WorkingPoint
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.models.model import Model
from hepmva.pipeline.model_loading import load
from hepmva.pipeline.outputs import scores_file
from hepmva.pipeline.outputs.directory import recover_directory
from hepmva.report.tables.main import render_notebook_html
from hepmva.runtime import threads
from hepmva.utils.errors import InputError, make_missing_file_error, suggest_name
from hepmva.utils.hypotheses import Hypothesis
from hepmva.utils.names import NAMING_VERSION, make_identifier
from hepmva.utils.options import validate_options
from hepmva.utils.paths import expand_user

RESULTS_NAME = "results.json"
_MAX_FORMAT = 1


def get_model_path(method: str, naming_version: int = NAMING_VERSION) -> str:
    """Return the relative path of the model file of `method`, by the naming rules of `naming_version`."""
    return f"models/{make_identifier(method, naming_version)}.hepmva"


@dataclass(frozen=True, repr=False)
class SavedResults:
    """The results of a training run, as returned by `train` and `load_results`.

    Every key of results.json is an attribute, such as `methods`, `ranking`, `samples` and `run`. A notebook displays
    the object as summary tables.

    Attributes:
        folder: The results directory.
        record: The parsed contents of results.json.
    """

    folder: Path
    record: AnyResults

    def __getattr__(self, name: str) -> Any:
        if name == "record" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.record, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *type(self.record).model_fields]

    def __repr__(self) -> str:
        return f"<hepmva results in {self.folder}; best first: {', '.join(self.record.ranking)}>"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.record)

    def model(self, method: str | None = None) -> Model:
        """Load the model of one method.

        Args:
            method: The method's name in the config. The default is the highest-ranked method.

        Returns:
            The trained model.

        Raises:
            InputError: The run has no such method.
        """
        name = self._resolve_methods([method] if method else ())[0]
        return load(self.folder / get_model_path(name, self.record.run.naming_version))

    def events(self, methods: Sequence[str] = (), hypothesis: Hypothesis | None = None) -> ScoredEvents:
        """Read the saved scores and weights from scores.root.

        Args:
            methods: The methods whose scores to read. The default is all methods.
            hypothesis: The signal hypothesis, such as `{"mass": 300}`. The default is that of the headline results.

        Returns:
            The scores, weights and split assignment of the saved rows, without the input variables. The samples of
            other hypotheses have the class "other hypothesis".

        Raises:
            InputError: A method is unknown, or scores.root does not match results.json.
        """
        path, record = self.folder / scores_file.SCORES_NAME, self.record
        events = scores_file.read_scores(path, record.samples, self._resolve_methods(methods), record.run)
        return select_hypothesis(events, hypothesis)

    def working_points(
        self,
        requests: Sequence[Mapping[str, Any]],
        methods: Sequence[str] = (),
        signal: str | None = None,
        hypothesis: Hypothesis | None = None,
    ) -> dict[str, list[WorkingPoint]]:
        """Compute new working points from the saved scores, without training.

        Args:
            requests: The targets, each written as in a config, such as `{"signal_efficiency": 0.9}`.
            methods: The methods to evaluate. The default is all methods.
            signal: The class to select against all others. It is required for multiclass results only.
            hypothesis: The signal hypothesis, such as `{"mass": 300}`. The default is that of the headline results.

        Returns:
            The working points of each method, in the order of `requests`.

        Raises:
            InputError: An argument is invalid, or the run is a regression.
        """
        parsed = [validate_options(WorkingPointRequest, request, "working point") for request in requests]
        classes = self.record.run.classes
        if self.record.task == "regression":
            raise InputError(f"'{self.folder}' holds a regression, which has no working points.")
        if classes and signal is None:
            raise InputError(f"these results are multiclass. Name the signal class: {', '.join(classes)}.")
        if signal is not None and not classes:
            raise InputError(f"'{self.folder}' has only signal and background. Do not name a signal class.")
        events = self.events(methods, hypothesis)
        events = events if signal is None else make_one_vs_rest(events, classes, signal)

        def find_for_method(name: str) -> list[WorkingPoint]:
            return find_working_points(events, name, parsed, self.record.methods[name].diagnostics.cut_strings)

        return dict(zip(events.scores, threads.parallel_map(find_for_method, events.scores), strict=True))

    def _resolve_methods(self, methods: Sequence[str]) -> list[str]:
        for name in methods:
            if name not in self.record.methods:
                raise InputError(f"'{self.folder}' has no method '{name}'. {suggest_name(name, self.record.methods)}")
        return list(methods or self.record.ranking)


def load_results(folder: str | os.PathLike[str]) -> SavedResults:
    """Load the results that `train` wrote.

    Args:
        folder: The results directory, or the results.json in it.

    Returns:
        The results, with access to the models and scores.

    Raises:
        InputError: results.json is missing, corrupt, or in a newer format.
    """
    path = expand_user(folder)
    path = path.parent if path.name == RESULTS_NAME else path
    if not path.is_dir():
        raise make_missing_file_error("results directory", path)
    recover_directory(path)
    if not (path / RESULTS_NAME).is_file():
        raise InputError(f"'{path}' holds no {RESULTS_NAME}. Name the directory that 'hepmva train' wrote.")
    try:
        values = json.loads((path / RESULTS_NAME).read_bytes())
        if values["format"] <= _MAX_FORMAT:
            return SavedResults(path, TypeAdapter(AnyResults).validate_python(values))
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"'{path / RESULTS_NAME}' is damaged, or not hepmva's. Run 'hepmva train' again.") from error
    raise InputError(
        f"'{path / RESULTS_NAME}' has format {values['format']}, and this hepmva reads up to {_MAX_FORMAT}. "
        "Upgrade hepmva."
    )
