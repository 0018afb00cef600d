"""hepmva's estimators and their peers, each as a function from training events to a scoring function."""

import warnings
from collections.abc import Callable
from typing import Any

import catboost
import faiss
import lightgbm
import numpy as np
import xgboost
from pykdtree.kdtree import KDTree
from scipy.stats import gaussian_kde
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier

from benchmarks.problems import Events
from hepmva.runtime import threads

ScoreFunction = Callable[[np.ndarray], np.ndarray]
FitFunction = Callable[[Events], ScoreFunction]


def wrap_hepmva(estimator: type, **options: Any) -> FitFunction:
    return lambda events: estimator(**options).fit(events.x, events.y, events.weight).decision_function


def _fit_model(model: Any, events: Events) -> Any:
    """No peer takes negative weights, so those events are left out."""
    if (events.weight != 1).any():
        events = events[events.weight > 0].balance_classes()
        return model.fit(events.x, events.y, sample_weight=events.weight)
    return model.fit(events.x, events.y)


def wrap_xgboost(**options: Any) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        booster = _fit_model(xgboost.XGBClassifier(n_jobs=threads.get_thread_count(), **options), events).get_booster()
        return lambda x: booster.inplace_predict(x, predict_type="margin")

    return fit


def wrap_lightgbm(**options: Any) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        booster = _fit_model(
            lightgbm.LGBMClassifier(n_jobs=threads.get_thread_count(), verbose=-1, **options), events
        ).booster_
        return lambda x: booster.predict(x, raw_score=True, num_threads=threads.get_thread_count())

    return fit


def wrap_catboost(**options: Any) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        model = catboost.CatBoostClassifier(
            thread_count=threads.get_thread_count(), verbose=0, allow_writing_files=False, **options
        )
        _fit_model(model, events)
        return lambda x: model.predict(x, "RawFormulaVal", thread_count=threads.get_thread_count())

    return fit


def _fit_standardiser(events: Events) -> ScoreFunction:
    mean, spread = events.x.mean(axis=0), events.x.std(axis=0)
    return lambda x: (x - mean) / np.where(spread > 0, spread, np.float32(1))


def fit_kd_tree(events: Events) -> ScoreFunction:
    scaled = _fit_standardiser(events)
    tree = KDTree(scaled(events.x))
    return lambda x: events.y[tree.query(scaled(x), k=20)[1]].mean(axis=1)


def fit_flat_index(events: Events) -> ScoreFunction:
    scaled, index = _fit_standardiser(events), faiss.IndexFlatL2(events.x.shape[1])
    index.add(scaled(events.x))
    return lambda x: events.y[index.search(scaled(x), 20)[1]].mean(axis=1)


def fit_scipy_kde(events: Events) -> ScoreFunction:
    background, signal = (gaussian_kde(events.x[events.y == label].T) for label in (0, 1))
    return lambda x: np.log(signal(x.T) + 1e-300) - np.log(background(x.T) + 1e-300)


def wrap_sklearn_mlp(**options: Any) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        scaled, model = _fit_standardiser(events), MLPClassifier((64, 64), random_state=0, **options)
        with warnings.catch_warnings(action="ignore"):
            _fit_model(model, Events(scaled(events.x), events.y, events.weight))
        return lambda x: model.predict_proba(scaled(x))[:, 1]

    return fit


def wrap_sklearn(model: Any, standardise: bool = False) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        scaled = _fit_standardiser(events) if standardise else np.asarray
        with warnings.catch_warnings(action="ignore"):
            fitted = clone(model).fit(scaled(events.x), events.y)
        if hasattr(fitted, "decision_function"):
            return lambda x: fitted.decision_function(scaled(x))
        return lambda x: fitted.predict_proba(scaled(x))[:, 1]

    return fit


def wrap_torch_mlp(epochs: int, batch_size: int) -> FitFunction:
    def fit(events: Events) -> ScoreFunction:
        import torch
        from torch import nn

        torch.manual_seed(0)
        torch.set_num_threads(threads.get_thread_count())
        scaled = _fit_standardiser(events)
        x, y = torch.from_numpy(scaled(events.x)), torch.from_numpy(events.y).float()
        network = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(batch_size):
                optimiser.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(network(x[batch])[:, 0], y[batch]).backward()
                optimiser.step()
        return lambda x: network(torch.from_numpy(scaled(x))).detach().numpy()[:, 0]

    return fit
