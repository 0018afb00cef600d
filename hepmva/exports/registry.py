"""The export formats by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hepmva.exports.base import Export
from hepmva.exports.cpp import exporter as cpp
from hepmva.exports.tmva import exporter as tmva
from hepmva.exports.verification import RuntimeScores
from hepmva.models.model import Model
from hepmva.utils.errors import InputError, suggest_name


@dataclass(frozen=True)
class ExportFormat:
    """The two operations of a format. Both require a model that has test vectors."""

    build_export: Callable[..., Export]
    """Builds the export from a model, its output path and the format's keyword options."""
    score_test_vectors: Callable[[Model, Sequence[Path], Path], RuntimeScores]
    """Runs temporary copies of the files for an output path in the runtime, or raises NoRuntimeError."""


def _load_onnx_format() -> ExportFormat:
    try:
        from hepmva.exports.onnx import exporter
    except ModuleNotFoundError as error:
        raise InputError(
            f'this export needs the package {error.name}. Run `pip install ".[onnx]"` in hepmva\'s checkout.'
        ) from error
    return ExportFormat(exporter.build_export, exporter.score_test_vectors)


_FORMAT_LOADERS: dict[str, Callable[[], ExportFormat]] = {
    "tmva": lambda: ExportFormat(tmva.build_export, tmva.score_test_vectors),
    "onnx": _load_onnx_format,
    "cpp": lambda: ExportFormat(cpp.build_export, cpp.score_test_vectors),
}


def get_export_format(name: str) -> ExportFormat:
    """Return the format called `name`, or raise an InputError if it is unknown or not installed."""
    if name not in _FORMAT_LOADERS:
        raise InputError(f"'{name}' is not an export format. {suggest_name(name, _FORMAT_LOADERS)}")
    return _FORMAT_LOADERS[name]()
