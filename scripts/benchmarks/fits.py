"""The speed of fitting and scoring through the Python API."""

import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers, problems
from benchmarks.measures import compute_auc, print_row
from benchmarks.problems import Events
from hepmva.methods import BDT, KDE, KNN, MLP
from hepmva.runtime import threads

SECONDS_TO_REPEAT = 1.0


def _time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the best time of up to five runs. Work that takes over a second runs once."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < SECONDS_TO_REPEAT:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


@dataclass(frozen=True)
class FitBenchmark:
    candidates: dict[str, peers.FitFunction]
    events: int
    variables: int
    toy: problems.Toy = problems.generate_collider
    queries: int = 100_000
    peer_queries: int | None = None
    """Slow peers score only this many queries, and their time is scaled up. AUC is of those for all."""
    change: Callable[[np.ndarray], np.ndarray] = np.asarray
    thread_limit: int | None = None

    def _generate_events(self, count: int, seed: int) -> Events:
        events = self.toy(count, self.variables, seed)
        return replace(events, x=self.change(events.x))

    def __call__(self) -> None:
        train = self._generate_events(self.events, 1)
        test = self._generate_events(self.queries, 2)[np.random.default_rng(0).permutation(self.queries)]
        evaluated = test[: self.peer_queries]
        print_row("", "fit [s]", "score [s]", "1 event [us]", "AUC", "fit ratio", "score ratio", "total ratio")
        ours = None
        for name, fit in self.candidates.items():
            x = evaluated.x if ours else test.x
            with threads.limit_threads(self.thread_limit):
                # Imports and compiled kernels are loaded before the clock starts.
                fit(train[:: max(self.events // 500, 1)])(x[:100])
                score, fitting = _time_call(partial(fit, train))
                scores, scoring = _time_call(partial(score, x))
                _, single = _time_call(lambda: [score(x[row : row + 1]) for row in range(20)])  # noqa: B023
            scoring *= self.queries / len(x)
            times = np.array([fitting, scoring, fitting + scoring])
            ratios = [f"{ratio:.1f}x" for ratio in times / ours[0]] if ours else []
            ours = ours or [times]
            area = compute_auc(scores[: len(evaluated.y)], evaluated)
            print_row(name, f"{fitting:.3f}", f"{scoring:.4f}", f"{single / 20e-6:.0f}", f"{area:.4f}", *ratios)


def _make_boosters(
    trees: int, depth: int, catboost: bool = False, subsamples: bool = False
) -> dict[str, peers.FitFunction]:
    """All else is on each one's default. hepmva's is to draw a fraction of the events for each tree."""
    common = {"max_depth": depth, "learning_rate": 0.1}
    ours = partial(peers.wrap_hepmva, BDT, trees=trees, **common)
    xgboost = partial(peers.wrap_xgboost, n_estimators=trees, **common)
    lightgbm = partial(peers.wrap_lightgbm, n_estimators=trees, num_leaves=2**depth, **common)
    candidates = {"hepmva": ours(), "XGBoost": xgboost(), "LightGBM": lightgbm()}
    if catboost:
        candidates["CatBoost"] = peers.wrap_catboost(iterations=trees, **common)
    if subsamples:
        candidates["hepmva, subsample 1"] = ours(subsample=1)
        candidates["XGBoost, subsample 0.5"] = xgboost(subsample=0.5)
        candidates["LightGBM, subsample 0.5"] = lightgbm(subsample=0.5, subsample_freq=1)
    return candidates


def _mask_values(x: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(len(x)).random(x.shape) < 0.8, np.float32(np.nan), x)


def _time_defaults(name: str) -> None:
    """`bdt` against CatBoost, neither with any option, on half of a real problem."""
    events = problems.load_real_problem(name)[::2]
    fits = {"hepmva": peers.wrap_hepmva(BDT), "CatBoost": peers.wrap_catboost()}
    fits["hepmva"](events[::20])
    ours, theirs = (_time_call(partial(fit, events))[1] for fit in fits.values())
    print_row("fit [s]: hepmva, CatBoost", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}x")


def _compare_over_draws(candidates: dict[str, peers.FitFunction], events: int, draws: int) -> None:
    """Shallow trees find the toy's interaction early or late by luck, which moves an AUC by 0.002."""
    test, samples = (
        problems.generate_collider(200_000, 28, 0),
        [problems.generate_collider(events, 28, 1 + draw) for draw in range(draws)],
    )
    for name, fit in candidates.items():
        areas = [compute_auc(fit(train)(test.x), test) for train in samples]
        print_row(name, f"mean {np.mean(areas):.4f}", *(f"{area:.4f}" for area in areas))


def get_cases() -> dict[str, Callable[[], None]]:
    knn, kde = (
        {"hepmva": peers.wrap_hepmva(KNN, k=20)},
        {"hepmva": peers.wrap_hepmva(KDE), "SciPy": peers.fit_scipy_kde},
    )
    tree, flat = knn | {"pykdtree": peers.fit_kd_tree}, knn | {"faiss": peers.fit_flat_index}
    mlp = {
        "hepmva": peers.wrap_hepmva(MLP, hidden=(64, 64), batch_size=256, epochs=20, early_stopping=False),
        "scikit-learn": peers.wrap_sklearn_mlp(batch_size=256, max_iter=20, n_iter_no_change=20),
        **({"PyTorch": peers.wrap_torch_mlp(20, 256)} if importlib.util.find_spec("torch") else {}),
    }
    return {
        "bdt/1M-depth3": FitBenchmark(_make_boosters(200, 3, subsamples=True), 1_000_000, 28),
        "bdt/1M-depth6": FitBenchmark(_make_boosters(200, 6, subsamples=True), 1_000_000, 28),
        "bdt/draws-1M-depth3": partial(_compare_over_draws, _make_boosters(200, 3), 1_000_000, 4),
        "bdt/100k-depth3": FitBenchmark(_make_boosters(400, 3, subsamples=True), 100_000, 28),
        "bdt/score-depth3": FitBenchmark(
            _make_boosters(200, 3, catboost=True), 100_000, 28, queries=1_000_000, peer_queries=300_000
        ),
        "bdt/score-depth6": FitBenchmark(
            _make_boosters(200, 6, catboost=True), 100_000, 28, queries=1_000_000, peer_queries=300_000
        ),
        "bdt/3-variables": FitBenchmark(_make_boosters(100, 6), 300_000, 3),
        "bdt/200-variables": FitBenchmark(_make_boosters(50, 6), 50_000, 200),
        "bdt/2k": FitBenchmark(_make_boosters(200, 6), 2000, 28),
        "bdt/10M": FitBenchmark(_make_boosters(20, 6), 10_000_000, 28),
        "bdt/depth10": FitBenchmark(_make_boosters(50, 10), 100_000, 28),
        "bdt/missing": FitBenchmark(_make_boosters(100, 6), 100_000, 28, change=_mask_values),
        "bdt/discrete": FitBenchmark(_make_boosters(100, 6), 100_000, 28, change=np.round),
        "bdt/1-thread": FitBenchmark(_make_boosters(100, 6), 100_000, 28, thread_limit=1),
        **{f"bdt/defaults-{name}": partial(_time_defaults, name) for name in problems.REAL_PROBLEMS},
        "knn/8-variables": FitBenchmark(tree, 100_000, 8),
        "knn/8-gaussian": FitBenchmark(tree, 100_000, 8, problems.generate_gaussians),
        "knn/28-variables": FitBenchmark(flat, 100_000, 28, peer_queries=20_000),
        "knn/28-gaussian": FitBenchmark(flat, 100_000, 28, problems.generate_gaussians, peer_queries=20_000),
        "knn/3-variables": FitBenchmark(tree, 100_000, 3),
        "knn/200-variables": FitBenchmark(flat, 20_000, 200, queries=20_000),
        "knn/2k": FitBenchmark(tree | flat, 2000, 8, queries=2000),
        "knn/2k-equal-scales": FitBenchmark(
            tree | flat | {"hepmva": peers.wrap_hepmva(KNN, k=20, scaling="equal")}, 2000, 8, queries=2000
        ),
        "knn/discrete": FitBenchmark(tree, 100_000, 8, change=np.round),
        "knn/1-thread": FitBenchmark(tree, 100_000, 8, queries=30_000, thread_limit=1),
        "kde/8-variables": FitBenchmark(kde, 100_000, 8, peer_queries=5000),
        "kde/8-gaussian": FitBenchmark(kde, 100_000, 8, problems.generate_gaussians, peer_queries=5000),
        "kde/3-variables": FitBenchmark(kde, 100_000, 3, peer_queries=5000),
        "kde/2k": FitBenchmark(kde, 2000, 8, queries=2000),
        "kde/2k-equal-scales": FitBenchmark(
            kde | {"hepmva": peers.wrap_hepmva(KDE, scaling="equal")}, 2000, 8, queries=2000
        ),
        "mlp/28-variables": FitBenchmark(mlp, 100_000, 28),
        "mlp/3-variables": FitBenchmark(mlp, 30_000, 3),
        "mlp/200-variables": FitBenchmark(mlp, 30_000, 200),
        "mlp/2k": FitBenchmark(mlp, 2000, 8),
        "mlp/1-thread": FitBenchmark(mlp, 30_000, 28, thread_limit=1),
    }
