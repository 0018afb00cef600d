#!/usr/bin/env python3
"""Write the files that every later release must open: small models of every form, and results of each task.

Run it once for a new format, and again only before that format's first release. A form that is added
later gets its file with --add, which leaves the files that are there as they are.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import hepmva
from hepmva.models.archive import FORMAT_VERSION, MODEL_SUFFIX
from hepmva.models.model import Model

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.exports import toys
from tests.methods.neural.deep import toys as deep_toys

TESTS = Path(__file__).resolve().parents[1] / "tests"
DIRECTORY = TESTS / "stored" / f"format-{FORMAT_VERSION}"

_ROWS = 250
_INPUTS = 40
_NETWORKS = ("cnn", "lstm_folds", "gru_classes", "elman", "attention")
_METHODS = {"bdt": {"trees": 5, "max_depth": 2}}


def _list_capabilities(model: Model) -> set[object]:
    forms = list(toys.iterate_forms(model.predictors))
    activations = (name for form in forms for name in getattr(form, "activations", ()))
    return {(model.task, model.link, model.input_spec.folds), *(form.form for form in forms), *activations}


def write_models(directory: Path) -> None:
    """Write the models that cover a new form or option, each beside its inputs, event ids and scores."""
    directory.mkdir(parents=True, exist_ok=True)
    covered = set().union(*(_list_capabilities(hepmva.load(path)) for path in directory.glob(f"*{MODEL_SUFFIX}")))
    for name, model in toys.build_all_models(_ROWS).items():
        if not _list_capabilities(model) <= covered and not (directory / f"{name}{MODEL_SUFFIX}").exists():
            covered |= _list_capabilities(model)
            x, ids = (part[:: len(part) // _INPUTS] for part in toys.generate_edge_cases(model, _ROWS))
            model.save(directory / f"{name}{MODEL_SUFFIX}")
            np.savez_compressed(directory / f"{name}.npz", x=x, ids=ids, scores=toys.predict_scores(model, x, ids))


def write_networks(directory: Path) -> None:
    """Write the networks that read lists and images, each beside its events and their scores. This needs PyTorch."""
    directory.mkdir(exist_ok=True)
    events = deep_toys.generate_flat_events(_INPUTS, 9)
    for name in _NETWORKS:
        if not (path := directory / f"{name}{MODEL_SUFFIX}").exists():
            model = deep_toys.fit_model(name)
            model.save(path)
            np.savez_compressed(path.with_suffix(".npz"), scores=model.predict(deep_toys.nest_lists(events)), **events)


def write_results(directory: Path, task: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        hepmva.train(toys.write_run(Path(), task, 400) | {"methods": _METHODS}, "run")
        directory.mkdir(parents=True)
        shutil.copy("run/scores.root", directory)
        text = Path("run/results.json").read_text(encoding="utf-8")
        (directory / "results.json").write_text(text.replace(f"{Path.cwd()}/", ""), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", action="store_true", help="write only what is not there yet")
    if not parser.parse_args().add and DIRECTORY.exists():
        shutil.rmtree(DIRECTORY)
    write_models(DIRECTORY / "models")
    write_networks(DIRECTORY / "deep")
    for task in toys.CLASSES:
        if not (DIRECTORY / task).exists():
            write_results(DIRECTORY / task, task)


if __name__ == "__main__":
    main()
