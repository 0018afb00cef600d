"""`hepmva export`: write a model in another format, after checking it."""

import os
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from hepmva.exports.base import Export, create_unsupported_error
from hepmva.exports.registry import ExportFormat, get_export_format
from hepmva.exports.verification import NoRuntimeError, verify_scores
from hepmva.models.model import Model
from hepmva.models.verification import get_test_vectors, list_input_forms
from hepmva.pipeline.model_loading import load
from hepmva.predictors.onnx_graph import OnnxGraph
from hepmva.utils.errors import InputError
from hepmva.utils.files import refuse_overwriting, write_atomically
from hepmva.utils.paths import expand_user


@dataclass(frozen=True)
class ExportResult:
    """The result of `export`.

    Attributes:
        paths: The output file, or one file per fold if the format cannot route events to folds.
        notes: Usage instructions, followed by the outcome of the verification.
        checked: Whether a runtime reproduced the model's scores from the export.
    """

    paths: tuple[Path, ...]
    notes: tuple[str, ...]
    checked: bool

    @property
    def path(self) -> Path:
        """The first output file."""
        return self.paths[0]


def _find_model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    model_paths = sorted(path.glob("models/*.hepmva"))
    if len(model_paths) != 1:
        example = f", such as '{model_paths[0]}'" if model_paths else ""
        raise InputError(f"'{path}' is a directory. Name one model file{example}.")
    return model_paths[0]


def _list_destinations(output: Path, file_count: int) -> list[Path]:
    stem, dot, suffixes = output.name.partition(".")
    by_fold = [output.with_name(f"{stem}_fold{fold}{dot}{suffixes}") for fold in range(file_count)]
    return by_fold if file_count > 1 else [output]


def _verify_export(export_format: ExportFormat, model: Model, exported: Export, output: Path) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"export{index}") for index in range(len(exported.contents))]
        for file, content in zip(files, exported.contents, strict=True):
            file.write_bytes(content)
        try:
            return True, verify_scores(model, export_format.score_test_vectors(model, files, output))
        except NoRuntimeError as error:
            return False, f"It was not checked, as that needs {error}."


def _make_labels_unique(model: Model) -> tuple[tuple[str, float], ...]:
    """Older model files hold labels without their qualifiers, so different cuts can share one."""
    counts: Counter[str] = Counter()
    points = []
    for label, cut in dict.fromkeys(model.working_points):
        counts[label] += 1
        points.append((label if counts[label] == 1 else f"{label} #{counts[label]}", cut))
    return tuple(points)


def export(
    model: str | os.PathLike[str] | Model,
    to: str,
    output: str | os.PathLike[str],
    *,
    force: bool = False,
    float64_score: bool = False,
    float_inputs: bool = False,
) -> ExportResult:
    """Write a model in a deployment format. Nothing is written if the export fails its check.

    Args:
        model: A model, the path of its file, or a results directory with a single model.
        to: The format: `tmva`, `onnx` or `cpp`.
        output: The path to write.
        force: Whether to replace an existing file.
        float64_score: For ONNX, whether `score` is float64 instead of float32.
        float_inputs: For ONNX, whether fold indices and object counts are float32, as CMSSW requires.

    Returns:
        The paths written, the usage notes, and whether a runtime checked the export.

    Raises:
        InputError: The format cannot represent the model, or `output` exists and `force` is false.
    """
    export_format, path, source = get_export_format(to.lower()), expand_user(output), None
    options = {"float64_score": float64_score, "float_inputs": float_inputs}
    options = {name: value for name, value in options.items() if value}
    if options and to.lower() != "onnx":
        raise InputError(f"a float64 score and float inputs are options of the onnx format, not of {to}.")
    if not isinstance(model, Model):
        source = _find_model_file(expand_user(model))
        model = load(source)
    if any(isinstance(form, OnnxGraph) for form in list_input_forms(model)):
        raise create_unsupported_error(f"an export to {to}", "an imported ONNX graph", "Deploy the original file.")
    input_paths = [source] if source else []
    # Existing outputs are checked below, because their names depend on the number of files.
    refuse_overwriting([path], input_paths, "the model", force=True)
    model = replace(model, test_vectors=get_test_vectors(model), working_points=_make_labels_unique(model))
    exported = export_format.build_export(model, path, **options)
    paths = _list_destinations(path, len(exported.contents))
    refuse_overwriting(paths, input_paths, "the model", force)
    checked, verification_note = _verify_export(export_format, model, exported, path)
    with ExitStack() as stack:
        for destination, content in zip(paths, exported.contents, strict=True):
            stack.enter_context(write_atomically(destination)).write_bytes(content)
    return ExportResult(tuple(paths), (*exported.notes, verification_note), checked)
