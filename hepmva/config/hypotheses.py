"""The signal hypotheses of a config."""

from collections.abc import Iterator

from hepmva.config.auxiliary_columns import list_learner_variants
from hepmva.config.schema import Config
from hepmva.data.extra_inputs import HYPOTHESIS_INPUT
from hepmva.utils.hypotheses import Hypothesis, append_hypothesis, get_input_name, list_distinct_hypotheses
from hepmva.utils.names import make_identifier
from hepmva.utils.options import KeyPath


def list_hypotheses(config: Config) -> list[Hypothesis]:
    """Return the distinct hypotheses of the samples of `config`."""
    return list_distinct_hypotheses(sample.hypothesis for sample in config.samples.values())


def list_trained_hypotheses(config: Config) -> list[Hypothesis]:
    """Return the hypotheses of the training samples of `config`. The first is that of the headline results."""
    return list_distinct_hypotheses(sample.hypothesis for sample in config.samples.values() if sample.train)


def is_parameterised(config: Config, method: str) -> bool:
    """Return whether the model that `config` trains for `method` has the hypothesis as an input."""
    return method in config.learners and any(
        HYPOTHESIS_INPUT in learner.get_extra_inputs() for learner in list_learner_variants(config, method)
    )


def get_parameter_ranges(config: Config) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum of each parameter in the training samples of `config`."""
    trained = list_trained_hypotheses(config)
    values = {name: [item[name] for item in trained if name in item] for item in trained[:1] for name in item}
    return {name: (min(items), max(items)) for name, items in values.items()}


def find_hypothesis_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each invalid use of `hypothesis` or `parameterised` in `config`."""
    hypotheses, first_readers = list_hypotheses(config), dict[object, Hypothesis | None]()
    for name, sample in config.samples.items() if hypotheses else ():
        is_signal = config.task == "binary" and sample.sample_class == "signal"
        if sample.hypothesis and not is_signal:
            yield (
                ("samples", name, "hypothesis"),
                "only a signal sample of a binary classification can have a hypothesis. Remove it.",
            )
        elif is_signal and (sample.hypothesis or {}).keys() != hypotheses[0].keys():
            yield (
                ("samples", name),
                f"every signal sample needs a 'hypothesis' with the same parameters: {', '.join(hypotheses[0])}. "
                "To add a sample to several hypotheses, list it once for each.",
            )
        elif is_signal and config.best_candidate and isinstance(sample.files, tuple):
            other = first_readers.setdefault((sample.files, sample.tree, sample.cut), sample.hypothesis)
            if other != sample.hypothesis:
                yield (
                    ("samples", name),
                    "another hypothesis has the same events, and their rows would compete for 'best_candidate'. "
                    "Remove that key, or train these hypotheses in separate runs.",
                )
    declared = {item.branch for item in (*config.variables, *config.spectators)} | {
        *map(make_identifier, config.methods)
    }
    for method in config.learners:
        if not is_parameterised(config, method):
            continue
        if (count := len(list_trained_hypotheses(config))) < 2:
            yield (
                ("methods", method),
                f"'parameterised' needs training samples of 2 or more hypotheses, and there are {count}. "
                "Give each signal sample one, as in 'hypothesis: {mass: 300}'.",
            )
        reserved = {*map(get_input_name, get_parameter_ranges(config))}
        for name in sorted(declared & (reserved | {append_hypothesis(method, item) for item in hypotheses})):
            yield ("methods", method), f"it needs the name '{name}', which is already in use. Rename the other."
