"""The contract of every registered method, for each task that it supports."""

import functools
import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hepmva
from hepmva import estimators, methods
from hepmva.data.training_set import TrainingSet
from hepmva.estimators.base import Regressor
from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.predictors.links import LINK_OF_TASK
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import TASK_DESCRIPTIONS

EVENT_COUNT = 1000
# Options that only shorten the fits. The pipeline's tests run every method with its defaults.
QUICK_OPTIONS = {
    "bagging": {"models": 5},
    "bdt": {"trees": 40, "max_depth": 2},
    "extra_trees": {"trees": 30},
    "forest": {"trees": 30},
    "mlp": {"epochs": 20, "hidden": 16},
    "stack": {"folds": 2, "methods": ["linear", {"type": "knn", "scaling": "equal"}]},
    "svm": {"centres": 50},
}
ESTIMATORS = {
    (estimator.learner.model_fields["type"].default, issubclass(estimator, Regressor)): estimator
    for estimator in (getattr(estimators, name) for name in estimators.__all__)
}
MEANS = {"binary": np.array([[0, 0], [1.5, 0.7]]), "multiclass": np.array([[0, 0], [2, 0], [0, 2]])}


@dataclass(frozen=True)
class Events:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    truth: np.ndarray
    """Each class's probability, or the target without its noise."""

    def __add__(self, other):
        return Events(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, rows):
        return Events(*(values[rows] for values in vars(self).values()))

    def map_x(self, function):
        return replace(self, x=function(self.x).astype(np.float32))

    def scale_weights(self, factor):
        return replace(self, weight=self.weight * factor)


def generate_events(task, event_count=EVENT_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(event_count, 2)).astype(np.float32)
    if task == "regression":
        truth = 100 + x @ [[2.0], [1.0]]
        return Events(x, truth[:, 0] + 0.5 * rng.normal(size=event_count), np.ones(event_count), truth)
    y = np.arange(event_count) % len(MEANS[task])
    x += MEANS[task][y]
    return Events(x, y, np.ones(event_count), softmax(-0.5 * ((x[:, None] - MEANS[task]) ** 2).sum(axis=2), axis=1))


def predict_scores(fitted, x):
    return fitted.predict(x)[:, None] if isinstance(fitted, Regressor) else fitted.predict_proba(x)


@dataclass(frozen=True)
class Case:
    method_type: str
    task: str

    def create_estimator(self, **options):
        return ESTIMATORS[self.method_type, self.task == "regression"](
            **QUICK_OPTIONS.get(self.method_type, {}), **options
        )

    def fit(self, events, **options):
        return self.create_estimator(**options).fit(events.x, events.y, events.weight)

    @functools.cached_property
    def train(self):
        return generate_events(self.task)

    @functools.cached_property
    def test(self):
        return generate_events(self.task, 2000, seed=1)

    @functools.cached_property
    def signed(self):
        """800 weights of 1 and 200 of -1, and some missing values."""
        rows = np.arange(EVENT_COUNT)
        with_missing = self.train.map_x(lambda x: np.where((rows % 17 == 0)[:, None] & [False, True], np.nan, x))
        return with_missing.scale_weights(np.where(rows % 5, 1, -1))

    @functools.cached_property
    def signed_fit(self):
        return self.fit(self.signed, threads=1)

    def compute_error(self, fitted, test=None):
        """The mean squared distance from the truth, as a fraction of that of the best constant."""
        test = self.test if test is None else test
        actual = predict_scores(fitted, test.x)
        assert actual.shape == test.truth.shape
        assert np.isfinite(actual).all()
        return np.mean((actual - test.truth) ** 2) / test.truth.var(axis=0).mean()

    def assert_equals_signed_fit(self, fitted):
        np.testing.assert_array_equal(predict_scores(fitted, self.test.x), predict_scores(self.signed_fit, self.test.x))


# The others read object lists or images, and are tested in neural/deep.
SCALAR_LEARNERS = {
    method_type: learner for method_type, learner in methods.LEARNERS.items() if learner().needs_variables()
}
CASES = [Case(method_type, task) for method_type, learner in SCALAR_LEARNERS.items() for task in learner.tasks]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.method_type}-{case.task}")


@every_case
def test_simple_problem_gives_calibrated_scores(case):
    fitted = case.fit(case.train)
    assert case.compute_error(fitted) < 0.2
    actual = predict_scores(fitted, case.test.x)
    slope = np.polyfit(actual.ravel(), case.test.truth.ravel(), 1)[0]
    assert slope == pytest.approx(1, abs=0.2)
    if case.task != "regression":
        assert ((actual > 0) & (actual < 1)).all()
        np.testing.assert_allclose(actual.sum(axis=1), 1)
    advice = fitted.diagnostics_.against_overtraining
    assert advice[0].isupper()
    assert advice.endswith(".")


@pytest.mark.parametrize("method_type", [case.method_type for case in CASES if case.task == "multiclass"])
def test_two_named_classes_get_a_score_each(method_type):
    train, test = generate_events("binary"), generate_events("binary", 2000, seed=1)
    key = hashing.hash_integers(np.arange(EVENT_COUNT), 0)
    data = TrainingSet(train.x, train.y.astype(np.int8), train.weight, key, "multiclass", ("p", "q"))
    raw = fitting.fit_learner(
        parse_learner({"type": method_type} | QUICK_OPTIONS.get(method_type, {})), data, 1
    ).predictor.predict_raw(test.x)
    assert raw.shape == test.truth.shape
    assert np.mean((softmax(raw, axis=1) - test.truth) ** 2) < 0.2 * test.truth.var(axis=0).mean()


@every_case
def test_error_is_small_with_negative_weights_and_missing_values(case):
    assert case.compute_error(case.signed_fit) < 0.3


@every_case
def test_scores_are_finite_for_any_input(case):
    values = [np.nan, np.inf, -3e38, -999, 0, 1e-44, 3e38]
    assert np.isfinite(predict_scores(case.signed_fit, [[a, b] for a in values for b in values])).all()


@every_case
def test_fit_is_invariant_to_weight_scale_and_zero_weight_events(case):
    ignored = generate_events(case.task, 50, seed=2).map_x(lambda x: 9 - 5 * x).scale_weights(0)
    case.assert_equals_signed_fit(case.fit((ignored + case.signed).scale_weights(2.0**-20), threads=1))


@every_case
def test_fit_is_independent_of_thread_count(case):
    case.assert_equals_signed_fit(case.fit(case.signed, threads=3))


@every_case
@pytest.mark.slow
def test_error_is_small_with_a_cancelling_pair_of_outliers(case):
    outlier = case.train[:1].map_x(lambda x: 0 * x + 6)
    assert case.compute_error(case.fit(case.train + outlier + outlier.scale_weights(-1))) < 0.25


@every_case
@pytest.mark.slow
def test_weights_and_not_counts_set_the_mixture(case):
    """A second process has as many events as the first, and 1% of its yield."""
    other = generate_events(case.task, seed=2)
    if case.task == "regression":
        events = case.train + replace(other, y=other.y + 3).scale_weights(0.01)
    else:
        other = replace(other[other.y == 1], y=0 * other.y[other.y == 1])
        # The result must not depend on the first class having a far larger sum of weights.
        events = case.train.scale_weights(np.where(case.train.y == 0, 1e3, 1)) + other.scale_weights(10)
    assert case.compute_error(case.fit(events)) < min(
        0.2, 0.7 * case.compute_error(case.fit(replace(events, weight=np.ones(len(events.y)))))
    )


@every_case
@pytest.mark.slow
def test_error_is_small_with_degenerate_variables(case):
    def append_degenerate_columns(x):
        useless = 2e9 * (np.arange(len(x)) % 7 < 3)
        return np.column_stack((x, x[:, 0], np.full(len(x), 0.1), np.full(len(x), np.nan), useless))

    assert (
        case.compute_error(
            case.fit(case.train.map_x(append_degenerate_columns)), case.test.map_x(append_degenerate_columns)
        )
        < 0.5
    )


@every_case
def test_a_transform_is_fitted_and_applied(case):
    def skew_variables(x):
        return np.exp(3 * x) * [1e-6, 1e6]

    fitted = case.fit(case.train.map_x(skew_variables), transform="gaussianise")
    assert case.compute_error(fitted, case.test.map_x(skew_variables)) < 0.25


@every_case
def test_a_score_does_not_depend_on_its_batch(case):
    x = np.vstack((case.test.x, case.signed.x))
    batch_scores = predict_scores(case.signed_fit, x)
    np.testing.assert_array_equal(predict_scores(case.signed_fit, x[::-1]), batch_scores[::-1])
    np.testing.assert_array_equal([predict_scores(case.signed_fit, [row])[0] for row in x[::200]], batch_scores[::200])
    assert predict_scores(case.signed_fit, x[:0]).shape == batch_scores[:0].shape


@every_case
def test_scores_are_unchanged_by_pickle_and_model_file(case, tmp_path):
    fitted = case.signed_fit
    case.assert_equals_signed_fit(pickle.loads(pickle.dumps(fitted)))
    Model(
        name="method",
        options=fitted.as_learner().model_dump(mode="json"),
        input_spec=InputSpec(variables=[{"name": name, "expr": name} for name in "ab"]),
        predictors=(fitted.predictor_,),
        trained_on=np.empty(0, np.uint64),
        task=case.task,
        classes=("p", "q", "r") if case.task == "multiclass" else (),
        link=LINK_OF_TASK[case.task],
    ).save(tmp_path / "method.hepmva")
    x = np.vstack((case.test.x, case.signed.x))
    loaded = hepmva.load(tmp_path / "method.hepmva").predict({"b": x[:, 1], "a": x[:, 0]})
    expected = predict_scores(fitted, x)
    np.testing.assert_array_equal(loaded, expected if case.task == "multiclass" else expected[:, -1])


@every_case
def test_negative_sum_of_weights_is_rejected(case):
    with pytest.raises(InputError, match="must sum to more than 0"):
        case.fit(case.train.scale_weights(np.where(case.train.y == 1, -1, 1) if case.task != "regression" else -1))


@every_case
@pytest.mark.slow
def test_estimator_works_in_scikit_learn_pipelines_and_searches(case):
    estimator, events = case.create_estimator(seed=5), case.train[:240]
    assert (is_regressor if case.task == "regression" else is_classifier)(estimator)
    assert clone(estimator).get_params() == estimator.get_params()
    pipeline = make_pipeline(StandardScaler(), estimator)
    assert cross_val_score(pipeline, events.x, events.y, cv=2, error_score="raise").min() > 0.45
    search = GridSearchCV(estimator, {"negative_weights": ["abs"]}, cv=2, error_score="raise").fit(events.x, events.y)
    assert search.best_estimator_.negative_weights == "abs"
    assert search.predict(events.x).shape == events.y.shape


@pytest.mark.parametrize("method_type", SCALAR_LEARNERS)
def test_unsupported_tasks_are_rejected(method_type):
    learner = parse_learner(method_type)
    for task, description in TASK_DESCRIPTIONS.items():
        if task in learner.tasks:
            learner.check_task(task)
        else:
            with pytest.raises(InputError, match=f"{method_type} cannot do {description}"):
                learner.check_task(task)


@pytest.mark.parametrize("method_type", methods.LEARNERS)
def test_options_round_trip_through_json(method_type):
    for options in ({}, QUICK_OPTIONS.get(method_type, {}) | {"transform": ["gaussianise", {"pca": 2}]}):
        learner = parse_learner({"type": method_type} | options)
        assert parse_learner(json.loads(json.dumps(learner.model_dump(mode="json")))) == learner


def test_every_exported_estimator_is_registered():
    assert set(ESTIMATORS) == {
        (method_type, task == "regression")
        for method_type, learner in methods.LEARNERS.items()
        for task in learner.tasks
    }
