"""Recognising, by name and by content, the branches that `hepmva init` must not train on."""

import re
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from hepmva.utils.arrays import Array, count_true

WEIGHT_ROLE = "a weight"
_EVENT_NUMBER_ROLE = "an event number"
_TRUTH_ROLE = "generator truth, which data lacks"

_MIN_ROWS = 100
_NUMBER = r"(id|n|no|nr|num|number)"
_EVENT_ID = rf"(\w )?(event|evt)|(.* )?(event|evt|ev) ?{_NUMBER}"

# Each pattern is searched for in a name's words, in lower case and without digits: `fFlagMc2` is "f flag mc".
_WORD_PATTERNS = {
    WEIGHT_ROLE: r"""
        weight | wgt | wght | ^wt$ | \bx\ ?sec | cross\ ?section | \bnorm$ | scale\ ?factor
        | \b(s\ ?w|sf|splot|k\ ?fac(tor)?|filt(er)?\ ?eff\w*)\b
    """,
    "a label": r"""
        ^(f\ )?(label|class(\ ?id)?|type|target|truth|sig(nal)?|bkg|background|cand\ type|process(\ id)?)$
        | \bis\ ?(not\ |primary\ |extended\ )?(sig(nal)?|bkg|background|data|continuum)\b
    """,
    _TRUTH_ROLE: r"""
        truth | \b(true|lhe|htxs|n?gen(?!eral|eric)|ismc|bkgcat)
        | \bmc(pt|eta|phi|p[xyz]?|e|id|(pdg|match|label|flag|mother|error)\w*)?\b
        | (jet|parton|hadron|^)\ ?flav | \bpdg\ ?code | ^pileup\b | \bsim\b | \bbkg\ cat
        | \bis\ (misidentified|clone\ track|wrong\ charge|physical\ primary|candidate\ swapped|pu)\b
    """,
    _EVENT_NUMBER_ROLE: rf"""
        ^({_EVENT_ID.replace(" ", "[ ]")})$
        | ^(\w\ )?(run|lumi(nosity)?|ls|entry|index|dsid|experiment|production|n?\ ?candidates?)$ | ^id$
        | \b(run|lumi|exp|entry|channel|collision|sample|dataset)\ ?{_NUMBER}$ | \blumi(nosity)?\ ?(block|sec)
        | \b(bc\ ?(id|type)|bunch\ ?crossing|global\ bc|gps\ ?time|time\ ?stamp|unique\ id|orbit)\b
        | tck$ | ^f\ index\b | ^(tot\ candidates|event\ in\ sequence|event\ type)$ | \bmdst\ index$
    """,
}
# Delphes keeps the generator's record in Event and Particle, and truth in members of other objects.
_DELPHES_TRUTH = r"^(Event(LHEF)?|Particle)(\.|_size$)|\.((Tau)?Flavor\w*|PID|IsRecoPU|fBits)$"


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def is_event_id_name(name: str) -> bool:
    """Return whether `name` is a conventional name of the event number.

    >>> [is_event_id_name(name) for name in ("Event.Number", "__event__", "evtNum", "nEvents")]
    [True, True, True, False]
    """
    return bool(re.fullmatch(_EVENT_ID, _split_words(name)))


def get_role_by_name(name: str) -> str | None:
    """Return the role that naming conventions assign to the branch `name`, or None for a measurement."""
    if name.lower() == "w":
        return WEIGHT_ROLE
    words = _split_words(name)
    for role, pattern in _WORD_PATTERNS.items():
        if re.search(pattern, words, re.VERBOSE):
            return role
    return _TRUTH_ROLE if re.search(_DELPHES_TRUTH, name) else None


def is_counter(values: Array) -> bool:
    """Return whether `values` are integers that count or identify entries, unlike a measurement."""
    if len(values) < _MIN_ROWS or values.dtype == bool or not np.array_equal(values, np.round(values)):
        return False
    numbers, distinct_count = values.astype(np.float64), len(np.unique(values))
    steps = np.diff(numbers)
    is_increasing = count_true(steps > 0) > max(len(values) / 20, 10 * count_true(steps < 0))
    # A measurement with this range would repeat about 10 values or more.
    is_unique = distinct_count == len(values) and np.ptp(numbers) < len(values) ** 2 / 20
    is_large = values.dtype.kind in "iu" and np.median(numbers) > 1e7 and distinct_count > len(values) / 10
    return bool(is_increasing or is_unique or is_large)


def find_sweights(columns: Mapping[str, Array]) -> set[str]:
    """Return the names of sWeights, which are sometimes negative and sum to 1 in each entry.

    Args:
        columns: The first values of a file's branches.

    Returns:
        Each pair of such columns, and the likelihood `L_x` that RooStats saves beside an sWeight `x_sw`.
    """
    signed = {
        name: values[:_MIN_ROWS]
        for name, values in columns.items()
        if values.dtype.kind == "f" and (values < 0).any() and (values > 0.5).any()
    }
    pairs = (
        (first, second)
        for first, second in combinations(signed, 2)
        if abs(signed[first][0] + signed[second][0] - 1) < 0.02
        and np.allclose(signed[first] + signed[second], 1, atol=0.02)
    )
    likelihoods = {name for name in columns if name.startswith("L_") and f"{name[2:]}_sw" in columns}
    return likelihoods.union(*pairs)
