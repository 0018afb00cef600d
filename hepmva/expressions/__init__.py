"""ROOT's TTreeFormula language, evaluated on whole arrays.

A `Namespace` compiles a text to a `Formula`, and an `EventBatch` evaluates it to `Values`.

>>> import awkward as ak
>>> formula = Namespace(["pt"], {"hard": "pt[pt > 25]"}).compile("Sum$(hard)")
>>> batch = EventBatch({"pt": ak.Array([[50, 30], [], [20]])}, first_entry=0, size=3, total_entries=3)
>>> batch.evaluate_per_event(formula).to_floats().tolist()
[80.0, 0.0, 0.0]
"""

from hepmva.expressions.evaluator import EventBatch
from hepmva.expressions.formula import Formula
from hepmva.expressions.namespace import Namespace
from hepmva.expressions.syntax import split_name
from hepmva.expressions.values import Values

__all__ = ["EventBatch", "Formula", "Namespace", "Values", "split_name"]
