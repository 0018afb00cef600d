"""The commands. Each defers its imports until it runs, so that --help loads no numerical library."""

import errno
import itertools
import json
import logging
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import click

from hepmva.cli.grid import grid
from hepmva.cli.submit import submit
from hepmva.utils.errors import InputError
from hepmva.utils.package import __version__

if TYPE_CHECKING:
    from hepmva.execution.shards import ShardStatus

_threads_option = click.option("--threads", type=click.IntRange(1, 4096), metavar="N", help="Use at most N cores.")
_set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a config key, as in methods.bdt.trees=200."
)
_tree_option = click.option("--tree", metavar="NAME", help="The tree to read, if a file contains several.")
_cluster_option = click.option(
    "--cluster",
    metavar="WHERE",
    help="Run on Dask: a local worker count, a scheduler address, a YAML file or section, or 'none'.",
)
_shard_option = click.option("--shard", metavar="I/N", help="Run only shard I of N, with I from 0 to N-1.")
_PATH = click.Path(path_type=Path, readable=False)


class _InvalidInputError(click.ClickException):
    exit_code = 2


class _ErrorTranslatingGroup(click.Group):
    """Reports input, file system and memory errors as messages, without a traceback."""

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _InvalidInputError(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = ". Free some disk space, and run the same command again." if is_disk_full else ""
            raise click.ClickException(f"{error}{remedy}") from error
        except MemoryError as error:
            raise click.ClickException(
                "out of memory. Limit the events with split.max_train, or tighten the cut."
            ) from error


@click.group(
    cls=_ErrorTranslatingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="hepmva")
def main() -> None:
    """Separate signal from background: train and compare classifiers on ROOT ntuples.

    Try `hepmva demo`, then `hepmva init signal.root background.root > config.yaml`.
    """
    log = logging.getLogger("hepmva")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers = [handler]
    log.setLevel(logging.WARNING if sys.stderr.isatty() else logging.INFO)


main.add_command(submit)
main.add_command(grid)


def _run_training(config: Path, output: Path | None, **options: Any) -> None:
    from hepmva.cli import display
    from hepmva.pipeline.training import command as training

    with display.open_monitor() as monitor:
        results = training.train(config, output, monitor=monitor, **options)
    display.show_results(results)


@main.command()
@click.argument("config", type=_PATH)
@click.option(
    "-o", "--output", type=_PATH, metavar="DIR", help="The results directory [default: results/<config name>]."
)
@_threads_option
@_cluster_option
@_shard_option
@_set_option
@click.option("--force", is_flag=True, help="Overwrite the results of another config.")
@click.option("--fresh", is_flag=True, help="Ignore cached fits and retrain all methods.")
def train(config: Path, output: Path | None, shard: str | None, **options: Any) -> None:
    """Train and compare the methods in CONFIG, and write a report. Run it again to resume."""
    if shard is None:
        _run_training(config, output, **options)
        return
    from hepmva.cli import display
    from hepmva.execution import shards
    from hepmva.pipeline.training import command as training

    with display.open_monitor() as monitor:
        fit_count = training.train_shard(config, output, shards.parse_shard(shard), monitor=monitor, **options)
    click.echo(f"Shard {shard} is finished ({fit_count} of the fits). Run without --shard to gather all shards.")


@main.command()
@click.argument("directory", type=_PATH, default="hepmva-demo", metavar="[DIR]")
@_threads_option
@click.option("--force", is_flag=True, help="Overwrite existing demo files in DIR.")
def demo(directory: Path, threads: int | None, force: bool) -> None:
    """Write toy ntuples and a config to DIR, and train on them."""
    from hepmva.pipeline.demo import write_demo

    _run_training(write_demo(directory, force), directory / "results", threads=threads, force=force)


@main.command()
@click.argument("config", type=_PATH)
@click.option(
    "-o", "--output", type=_PATH, metavar="FILE", help="The config to write [default: <config name>_tuned.yaml]."
)
@click.option("--trials", type=click.IntRange(1), metavar="N", help="Maximum trials per method and fold.")
@click.option(
    "--minutes", type=click.FloatRange(0, min_open=True), metavar="M", help="The total time limit in minutes."
)
@click.option("--method", "methods", multiple=True, metavar="NAME", help="Tune only this method (repeatable).")
@_threads_option
@_cluster_option
@_set_option
@click.option("--force", is_flag=True, help="Overwrite FILE even if tune did not write it.")
def tune(
    config: Path,
    output: Path | None,
    threads: int | None,
    cluster: str | None,
    overrides: tuple[str, ...],
    force: bool,
    **tune_options: Any,
) -> None:
    """Tune the hyperparameters of the methods in CONFIG.

    The best values are written as a new config. Run it again to resume.
    """
    from hepmva.cli import display
    from hepmva.pipeline import tuning

    settings = [*overrides, *(f"tune.{key}={json.dumps(value)}" for key, value in tune_options.items() if value)]
    with display.open_monitor() as monitor:
        tuned = tuning.tune(
            config, output, threads=threads, cluster=cluster, overrides=settings, force=force, monitor=monitor
        )
    display.show_tuning_results(tuned)


def _parse_names(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


def _parse_variations(_context: click.Context, _option: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    variations = {name.strip(): expression for name, _, expression in pairs if expression.strip()}
    if len(variations) < len(pairs):
        raise click.BadParameter("write NAME=EXPR, as in 'Jet_pt=Jet_pt*1.02', once for each name.")
    return variations


def _parse_hypotheses(
    _context: click.Context, _option: click.Parameter, settings: tuple[str, ...]
) -> list[dict[str, float]]:
    """Parse each of `settings`, such as `mass=300,350,width=5`, to every combination of its values."""
    hypotheses = []
    for setting in settings:
        first, *parts = re.split(r"(?:^|,)\s*(\w+)\s*=", setting)
        names = parts[::2]
        try:
            values = [list(map(float, text.split(","))) for text in parts[1::2]]
        except ValueError:
            values = []
        if first or not values or len(set(names)) < len(names):
            raise click.BadParameter("write NAME=NUMBER, as in mass=350, mass=300,350 or mass=350,width=5.")
        hypotheses += [dict(zip(names, point, strict=True)) for point in itertools.product(*values)]
    return hypotheses


_hypothesis_option = partial(
    click.option, "--hypothesis", multiple=True, metavar="NAME=VALUE", callback=_parse_hypotheses
)


@main.command()
@click.argument("model", type=_PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", required=True, metavar="OUT", help="A ROOT file, or DIR/ for one file per input.")
@_tree_option
@click.option("--friend", "friends", multiple=True, metavar="FILES", help="Friend trees, one file per input.")
@click.option(
    "--keep",
    multiple=True,
    metavar="NAMES",
    callback=_parse_names,
    help="Branches to copy: comma-separated names or patterns.",
)
@click.option(
    "--write",
    multiple=True,
    metavar="NAMES",
    callback=_parse_names,
    help="Definitions, variables or spectators to write: comma-separated names.",
)
@click.option("--sample", metavar="NAME", help="The inputs' sample: write its physical weight, and apply its cut.")
@click.option("--systematics", is_flag=True, help="Also write the scores, cut flags and weights of all variations.")
@click.option(
    "--var",
    "variations",
    multiple=True,
    metavar="NAME=EXPR",
    callback=_parse_variations,
    help="Replace a branch, definition or variable by EXPR (repeatable).",
)
@click.option("--suffix", default="", metavar="TEXT", help="Append TEXT to the names of the new branches.")
@click.option("--cut", metavar="EXPR", help="The cut that fills passes_cut [default: the training cut].")
@_hypothesis_option(help="The values for a parameterised model, as in mass=350 or mass=300,350 (repeatable).")
@_threads_option
@_cluster_option
@_shard_option
@click.option("--force", is_flag=True, help="Overwrite existing output files.")
def apply(model: Path, inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Score files with a trained model.

    MODEL is a hepmva, TMVA, XGBoost, LightGBM or ONNX model file, or a results directory (all its methods).
    """
    from hepmva.cli import display
    from hepmva.pipeline.applying import command as applying

    with display.open_monitor() as monitor:
        output_paths = applying.apply(model, inputs, output, monitor=monitor, **options)
    click.echo("".join(f"{path}\n" for path in output_paths), nl=False)


def get_shard_status(arguments: Sequence[str]) -> ShardStatus:
    """Return the remaining work of the `train` or `apply` command line `arguments`."""
    from hepmva.pipeline.applying import command as applying
    from hepmva.pipeline.training import command as training

    name, *command_arguments = arguments
    parameters = main.commands[name].make_context(name, command_arguments).params
    options = {key: value for key, value in parameters.items() if key not in ("threads", "cluster", "shard")}
    return training.get_training_status(**options) if name == "train" else applying.get_apply_status(**options)


@main.command()
@click.argument("signal_files", metavar="SIGNAL")
@click.argument("background_files", metavar="BACKGROUND")
@_tree_option
def init(signal_files: str, background_files: str, tree: str | None) -> None:
    """Print a starter config for a signal and a background sample.

    SIGNAL and BACKGROUND are each a path, a glob or file.root:tree.
    """
    from hepmva.pipeline.init_config.command import generate_config

    click.echo(generate_config(signal_files, background_files, tree), nl=False)


@main.command()
@click.argument("config", type=_PATH)
@_set_option
def check(config: Path, overrides: tuple[str, ...]) -> None:
    """Check CONFIG, its files and its expressions, without training."""
    from hepmva.cli import display
    from hepmva.pipeline import checking

    display.show_check_results(config, checking.check(config, overrides))


@main.command()
@click.argument("directory", type=_PATH, metavar="RESULTS")
@click.option("--signal-efficiency", multiple=True, metavar="X", help="Target signal efficiency, such as 0.8 or 80%.")
@click.option("--background-efficiency", multiple=True, metavar="X", help="Maximum background efficiency.")
@click.option(
    "--background-rejection", multiple=True, metavar="X", help="Minimum background rejection, 1 - efficiency."
)
@click.option(
    "--rejection-factor", multiple=True, metavar="N", help="Minimum rejection factor, 1 / background efficiency."
)
@click.option(
    "--best",
    multiple=True,
    metavar="METRIC",
    help="Maximise asimov, s_over_sqrt_b, s_over_sqrt_s_plus_b, punzi or efficiency_times_purity.",
)
@click.option("--cut", multiple=True, metavar="X", help="A fixed cut: events pass if score >= X.")
@click.option("--background-systematic", metavar="X", help="Relative systematic uncertainty on the background.")
@click.option(
    "--min-background-events", metavar="N", help="Minimum effective number of background events after the cut."
)
@click.option("--sigma", metavar="Z", help="Target significance of the Punzi figure of merit.")
@click.option("--method", "methods", multiple=True, metavar="NAME", help="Show only this method (repeatable).")
@click.option("--class", "signal_class", metavar="NAME", help="The class to treat as signal in a multiclass run.")
@_hypothesis_option(help="The signal hypothesis, as in mass=300 [default: that of the headline].")
@click.option("--json", "as_json", is_flag=True, help="Print all fields as JSON, as in results.json.")
def cut(
    directory: Path,
    methods: tuple[str, ...],
    signal_class: str | None,
    hypothesis: list[dict[str, float]],
    as_json: bool,
    **options: Any,
) -> None:
    """Find working points from the saved scores in RESULTS."""
    from hepmva.cli import display
    from hepmva.pipeline.outputs.results import load_results

    common_options = {name: value for name, value in options.items() if isinstance(value, str)}
    targets = [{kind: target} for kind, values in options.items() if isinstance(values, tuple) for target in values]
    if not targets:
        raise click.UsageError("give a target, such as --signal-efficiency 0.8 or --best asimov.")
    if len(hypothesis) > 1:
        raise click.UsageError("give one hypothesis at a time.")
    results = load_results(directory)
    points = results.working_points([target | common_options for target in targets], methods, signal_class, *hypothesis)
    if as_json:
        click.echo(
            json.dumps(
                {
                    name: [point.model_dump(mode="json") for point in method_points]
                    for name, method_points in points.items()
                }
            )
        )
    else:
        display.show_working_points(results, points, *hypothesis)


@main.command()
@click.argument("directories", type=_PATH, nargs=-1, required=True, metavar="RESULTS...")
@click.option(
    "-o",
    "--output",
    type=_PATH,
    metavar="OUT",
    help="A directory or an .html file [default: RESULTS, or comparison/ for several runs].",
)
@click.option("--style", metavar="NAME", help="The figure style for a single run: plain, ATLAS, CMS, LHCb or ALICE.")
@click.option("--label", metavar="TEXT", help="Text after the experiment's name, such as Preliminary.")
@click.option("--force", is_flag=True, help="Overwrite OUT if it exists.")
def report(
    directories: tuple[Path, ...], output: Path | None, style: str | None, label: str | None, force: bool
) -> None:
    """Rebuild one run's report, or compare several runs."""
    from hepmva.cli import display
    from hepmva.pipeline import reporting

    figure_options = {name: value for name, value in (("style", style), ("label", label)) if value is not None}
    if len(directories) == 1:
        report_path = reporting.rebuild_report(directories[0], output, figure_options, force)
    else:
        report_path, comparison = reporting.compare_runs(
            directories, output or Path("comparison"), figure_options, force
        )
        display.show_comparison(comparison)
    click.echo(f"Report: {report_path}")


@main.command()
@click.argument("model", type=_PATH)
@click.option(
    "--to", required=True, type=click.Choice(["tmva", "onnx", "cpp"], case_sensitive=False), help="The output format."
)
@click.option("-o", "--output", required=True, type=_PATH, metavar="OUT", help="The file to write.")
@click.option("--force", is_flag=True, help="Overwrite OUT if it exists.")
@click.option("--float64-score", is_flag=True, help="ONNX: output the score as float64, not float32.")
@click.option("--float-inputs", is_flag=True, help="ONNX: take folds and object counts as float32, for CMSSW.")
def export(model: Path, to: str, output: Path, **options: bool) -> None:
    """Write MODEL as a TMVA weight file, an ONNX model or a C++ header."""
    from hepmva.pipeline import exporting

    exported = exporting.export(model, to, output, **options)
    click.echo("\n".join((*map(str, exported.paths), *exported.notes)))


@main.command()
def schema() -> None:
    """Print the config's JSON schema, for completion in an editor."""
    from hepmva.config.schema import build_json_schema

    click.echo(json.dumps(build_json_schema(), indent=1))
