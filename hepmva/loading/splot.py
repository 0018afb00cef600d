"""The mass fits of the samples that have `splot`.

A first pass reads only the cuts and the fitted variable. The sWeights then become definitions, so the main pass
evaluates them like any other part of a weight.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from hepmva.config.extra_inputs import list_extra_inputs
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.variables import Variable
from hepmva.evaluation.splot.dependence import measure_mass_dependence
from hepmva.evaluation.splot.fit import fit_mass
from hepmva.evaluation.splot.options import MASS, FittedSplotOptions
from hepmva.evaluation.splot.records import MassFit
from hepmva.loading.chunks import SampleInputs, read_chunks
from hepmva.runtime.executor import Executor
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.progress import log


@dataclass(frozen=True, eq=False)
class SampleFit:
    """A sample's mass fit, and the fitted variable of its selected rows."""

    fit: MassFit
    mass: Floats


def _read_mass(loaded: LoadedConfig, name: str, inputs: SampleInputs, executor: Executor) -> Floats:
    changes = {"variables": (), "objects": {}, "images": {}, "spectators": (Variable.model_validate(MASS),)}
    mass_only = replace(loaded, config=loaded.config.model_copy(update=changes))
    with closing(read_chunks(mass_only, {name: inputs[name]}, executor)) as chunks:
        return np.concatenate([chunk.selected.columns["spectators", 0] for chunk in chunks], dtype=np.float64)


def fit_samples(
    loaded: LoadedConfig, inputs: SampleInputs, executor: Executor
) -> tuple[LoadedConfig, dict[str, SampleFit]]:
    """Fit the mass of each sample that has `splot`.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        executor: Runs the reading tasks.

    Returns:
        The config in which the sWeights are defined, and the fits by sample name.

    Raises:
        InputError: A fit failed.
    """
    samples, fits = dict(loaded.config.samples), dict[str, SampleFit]()
    for name, sample in loaded.config.samples.items():
        if not sample.splot:
            continue
        mass = _read_mass(loaded, name, inputs, executor)
        for other in list(fits):
            if loaded.config.samples[other].splot == sample.splot and np.array_equal(fits[other].mass, mass):
                fits[name] = fits[other]
        if name not in fits:
            with loaded.problems.collect_at(("samples", name, "splot")):
                fits[name] = SampleFit(fit_mass(sample.splot, mass), mass)
            loaded.problems.raise_if_any()
            _log_fit(name, fits[name].fit)
        options = FittedSplotOptions(**dict(sample.splot), expressions=fits[name].fit.sweights)
        samples[name] = sample.model_copy(update={"splot": options})
    return replace(loaded, config=loaded.config.model_copy(update={"samples": samples})), fits


def _log_fit(name: str, fit: MassFit) -> None:
    signal, mean = fit.parameters["signal_yield"], fit.parameters["mean"]
    log.info(
        "%s",
        f"sPlot of {name}: {signal.value:,.0f} ± {signal.error:,.0f} signal events at {fit.variable} = "
        f"{mean.value:.6g}, chi2 / ndf = {fit.chi2:.0f} / {fit.degrees_of_freedom}",
    )


def _collect_inputs(config: Config, table: EventTable) -> dict[str, Array]:
    """Return the config's variables, and the flags and variables of the methods' categories."""
    inputs = dict(table.variables)
    for method, learner in config.learners.items():
        for variable in list_extra_inputs(config, method) if learner.categories else ():
            if variable.name not in learner.uniform_spectators:
                inputs.setdefault(variable.branch, table.extra_inputs[variable])
    return inputs


def attach_fits(config: Config, table: EventTable, fits: Mapping[str, SampleFit]) -> None:
    """Store each of `fits` in its sample of `table`, with the tests of the inputs' dependence on the mass."""
    for name, item in fits.items():
        sample = table.samples[name]
        variables = {key: column[sample.rows] for key, column in _collect_inputs(config, table).items()}
        dependence = measure_mass_dependence(item.fit, item.mass, variables)
        table.samples[name] = replace(sample, mass_fit=item.fit.model_copy(update={"dependence": dependence}))
