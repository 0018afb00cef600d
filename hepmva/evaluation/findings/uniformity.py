"""Findings about methods that have `uniform_in`."""

from collections.abc import Collection, Iterator

from hepmva.evaluation.findings.wording import format_names
from hepmva.evaluation.records import Finding, Results

_MAX_FLOOR_RATIO = 2.5
_MIN_NONUNIFORMITY = 0.1


def check_uniformity(results: Results) -> Iterator[Finding]:
    """Yield a warning for each method in `results` whose efficiency is not as uniform as `uniform_in` requests."""
    for name, method in results.methods.items():
        for dependence in method.uniformity.get_protected() if method.uniformity else ():
            if dependence.nonuniformity > max(_MAX_FLOOR_RATIO * dependence.floor, _MIN_NONUNIFORMITY):
                yield Finding(
                    severity="warning",
                    topic="nonuniformity",
                    subjects=(name, *dependence.spectators),
                    message=(
                        f"The {dependence.class_name} efficiency of '{name}' depends on "
                        f"{format_names(dependence.spectators)} despite uniform_in: its nonuniformity is "
                        f"{dependence.nonuniformity:.2f}, and the statistical floor is {dependence.floor:.2f}. "
                        "uniformity: quantile is the more uniform kind. It needs enough training events, weighted "
                        "like the test events, and a score with many distinct values."
                    ),
                )
                break


def suggest_uniformity(results: Results, spectator: str, sculpting_methods: Collection[str]) -> str:
    """Return the sentence with the remedy for the sculpting of `spectator` by `sculpting_methods` in `results`."""
    option = f"uniform_in: {{{spectator}: background}}"
    pretrained = [name for name in sculpting_methods if results.methods[name].pretrained]
    if len(pretrained) == len(sculpting_methods):
        remedy = f"train a new method with {option}, since a method under model or score is not retrained."
    elif pretrained:
        remedy = f"add {option} to the method's options, or train a new method to replace {format_names(pretrained)}."
    else:
        remedy = f"add {option} to the method's options."
    uniform_methods = [
        name
        for name, method in results.methods.items()
        if method.uniformity
        and method.uniformity.uniform_in.get(spectator) == "background"
        and not any(entry.sculpted and entry.spectator == spectator for entry in method.sculpting)
    ]
    if uniform_methods:
        return f"No sculpting was found for {format_names(uniform_methods)}. To remove it from another method, {remedy}"
    return f"To remove the sculpting, {remedy}"
