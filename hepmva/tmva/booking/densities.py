"""TMVA's PDERS, PDEFoam and HMatrix, each of which becomes the nearest hepmva method."""

from hepmva.predictors.references import MAX_NEIGHBOURS
from hepmva.tmva.booking.common import OBSOLETE
from hepmva.tmva.booking.syntax import declare_options
from hepmva.tmva.booking.translation import MethodTranslator, Settings, Translation
from hepmva.tmva.booking.values import COUNT, NUMBER, Choice, Number, parse_flag

_MAX_DEPTH = 1000


def _translate_pders(translation: Translation) -> Settings:
    if translation.task != "regression":
        translation.note_substitution("a Gaussian kernel density of each class, instead of a range search")
        return {"type": "kde"}
    translation.note_substitution("the nearest neighbours, as many as the adaptive volume holds on average")
    count = round((translation.consume_option("NEventsMin", 100) + translation.consume_option("NEventsMax", 200)) / 2)
    return {"type": "knn", "k": min(max(count, 1), MAX_NEIGHBOURS)}


PDERS = MethodTranslator(
    {
        **declare_options(
            "the kernel is Gaussian, and its width is chosen from the training events",
            VolumeRangeMode=Choice("Unscaled MinMax RMS Adaptive kNN"),
            KernelEstimator=Choice(
                "Box Sphere Teepee Gauss Sinc3 Sinc5 Sinc7 Sinc9 Sinc11 Lanczos2 Lanczos3 Lanczos5 Lanczos8 Trim"
            ),
            **dict.fromkeys(("NEventsMin", "NEventsMax"), Number(0, 1e9)),
            **dict.fromkeys(("DeltaFrac", "MaxVIterations", "InitialScale", "GaussSigma"), NUMBER),
            per_variable=False,
        ),
        **declare_options("the neighbour search uses another data structure", NormTree=parse_flag),
    },
    _translate_pders,
)


def _translate_pdefoam(translation: Translation) -> Settings:
    settings: Settings = {"min_leaf_events": max(translation.consume_option("Nmin", 100) // 2, 1)}
    if depth := translation.consume_option("MaxDepth"):
        settings["max_depth"] = min(depth, _MAX_DEPTH)
    if translation.get_option("Boost_Num", 0) > 1 and translation.get_option("Boost_Type") != "Bagging":
        translation.note_substitution("gradient-boosted trees, whose leaves are the cells")
        return {"type": "bdt", "trees": translation.consume_option("Boost_Num"), "learning_rate": 0.3, **settings}
    translation.note_substitution("a decision tree, whose leaves are the cells and hold at least Nmin / 2 events")
    return {"type": "tree", "prune": False, **settings}


PDEFOAM = MethodTranslator(
    {
        **declare_options("", Nmin=Number(0, 1e9, is_integer=True), MaxDepth=COUNT),
        **declare_options(
            "each cell is split where the training events minimise the loss",
            DTLogic=Choice("None GiniIndex MisClassificationError CrossEntropy GiniIndexWithLaplace SdivSqrtSplusB"),
            SigBgSeparate=parse_flag,
            TailCut=NUMBER,
            VolFrac=NUMBER,
            nActiveCells=COUNT,
            nSampl=COUNT,
            nBin=COUNT,
        ),
        **declare_options(
            "a cell's value is the weighted mean of its events, without smoothing",
            Kernel=Choice("None Gauss LinNeighbors"),
            TargetSelection=Choice("Mean Mpv"),
            MultiTargetRegression=parse_flag,
            FillFoamWithOrigWeights=parse_flag,
            UseYesNoCell=parse_flag,
        ),
        **declare_options("the model file is always compressed", Compress=parse_flag),
        **declare_options(OBSOLETE, CutNmin=parse_flag, PeekMax=parse_flag, CutRMSmin=parse_flag, RMSmin=NUMBER),
    },
    _translate_pdefoam,
)


def _translate_hmatrix(translation: Translation) -> Settings:
    translation.note_substitution("the ratio of two Gaussian likelihoods, instead of their chi-squared asymmetry")
    return {"type": "qda"}


HMATRIX = MethodTranslator({}, _translate_hmatrix)
