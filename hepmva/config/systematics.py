"""What the key `systematics` implies: the variations, the samples that they affect, and its consistency checks."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hepmva.config.schema import Config
from hepmva.config.systematic_options import SHAPE_KEYS, Direction, FilesBySample, SystematicOptions
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import KeyPath


@dataclass(frozen=True, eq=False)
class Variation:
    """One direction of a source that is not a normalisation."""

    source: str
    direction: Direction
    samples: tuple[str, ...]
    """The samples that it affects."""
    weight: str | None
    shifts: Mapping[str, str]
    """The expression that replaces each name."""
    tree: str | None
    files: Any
    """As in `SampleOptions`, a `FilesBySample`, or None."""

    @property
    def is_alternative(self) -> bool:
        """Whether its events come from other trees or files."""
        return self.tree is not None or self.files is not None

    @property
    def is_weight_only(self) -> bool:
        """Whether it keeps the nominal rows and scores."""
        return not (self.shifts or self.is_alternative)

    @property
    def key_path(self) -> KeyPath:
        """The config key that its errors name."""
        is_provided = {"files": self.files is not None, "tree": self.tree, "vary": self.shifts, "weight": True}
        return ("systematics", self.source, next(key for key in is_provided if is_provided[key]), self.direction)


def list_named_samples(source: SystematicOptions) -> tuple[str, ...]:
    """Return the samples that `source` names in `samples` or in `files`."""
    values = (source.files.up, source.files.down) if source.files else ()
    return source.samples or next((tuple(value) for value in values if isinstance(value, FilesBySample)), ())


def list_affected_samples(config: Config, name: str, data_samples: Collection[str] = ()) -> tuple[str, ...]:
    """List the samples that a source affects.

    Args:
        config: The config.
        name: A key of `config.systematics`.
        data_samples: The samples that are data because they read a data sample's file.

    Returns:
        The samples that the source names, or else all simulated ones.
    """
    simulated = (key for key, sample in config.samples.items() if not (sample.holds_data or key in data_samples))
    return tuple(dict.fromkeys(list_named_samples(config.systematics[name]) or simulated))


def list_variations(config: Config, data_samples: Collection[str] = ()) -> list[Variation]:
    """Return each provided direction of the sources other than `norm`. See `list_affected_samples` for arguments."""
    variations = []
    for name, source in config.systematics.items():
        samples = list_affected_samples(config, name, data_samples)
        for direction in () if source.norm else source.directions:
            weight, shifts, tree, files = (getattr(getattr(source, key), direction, None) for key in SHAPE_KEYS)
            variations.append(Variation(name, direction, samples, weight, shifts or {}, tree, files))
    return variations


def _find_sample_problem(config: Config, source: SystematicOptions, name: str) -> str | None:
    if (sample := config.samples.get(name)) is None:
        return f"there is no sample '{name}'. {suggest_name(name, config.samples)}"
    if sample.sample_class == "data":
        return f"'{name}' is data, which is never varied. Remove it."
    if not source.norm and (sample.holds_data or sample.extrapolate or sample.splot):
        return (
            f"the events of '{name}' are data or enter a mass fit, and cannot be varied. List the other samples "
            "under 'samples', and give this one's prediction a 'norm' in another source."
        )
    return None


def _find_files_problem(config: Config, variation: Variation) -> str | None:
    if isinstance(variation.files, FilesBySample):
        if set(variation.files) != set(variation.samples):
            return f"expected files for exactly these samples: {', '.join(variation.samples)}."
    elif variation.files is not None:
        files = [config.samples[name].files for name in variation.samples if name in config.samples]
        if len({item if isinstance(item, tuple) else id(item) for item in files}) > 1:
            return (
                f"these files would replace those of each of {', '.join(variation.samples)}. Name one under "
                "'samples', or give files by sample, as in {up: {SAMPLE: up.root}}."
            )
    return None


def find_systematic_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each source of `config` that cannot be applied."""
    if config.systematics and config.task == "regression":
        yield ("systematics",), "a regression has no yields or templates to vary. Remove this key."
        return
    for name, source in config.systematics.items():
        samples = list_affected_samples(config, name)
        if not samples:
            yield ("systematics", name), "all samples are data, so it changes nothing. Remove it."
        for sample in samples:
            if problem := _find_sample_problem(config, source, sample):
                yield ("systematics", name, "samples"), problem
    for variation in list_variations(config):
        if problem := _find_files_problem(config, variation):
            yield variation.key_path, problem
        if variation.is_alternative and not config.split.event_id:
            yield (
                variation.key_path[:-1],
                "its events cannot be matched to the nominal ones, so a model could score events that it trained "
                "on. Name the event number, as in 'split: {event_id: eventNumber}'.",
            )
