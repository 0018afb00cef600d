"""The options that all of TMVA's methods take: transforms, negative weights and generalised boosting."""

import re
from typing import NamedTuple

from hepmva.tmva.booking.syntax import OptionDeclaration, declare_options
from hepmva.tmva.booking.translation import Settings, Translation
from hepmva.tmva.booking.values import COUNT, INTEGER, NUMBER, Choice, Number, ValueParser, parse_flag
from hepmva.utils.errors import InputError

COSMETIC = "printing and monitoring only"
OBSOLETE = "TMVA no longer uses it either"

_SPELLINGS = {
    "": "None I Ident Identity",
    "normalise": "N Norm Normalise Normalize",
    "decorrelate": "D Deco Decorrelate",
    "pca": "P PCA",
    "gaussianise": "G Gauss",
    "uniform": "U Uniform",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
_STEP = re.compile(r"(?P<kind>[a-zA-Z]+)(?P<group>_\w+)?(?P<variables>\(\))?(?P<late_group>_\w+)?")
_DENSITY_OPTIONS: dict[str, ValueParser] = {
    "NSmooth": COUNT,
    "MinNSmooth": INTEGER,
    "MaxNSmooth": INTEGER,
    "NAvEvtPerBin": COUNT,
    "Nbins": COUNT,
    "CheckHist": parse_flag,
    "PDFInterpol": Choice("Spline0 Spline1 Spline2 Spline3 Spline5 KDE"),
    "KDEtype": Choice("Gauss"),
    "KDEiter": Choice("Nonadaptive Adaptive"),
    "KDEFineFactor": NUMBER,
    "KDEborder": Choice("None Renorm Mirror"),
}


class _TransformSpec(NamedTuple):
    kind: str
    is_class_specific: bool
    has_variable_subset: bool


def _parse_transforms(text: str) -> list[_TransformSpec]:
    """Read a chain such as G,D_Signal+N(var1,var2)."""
    steps = []
    for item in filter(None, re.split("[,+]", re.sub(r"\([^()]+\)", "()", text.replace("(_V_)", "")))):
        if not (match := _STEP.fullmatch(item)):
            raise InputError("expected transforms such as N, Decorrelate or G,D_Signal.")
        group = (match["group"] or match["late_group"] or "_AllClasses").lower()
        kind = _KINDS[Choice(" ".join(_KINDS))(match["kind"])]
        steps.append(_TransformSpec(kind, group != "_allclasses", bool(match["variables"])))
    return steps


def declare_density_options(
    suffix: str, unused_reason: str, per_variable: bool = False
) -> dict[str, OptionDeclaration]:
    """Declare the options of TMVA's PDF class.

    Args:
        suffix: The suffix of the option names, which identifies the density, such as "Sig".
        unused_reason: The explanation that is reported if one of them has no effect.
        per_variable: Whether they accept a variable index.

    Returns:
        The declarations by name.
    """
    return {
        name + suffix: OptionDeclaration(parser, unused_reason, per_variable)
        for name, parser in _DENSITY_OPTIONS.items()
    }


_HEPMVA_TRANSFORMS = {"uniform": "gaussianise", "decorrelate": {"decorrelate": {"standardise": False}}}
_OUTPUT_DENSITIES = "every score is already a probability"
OPTIONS = {
    **declare_options(
        COSMETIC,
        H=parse_flag,
        V=parse_flag,
        VerbosityLevel=Choice("Default Debug Verbose Info Warning Error Fatal"),
        Boost_MonitorMethod=parse_flag,
        Boost_DetailedMonitoring=parse_flag,
    ),
    **declare_options("", VarTransform=_parse_transforms, IgnoreNegWeightsInTraining=parse_flag),
    **declare_options(
        OBSOLETE,
        Normalise=parse_flag,
        D=parse_flag,
        VarTransformType=Choice("Signal Background"),
        TxtWeightFilesOnly=parse_flag,
    ),
    **declare_options(_OUTPUT_DENSITIES, CreateMVAPdfs=parse_flag),
    **declare_density_options("MVAPdf", _OUTPUT_DENSITIES),
    **declare_density_options("MVAPdfSig", _OUTPUT_DENSITIES),
    **declare_density_options("MVAPdfBkg", _OUTPUT_DENSITIES),
    **declare_options(
        "only trees are boosted; other methods are fitted once, or bagged",
        Boost_Num=Number(0, 1000, is_integer=True),
        Boost_Type=Choice("AdaBoost RealAdaBoost Bagging"),
        Boost_BaggedSampleFraction=Number(1e-6, 1),
        Boost_AdaBoostBeta=NUMBER,
        Boost_Transform=Choice("step linear log gauss"),
        Boost_RandomSeed=COUNT,
        Boost_MethodWeightType=Choice("ByError Average ByROC ByOverlap LastMethod"),
        Boost_RecalculateMVACut=parse_flag,
    ),
}


def apply_common_options(translation: Translation, settings: Settings) -> Settings:
    """Return a method's `settings`, extended by the common options in `translation`."""
    settings = dict(settings)
    transforms = _translate_transforms(translation)
    drops_negative = translation.consume_option("IgnoreNegWeightsInTraining", False) | (
        settings.pop("negative_weights", "") == "drop"
    )
    if translation.get_option("Boost_Num", 0) > 1 and translation.consume_option_if("Boost_Type", "Bagging"):
        settings = {
            "type": "bagging",
            "method": settings,
            "models": translation.consume_option("Boost_Num"),
            "subsample": translation.consume_option("Boost_BaggedSampleFraction", 0.6),
        }
    if transforms:
        settings["transform"] = transforms
    if drops_negative:
        settings["negative_weights"] = "drop"
    return settings


def _translate_transforms(translation: Translation) -> list[object]:
    kinds = []
    for kind, is_class_specific, has_variable_subset in translation.consume_option("VarTransform", []):
        if kind == "normalise":
            translation.note_approximation(
                "VarTransform", "each method scales its variables itself, which replaces Norm"
            )
        elif kind:
            kinds.append(_HEPMVA_TRANSFORMS.get(kind, kind))
            for applies, description in (
                (kind == "uniform", "variables are made Gaussian instead of uniform"),
                (kind == "pca", "variables are standardised before they are rotated"),
                (is_class_specific, "transforms are fitted to all classes together"),
                (has_variable_subset, "transforms act on all variables"),
            ):
                if applies:
                    translation.note_approximation("VarTransform", description)
    return kinds
