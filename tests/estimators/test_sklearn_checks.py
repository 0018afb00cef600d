"""scikit-learn's `check_estimator`, on every estimator."""

import pytest
from sklearn.utils import check_array, get_tags
from sklearn.utils.estimator_checks import check_estimator

from hepmva import InputError, estimators

# Options that shorten the fits, by method type.
FAST_OPTIONS = {
    "attention": {"epochs": 1, "embedding": 4, "layers": 0, "hidden": 4},
    "bagging": {"models": 2, "method": "linear"},
    "bdt": {"trees": 20, "max_depth": 2, "learning_rate": 0.3, "fits": 1},
    "cnn": {"epochs": 1, "filters": 2, "hidden": 4},
    "extra_trees": {"trees": 5},
    "forest": {"trees": 5},
    "mlp": {"epochs": 30, "hidden": 8, "learning_rate": 0.03},
    "rnn": {"epochs": 1, "units": 2, "hidden": 4},
    "stack": {"folds": 2, "methods": ["linear"]},
    "svm": {"centres": 20},
}
FAST_ESTIMATORS = ("Fisher", "Likelihood", "LinearRegressor")
EXPECTED_FAILURES = {
    "check_dtype_object": "A dict in X raises InputError, the documented ValueError, and not TypeError.",
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight is not a repeat count: an event of weight 2 has the statistical power of one event."
    ),
    "check_classifiers_one_label_sample_weights": (
        "The error names the class without weight ('background'), and the check expects the word 'class'."
    ),
}

EXPECTED_FAILURES_BY_ESTIMATOR = {
    "Histogram": dict.fromkeys(
        ("check_estimators_dtypes", "check_n_features_in_after_fitting"),
        "The check has fewer events than the coarsest histogram has cells, which is an input error.",
    ),
    "StackRegressor": {
        "check_fit2d_1sample": "The error says 'too few training events', and the check expects '1 sample'."
    },
}


class TableAdapter:
    """Presents each row of a table as a list or an image, because scikit-learn only checks 2-d input."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        # The format of X is validated differently, and one epoch does not give a useful model.
        tags.no_validation = True
        (tags.classifier_tags or tags.regressor_tags).poor_score = True
        return tags

    def _convert_features(self, X, is_fitted):
        return super()._convert_features(check_array(X, ensure_all_finite=False)[:, :, None], is_fitted)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [name if name in FAST_ESTIMATORS else pytest.param(name, marks=pytest.mark.slow) for name in estimators.__all__],
)
def test_estimator_passes_sklearn_checks(name, monkeypatch):
    estimator_class = getattr(estimators, name)
    if not get_tags(estimator_class()).input_tags.two_d_array:
        pytest.importorskip("torch")
        estimator_class = type(f"Table{name}", (TableAdapter, estimator_class), {"__module__": __name__})
        # Pickling looks the class up in its module.
        monkeypatch.setitem(globals(), estimator_class.__name__, estimator_class)
    estimator = estimator_class(**FAST_OPTIONS.get(estimator_class().as_learner().type, {}), threads=1)
    expected_failures = EXPECTED_FAILURES | EXPECTED_FAILURES_BY_ESTIMATOR.get(name, {})
    results = check_estimator(estimator, expected_failed_checks=expected_failures)
    assert sum(result["status"] == "passed" for result in results) >= 30
    # An expected failure must be a rejected input or a failed assertion, never a crash.
    for result in results:
        if result["status"] == "xfail":
            error = result["exception"]
            assert isinstance(error, InputError | AssertionError), result["check_name"]
            assert isinstance(error.__cause__, InputError | None) or isinstance(error, InputError)
