"""TMVA's BDT."""

import itertools
import math

from hepmva.methods.trees.boosting.params import MAX_THRESHOLDS
from hepmva.tmva.booking.common import COSMETIC, OBSOLETE
from hepmva.tmva.booking.syntax import declare_options
from hepmva.tmva.booking.translation import MethodTranslator, Settings, Translation
from hepmva.tmva.booking.values import COUNT, INTEGER, NUMBER, Choice, Number, parse_flag
from hepmva.utils.errors import InputError

_MAX_DEPTH = 1000
_MAX_BAGGED_TREES = 10_000
_MIN_CANDIDATE_VARIABLES = 4
_DROP_NEGATIVE_CHOICES = ("IgnoreNegWeightsInTraining", "NoNegWeightsInTraining", "IgnoreNegWeights")
_RATE, _FRACTION = Number(1e-9, 2), Number(1e-6)

_OPTIONS = {
    **declare_options(
        "",
        NTrees=Number(1, 100_000, is_integer=True),
        BoostType=Choice("AdaBoost RealAdaBoost AdaCost Bagging AdaBoostR2 Grad"),
        NNodesMax=COUNT,
        nEventsMin=Number(0, 1e9, is_integer=True),
        UseBaggedBoost=parse_flag,
        UseBaggedGrad=parse_flag,
        UseRandomisedTrees=parse_flag,
        UseFisherCuts=parse_flag,
    ),
    **declare_options("bagged trees try every bin edge", nCuts=INTEGER),
    **declare_options("NNodesMax overrides it, as in TMVA", MaxDepth=Number(1, is_integer=True)),
    **declare_options("nEventsMin overrides it, as in TMVA", MinNodeSize=Number(0, 50, unit="%")),
    **declare_options(
        "it needs UseBaggedBoost and UseNTrainEvents overrides it, as in TMVA",
        BaggedSampleFraction=_FRACTION,
        GradBaggingFraction=_FRACTION,
    ),
    **declare_options("it needs UseBaggedBoost, as in TMVA", UseNTrainEvents=COUNT),
    **declare_options("it needs UseRandomisedTrees, as in TMVA", UseNvars=Number(1, is_integer=True)),
    **declare_options("the number of variables that a node tries is fixed", UsePoissonNvars=parse_flag),
    **declare_options(
        "it is for another BoostType or task",
        Shrinkage=_RATE,
        AdaBoostBeta=_RATE,
        AdaBoostR2Loss=Choice("Linear Quadratic Exponential"),
        RegressionLossFunctionBDTG=Choice("Huber AbsoluteDeviation LeastSquares"),
    ),
    **declare_options("Huber's delta follows the spread of the residuals", HuberQuantile=Number(0, 1)),
    **declare_options(
        "negative weights keep their sign, by a rule that is stable in boosting",
        NegWeightTreatment=Choice(
            f"InverseBoostNegWeights PairNegWeightsGlobal Pray {' '.join(_DROP_NEGATIVE_CHOICES)}"
        ),
    ),
    **declare_options(
        "cuts and leaf values are chosen to minimise the loss",
        SeparationType=Choice(
            "GiniIndex GiniIndexWithLaplace CrossEntropy MisClassificationError SDivSqrtSPlusB RegressionVariance"
        ),
        UseYesNoLeaf=parse_flag,
        NodePurityLimit=NUMBER,
        DoPreselection=parse_flag,
    ),
    **declare_options(
        "the classes are always balanced",
        SigToBkgFraction=NUMBER,
        SkipNormalization=parse_flag,
        Css=NUMBER,
        Cts_sb=NUMBER,
        Ctb_ss=NUMBER,
        Cbb=NUMBER,
    ),
    **declare_options("each cut is on one variable", MinLinCorrForFisher=NUMBER, UseExclusiveVars=parse_flag),
    **declare_options(
        "trees are not pruned",
        PruneMethod=Choice("NoPruning ExpectedError CostComplexity"),
        PruneStrength=NUMBER,
        PruningValFraction=NUMBER,
    ),
    **declare_options(COSMETIC, DoBoostMonitor=parse_flag),
    **declare_options(OBSOLETE, UseWeightedTrees=parse_flag, PruneBeforeBoost=parse_flag, RenormByClass=parse_flag),
}


def _translate_bdt(translation: Translation) -> Settings:
    boost = translation.consume_option("BoostType", "AdaBoostR2" if translation.task == "regression" else "AdaBoost")
    trees, subsample = translation.consume_option("NTrees", 800), _translate_subsample(translation, boost)
    settings = {
        "type": "forest" if boost == "Bagging" else "bdt",
        "trees": trees,
        "max_depth": _translate_depth(translation),
        "min_leaf_events": _translate_leaf_size(translation, subsample),
        "subsample": subsample,
        "variable_share": _translate_variable_fraction(translation, boost),
    }
    settings |= (
        _translate_bagging(translation, trees) if boost == "Bagging" else _translate_boosting(translation, boost, trees)
    )
    if translation.consume_option("UseFisherCuts"):
        # Decorrelating the variables instead would spoil the cuts on single ones.
        translation.note_approximation("UseFisherCuts", "ordinary trees, combined with one linear discriminant")
        settings = {"type": "stack", "methods": [settings, "linear"], "folds": 5}
    if translation.consume_option_if("NegWeightTreatment", *_DROP_NEGATIVE_CHOICES):
        settings["negative_weights"] = "drop"
    translation.consume_option_if("PruneMethod", "NoPruning")
    return settings


def _translate_bagging(translation: Translation, trees: int) -> Settings:
    if trees > _MAX_BAGGED_TREES:
        raise InputError(f"BoostType=Bagging takes at most {_MAX_BAGGED_TREES:,} trees. Lower NTrees.")
    translation.consume_option_if(
        "SeparationType", "RegressionVariance" if translation.task == "regression" else "GiniIndex"
    )
    if translation.task != "regression" and translation.consume_option_if("SeparationType", "CrossEntropy"):
        return {"criterion": "entropy"}
    return {}


def _translate_boosting(translation: Translation, boost: str, trees: int) -> Settings:
    cuts = translation.consume_option("nCuts", 20)
    settings: Settings = {"cuts_per_variable": cuts} if 0 < cuts < MAX_THRESHOLDS else {}
    if boost == "Grad":
        return settings | {
            "learning_rate": translation.consume_option("Shrinkage", 1.0),
            **_translate_loss(translation),
        }
    if translation.task != "binary":
        translation.note_approximation(
            "BoostType", "gradient boosting with early stopping, as AdaBoost needs two classes"
        )
        return settings | {"early_stopping": True}
    if boost in ("AdaCost", "AdaBoostR2"):
        translation.note_approximation("BoostType", "plain AdaBoost")
    # At TMVA's rate, hundreds of trees with fitted leaf values overtrain where its yes-or-no trees do not.
    # The factor is empirical: the fewer events there are for each tree, the slower it must learn.
    translation.note_approximation(
        "AdaBoostBeta", "leaves hold fitted values, which learn faster than TMVA's votes, so the rate is lower"
    )
    rate = translation.consume_option("AdaBoostBeta", 0.5) * min(math.sqrt(translation.row_count / trees) / 20, 1)
    return settings | {"boost": "ada", "learning_rate": _round_significant(rate)}


def _translate_loss(translation: Translation) -> Settings:
    if translation.task != "regression":
        return {}
    loss = translation.consume_option("RegressionLossFunctionBDTG", "Huber")
    if loss == "AbsoluteDeviation":
        translation.note_approximation("RegressionLossFunctionBDTG", "Huber's loss, which also resists outliers")
    return {"loss": "squared" if loss == "LeastSquares" else "huber"}


def _translate_subsample(translation: Translation, boost: str) -> float:
    if (
        len({translation.get_option("BaggedSampleFraction"), translation.get_option("GradBaggingFraction")} - {None})
        > 1
    ):
        raise InputError("GradBaggingFraction is an older name of BaggedSampleFraction. Keep one.")
    if not any(
        [boost == "Bagging", translation.consume_option("UseBaggedBoost"), translation.consume_option("UseBaggedGrad")]
    ):
        return 1.0
    if events := translation.consume_option("UseNTrainEvents"):
        name, fraction = "UseNTrainEvents", events / translation.row_count
    else:
        name = "GradBaggingFraction" if "GradBaggingFraction" in translation.provided else "BaggedSampleFraction"
        fraction = translation.consume_option(
            "BaggedSampleFraction", translation.consume_option("GradBaggingFraction", 0.6)
        )
    if boost == "Bagging":
        # Buja and Stuetzle, Statistica Sinica 16 (2006) 323.
        translation.note_approximation(
            name, "a fraction f with replacement becomes f / (1 + f) without, of equal variance"
        )
        return _round_significant(fraction / (1 + fraction))
    if fraction > 1:
        translation.note_approximation(name, "each tree sees every event once")
    return min(_round_significant(fraction), 1.0)


def _translate_depth(translation: Translation) -> int:
    if max_nodes := translation.consume_option("NNodesMax"):
        translation.note_approximation("NNodesMax", "the smallest depth d with 3^d >= NNodesMax, as in TMVA")
        return next(depth for depth in itertools.count(1) if 3**depth >= max_nodes)
    return int(min(translation.consume_option("MaxDepth", 50 if translation.task == "regression" else 3), _MAX_DEPTH))


def _translate_leaf_size(translation: Translation, subsample: float) -> int:
    """Return the minimum leaf size, which TMVA defines as a fraction of the events that a tree is grown on."""
    events = translation.consume_option("nEventsMin")
    if not events:
        events = (
            translation.row_count
            * translation.consume_option("MinNodeSize", 0.2 if translation.task == "regression" else 5)
            / 100
        )
    return max(round(float(events) * subsample), 1)


def _translate_variable_fraction(translation: Translation, boost: str) -> float:
    if not translation.consume_option("UseRandomisedTrees"):
        return 1.0
    candidate_count = translation.consume_option("UseNvars", int(math.sqrt(translation.variable_count) + 0.6))
    if boost != "Bagging" and candidate_count < min(_MIN_CANDIDATE_VARIABLES, translation.variable_count):
        translation.note_approximation(
            "UseNvars", f"a boosted tree's node tries at least {_MIN_CANDIDATE_VARIABLES} variables"
        )
    return min(_round_significant(candidate_count / translation.variable_count), 1.0)


def _round_significant(value: float) -> float:
    return float(f"{value:.4g}")


BDT = MethodTranslator(_OPTIONS, _translate_bdt)
