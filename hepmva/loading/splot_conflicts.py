"""The checks of a sample's `splot` against its other expressions, which read no events."""

from collections.abc import Iterator, Mapping

import numpy as np

from hepmva.config.extra_inputs import resolve_extra_inputs
from hepmva.config.schema import Config
from hepmva.data.rows import RowReader
from hepmva.evaluation.splot.options import MASS, SWEIGHT_NAMES, SplotOptions
from hepmva.expressions import Formula
from hepmva.io import Source
from hepmva.loading.blinded_source import BlindedSource
from hepmva.models.blinding import is_in_window
from hepmva.utils.errors import InputError
from hepmva.utils.options import KeyPath

_WEIGHT_KEYS = ("weight", "train_weight")
_SCAN_POINTS = 20_001


def _may_overlap_window(config: Config, options: SplotOptions, source: Source) -> bool:
    """Return whether `blind` can hide any part of the fit range, whatever the values of other branches."""
    reader = RowReader(source, config.define | {MASS: options.variable})
    mass, blind = reader.try_compile(MASS), reader.try_compile(str(config.blind))
    if not (mass and blind and mass.columns & blind.columns):
        return False
    low, high = options.range
    scan = f"{low!r} + Entry$ * {(high - low) / (_SCAN_POINTS - 1)!r}"
    reader = RowReader(source, config.define, variations={options.variable: scan})
    try:
        blind = reader.compile(str(config.blind))
        missing = dict.fromkeys(blind.columns, np.full(_SCAN_POINTS, np.nan))
        # The end points may touch the window.
        return bool(is_in_window(reader.make_chunk(missing, range(_SCAN_POINTS)), blind)[1:-1].any())
    except InputError:
        return True


def _list_category_cuts(config: Config) -> list[KeyPath]:
    """Return the key path of each category's cut, as in `collect_extra_inputs`."""
    return [
        ("methods", method, names[0])
        for method in config.learners
        for request, names in resolve_extra_inputs(config, method).column_names.items()
        if request.kind == "cut"
    ]


def find_splot_conflicts(
    config: Config, name: str, source: Source, formulas: Mapping[KeyPath, Formula]
) -> Iterator[tuple[KeyPath, str]]:
    """Find the keys that conflict with a sample's `splot`.

    Args:
        config: The config.
        name: The sample's name.
        source: One of its inputs.
        formulas: Its compiled expressions, by config key.

    Yields:
        The path of each key, and a message.
    """
    sample, path = config.samples[name], ("samples", name, "splot")
    if not sample.splot:
        return
    users = [key for key, formula in formulas.items() if formula.definitions & {*SWEIGHT_NAMES}]
    for key in users:
        if key[-1] not in _WEIGHT_KEYS and key[0] not in ("spectators", "systematics"):
            yield key, "sWeights are known only after the selection, and only weights and spectators may use them."
    for defined_name in config.define.keys() & {MASS, *SWEIGHT_NAMES}:
        yield ("define", defined_name), f"the 'splot' of sample '{name}' defines this name. Rename the definition."
    # A weight that did not compile has its own error.
    weights = [("samples", name, key) for key in _WEIGHT_KEYS if getattr(sample, key)]
    if all(key in formulas and key not in users for key in weights):
        yield path, "no weight uses this fit. Add 'weight: sweight_signal' or 'weight: sweight_background'."
    region, in_range = formulas.get(("signal_region",)), formulas.get(path)
    if region and in_range and in_range.columns <= region.columns and ("samples", name, "weight") in users:
        yield (
            ("signal_region",),
            f"the sWeights of sample '{name}' are valid only in sums over the whole fit range, so its yield in a "
            f"window comes from the fitted shape. Write the window in terms of '{sample.splot.variable}' alone, join "
            "other conditions to it with &&, and use only one of the two sWeights in 'weight'.",
        )
    if in_range and sample.sample_class != "data":
        for key in _list_category_cuts(config):
            if key in formulas and in_range.columns <= formulas[key].columns:
                yield (
                    (*key[:2], "categories"),
                    f"a category's cut uses '{sample.splot.variable}', but the sWeights of sample '{name}' are valid "
                    "only in sums over its whole fit range. Define the categories by other variables.",
                )
    if isinstance(source, BlindedSource) and _may_overlap_window(config, sample.splot, source):
        yield (
            (*path, "range"),
            f"the fit range may overlap the blinded window '{config.blind}', and sWeights need all events in the "
            "range. Fit a control channel or a range outside the window, or remove 'blind'. If the range is "
            f"outside, write 'blind' in terms of the fitted variable, '{sample.splot.variable}'.",
        )
