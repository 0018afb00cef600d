"""TMVA's Fisher, LD, Likelihood, KNN, SVM and Cuts."""

from hepmva.predictors.references import MAX_NEIGHBOURS
from hepmva.tmva.booking.common import OBSOLETE, declare_density_options
from hepmva.tmva.booking.syntax import declare_options
from hepmva.tmva.booking.translation import MethodTranslator, Settings, Translation
from hepmva.tmva.booking.values import COUNT, INTEGER, NUMBER, Choice, Number, parse_flag


def _translate_fisher(translation: Translation) -> Settings:
    # For two classes, the total covariance and that within the classes give the same direction.
    translation.consume_option("Method")
    return {"type": "fisher"}


FISHER = MethodTranslator(declare_options("", Method=Choice("Fisher Mahalanobis")), _translate_fisher)
LD = MethodTranslator({}, lambda translation: {"type": "linear"})


def _translate_likelihood(translation: Translation) -> Settings:
    if any(step.kind in ("decorrelate", "pca") for step in translation.get_option("VarTransform", [])):
        translation.note_approximation("VarTransform", "one rotation serves all classes, where TMVA has one for each")
    return {"type": "likelihood"}


_SMOOTHING = "bins and smoothing are chosen for each variable from the training events"
LIKELIHOOD = MethodTranslator(
    {
        **declare_options(
            "the score is a monotone function of the likelihood ratio in either case", TransformOutput=parse_flag
        ),
        **declare_density_options("", _SMOOTHING, per_variable=True),
        **declare_density_options("Sig", _SMOOTHING, per_variable=True),
        **declare_density_options("Bkg", _SMOOTHING, per_variable=True),
    },
    _translate_likelihood,
)


def _translate_knn(translation: Translation) -> Settings:
    if kernel := translation.consume_option("UseKernel"):
        translation.note_approximation("UseKernel", "a Gaussian as wide as the distance of the last neighbour")
        translation.consume_option_if("Kernel", "Gaus")
    translation.consume_option_if("UseWeight", True)
    translation.consume_option_if("UseLDA", False)
    return {"type": "knn", "k": translation.consume_option("nkNN", 20), "weighting": "gaussian" if kernel else "plain"}


KNN = MethodTranslator(
    {
        **declare_options("", nkNN=Number(1, MAX_NEIGHBOURS, is_integer=True), UseKernel=parse_flag),
        **declare_options(
            "there is one kernel, which UseKernel turns on", Kernel=Choice("Gaus Poln"), SigmaFact=NUMBER
        ),
        **declare_options("variables are made Gaussian, and scaled by their relevance", ScaleFrac=NUMBER),
        **declare_options(
            "events are always weighted, with the classes balanced", UseWeight=parse_flag, Trim=parse_flag
        ),
        **declare_options("neighbours are counted, not fitted", UseLDA=parse_flag),
        **declare_options(
            "the neighbour search uses another data structure", BalanceDepth=INTEGER, TreeOptDepth=INTEGER
        ),
    },
    _translate_knn,
)

_KERNELS = {"RBF": "gaussian", "Gauss": "gaussian", "Linear": "linear", "Sigmoid": "sigmoid"}


def _translate_svm(translation: Translation) -> Settings:
    kernel = translation.consume_option("Kernel", "RBF")
    if kernel not in _KERNELS:
        translation.note_approximation("Kernel", "one Gaussian kernel")
    settings = {"type": "svm", "kernel": _KERNELS.get(kernel, "gaussian")}
    if "C" in translation.provided:
        translation.note_approximation("C", "it is the cost in a squared hinge loss")
        settings["c"] = translation.consume_option("C")
    return settings


SVM = MethodTranslator(
    {
        **declare_options(
            "", Kernel=Choice("RBF MultiGauss Polynomial Prod Sum Gauss Linear Sigmoid"), C=Number(1e-9, 1e9)
        ),
        **declare_options(
            "the variables are scaled differently, so the kernel's width is chosen from the training events",
            Gamma=Number(0),
            GammaList=str,
            Sigma=NUMBER,
            Kappa=NUMBER,
            Tune=str,
        ),
        **declare_options("there are no polynomial or combined kernels", Order=COUNT, Theta=NUMBER, KernelList=str),
        **declare_options("Newton's method minimises a squared hinge loss", Loss=str, Tol=NUMBER, MaxIter=COUNT),
        **declare_options(OBSOLETE, NSubSets=COUNT),
    },
    _translate_svm,
)


def _translate_cuts(translation: Translation) -> Settings:
    translation.consume_option_if("EffMethod", "EffSel")
    if any(step.kind not in ("", "normalise") for step in translation.get_option("VarTransform", [])):
        translation.note_approximation("VarTransform", "cuts on transformed variables have no cut strings")
    return {"type": "cuts"}


_FITTER_NUMBERS = (
    "SampleSize Sigma Seed PopSize Steps Cycles SC_steps SC_rate SC_factor ConvCrit SaveBestGen "
    "SaveBestCycle MaxCalls InitialTemp MinTemp Eps TempScale AdaptiveSpeed TempAdaptiveStep ErrorLevel "
    "PrintLevel FitStrategy Tolerance"
)
_FITTER_FLAGS = "Trim UseDefaultScale UseDefaultTemp PrintWarnings UseImprove UseMinos SetBatch"
CUTS = MethodTranslator(
    {
        **declare_options(
            "boxes are found with the PRIM algorithm, with no random search",
            per_variable=False,
            FitMethod=Choice("GA SA MC MCEvents MINUIT EventScan"),
            KernelTemp=Choice("IncAdaptive DecAdaptive Sqrt Log Sin Homo Geo"),
            **dict.fromkeys(_FITTER_NUMBERS.split(), NUMBER),
            **dict.fromkeys(_FITTER_FLAGS.split(), parse_flag),
        ),
        **declare_options("efficiencies come from counting events", EffMethod=Choice("EffSel EffPDF")),
        **declare_options(
            "each variable may be cut from both sides, anywhere",
            per_variable=True,
            VarProp=Choice("NotEnforced FMax FMin FSmart"),
            CutRangeMin=NUMBER,
            CutRangeMax=NUMBER,
        ),
    },
    _translate_cuts,
)
