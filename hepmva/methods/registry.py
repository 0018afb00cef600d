"""The table of built-in methods. A new method is a `Learner` subclass in its own file, listed here."""

from hepmva.methods.base import Learner
from hepmva.methods.cuts.rectangular import CutsLearner
from hepmva.methods.density.histogram import HistogramLearner
from hepmva.methods.density.kde import KDELearner
from hepmva.methods.density.knn import KNNLearner
from hepmva.methods.density.likelihood import LikelihoodLearner
from hepmva.methods.density.naive_bayes import NaiveBayesLearner
from hepmva.methods.ensemble.bagging import BaggingLearner
from hepmva.methods.ensemble.stack import StackLearner
from hepmva.methods.linear.fisher import FisherLearner
from hepmva.methods.linear.least_squares import LinearLearner
from hepmva.methods.linear.logistic import LogisticLearner
from hepmva.methods.linear.perceptron import PerceptronLearner
from hepmva.methods.linear.qda import QDALearner
from hepmva.methods.neural.deep.attention import AttentionLearner
from hepmva.methods.neural.deep.cnn import CNNLearner
from hepmva.methods.neural.deep.rnn import RNNLearner
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.methods.parsing import register_learner
from hepmva.methods.svm.svm import SVMLearner
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.methods.trees.decision_tree import TreeLearner
from hepmva.methods.trees.forest import ExtraTreesLearner, ForestLearner
from hepmva.utils.tasks import Task

# In the order of the option reference.
_BUILT_IN_LEARNERS: tuple[type[Learner], ...] = (
    CutsLearner,
    LikelihoodLearner,
    HistogramLearner,
    KNNLearner,
    KDELearner,
    NaiveBayesLearner,
    FisherLearner,
    QDALearner,
    LinearLearner,
    LogisticLearner,
    PerceptronLearner,
    SVMLearner,
    TreeLearner,
    ForestLearner,
    ExtraTreesLearner,
    BDTLearner,
    MLPLearner,
    CNNLearner,
    RNNLearner,
    AttentionLearner,
    BaggingLearner,
    StackLearner,
)
for _learner_class in _BUILT_IN_LEARNERS:
    register_learner(_learner_class)

DEFAULT_METHODS: dict[Task, tuple[str, ...]] = {
    "binary": ("likelihood", "knn", "kde", "fisher", "bdt", "mlp"),
    "multiclass": ("likelihood", "knn", "kde", "fisher", "bdt", "mlp"),
    "regression": ("knn", "linear", "bdt", "mlp"),
}
