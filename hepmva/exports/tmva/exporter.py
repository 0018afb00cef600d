"""The export as one weight file for TMVA::Reader per fold."""

import importlib.util
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from hepmva.exports.base import (
    CUT_MARGIN,
    FLOAT32_CUT_MARGIN,
    Export,
    compute_response_cut,
    create_unsupported_error,
    describe_inputs,
    reject_structures,
)
from hepmva.exports.tmva.document import MethodWeights, create_tmva_error, format_document, get_reader_expressions
from hepmva.exports.tmva.forests import DEFAULT_MISSING_CODE, convert_trees, merge_trees
from hepmva.exports.tmva.networks import convert_network
from hepmva.exports.verification import (
    TOLERANCE,
    NoRuntimeError,
    RuntimeScores,
    compute_max_difference,
    create_verification_error,
    run_command,
)
from hepmva.models.model import Model
from hepmva.models.verification import get_test_vectors
from hepmva.predictors.links import LINEAR_TAIL_LOGIT, LINK_OF_TASK, LINKS, logit_to_score
from hepmva.predictors.responses import Guarded, Router
from hepmva.utils.arrays import Array, Floats, Matrix
from hepmva.utils.errors import InputError

_DL_NOTE = (
    "The method is TMVA's DL, as its MLP cannot mix activations. That needs no GPU, and is tested with ROOT "
    "6.40 built with tmva-cpu (see 'root-config --features'). hepmva cannot read it back, so keep the model."
)
_RESPONSES = {
    "binary": (
        "EvaluateMVA returns the logit z. hepmva's score is 1 / (1 + exp(-z)), where a z beyond "
        f"±{LINEAR_TAIL_LOGIT:g} first becomes ±({LINEAR_TAIL_LOGIT:g} + log(|z| - {LINEAR_TAIL_LOGIT - 1:g}))."
    ),
    "multiclass": "EvaluateMulticlass returns hepmva's scores.",
    "regression": "EvaluateRegression returns hepmva's prediction.",
}


def get_missing_codes(model: Model) -> list[Array]:
    """Return the values that mean missing in each variable of `model`, since TMVA::Reader rejects NaN.

    Each code enlarges the file, so a variable gets none if it has no sentinel and was never missing in training.
    """
    return [
        np.array([DEFAULT_MISSING_CODE], np.float32) if is_seen and not len(sentinels) else sentinels
        for sentinels, is_seen in zip(model.sentinels, get_test_vectors(model).seen_missing, strict=True)
    ]


def _get_reader_test_vectors(model: Model) -> tuple[Matrix, Floats]:
    """Return the test vectors that the file supports, with missing codes, and their scores per fold."""
    test_vectors = get_test_vectors(model)
    substitutes = [codes[0] if len(codes) else np.nan for codes in get_missing_codes(model)]
    x = np.where(np.isnan(test_vectors.x), substitutes, test_vectors.x).astype(np.float32)
    has_rule = ~np.isnan(x).any(axis=1)
    return x[has_rule], test_vectors.scores[:, has_rule]


def _check_float32_error(model: Model, fold: int, predict_float32: Callable[[Matrix], Floats]) -> None:
    """Emulate TMVA's rounding. Half the tolerance applies, as real events can exceed the test vectors' error."""
    x, scores = _get_reader_test_vectors(model)
    max_difference = compute_max_difference(model, LINKS[model.link](predict_float32(x)), scores[fold])
    if not max_difference <= TOLERANCE / 2:
        raise create_tmva_error(
            f"this network, as TMVA computes it in float32, which changes a test input's score by {max_difference:.0e}",
            "Export it to onnx or cpp instead. Or train it with 'activation: relu', with no 'transform' or, "
            "for a regression, with 'early_stopping: false'.",
        )


def _convert_fold(model: Model, fold: int) -> MethodWeights:
    predictor, codes = model.predictors[fold], get_missing_codes(model)
    trees = merge_trees(predictor)
    method = convert_trees(trees, model.task, codes) if trees else convert_network(predictor, model.task, codes)
    if method.predict_float32:
        _check_float32_error(model, fold, method.predict_float32)
    return method


def _describe_missing_codes(model: Model) -> list[str]:
    by_code: dict[str, list[str]] = {}
    for name, codes in zip(model.variables, get_missing_codes(model), strict=True):
        by_code.setdefault(str(codes[0]) if len(codes) else "", []).append(name)
    unsupported_names = by_code.pop("", None)
    substitutes = [f"{code} for {', '.join(names)}" for code, names in by_code.items()]
    notes = ["TMVA::Reader cannot take NaN (EvaluateMVA gives -999) or infinities."]
    if substitutes:
        notes.append(f"Instead of these, and for any missing value, pass {'; '.join(substitutes)}.")
    if unsupported_names:
        notes.append(
            f"The file has no rule for a missing {', '.join(unsupported_names)}, as no training event had one. "
            "If you need one, declare 'missing' for the variable and train again, or export to cpp."
        )
    return notes


def build_export(model: Model, path: Path) -> Export:
    """Return one weight file per fold of `model`. `path` must end in .xml."""
    reject_structures("a TMVA weight file", model)
    if isinstance(model.predictors[0], Guarded) and model.input_spec.root_arithmetic:
        raise InputError("that model is a TMVA weight file already. Give TMVA::Reader the original.")
    if model.link != LINK_OF_TASK[model.task]:
        raise create_unsupported_error("a TMVA weight file", "a score that is not the probability from a logit")
    if isinstance(model.predictors[0], Router):
        raise create_tmva_error("a method with categories", "Export it to onnx or cpp instead.")
    if path.suffix != ".xml":
        raise InputError(f"output '{path}': TMVA::Reader books only files whose names end in .xml. Add that suffix.")
    booked_expressions = ", ".join(f'"{expression}"' for expression in get_reader_expressions(model))
    notes = [
        f"Call AddVariable with {booked_expressions}, in this order.",
        *describe_inputs(model),
        *_describe_missing_codes(model),
    ]
    methods = [_convert_fold(model, fold) for fold in range(len(model.predictors))]
    margin = CUT_MARGIN
    if methods[0].method_type == "DL":
        notes.append(_DL_NOTE)
        margin = FLOAT32_CUT_MARGIN
    notes.append(_RESPONSES[model.task])
    if folds := model.input_spec.folds:
        notes.append(
            "A weight file cannot select a fold by a 64-bit id, so there is one per fold. Book them all, and "
            f"score an event with the one whose number is ({model.input_spec.event_id}) % {folds}."
        )
    for label, cut in model.working_points:
        response_cut = compute_response_cut(cut, margin) if model.task == "binary" else cut
        notes.append(f"Working point {label}: response >= {response_cut:.9g}")
    files = tuple(format_document(model, method, notes) for method in methods)
    return Export(files, tuple(notes))


def _get_root_command() -> list[str]:
    if root := shutil.which("root"):
        return [root, "-l", "-b", "-n", "-q", "check.C"]
    if importlib.util.find_spec("ROOT"):
        return [sys.executable, "-c", "import ROOT; ROOT.gROOT.Macro('check.C')"]
    raise NoRuntimeError("ROOT")


def score_test_vectors(model: Model, files: Sequence[Path], path: Path) -> RuntimeScores:
    """Return TMVA::Reader's scores from `files` for the test vectors of `model`. `path` is unused."""
    command, directory, (x, scores) = _get_root_command(), files[0].parent, _get_reader_test_vectors(model)
    x.tofile(directory / "inputs")
    lines = [f"{model.task} {len(files)}", *get_reader_expressions(model)]
    (directory / "setup").write_text("\n".join(lines), encoding="utf-8")
    for fold, file in enumerate(files):
        file.rename(directory / f"fold{fold}.xml")
    (directory / "check.C").write_bytes(resources.files(__package__).joinpath("check.C").read_bytes())
    error = run_command(command, directory)
    if not (directory / "responses").exists():
        raise NoRuntimeError("a working ROOT with TMVA")
    if error:
        raise create_verification_error(error)
    responses = np.fromfile(directory / "responses").reshape(-1, len(model.branches))
    actual = logit_to_score(responses) if model.task == "binary" else responses
    return RuntimeScores("TMVA::Reader", actual, np.concatenate(scores))
