"""Decision trees, forests and boosted trees."""

from hepmva.estimators.base import Classifier, Regressor
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.methods.trees.decision_tree import TreeLearner
from hepmva.methods.trees.forest import ExtraTreesLearner, ForestLearner


class Tree(Classifier):
    """A decision tree."""

    learner = TreeLearner


class TreeRegressor(Regressor):
    """A regression tree."""

    learner = TreeLearner


class Forest(Classifier):
    """A random forest."""

    learner = ForestLearner


class ForestRegressor(Regressor):
    """A random forest for regression."""

    learner = ForestLearner


class ExtraTrees(Classifier):
    """Extremely randomised trees."""

    learner = ExtraTreesLearner


class ExtraTreesRegressor(Regressor):
    """Extremely randomised trees for regression."""

    learner = ExtraTreesLearner


class BDT(Classifier):
    """Boosted decision trees."""

    learner = BDTLearner


class BDTRegressor(Regressor):
    """Boosted regression trees."""

    learner = BDTLearner
