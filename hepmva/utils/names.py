"""Names of branches, trees and files that hepmva writes."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

BOOKKEEPING_BRANCHES = (
    "entry",
    "object_index",
    "file_index",
    "event_id",
    "event_key",
    "weight",
    "eval_weight",
    "is_test",
    "is_train",
    "fold",
)
"""The branches of scores.root that are neither variables nor scores."""

TARGET = "target"
PASSES_CUT = "passes_cut"
REGION_FACTOR = "signal_region_factor"
SIDEBAND_VARIABLE = "sideband_variable"
CANDIDATE_RANK = "candidate_rank"
BEST_CANDIDATE = "is_best_candidate"
BY_SCORE = "score"
"""The value of `best_candidate` with which each method ranks the candidates by its own score."""
REWEIGHT_FACTOR = "reweight_factor"

NAMING_VERSION = 2
"""Stored with models and results, so that they keep their names. Version 1 dropped non-ASCII characters."""

_MAX_NAME_LENGTH = 120
_DIGEST_LENGTH = 8
_SYMBOLS = {"\N{MICRO SIGN}": "mu", "⁺": "plus", "⁻": "minus"}


def _transliterate_character(character: str) -> str:
    """Return a Greek letter's name, a superscript or subscript digit's value, or else the code point."""
    name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].capitalize()
    if name.startswith(("SUPERSCRIPT", "SUBSCRIPT")) and character.isdigit():
        return f"{'_' if name.startswith('SUB') else ''}{unicodedata.digit(character)}"
    return _SYMBOLS.get(character, f"u{ord(character):04x}")


def make_identifier(name: str, version: int = NAMING_VERSION) -> str:
    """Convert a name to an ASCII one that ROOT, C++ and any file system accept.

    >>> [make_identifier(name) for name in ("jet1_b-tag", "Sum$(Jet_pt)", "Jet_pt[0]", "2l", "_x")]
    ['jet1_b_tag', 'Sum_Jet_pt', 'Jet_pt_0', '_2l', '_x']
    >>> [make_identifier(name) for name in ("m_ττ", "Δφ", "χ²", "Λ→pπ⁻")]
    ['m_tautau', 'Deltaphi', 'chi2', 'Lambdau2192ppiminus']

    Args:
        name: Any text.
        version: The naming version of the model or results that the name belongs to.

    Returns:
        A name of letters, digits and underscores.
    """
    text = name
    if version > 1:
        composed = unicodedata.normalize("NFC", name)
        text = "".join(
            character if character.isascii() else _transliterate_character(character) for character in composed
        )
    joined = "_".join(re.findall(r"\w+", text, re.ASCII))
    if text != name and len(joined) > _MAX_NAME_LENGTH:
        # Transliteration lengthens a name, so truncation alone could merge short ones.
        digest = hashlib.sha256(joined.encode()).hexdigest()[:_DIGEST_LENGTH]
        joined = joined[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1] + digest
    joined = joined[:_MAX_NAME_LENGTH]
    return joined if re.match(r"[A-Za-z_]", joined) else f"_{joined}"


def get_best_candidate_branch(method: str) -> str:
    """Name the branch that flags the candidate with the highest score of `method` in each event."""
    return f"{make_identifier(method)}_{BEST_CANDIDATE}"


def get_score_branches(method: str, classes: Sequence[str] = (), version: int = NAMING_VERSION) -> list[str]:
    """Name the branches that hold a method's scores.

    Args:
        method: The method's name.
        classes: The class names of a multiclass task, otherwise empty.
        version: As in `make_identifier`.

    Returns:
        One name per class, or a single name.

    >>> get_score_branches("my bdt"), get_score_branches("bdt", ["ttH", "tt+bb"])
    (['my_bdt'], ['bdt_ttH', 'bdt_tt_bb'])
    """
    return [make_identifier(f"{method}_{name}", version) for name in classes] or [make_identifier(method, version)]
