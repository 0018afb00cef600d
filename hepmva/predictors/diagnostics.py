"""Records in which a fit describes itself for the report."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable part of results.json."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class LossHistory(Record):
    """The mean weighted loss during training."""

    unit: str
    """The unit of a step: "trees" or "epochs"."""
    steps: tuple[int, ...]
    train: tuple[float, ...]
    validation: tuple[float, ...]
    """Empty if the fit had no validation set."""
    kept: int
    """The step whose model is retained."""


class Marginal(Record):
    """Each class's fitted density of one variable. Both are constant between neighbouring edges."""

    edges: tuple[float, ...]
    background: tuple[float, ...]
    signal: tuple[float, ...]


class Coefficients(Record):
    """A linear method's raw output: the intercept plus the sum of each term times its coefficient."""

    output: str
    """The class that it is for, or empty where there is one output."""
    intercept: float
    terms: tuple[str, ...]
    values: tuple[float, ...]
    standardised: tuple[float, ...]
    """Each value times its term's standard deviation, so that sizes can be compared."""


class CutString(Record):
    """Rectangular cuts that select exactly the events with `score >= score_cut`."""

    score_cut: float
    text: str


class TreeNode(Record):
    """A node of a single tree. The root comes first."""

    share: float
    """The node's fraction of the training weight."""
    value: str
    """Its prediction, as short text."""
    purity: float | None = None
    """Its signal fraction, for binary classification."""
    question: str = ""
    """The split condition, such as "pt < 30 or missing". Empty for a leaf or a truncated node."""
    yes: int | None = None
    no: int | None = None
    hidden_leaves: int = 0
    """The number of leaves below a truncated node."""


class Diagnostics(Record):
    """Method-specific information on one fit."""

    history: LossHistory | None = None
    marginals: tuple[Marginal, ...] = ()
    """One for each input variable, or none."""
    notes: tuple[str, ...] = ()
    """Sentences on choices that the fit made, such as a bandwidth."""
    against_overtraining: str = ""
    """A sentence on the options to change if this method loses performance by overtraining."""
    coefficients: tuple[Coefficients, ...] = ()
    cut_strings: tuple[CutString, ...] = ()
    """From loose to tight."""
    tree: tuple[TreeNode, ...] = ()
    uniformity_strength: float | None = None
    """The strength of `uniformity: penalty`, whether configured or found."""
