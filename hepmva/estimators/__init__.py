"""Every method as a scikit-learn estimator. No other package of hepmva imports scikit-learn."""

from hepmva.estimators.density import KDE, KNN, Histogram, KNNRegressor, Likelihood, NaiveBayes
from hepmva.estimators.ensemble import Bagging, BaggingRegressor, Stack, StackRegressor
from hepmva.estimators.linear import QDA, SVM, Cuts, Fisher, Linear, LinearRegressor, Logistic, Perceptron
from hepmva.estimators.neural import (
    CNN,
    MLP,
    RNN,
    Attention,
    AttentionRegressor,
    CNNRegressor,
    MLPRegressor,
    RNNRegressor,
)
from hepmva.estimators.reweighter import Reweighter as Reweighter
from hepmva.estimators.trees import (
    BDT,
    BDTRegressor,
    ExtraTrees,
    ExtraTreesRegressor,
    Forest,
    ForestRegressor,
    Tree,
    TreeRegressor,
)

__all__ = [
    "BDT",
    "CNN",
    "KDE",
    "KNN",
    "MLP",
    "QDA",
    "RNN",
    "SVM",
    "Attention",
    "AttentionRegressor",
    "BDTRegressor",
    "Bagging",
    "BaggingRegressor",
    "CNNRegressor",
    "Cuts",
    "ExtraTrees",
    "ExtraTreesRegressor",
    "Fisher",
    "Forest",
    "ForestRegressor",
    "Histogram",
    "KNNRegressor",
    "Likelihood",
    "Linear",
    "LinearRegressor",
    "Logistic",
    "MLPRegressor",
    "NaiveBayes",
    "Perceptron",
    "RNNRegressor",
    "Stack",
    "StackRegressor",
    "Tree",
    "TreeRegressor",
]
