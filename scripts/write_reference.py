"""Generate the option tables, the Python API page and the JSON schema in docs/.

Usage: python scripts/write_reference.py [OUTPUT_DIRECTORY]
"""

import inspect
import json
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

import hepmva
from hepmva import estimators
from hepmva.config import methods, samples, schema
from hepmva.data import structure_definitions
from hepmva.data.variables import Variable
from hepmva.estimators.base import Classifier, DensityClassifier, LearnerEstimator, Regressor
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.execution.cluster.options import ClusterOptions, TlsOptions
from hepmva.methods import LEARNERS
from hepmva.methods.base import Learner
from hepmva.methods.wrappers.category_options import Category
from hepmva.report import create_figure
from hepmva.tmva.booking import Booking
from hepmva.tuning.ranges import SearchRange, TuneOptions
from hepmva.utils.options import get_union_members

DOCS = Path(__file__).parents[1] / "docs"

OPTIONS_INTRODUCTION = """# Options

This page lists every key of a config, and [Writing a config](../guides/configs.md) shows them in use.
A method's options are also the keywords of its [estimator class](python-api.md#estimators).
An empty default means that the key is unset, or that its description gives the default.
`scripts/write_reference.py` generates this page.
"""

API_INTRODUCTION = """# Python API

[Using hepmva from Python](../guides/python.md) has examples. `scripts/write_reference.py` generates this page
from the docstrings, which `help()` shows too.
"""

ESTIMATORS_INTRODUCTION = """## Estimators

Import these classes from `hepmva.methods` or `hepmva.estimators`. Each takes the options of its method as
keywords, together with those of [every method](options.md#every-method), `seed` and `threads`.
"""

SECTIONS: dict[str, type[BaseModel]] = {
    "Top level": schema.Config,
    "A sample": samples.SampleOptions,
    "A sample's `friends`": samples.FriendOptions,
    "A sample's `sum_weights`": samples.SumWeightsOptions,
    "A sample's `reweight`": samples.ReweightOptions,
    "A variable or spectator": Variable,
    "A list under `objects`": structure_definitions.ListDefinition,
    "An image under `images`": structure_definitions.ImageDefinition,
    "An image's `x` or `y`": structure_definitions.ImageAxis,
    "`split`": schema.SplitOptions,
    "A working point": WorkingPointRequest,
    "`templates`": TemplateRequest,
    "`report`": schema.ReportOptions,
    "`tune`": TuneOptions,
    "A range under `tune`": SearchRange,
    "`cluster`": ClusterOptions,
    "A cluster's `tls`": TlsOptions,
    "An existing model": methods.ExistingModel,
    "An existing score": methods.ExistingScore,
    "A TMVA booking": Booking,
    "Every method": Learner,
    "A category": Category,
}


_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Raises):\n", re.MULTILINE)


def _format_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_yaml(value: object) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


def _format_option(name: str, field: FieldInfo) -> list[str]:
    if field.is_required():
        default = "required"
    elif field.default_factory or field.default in (None, "", (), {}):
        default = ""
    else:
        default = _format_yaml(field.default)
    members = get_union_members(field.annotation)
    choices = [f"`{choice}`" for kind in members if get_origin(kind) is Literal for choice in get_args(kind)]
    suffix = f" Choices: {', '.join(choices)}." if choices else ""
    return [f"`{field.alias or name}`", default, f"{field.description}{suffix}"]


def _format_option_section(title: str, fields: dict[str, FieldInfo]) -> str:
    rows = [_format_option(name, field) for name, field in fields.items()]
    body = _format_table(("Key", "Default", "Meaning"), rows) if rows else "It has no options of its own.\n"
    return f"## {title}\n\n{body}"


def _render_options() -> str:
    sections = [_format_option_section(title, model.model_fields) for title, model in SECTIONS.items()]
    for kind, learner in LEARNERS.items():
        fields = {name: field for name, field in learner.model_fields.items() if name not in Learner.model_fields}
        sections.append(_format_option_section(f"`{kind}`", fields))
    ranges = [(f"`{kind}`", _format_yaml(learner.tuning_ranges)) for kind, learner in LEARNERS.items()]
    sections.append("## Default ranges of `tune`\n\n" + _format_table(("Method", "Ranges"), ranges))
    return "\n".join([OPTIONS_INTRODUCTION, *sections])


def _format_docstring(documented: object) -> str:
    """Convert a Google-style docstring to Markdown."""
    description, *parts = _SECTION_HEADING.split(inspect.getdoc(documented) or "")
    blocks = [description.strip() + "\n"]
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if heading == "Returns":
            blocks.append(f"**Returns:** {' '.join(body.split())}\n")
            continue
        entries = (entry.split(":", 1) for entry in re.split(r"\n    (?=\S)", body.strip()))
        rows = [(f"`{name}`", " ".join(text.split())) for name, text in entries]
        blocks.append(_format_table(("Parameter" if heading == "Args" else heading, "Description"), rows))
    return "\n".join(blocks)


def _format_function(prefix: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    signature = inspect.Signature(
        [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    )
    name = f"{prefix}.{function.__name__}"
    call = name + signature.format(max_width=90)
    return f"### `{name}`\n\n```text\n{call}\n```\n\n{_format_docstring(function)}"


def _format_class(title: str, cls: type, method_names: Iterable[str] = ()) -> str:
    methods = [_format_function(cls.__name__, getattr(cls, name)) for name in method_names]
    return "\n".join([f"## {title}\n\n{_format_docstring(cls)}", *methods])


def _format_estimator(name: str) -> list[str]:
    estimator = getattr(estimators, name)
    kind = estimator.learner.model_fields["type"].default
    return [f"`{name}`", f"[`{kind}`](options.md#{kind})", estimator.__doc__.splitlines()[0]]


def _render_api() -> str:
    public = [getattr(hepmva, name) for name in hepmva.__all__]
    exceptions = [(f"`hepmva.{cls.__name__}`", cls.__doc__ or "") for cls in public if inspect.isclass(cls)]
    # The classes are public only as the return types of these two functions.
    results, model = (inspect.get_annotations(load)["return"] for load in (hepmva.load_results, hepmva.load))
    blocks = [
        API_INTRODUCTION,
        "## Functions\n",
        *(_format_function("hepmva", function) for function in public if inspect.isfunction(function)),
        _format_function("hepmva.report", create_figure),
        "## Errors and warnings\n\n" + _format_table(("Class", "Description"), exceptions),
        _format_class("Results", results, ("model", "working_points")),
        _format_class("Models", model, ("predict", "density", "log_density", "save")),
        ESTIMATORS_INTRODUCTION,
        _format_table(("Class", "Options", "Description"), map(_format_estimator, sorted(estimators.__all__))),
        _format_class("Every estimator", LearnerEstimator),
        _format_class("Classifiers", Classifier, ("fit", "predict_proba", "decision_function", "predict")),
        _format_class("Density classifiers", DensityClassifier, ("density", "log_density")),
        _format_class("Regressors", Regressor, ("fit", "predict")),
        _format_class("Reweighting", estimators.Reweighter, ("fit", "predict_weights", "save")),
    ]
    return "\n".join(blocks)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS
    (output_directory / "reference").mkdir(parents=True, exist_ok=True)
    for path, text in {
        "reference/options.md": _render_options(),
        "reference/python-api.md": _render_api(),
        "config.schema.json": json.dumps(schema.build_json_schema(), indent=1) + "\n",
    }.items():
        (output_directory / path).write_text(text, encoding="utf-8")
