"""The XML structure that all weight files share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

import numpy as np

from hepmva.exports.base import create_unsupported_error
from hepmva.models.model import Model
from hepmva.models.synthetic_inputs import estimate_range
from hepmva.models.verification import get_test_vectors, get_variable_ranges
from hepmva.utils.arrays import Array, Floats, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.names import TARGET, make_identifier
from hepmva.utils.package import __version__

_ANALYSES = {"binary": "Classification", "multiclass": "Multiclass", "regression": "Regression"}
# TMVA selects its conventions by these version codes, which are those of its current format.
_RELEASES = {"TMVA Release": "4.2.1 [262657]", "ROOT Release": "6.24/00 [399360]"}


@dataclass(frozen=True)
class MethodWeights:
    """The parts of a weight file that are specific to its TMVA method."""

    method_type: str
    options: dict[str, str]
    weights: str
    """The <Weights> element."""
    predict_float32: Callable[[Matrix], Floats] | None = None
    """For a method that the Reader computes in float32, a function that emulates its raw outputs."""


def create_tmva_error(feature: str, remedy: str = "Export it to onnx or cpp instead.") -> InputError:
    """Return the error that a weight file cannot represent `feature`, followed by `remedy`."""
    return create_unsupported_error("a TMVA weight file", feature, remedy)


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def format_element(tag: str, content: Iterable[str] = (), /, **attributes: object) -> str:
    """Return the XML element `tag`, with the lines `content` and with `attributes`.

    Unprintable characters become spaces, because ROOT's parser does not support numeric entities.
    """
    quoted = {name: escape(_replace_unprintable(str(value)), {'"': "&quot;"}) for name, value in attributes.items()}
    start = "".join((tag, *(f' {name}="{value}"' for name, value in quoted.items())))
    body = "\n".join(content)
    if "<" in body:
        body = f"\n{body}\n"
    return f"<{start}>{body}</{tag}>" if body else f"<{start}/>"


def format_floats(values: Array) -> str:
    """Return `values` as text, with enough digits to restore each float32 exactly."""
    return " ".join(f"{value:.9g}" if value else "0" for value in values.astype(np.float32).tolist())


def get_reader_expressions(model: Model) -> list[str]:
    """Return the expressions of `model` without spaces, as TMVA::Reader compares them in AddVariable."""
    return [_replace_unprintable(variable.expr).replace(" ", "") for variable in model.input_spec.variables]


def _format_quantity(tag: str, expression: str, name: str, bounds: tuple[float, float], **index: int) -> str:
    names = {"Expression": expression, "Label": name, "Title": name, "Internal": make_identifier(name)}
    return format_element(tag, **index, **names, Unit="", Type="F", Min=f"{bounds[0]:.9g}", Max=f"{bounds[1]:.9g}")


def format_document(model: Model, method: MethodWeights, notes: Sequence[str]) -> bytes:
    """Return the weight file of `model` for the fold whose weights are `method`, with `notes` in its header."""
    metadata = {**_RELEASES, "Creator": f"hepmva {__version__}", "AnalysisType": _ANALYSES[model.task]}
    info = [*metadata.items(), *(("Note", note) for note in notes)]
    options = (format_element("Option", [value], name=name, modified="Yes") for name, value in method.options.items())
    variable_fields = zip(get_reader_expressions(model), model.variables, get_variable_ranges(model), strict=True)
    variables = [_format_quantity("Variable", *fields, VarIndex=index) for index, fields in enumerate(variable_fields)]
    is_regression = model.task == "regression"
    classes = ("Regression",) if is_regression else model.classes or ("Signal", "Background")
    class_elements = (format_element("Class", Name=name, Index=index) for index, name in enumerate(classes))
    target_range = estimate_range(get_test_vectors(model).scores)
    target = format_element(
        "Targets", [_format_quantity("Target", TARGET, TARGET, target_range, TargetIndex=0)], NTrgt=1
    )
    parts = [
        format_element("GeneralInfo", (format_element("Info", name=name, value=value) for name, value in info)),
        format_element("Options", options),
        format_element("Variables", variables, NVar=len(variables)),
        format_element("Spectators", NSpec=0),
        format_element("Classes", class_elements, NClass=len(classes)),
        *([target] if is_regression else []),
        format_element("Transformations", NTransformations=0),
        format_element("MVAPdfs"),
        method.weights,
    ]
    setup = format_element("MethodSetup", parts, Method=f"{method.method_type}::{make_identifier(model.name)}")
    return f'<?xml version="1.0"?>\n{setup}\n'.encode()
