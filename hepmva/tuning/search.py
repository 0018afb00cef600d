"""One search with Optuna.

The sampler is seeded and receives only the trials' metrics. A search therefore resumes by running again with the
finished trials cached, and gives the same result as an uninterrupted one.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hepmva.predictors.diagnostics import Record
from hepmva.tuning.ranges import SearchRange
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress


class Trial(Record):
    """The result of cross-validating one set of options."""

    options: dict[str, Any]
    """The options that differ from the config."""
    figure: float | None
    """The metric, or None if the method rejected the options with the error message `refusal`."""
    seconds: float
    refusal: str = ""


@dataclass(frozen=True)
class Budget:
    """The maximum number of trials and seconds of a search. None means no limit."""

    trials: int | None
    seconds: float | None

    def get_used_fraction(self, trial_count: int, seconds: float) -> float:
        """Return the fraction of the budget that is used after `trial_count` trials and `seconds` seconds."""
        return max(trial_count / (self.trials or math.inf), seconds / (self.seconds or math.inf))


def require_optuna() -> Any:
    """Return the optuna module, or raise an InputError with the installation command."""
    try:
        import optuna
    except ImportError as error:
        raise InputError(
            'tuning needs Optuna. Install it with: pip install ".[tune]" in hepmva\'s checkout.'
        ) from error
    return optuna


def _suggest_value(trial: Any, option: str, values: SearchRange) -> Any:
    if values.choices:
        return values.choices[trial.suggest_categorical(option, range(len(values.choices)))]
    if isinstance(values.low, int) and isinstance(values.high, int):
        return trial.suggest_int(option, values.low, values.high, log=values.log)
    rounded = float(f"{trial.suggest_float(option, values.low, values.high, log=values.log):.3g}")
    return sorted((values.low, rounded, values.high))[1]  # type: ignore[type-var]


def run_search(
    ranges: Mapping[str, SearchRange],
    evaluate: Callable[[dict[str, Any]], Trial],
    budget: Budget,
    sign: int,
    seed: int,
    progress: Progress,
) -> list[Trial]:
    """Evaluate options until the budget is exhausted.

    Args:
        ranges: The values to search, by option name.
        evaluate: Cross-validates a set of options.
        budget: The limits of the search.
        sign: 1 to maximise the metric, or -1 to minimise it.
        seed: The seed of the sampler.
        progress: Receives the fraction of the budget used.

    Returns:
        The distinct trials in order. The first has the configured options.
    """
    optuna = require_optuna()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    trials = [evaluate({})]
    repeat_count = 0
    for trial_count in itertools.count(1):
        used_fraction = budget.get_used_fraction(trial_count, sum(trial.seconds for trial in trials))
        progress(min(used_fraction, 1.0))
        # A small search space is exhausted long before the time limit.
        if used_fraction >= 1 or repeat_count > 50:
            break
        proposal = study.ask()
        trial = evaluate({option: _suggest_value(proposal, option, values) for option, values in ranges.items()})
        study.tell(proposal, -math.inf if trial.figure is None else sign * trial.figure)
        repeat_count = repeat_count + 1 if trial in trials else 0
        trials += [] if repeat_count else [trial]
    return trials
