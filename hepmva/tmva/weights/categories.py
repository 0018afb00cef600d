"""TMVA's Category method, which has a separate method for the events that pass each of several cuts."""

import numpy as np

from hepmva.predictors.base import Chain, Predictor
from hepmva.predictors.responses import Router
from hepmva.predictors.transforms import Polynomial
from hepmva.tmva.weights.document import get_attribute, make_malformed_error, make_unsupported_error, read_integer
from hepmva.tmva.weights.header import DeclaredVariable, Header
from hepmva.tmva.weights.methods import read_method
from hepmva.tmva.weights.transforms import get_first_transform_columns, wrap_with_transforms
from hepmva.utils.errors import prefix_errors, warn


def _get_reader_columns(category: Header, training_columns: list[int]) -> list[int]:
    """Return the columns that TMVA::Reader passes to a category that was trained on `training_columns`."""
    # ROOT ignores the category's variable selection in a tree's cuts and for variables that its first transform
    # does not select. Those receive the variable at the same index in the full list.
    transformed_columns = get_first_transform_columns(category)
    if category.task == "multiclass" or (transformed_columns is None and category.method != "BDT"):
        return training_columns
    reader_columns = [
        column if position in (transformed_columns or ()) else position
        for position, column in enumerate(training_columns)
    ]
    if (
        reader_columns != training_columns
        and transformed_columns is None
        and category.get_flag("DoPreselection", False)
    ):
        raise make_unsupported_error("DoPreselection on a category's own choice of variables")
    return reader_columns


def _find_columns(category: Header, labels: list[str]) -> list[int]:
    for variable in category.variables:
        if variable.label not in labels:
            raise make_unsupported_error(f"an input such as '{variable.label}', which is not among the variables,")
    training_columns = [labels.index(variable.label) for variable in category.variables]
    if len(set(training_columns)) < len(training_columns):
        raise make_unsupported_error("a variable that is listed twice")
    reader_columns = _get_reader_columns(category, training_columns)
    if reader_columns != training_columns:
        expected, actual = (
            ", ".join(labels[column] for column in columns) for columns in (training_columns, reader_columns)
        )
        message = (
            f"the category '{category.title}' was trained on {expected}, but through a fault in ROOT, TMVA::Reader "
            f"gives it {actual}. hepmva gives the Reader's response, which is not the trained one. Train the "
            "category again with a VarTransform that starts with N, which avoids the fault."
        )
        warn(message)
    return reader_columns


def read_categories(header: Header) -> tuple[Predictor, tuple[DeclaredVariable, ...]]:
    """Return the predictor of the Category method `header`, and its inputs: the variables, then the cuts."""
    nodes = header.weights.findall("SubMethod")
    if not nodes or len(nodes) != read_integer(header.weights, "NSubMethods"):
        raise make_malformed_error("it does not hold all its categories")
    inputs, predictors = list(header.variables), []
    for position, node in enumerate(nodes, 1):
        name = f"{header.title}_cat{position}"  # As TMVA names the spectator that holds the cut.
        inputs.append(DeclaredVariable(get_attribute(node, "Cut").strip() or "1", name, name, ""))
    for category in map(Header.from_element, nodes):
        with prefix_errors(f"the category '{category.title}'"):
            if (category.task, category.output_count) != (header.task, header.output_count):
                raise make_malformed_error("its outputs are not those of the Category method")
            columns = _find_columns(category, [variable.label for variable in header.variables])
            predictors.append(Chain((Polynomial(len(inputs), np.array(columns)[:, None]),), read_method(category)))
    router = Router(tuple(predictors), 0.0 if header.task == "binary" else None)
    return wrap_with_transforms(header, router), tuple(inputs)
