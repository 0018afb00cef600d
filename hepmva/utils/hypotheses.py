"""Signal hypotheses, such as {"mass": 300}, and their names in outputs."""

from collections.abc import Iterable, Mapping

from hepmva.utils.names import make_identifier

type Hypothesis = Mapping[str, float]
"""The value of each parameter, by name."""


def format_hypothesis(hypothesis: Hypothesis) -> str:
    """Return `hypothesis` as text, with its parameters in alphabetical order.

    >>> format_hypothesis({"width": 0.5, "mass": 300.0})
    'mass=300, width=0.5'
    """
    return ", ".join(f"{name}={value + 0.0:.12g}" for name, value in sorted(hypothesis.items()))


def append_hypothesis(name: str, hypothesis: Hypothesis) -> str:
    """Return the name of a branch or a file of the method `name` at `hypothesis`.

    >>> append_hypothesis("mlp", {"mass": 300.0, "kappa": -0.5})
    'mlp_kappa_m0p5_mass_300'
    """
    return make_identifier(f"{name}_{format_hypothesis(hypothesis).replace('.', 'p').replace('-', 'm')}")


def get_input_name(parameter: str) -> str:
    """Return the name of the model input that holds `parameter`, which must differ from a branch such as `mass`."""
    return f"hypothesis_{parameter}"


def list_distinct_hypotheses(hypotheses: Iterable[Hypothesis | None]) -> list[Hypothesis]:
    """Return `hypotheses` in order, without None and without duplicates."""
    return list({format_hypothesis(hypothesis): hypothesis for hypothesis in hypotheses if hypothesis}.values())
