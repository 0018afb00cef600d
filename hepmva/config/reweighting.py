"""What the key `reweight` implies: the order of the fits, their variables, and where the new weights are used."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from hepmva.config.samples import ReweightOptions, SampleOptions
from hepmva.config.schema import Config
from hepmva.data.variables import Variable
from hepmva.utils.errors import suggest_name
from hepmva.utils.options import KeyPath


def get_requests(config: Config) -> dict[str, ReweightOptions]:
    """Return the `reweight` options of the samples of `config` that have them, by sample name."""
    return {name: sample.reweight for name, sample in config.samples.items() if sample.reweight}


def sort_requests(config: Config) -> dict[str, ReweightOptions]:
    """Return `get_requests(config)` with every target before the samples that are matched to it."""
    requests = get_requests(config)
    order = TopologicalSorter({name: [request.to] for name, request in requests.items()}).static_order()
    return {name: requests[name] for name in order if name in requests}


def resolve_variables(config: Config, name: str) -> dict[KeyPath, Variable]:
    """Return the variables that reweight the sample `name`, by key path. Each may name an input or a spectator."""
    declared = {variable.name: variable for variable in (*config.spectators, *config.variables)}
    return {
        ("samples", name, "reweight", "variables", index): declared.get(variable.expr, variable)
        if variable == Variable.model_validate(variable.expr)
        else variable
        for index, variable in enumerate(get_requests(config)[name].variables)
    }


def list_reweighting_variables(config: Config, name: str) -> dict[KeyPath, Variable]:
    """Return the variables that the sample `name` must provide as an original or as a target, by key path."""
    originals = [original for original, request in get_requests(config).items() if name in (original, request.to)]
    return {path: variable for original in originals for path, variable in resolve_variables(config, original).items()}


def _get_described_class(sample: SampleOptions) -> str:
    """Return the class whose distribution a sample has, which for sWeighted data is that of its sWeights."""
    classes = [name for name in ("signal", "background") if f"sweight_{name}" in (sample.weight or "")]
    return classes[0] if sample.sample_class == "data" and len(classes) == 1 else sample.sample_class


def is_training_only(config: Config, name: str) -> bool:
    """Return whether the evaluation keeps the original weights of the reweighted sample `name`.

    By default it does if the target describes another class: the new weights are then no correction, and would
    distort the yields after a cut.
    """
    request = get_requests(config)[name]
    if request.apply_to:
        return request.apply_to == "training"
    return _get_described_class(config.samples[request.to]) not in ("data", _get_described_class(config.samples[name]))


def is_blinded_by_score(config: Config, name: str) -> bool:
    """Return whether `config` hides the signal-like events of the sample `name`."""
    return config.samples[name].sample_class == "data" and not config.unblind


def find_reweighting_problems(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the path and a message for each `reweight` of `config` that cannot be applied."""
    for name, request in get_requests(config).items():
        path, sample = ("samples", name, "reweight"), config.samples[name]
        if request.to not in config.samples:
            others = [other for other in config.samples if other != name]
            yield (*path, "to"), f"there is no sample '{request.to}'. {suggest_name(request.to, others)}"
            continue
        target = config.samples[request.to]
        if sample.sample_class == "data":
            yield path, "a sample of class data is not reweighted. Put 'reweight' on the simulated sample."
        elif is_training_only(config, name) and not sample.is_used_in_training:
            yield (
                path,
                f"the new weights would serve only training, and '{name}' has 'train: false'. Remove 'reweight', "
                "or set 'apply_to: all' to change its efficiencies.",
            )
        # The mass fit of `splot` already reports the signal among the events that the score hides.
        if is_blinded_by_score(config, request.to) and not target.splot:
            yield (
                (*path, "to"),
                f"'{request.to}' is blinded by the score, and the weights would reveal the distribution of its "
                "blinded events. Set 'unblind: true' with the signal region in 'blind', or match a control sample "
                "that has a training class, 'is_data: true' and 'train: false'.",
            )
    try:
        sort_requests(config)
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield (
            ("samples", cycle[0], "reweight", "to"),
            f"the targets form a cycle ({' -> '.join(cycle)}). Choose another target, or remove one 'reweight'.",
        )
