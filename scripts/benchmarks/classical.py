"""The other methods against their counterparts in scikit-learn."""

from collections.abc import Callable

from sklearn import discriminant_analysis, ensemble, kernel_approximation, linear_model, naive_bayes, svm, tree
from sklearn.pipeline import make_pipeline

from benchmarks import peers
from benchmarks.fits import FitBenchmark
from hepmva import methods
from hepmva.runtime import threads

TREES = 40


def _make_benchmark(ours: peers.FitFunction, theirs: object, events: int = 200_000) -> FitBenchmark:
    return FitBenchmark(
        {"hepmva": ours, "scikit-learn": peers.wrap_sklearn(theirs, standardise=True)}, events, 28, queries=20_000
    )


def get_cases() -> dict[str, Callable[[], None]]:
    # The peers' leaves, and their forest's fraction of events, are those that hepmva picks for this sample.
    ours, forest = (
        peers.wrap_hepmva,
        {"n_estimators": TREES, "min_samples_leaf": 13, "n_jobs": threads.get_thread_count()},
    )
    approximate_svm = make_pipeline(
        kernel_approximation.Nystroem(gamma=0.3 / 28, n_components=300, random_state=0), svm.LinearSVC()
    )
    benchmarks = {
        "fisher": _make_benchmark(
            ours(methods.Fisher), discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")
        ),
        "qda": _make_benchmark(ours(methods.QDA), discriminant_analysis.QuadraticDiscriminantAnalysis()),
        "naive_bayes": _make_benchmark(ours(methods.NaiveBayes), naive_bayes.GaussianNB()),
        "linear": _make_benchmark(ours(methods.Linear), linear_model.RidgeClassifier()),
        "logistic": _make_benchmark(ours(methods.Logistic), linear_model.LogisticRegression()),
        "perceptron": _make_benchmark(ours(methods.Perceptron), linear_model.Perceptron()),
        "svm-linear": _make_benchmark(ours(methods.SVM, kernel="linear"), svm.LinearSVC()),
        "svm": _make_benchmark(ours(methods.SVM, centres=300), approximate_svm),
        "svm-exact-20k": _make_benchmark(ours(methods.SVM), svm.SVC(), 20_000),
        "tree": _make_benchmark(ours(methods.Tree), tree.DecisionTreeClassifier(min_samples_leaf=200)),
        "forest": _make_benchmark(
            ours(methods.Forest, trees=TREES), ensemble.RandomForestClassifier(max_samples=0.5, **forest)
        ),
        "extra_trees": _make_benchmark(ours(methods.ExtraTrees, trees=TREES), ensemble.ExtraTreesClassifier(**forest)),
        "bagging": _make_benchmark(
            ours(methods.Bagging, method="fisher", models=10),
            ensemble.BaggingClassifier(
                discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr"), n_jobs=threads.get_thread_count()
            ),
        ),
    }
    return {f"classical/{name}": race for name, race in benchmarks.items()}
