"""What the key `templates` implies, and its checks against the rest of a config."""

from collections.abc import Iterator

from hepmva.config.schema import Config
from hepmva.evaluation.requests import TemplateRequest
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import KeyPath


def resolve_templates(config: Config) -> TemplateRequest:
    """Return `config.templates`, which requests a fit with the default binning if only `systematics` is set."""
    if config.systematics and not config.templates.requests_fit:
        return config.templates.model_copy(update={"binning": "equal_signal"})
    return config.templates


def find_template_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each key of `config.templates` that conflicts with another key."""
    request = config.templates
    if config.task == "regression" and request.requests_fit:
        yield ("templates",), "a regression has no fit templates. Remove this key."
    if request.signal and config.task == "binary":
        yield ("templates", "signal"), "this names one of the 'classes' of a multiclass run. Remove it."
    if request.signal and config.classes and request.signal not in config.classes:
        hint = suggest_name(request.signal, config.classes)
        yield ("templates", "signal"), f"'{request.signal}' is not a class. {hint}"
    names = [item.name for item in (*config.spectators, *config.variables)]
    for name in request.observable or ():
        path = ("templates", "observable", name)
        if name not in names:
            yield path, f"'{name}' is not a spectator or variable. Add it to 'spectators'. {suggest_name(name, names)}"
        if config.classes and (request.channels or request.edges):
            yield path, "a multiclass run has one channel for each class. Remove 'channels' or 'edges'."
        for sample_name, sample in config.samples.items():
            if sample.extrapolate:
                yield (
                    path,
                    f"'extrapolate' gives the yield of the sample '{sample_name}' in the signal region, but not its "
                    f"shape in '{name}'. Remove 'observable', or use a background sample that covers the region.",
                )
