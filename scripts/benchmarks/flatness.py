"""`uniformity: penalty` against hep_ml's boosting with its flatness loss, at several strengths of each.

hepmva's AUC at hep_ml's nonuniformity is interpolated between its fits at fixed strengths.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.measures import print_row
from hepmva.data.training_set import TrainingSet
from hepmva.methods.fitting import fit_learner
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils import hashing
from hepmva.utils.nonuniformity import measure_nonuniformity
from tests.support import sculpting_toys

type Toy = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The variables, the labels and the spectators."""

_TRAINING_EVENTS, _TEST_EVENTS = 20_000, 100_000
_STRENGTHS, _PEER_STRENGTHS = (0, 0.03, 0.1, 0.3, 0.5, 1, 3, 10, 30), (3, 15, 30, 50)
_TOYS = {
    "dijets": (sculpting_toys.generate_dijets, 0),
    "decays": (sculpting_toys.generate_decays, 1),
    "dalitz": (sculpting_toys.generate_dalitz, 1),
}
"""Each toy's generator and protected class."""


def _fit_hepmva(learner: Any, strength: float | None, label: int, train: Toy, test: Toy) -> tuple[np.ndarray, float]:
    x, y, spectators = train
    auxiliary = {f"s{index}": column for index, column in enumerate(np.column_stack([spectators]).T)}
    keys = hashing.hash_integers(np.arange(len(y)), 0)
    data = TrainingSet(x, y.astype(np.int8), np.ones(len(y)), keys, auxiliary=auxiliary)
    uniform_in = dict.fromkeys(auxiliary, data.classes[label])
    start = time.process_time()
    result = fit_learner(learner(uniform_in=uniform_in, uniformity="penalty", uniformity_strength=strength), data, 0)
    seconds = time.process_time() - start
    return result.predictor.predict_raw(test[0])[:, 0], seconds


def _fit_hep_ml(strength: float, label: int, train: Toy, test: Toy, path: Path | None) -> tuple[np.ndarray, float]:
    from hep_ml.gradientboosting import UGradientBoostingClassifier
    from hep_ml.losses import BinFlatnessLossFunction

    if path and path.exists():
        with np.load(path) as cached:
            return cached["scores"], float(cached["seconds"])
    frame, test_frame = (pd.DataFrame(np.column_stack([toy[0], toy[2]])).add_prefix("c") for toy in (train, test))
    names, variable_count = list(frame), train[0].shape[1]
    spectators = names[variable_count:]
    loss = BinFlatnessLossFunction(spectators, label, n_bins=10 // len(spectators), fl_coefficient=strength)
    classifier = UGradientBoostingClassifier(
        loss, n_estimators=100, max_depth=4, learning_rate=0.1, train_features=names[:variable_count], random_state=0
    )
    start = time.process_time()
    classifier.fit(frame, train[1])
    seconds = time.process_time() - start
    scores = classifier.decision_function(test_frame)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, scores=scores, seconds=seconds)
    return scores, seconds


def _compare_flatness(name: str, cache: Path | None) -> None:
    generate, label = _TOYS[name]
    train, test = generate(_TRAINING_EVENTS, 1), generate(_TEST_EVENTS, 2)
    rows = test[1] == label

    def measure_fit(title: str, scores: np.ndarray, seconds: float, curve: Any = None) -> tuple[float, float]:
        result = measure_nonuniformity(scores[rows], test[2][rows], np.ones(rows.sum()))
        assert result is not None
        auc = roc_auc_score(test[1], scores)
        interpolated = "" if curve is None else f"{np.interp(result.value, *curve, left=np.nan):.4f}"
        print_row(title, f"{result.value:.3f}", f"{result.floor:.3f}", f"{auc:.4f}", f"{seconds:.2f}", interpolated)
        return result.value, auc

    _fit_hepmva(BDTLearner, None, label, generate(2000, 1), test)  # Loads the compiled kernels.
    print_row("method, strength", "nonuniformity", "floor", "AUC", "CPU s", "bdt's AUC")
    points = [
        measure_fit(f"bdt, {strength}", *_fit_hepmva(BDTLearner, strength, label, train, test))
        for strength in _STRENGTHS
    ]
    for title, learner in (("bdt", BDTLearner), ("mlp", MLPLearner)):
        measure_fit(f"{title}, automatic", *_fit_hepmva(learner, None, label, train, test))
    for strength in _PEER_STRENGTHS:
        path = cache and cache / f"flatness-{name}-{strength}.npz"
        measure_fit(
            f"hep_ml, {strength}", *_fit_hep_ml(strength, label, train, test, path), np.transpose(sorted(points))
        )


def _measure_quantile_map(name: str) -> None:
    """Print the result of `uniformity: quantile`, averaged over pairs of training and test sets of equal size."""
    generate, label = _TOYS[name]
    results = []
    for seed in range(10, 14):
        train, test = generate(_TRAINING_EVENTS, seed), generate(_TRAINING_EVENTS, seed + 100)
        x, test_x = (np.column_stack([toy[0], toy[2]]).astype(np.float32) for toy in (train, test))
        names, rows = tuple(f"x{index}" for index in range(x.shape[1])), test[1] == label
        keys, spectators = hashing.hash_integers(np.arange(len(x)), 0), names[train[0].shape[1] :]
        data = TrainingSet(x, train[1].astype(np.int8), np.ones(len(x)), keys, names=names, reserved_names=spectators)
        for uniform_in in (None, dict.fromkeys(spectators, data.classes[label])):
            learner = BDTLearner.model_validate({"fits": 1, "uniform_in": uniform_in})
            scores = fit_learner(learner, data, 0).predictor.predict_raw(test_x)[:, 0]
            result = measure_nonuniformity(scores[rows], test[2][rows], np.ones(rows.sum()))
            assert result is not None
            results.append((result.value, result.floor, roc_auc_score(test[1], scores)))
    print_row("method", "nonuniformity", "floor", "AUC", "largest")
    for title, values in (("bdt", np.array(results[::2])), ("bdt, quantile", np.array(results[1::2]))):
        print_row(title, *(f"{value:.3f}" for value in (*values.mean(axis=0), values[:, 0].max())))


def get_cases(cache: Path | None) -> dict[str, Callable[[], None]]:
    cases: dict[str, Callable[[], None]] = {f"quantile/{name}": partial(_measure_quantile_map, name) for name in _TOYS}
    return cases | {f"flatness/{name}": partial(_compare_flatness, name, cache) for name in _TOYS}
