"""What the method option `train_on_systematics` implies: its sources, and the method that it is compared with."""

from collections.abc import Iterator

from hepmva.config.auxiliary_columns import list_learner_variants
from hepmva.config.baselines import find_baseline_method, remove_option
from hepmva.config.schema import Config
from hepmva.config.systematics import list_affected_samples
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import KeyPath

OPTION = "train_on_systematics"


def _has_varied_training_events(config: Config, source: str) -> bool:
    options = config.systematics[source]
    samples = [config.samples[name] for name in list_affected_samples(config, source) if name in config.samples]
    moves_events = options.vary or options.tree or options.files
    return not options.norm and any(
        sample.is_used_in_training and (moves_events or not sample.train_weight) for sample in samples
    )


def list_training_sources(config: Config, method: str) -> tuple[str, ...]:
    """Return the names of the sources whose varied events the learner `method` trains on, in alphabetical order."""
    request = config.learners[method].train_on_systematics
    if isinstance(request, tuple):
        return tuple(sorted(set(request)))
    return tuple(sorted(name for name in config.systematics if request and _has_varied_training_events(config, name)))


def find_varied_training_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each `train_on_systematics` in `config` that cannot be applied."""
    for method, learner in config.learners.items():
        path, sources = ("methods", method, OPTION), list_training_sources(config, method)
        if len({variant.train_on_systematics for variant in list_learner_variants(config, method)}) > 1:
            yield path, "this option cannot differ between folds or be tuned. Set it on the method only."
        if learner.train_on_systematics and not sources:
            yield path, "no source under 'systematics' varies the training events. Add one that is not a 'norm'."
        for source in sources:
            if source not in config.systematics:
                yield path, f"'systematics' has no source '{source}'. {suggest_name(source, config.systematics)}"
            elif not _has_varied_training_events(config, source):
                causes = "it is a 'norm', its samples do not train, or 'train_weight' replaces its weight"
                yield path, f"'{source}' does not vary the training events: {causes}. Remove it here."


def add_reference_methods(config: Config) -> Config:
    """Return `config` with a baseline `<name>_nominal` for each method with `train_on_systematics` that lacks one.

    It is a method of its own, since its sensitivity needs templates and variations.
    """
    for method, learner in config.learners.items():
        if not learner.train_on_systematics or find_baseline_method(config, method, OPTION):
            continue
        name = f"{method}_nominal"
        while name in {*config.methods, *(item.branch for item in (*config.variables, *config.spectators))}:
            name += "_2"
        fold_options = {name: config.fold_options[method]} if method in config.fold_options else {}
        config = config.model_copy(
            update={
                "methods": config.methods | {name: remove_option(learner, OPTION)},
                "fold_options": config.fold_options | fold_options,
            }
        )
    return config
