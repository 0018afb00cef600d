"""Separation with no options set, as the mean over five splits."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers, problems, tmva
from benchmarks.measures import compute_auc, compute_efficiency_at, print_row
from benchmarks.problems import Events
from hepmva import estimators
from hepmva.estimators.base import Classifier

SPLITS = 5
METHOD_TYPES = ("likelihood", "knn", "kde", "fisher", "bdt", "mlp", "stack")
PDERS_EVENTS = 2000
"""PDERS takes up to 10 ms an event, so it and `kde` are compared on this many test events of each split."""

PredictFunction = Callable[[Events, Events], np.ndarray]

TOYS = {
    "gaussians-2k": partial(problems.generate_gaussians, 4000, 8),
    "checkerboard-10k": partial(problems.generate_checkerboard, 20_000, 4),
    "resonance-20k": partial(problems.generate_resonance, 40_000, 10),
    "collider-100k": partial(problems.generate_collider, 200_000, 12),
}


def _fit_and_predict(fit: peers.FitFunction, train: Events, test: Events) -> np.ndarray:
    return fit(train)(test.x)


def _predict_with_tmva(method: str, train: Events, test: Events) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name:
        directory, trees = Path(name), []
        # Only the scores of the test events are needed, and TMVA's own evaluation fails on negative weights.
        for side, events in (("Training", train), ("Test", Events(test.x, test.y, np.ones(len(test.y))))):
            for label, kind in enumerate(("Background", "Signal")):
                tmva.write_tree(directory / f"{side}{kind}.root", events, np.flatnonzero(events.y == label))
                trees.append([f"{side}{kind}.root", "Events", kind, side])
        tmva.run_tmva(directory, trees, train.x.shape[1], [method])
        rows, scores = tmva.read_test_scores(directory, method)
    return np.nan_to_num(scores[np.argsort(rows)])


def _make_candidates(with_tmva: bool) -> dict[str, PredictFunction]:
    fits = {
        f"hepmva {kind}": peers.wrap_hepmva(estimator)
        for estimator in (getattr(estimators, name) for name in estimators.__all__)
        if issubclass(estimator, Classifier)
        and (kind := estimator.learner.model_fields["type"].default) in METHOD_TYPES
    }
    fits |= {"XGBoost": peers.wrap_xgboost(), "LightGBM": peers.wrap_lightgbm(), "CatBoost": peers.wrap_catboost()}
    fits |= {"scikit-learn MLP": peers.wrap_sklearn_mlp(early_stopping=True)}
    candidates: dict[str, PredictFunction] = {name: partial(_fit_and_predict, fit) for name, fit in fits.items()}
    if with_tmva:
        candidates |= {f"TMVA {name}": partial(_predict_with_tmva, name) for name in tmva.METHODS if name != "PDERS"}
    return candidates


def _compare_separation(problem: str, cache: Path | None) -> None:
    is_real = problem in problems.REAL_PROBLEMS
    if is_real and not os.environ.get("HEPMVA_TEST_DATA"):
        print("  skipped: set HEPMVA_TEST_DATA")
        return
    events = problems.load_real_problem(problem) if is_real else TOYS[problem](0)
    orders = [np.random.default_rng(split).permutation(len(events.y)) for split in range(SPLITS)]
    halves = [(events[order[::2]].balance_classes(), events[order[1::2]]) for order in orders]

    def report(name: str, candidate: PredictFunction, tested: int | None = None) -> None:
        metrics = []
        for split, (train, test) in enumerate(halves):
            saved = cache / f"{problem}-{split}-{name}.npy" if cache and not name.startswith("hepmva") else None
            scores = np.load(saved) if saved and saved.exists() else candidate(train, test[:tested])
            if saved:
                saved.parent.mkdir(parents=True, exist_ok=True)
                np.save(saved, scores)
            metrics.append(
                [
                    compute_auc(scores, test[:tested]),
                    *(compute_efficiency_at(fraction, scores, test[:tested]) for fraction in (0.01, 0.001)),
                ]
            )
        print_row(name, *(f"{metric:.4f}" for metric in np.mean(metrics, axis=0)[: 1 if tested else None]))

    print_row("", "AUC", "S at 1% B", "S at 0.1% B")
    if not is_real:
        report("true ratio", lambda train, test: test.truth)
    candidates = _make_candidates(is_real and tmva.is_installed())
    for name, candidate in candidates.items():
        report(name, candidate)
    if is_real and tmva.is_installed():
        report(f"hepmva kde, {PDERS_EVENTS} events", candidates["hepmva kde"], PDERS_EVENTS)
        report(f"TMVA PDERS, {PDERS_EVENTS} events", partial(_predict_with_tmva, "PDERS"), PDERS_EVENTS)


def get_cases(cache: Path | None) -> dict[str, Callable[[], None]]:
    return {
        f"separation/{name}": partial(_compare_separation, name, cache) for name in (*problems.REAL_PROBLEMS, *TOYS)
    }
