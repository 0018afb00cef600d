"""Neural networks on ordinary variables, images and object lists."""

from hepmva.estimators.base import Classifier, Regressor
from hepmva.estimators.structured import ImageEstimator, ListEstimator
from hepmva.methods.neural.deep.attention import AttentionLearner
from hepmva.methods.neural.deep.cnn import CNNLearner
from hepmva.methods.neural.deep.rnn import RNNLearner
from hepmva.methods.neural.mlp import MLPLearner


class MLP(Classifier):
    """A multilayer perceptron."""

    learner = MLPLearner


class MLPRegressor(Regressor):
    """A multilayer perceptron for regression."""

    learner = MLPLearner


class CNN(ImageEstimator, Classifier):
    """A convolutional classifier.

    `X` has the shape (events, rows, columns), optionally with channels last, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = CNNLearner


class CNNRegressor(ImageEstimator, Regressor):
    """A convolutional regressor.

    `X` has the shape (events, rows, columns), optionally with channels last, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = CNNLearner


class RNN(ListEstimator, Classifier):
    """A recurrent classifier.

    `X` holds a list of objects for each event, as an awkward or NumPy array, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = RNNLearner


class RNNRegressor(ListEstimator, Regressor):
    """A recurrent regressor.

    `X` holds a list of objects for each event, as an awkward or NumPy array, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = RNNLearner


class Attention(ListEstimator, Classifier):
    """A classifier that is invariant to the order of the objects.

    `X` holds a list of objects for each event, as an awkward or NumPy array, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = AttentionLearner


class AttentionRegressor(ListEstimator, Regressor):
    """A regressor that is invariant to the order of the objects.

    `X` holds a list of objects for each event, as an awkward or NumPy array, or is a pair of such an array
    and a table of ordinary variables.
    """

    learner = AttentionLearner
