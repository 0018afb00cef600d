"""The bookings of ROOT's TMVAClassification tutorial, in TMVA and in hepmva, on the same events."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot
from sklearn.metrics import roc_auc_score

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.tmva.booking.learner import METHODS, Booking
from hepmva.utils import hashing
from tests.support.root import EXACT_TANH_HEADER, run_root

_VARIABLES = ("myvar1", "myvar2", "var3", "var4")
_BOOKING = re.compile(r'BookMethod\(\s*dataloader,\s*TMVA::Types::k(\w+),\s*"(\w+)",\s*"([^"]*)"')
_BOOTSTRAP_COUNT = 100

_JOB = """
import json, sys
import ROOT

ROOT.gInterpreter.Declare(open(sys.argv[3]).read())
source = ROOT.TFile.Open(sys.argv[1])
output = ROOT.TFile.Open("tmva.root", "RECREATE")
factory = ROOT.TMVA.Factory("job", output, "Silent:!DrawProgressBar:AnalysisType=Classification")
loader = ROOT.TMVA.DataLoader("dataset")
for variable in ("myvar1 := var1+var2", "myvar2 := var1-var2", "var3", "var4"):
    loader.AddVariable(variable, "F")
loader.AddSignalTree(source["TreeS"], 1.0)
loader.AddBackgroundTree(source["TreeB"], 1.0)
loader.SetBackgroundWeightExpression("weight")
loader.PrepareTrainingAndTestTree(
    "", "", "nTrain_Signal=1000:nTrain_Background=1000:SplitMode=Random:NormMode=NumEvents"
)
for name, (method, options) in json.loads(sys.argv[2]).items():
    ROOT.use_exact_tanh(factory.BookMethod(loader, method, name, options))
factory.TrainAllMethods()
factory.TestAllMethods()
factory.EvaluateAllMethods()
output.Close()
"""


class Events(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray


class AucComparison(NamedTuple):
    tmva: float
    hepmva: float
    error: float
    """The bootstrap error of the difference between the two AUCs."""


def read_bookings(root: Path) -> dict[str, tuple[str, str]]:
    """Return each supported method and its option string by title, from the tutorial installed in `root`."""
    macro = next((root / "tutorials").rglob("TMVAClassification.C")).read_text()
    return {name: (method, options) for method, name, options in _BOOKING.findall(macro) if method in METHODS}


def run_tmva(root: Path, data: Path, bookings: Mapping[str, tuple[str, str]], output_directory: Path) -> Path:
    source = data / "tmva_tutorial" / "tmva_class_example.root"
    run_root(root / "bin" / "python", "-c", _JOB, source, json.dumps(bookings), EXACT_TANH_HEADER, cwd=output_directory)
    return output_directory / "tmva.root"


def _read_events(tree: uproot.TTree) -> Events:
    columns = tree.arrays([*_VARIABLES, "classID", "weight"], library="np")
    x = np.column_stack([columns[name] for name in _VARIABLES])
    return Events(x, (columns["classID"] == 0).astype(np.int8), columns["weight"].astype(np.float64))


def _compute_auc(scores: np.ndarray, events: Events) -> float:
    return float(roc_auc_score(events.y, scores, sample_weight=events.weight))


def compare_auc(output: Path, name: str, method: str, options: str) -> AucComparison:
    """Train on the events that TMVA trained on, and measure both AUCs on those that it tested."""
    with uproot.open(output) as file:
        train, test = (_read_events(file[f"dataset/{tree}"]) for tree in ("TrainTree", "TestTree"))
        tmva_scores = file["dataset/TestTree"][name].array(library="np")
        (curve,) = file.keys(filter_name=f"*/MVA_{name}_rejBvsS")
        rejection = file[curve].values()
    data = TrainingSet(train.x, train.y, train.weight, hashing.hash_integers(np.arange(len(train.y)), 1))
    hepmva_scores = fitting.fit_learner(Booking(tmva=method, options=options), data, 1).predictor.predict_raw(test.x)[
        :, 0
    ]

    def compute_aucs(events: Events) -> tuple[float, float]:
        # TMVA's Cuts give no score, only a curve. It is then held fixed, which understates the error.
        return float(rejection.mean()) if method == "Cuts" else _compute_auc(tmva_scores, events), _compute_auc(
            hepmva_scores, events
        )

    counts = np.random.default_rng(0).poisson(size=(_BOOTSTRAP_COUNT, len(test.y)))
    resampled = np.array([compute_aucs(Events(test.x, test.y, test.weight * count)) for count in counts])
    return AucComparison(*compute_aucs(test), float(np.diff(resampled).std()))
