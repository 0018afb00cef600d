"""The export as one C++17 header. The writer of a form is the template forms/<group>/<form>.hpp."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hepmva.exports.base import Export, describe_inputs, describe_working_points, reject_structures
from hepmva.exports.cpp.source import SourceBuilder
from hepmva.exports.verification import (
    NoRuntimeError,
    RuntimeScores,
    create_verification_error,
    expand_test_vectors,
    run_command,
)
from hepmva.models.model import Model
from hepmva.utils.names import make_identifier
from hepmva.utils.package import __version__

_COMPILERS = ("c++", "g++", "clang++")


def get_namespace(path: Path) -> str:
    """Return the namespace for the header at `path`, so that two models of one method can coexist."""
    return f"hepmva_{make_identifier(path.stem).strip('_') or 'model'}"


def _get_parameter_names(model: Model) -> list[str]:
    """Prefix each name with its index, to make it unique and neither a keyword nor a macro."""
    return [f"x{index}_{make_identifier(name).strip('_')}" for index, name in enumerate(model.variables)]


def build_export(model: Model, path: Path) -> Export:
    """Return the header for `model`, with a namespace derived from `path`."""
    reject_structures("a C++ header", model)
    namespace, folds = get_namespace(path), model.input_spec.folds
    arguments = ", ".join(model.variables + ([model.input_spec.event_id or "event_id"] if folds else []))
    notes = [
        f"Call {namespace}::score({arguments}).",
        *describe_inputs(model),
        "Pass NaN for a missing value. Infinities count as missing too.",
        *([f"The last argument, an integer, selects one of the {folds} folds."] if folds else []),
        *describe_working_points(model),
    ]
    source = SourceBuilder()
    predictors = [source.define_form(predictor) for predictor in model.predictors]
    body = source.render_template(
        "model.hpp", model=model, predictors=predictors, parameters=_get_parameter_names(model)
    )
    body = "\n".join((*source.definitions, body))
    digest = hashlib.sha256(f"{namespace}{body}".encode()).hexdigest()[:16]
    header = source.render_template(
        "header.hpp", name=model.name, version=__version__, namespace=namespace, digest=digest, notes=notes, body=body
    )
    return Export((header.encode(),), tuple(notes))


def score_test_vectors(model: Model, files: Sequence[Path], path: Path) -> RuntimeScores:
    """Compile the header `files[0]`, built for `path`, and return its scores for the test vectors of `model`."""
    compiler, directory = next(filter(None, map(shutil.which, _COMPILERS)), None), files[0].parent
    (directory / "cxx17.cpp").write_text("#include <array>\ninline constexpr std::array<int, 1> any{};\n")
    if not compiler or run_command([compiler, "-std=c++17", "-fsyntax-only", "cxx17.cpp"], directory):
        raise NoRuntimeError("a C++17 compiler on PATH")
    x, ids, expected = expand_test_vectors(model)
    x.tofile(directory / "inputs")
    ids.tofile(directory / "ids")
    program = SourceBuilder().render_template(
        "check.cpp", header=files[0].name, namespace=get_namespace(path), model=model
    )
    (directory / "check.cpp").write_text(program)
    compile_command = [compiler, "-std=c++17", "check.cpp", "-o", "check"]
    if error := run_command(compile_command, directory) or run_command([directory / "check"], directory):
        raise create_verification_error(error)
    return RuntimeScores(Path(compiler).name, np.fromfile(directory / "scores").reshape(len(x), -1), expected)
