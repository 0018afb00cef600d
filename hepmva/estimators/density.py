"""Estimators based on class densities and nearest neighbours."""

from hepmva.estimators.base import Classifier, DensityClassifier, Regressor
from hepmva.methods.density.histogram import HistogramLearner
from hepmva.methods.density.kde import KDELearner
from hepmva.methods.density.knn import KNNLearner
from hepmva.methods.density.likelihood import LikelihoodLearner
from hepmva.methods.density.naive_bayes import NaiveBayesLearner


class Likelihood(DensityClassifier):
    """The product of one-dimensional density ratios. It is optimal for independent variables."""

    learner = LikelihoodLearner


class NaiveBayes(Classifier):
    """Naive Bayes, with Gaussian and discrete variables."""

    learner = NaiveBayesLearner


class Histogram(DensityClassifier):
    """The ratio of the classes' multidimensional histograms. It needs few variables or many events."""

    learner = HistogramLearner


class KDE(DensityClassifier):
    """The ratio of Gaussian kernel density estimates of the classes."""

    learner = KDELearner


class KNN(DensityClassifier):
    """The ratio of the classes' weights among an event's nearest training events."""

    learner = KNNLearner


class KNNRegressor(Regressor):
    """The mean target of an event's nearest training events."""

    learner = KNNLearner
