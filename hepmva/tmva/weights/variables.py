"""The input specification of an imported model."""

import re
from collections import Counter
from collections.abc import Sequence

from hepmva.data.variables import Variable
from hepmva.models.input_spec import InputSpec, PrecomputedColumns
from hepmva.tmva.weights.header import DeclaredVariable


def _build_variable(quantity: DeclaredVariable) -> Variable:
    # AddVariablesArray gives all elements one expression, and tells them apart only by their internal names.
    element = re.search(r"\[\d+\]$", quantity.internal)
    index = element[0] if element and not quantity.expression.endswith("]") else ""
    return Variable.model_validate({"expr": quantity.expression + index, "name": quantity.label + index})


def build_input_spec(quantities: Sequence[DeclaredVariable]) -> InputSpec:
    """Return the specification that computes `quantities`, or reads them from precomputed columns."""
    variables = tuple(map(_build_variable, quantities))
    # Internal names lose their punctuation, and titles are free text, so neither need be unique.
    name_counts = Counter(
        name for quantity in quantities for name in {quantity.label, quantity.internal, quantity.title}
    )
    precomputed = []
    for quantity, variable in zip(quantities, variables, strict=True):
        names = [variable.name, *([quantity.internal] if name_counts[quantity.internal] == 1 else [])]
        # The title of log(pt) may be "pt", so a title is used as a column name only if the expression is a branch.
        has_title = name_counts[quantity.title] == 1 and re.fullmatch(r"[\w.]+", variable.expr)
        precomputed.append(
            PrecomputedColumns(names=tuple(dict.fromkeys(names)), title=quantity.title if has_title else None)
        )
    return InputSpec(variables=variables, root_arithmetic=True, ready=tuple(precomputed))
