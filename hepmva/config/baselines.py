"""The baseline of a method: the same method without an option whose cost the report shows."""

from typing import Any

from hepmva.config.schema import Config
from hepmva.methods.base import Learner
from hepmva.utils.options import validate_options

BASELINE_OPTIONS = {"uniform_in": ("uniformity", "uniformity_strength"), "train_on_systematics": ()}
"""Each option that is compared with a baseline, and the options that are valid only together with it."""


def remove_option(learner: Learner, option: str) -> Learner:
    """Return `learner` with the default of `option`, a key of `BASELINE_OPTIONS`, and of those that depend on it."""

    def filter_options(options: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key not in (option, *BASELINE_OPTIONS[option])}

    options = filter_options(learner.model_dump(mode="json"))
    for category in (options["categories"] or {}).values():
        category["overrides"] = filter_options(category["overrides"])
    return validate_options(type(learner), options, learner.type)


def find_baseline_method(config: Config, method: str, option: str) -> str | None:
    """Return the name of a method of `config` that equals `method` without `option` in every fold, if there is one."""
    folds = range(config.split.folds or 1)
    expected = [remove_option(config.get_learner(method, fold), option).model_dump() for fold in folds]
    matches = (
        name for name in config.learners if [config.get_learner(name, fold).model_dump() for fold in folds] == expected
    )
    return next(matches, None)


def list_missing_baselines(config: Config) -> list[tuple[str, str]]:
    """Return each method of `config` and each of its options for which `find_baseline_method` has no result."""
    return [
        (method, option)
        for option in BASELINE_OPTIONS
        for method, learner in config.learners.items()
        if getattr(learner, option) and not find_baseline_method(config, method, option)
    ]
