"""The expressions and consistency checks of `signal_region`, `extrapolate`, `yield` and `best_candidate`."""

from collections.abc import Iterator

from hepmva.config.samples import SampleOptions
from hepmva.config.schema import Config
from hepmva.evaluation.splot.options import SWEIGHT_NAMES
from hepmva.expressions.projection import project_cut
from hepmva.utils.options import KeyPath
from hepmva.utils.tasks import TASK_DESCRIPTIONS


def list_used_sweights(config: Config, sample: SampleOptions) -> list[str]:
    """Return the names of the sWeights that the `weight` of `sample` uses, with the definitions of `config`."""
    names = SWEIGHT_NAMES if sample.splot else ()
    return [name for name in names if project_cut(sample.weight or "1", name, config.define).uses_variable]


def get_region_cut(config: Config, sample: SampleOptions) -> str | None:
    """Return the signal region of `config` for `sample`, without the window if a fit gives the yield in it."""
    if config.signal_region and sample.splot and len(list_used_sweights(config, sample)) == 1:
        terms = project_cut(config.signal_region, sample.splot.variable, config.define).terms
        return " && ".join(term.text for term in terms if not term.is_exact) or "1"
    if not (config.signal_region and sample.extrapolate):
        return config.signal_region
    terms = project_cut(config.signal_region, sample.extrapolate.variable, config.define).terms
    return " && ".join(term.text for term in terms if not term.uses_variable) or "1"


def _find_extrapolation_problem(config: Config, sample: SampleOptions, variable: str) -> str | None:
    if sample.sample_class != "background":
        return "only a sample of class background can be extrapolated. Remove this key, or change 'class'."
    if sample.splot:
        return "the mass fit of 'splot' already gives the yield in the signal region. Remove this key."
    if not config.signal_region:
        return f"there is no region to extrapolate to. Add a line such as 'signal_region: abs({variable} - 5280) < 40'."
    region = project_cut(config.signal_region, variable, config.define)
    if not region.uses_variable:
        return f"'signal_region' does not depend on '{variable}'. Write its window in terms of that expression."
    if mixed := [term.text for term in region.terms if term.uses_variable and not term.is_exact]:
        return (
            f"the condition {mixed[0]} of 'signal_region' combines '{variable}' with other branches. "
            "Use a fixed window, and join any other conditions to it with &&."
        )
    return None


def find_region_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each inconsistent use of the keys of this module in `config`."""
    for key in ("signal_region", "best_candidate"):
        if getattr(config, key) and config.task != "binary":
            yield (key,), f"this is not supported for {TASK_DESCRIPTIONS[config.task]}. Remove it."
    if config.best_candidate and not (config.split.event_id or config.per_object):
        yield (
            ("best_candidate",),
            "the candidates of an event cannot be identified. Name the event number, as in "
            "'split: {event_id: eventNumber}', or set 'per_object' if an entry holds a list of candidates.",
        )
    for name, sample in config.samples.items():
        if sample.extrapolate and (problem := _find_extrapolation_problem(config, sample, sample.extrapolate.variable)):
            yield ("samples", name, "extrapolate"), problem
        if sample.expected_yield and sample.sample_class == "data":
            yield ("samples", name, "yield"), "a sample of class data is not normalised. Remove this key."
        elif sample.expected_yield and (sample.cross_section or sample.sum_weights or sample.scale != 1):
            yield (
                ("samples", name, "yield"),
                "this would override 'scale', 'cross_section' and 'sum_weights'. Keep one normalisation.",
            )
