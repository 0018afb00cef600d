"""TMVA's MLP, TMlpANN and CFMlpANN."""

import re

from hepmva.tmva.booking.common import COSMETIC
from hepmva.tmva.booking.syntax import declare_options
from hepmva.tmva.booking.translation import MethodTranslator, Settings, Translation
from hepmva.tmva.booking.values import COUNT, INTEGER, NUMBER, Choice, Number, parse_flag
from hepmva.utils.errors import InputError

_LAYER = re.compile(r"(?P<units>\d{1,9})|N(?P<offset>[+-]\d{1,9})?", re.IGNORECASE)
_ACTIVATIONS = {"sigmoid": "sigmoid", "tanh": "tanh", "ReLU": "relu"}


def _parse_layers(text: str) -> list[tuple[int, int]]:
    """Return (a, b) for each layer of a * N + b units, where N is the number of variables.

    >>> _parse_layers("N+5,n,8")
    [(1, 5), (1, 0), (0, 8)]
    """
    layers = []
    for item in filter(None, text.split(",")):
        match = _LAYER.fullmatch(item)
        if not match or (match["units"] and not int(match["units"])):
            # TMVA takes 2*N for 2 and N*2 for N, so neither reading is safe.
            raise InputError("expected layers such as N+5,N,8: each a count, or N plus or minus a count.")
        layers.append((0, int(match["units"])) if match["units"] else (1, int(match["offset"] or 0)))
    return layers


_ADAM = "training is by Adam, with its own step and batch sizes"
_SHARED_OPTIONS = declare_options("", NCycles=Number(1, 100_000, is_integer=True), HiddenLayers=_parse_layers)
_OPTIONS = {
    **_SHARED_OPTIONS,
    **declare_options("", NeuronType=Choice("linear sigmoid tanh ReLU radial")),
    **declare_options(
        _ADAM,
        TrainingMethod=Choice("BP GA BFGS"),
        LearningRate=NUMBER,
        DecayRate=NUMBER,
        ResetStep=INTEGER,
        Tau=NUMBER,
        BPMode=Choice("sequential batch"),
        BatchSize=INTEGER,
    ),
    **declare_options(
        "early stopping, tested after each epoch, guards against overtraining",
        TestRate=INTEGER,
        ConvergenceImprove=NUMBER,
        ConvergenceTests=INTEGER,
        UseRegulator=parse_flag,
        UpdateLimit=INTEGER,
    ),
    **declare_options(
        "each epoch uses all events",
        Sampling=NUMBER,
        SamplingEpoch=NUMBER,
        SamplingImportance=NUMBER,
        SamplingTraining=parse_flag,
        SamplingTesting=parse_flag,
        WeightRange=NUMBER,
    ),
    **declare_options(
        "the loss is the cross entropy, or the squared error for regression", EstimatorType=Choice("MSE CE")
    ),
    **declare_options("neurons sum their inputs", NeuronInputType=Choice("sum sqsum abssum")),
    **declare_options("the config's seed is used", RandomSeed=COUNT),
    **declare_options("no per-event uncertainty is computed", CalculateErrors=parse_flag),
    **declare_options(COSMETIC, EpochMonitoring=parse_flag),
}


def _translate_mlp(translation: Translation, default_epochs: int = 500) -> Settings:
    hidden = [
        a * translation.variable_count + b
        for a, b in translation.consume_option("HiddenLayers", _parse_layers("N,N-1"))
    ]
    if min(hidden, default=1) < 1:
        translation.note_approximation("HiddenLayers", "a layer that would be empty has one unit")
    settings: Settings = {"type": "mlp", "hidden": [max(units, 1) for units in hidden]}

    neuron = translation.consume_option("NeuronType", "sigmoid")
    if neuron == "linear":
        translation.note_approximation("NeuronType", "linear layers add nothing, so there are no hidden ones")
        settings["hidden"] = []
    elif neuron == "radial":
        translation.note_approximation("NeuronType", "tanh")
    settings["activation"] = _ACTIVATIONS.get(neuron, "tanh")

    translation.note_approximation(
        "NCycles", "the maximum number of epochs, as early stopping may end the training sooner"
    )
    translation.consume_option_if("EstimatorType", "MSE" if translation.task == "regression" else "CE")
    translation.consume_option_if("NeuronInputType", "sum")
    # TMVA's networks are dense, and so small that holding weights at 0 would cost separation.
    return settings | {"epochs": translation.consume_option("NCycles", default_epochs), "sparsity": 0}


def _translate_tmlp(translation: Translation) -> Settings:
    translation.note_substitution("hepmva's network, with the same layers")
    fraction = translation.consume_option("ValidationFraction")
    return _translate_mlp(translation, 200) | ({"validation_fraction": fraction} if fraction else {})


def _translate_cfmlp(translation: Translation) -> Settings:
    translation.note_substitution("hepmva's network, with the same layers")
    return _translate_mlp(translation, 3000) | {"activation": "tanh"}


MLP = MethodTranslator(_OPTIONS, _translate_mlp)
TMLP = MethodTranslator(
    {
        **_SHARED_OPTIONS,
        **declare_options("", ValidationFraction=Number(0, 0.99)),
        **declare_options(
            _ADAM, LearningMethod=Choice("Stochastic Batch SteepestDescent RibierePolak FletcherReeves BFGS")
        ),
    },
    _translate_tmlp,
)
CFMLP = MethodTranslator(_SHARED_OPTIONS, _translate_cfmlp)
