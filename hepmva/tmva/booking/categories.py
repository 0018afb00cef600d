"""TMVA's Category booking, which becomes the option `categories` of a booking of its methods."""

from collections.abc import Mapping
from typing import Any

from hepmva.utils.options import as_list, normalise_key

_USAGE = (
    "a Category booking needs an entry for each AddMethod call, as in "
    '\'categories: {central: {cut: abs(eta) <= 1.3, variables: "a:b", tmva: Fisher, options: "!H"}}\'.'
)


def _normalise_keys(options: Mapping[Any, Any]) -> dict[str, Any]:
    return {normalise_key(key): value for key, value in options.items()}


def expand_category_booking(booking: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the Category `booking` as a booking of its first method, with a booking in each category."""
    values = _normalise_keys(booking)
    entries = values.get("categories")
    if not (entries and isinstance(entries, Mapping) and all(isinstance(item, Mapping) for item in entries.values())):
        raise ValueError(_USAGE)
    # The Category's own options, such as VarTransform, apply to each method unless it sets them too.
    common_options, categories = as_list(values.pop("options", None)), {}
    for name, entry in entries.items():
        category = _normalise_keys(entry)
        if "tmva" not in category:
            raise ValueError(f"the category '{name}' has no 'tmva': {_USAGE}")
        if isinstance(category.get("variables"), str):
            # A double colon is part of an expression, as in TMath::Abs(x).
            names = category["variables"].replace("::", "\0").split(":")
            category["variables"] = [text.replace("\0", "::") for text in names if text.strip()]
        options = ":".join(str(text) for text in (*common_options, *as_list(category.get("options"))) if text)
        categories[name] = category | {"options": options}
    return values | {"tmva": next(iter(categories.values()))["tmva"], "categories": categories}
