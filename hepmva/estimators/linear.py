"""Linear and quadratic discriminants, support vector machines and rectangular cuts."""

from hepmva.estimators.base import Classifier, Regressor
from hepmva.methods.cuts.rectangular import CutsLearner
from hepmva.methods.linear.fisher import FisherLearner
from hepmva.methods.linear.least_squares import LinearLearner
from hepmva.methods.linear.logistic import LogisticLearner
from hepmva.methods.linear.perceptron import PerceptronLearner
from hepmva.methods.linear.qda import QDALearner
from hepmva.methods.svm.svm import SVMLearner


class Cuts(Classifier):
    """Optimised rectangular cuts. `diagnostics_.cut_strings` holds each set of cuts as an expression."""

    learner = CutsLearner


class Fisher(Classifier):
    """Fisher's linear discriminant, calibrated to a log likelihood ratio."""

    learner = FisherLearner


class QDA(Classifier):
    """Quadratic discriminant analysis."""

    learner = QDALearner


class Linear(Classifier):
    """A least squares classifier, calibrated to a log likelihood ratio."""

    learner = LinearLearner


class LinearRegressor(Regressor):
    """Linear regression."""

    learner = LinearLearner


class Logistic(Classifier):
    """Logistic regression, or softmax regression for a multiclass target."""

    learner = LogisticLearner


class Perceptron(Classifier):
    """The averaged perceptron, calibrated to a log likelihood ratio."""

    learner = PerceptronLearner


class SVM(Classifier):
    """A support vector machine, calibrated to a log likelihood ratio."""

    learner = SVMLearner
