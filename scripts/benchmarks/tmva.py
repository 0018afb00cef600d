"""Running TMVA, with the option strings of ROOT's TMVAClassification tutorial unless noted."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import uproot

from benchmarks.problems import Events
from hepmva.runtime import threads
from tests.support.root import run_root

METHODS = {
    "Likelihood": [
        "Likelihood",
        "TransformOutput:PDFInterpol=Spline2:NSmoothSig[0]=20:NSmoothBkg[0]=20:NSmoothBkg[1]=10:NSmooth=1:NAvEvtPerBin=50",
    ],
    "Fisher": ["Fisher", "Fisher:VarTransform=None"],
    "KNN": ["KNN", "nkNN=20:ScaleFrac=0.8:SigmaFact=1.0:Kernel=Gaus:UseKernel=F:UseWeight=T:!Trim"],
    "PDERS": [
        "PDERS",
        "NormTree=T:VolumeRangeMode=Adaptive:KernelEstimator=Gauss:GaussSigma=0.3:NEventsMin=400:NEventsMax=600",
    ],
    "AdaBoost": [
        "BDT",
        "NTrees=850:MinNodeSize=2.5%:MaxDepth=3:BoostType=AdaBoost:AdaBoostBeta=0.5:UseBaggedBoost:BaggedSampleFraction=0.5:SeparationType=GiniIndex:nCuts=20",
    ],
    # The tutorial has 1000 trees of depth 2.
    "BDTG": [
        "BDT",
        "NTrees=400:MinNodeSize=2.5%:MaxDepth=3:BoostType=Grad:Shrinkage=0.1:UseBaggedBoost:BaggedSampleFraction=0.5:nCuts=20",
    ],
    # The tutorial has 600 cycles.
    "MLP": ["MLP", "NeuronType=tanh:VarTransform=N:NCycles=100:HiddenLayers=N+5:TestRate=5:!UseRegulator"],
}


def is_installed() -> bool:
    return bool(os.environ.get("HEPMVA_TEST_ROOT"))


def get_program_path(name: str) -> Path:
    return Path(os.environ["HEPMVA_TEST_ROOT"], "bin", name)


def run_program(
    directory: Path, executable: Path, *arguments: str | Path, timeout: float | None = None, **environment: str
) -> None:
    """Run a program of ROOT's environment in a directory."""
    run_root(executable, *arguments, cwd=directory, environment=environment, timeout=timeout)


def make_variable_names(count: int) -> list[str]:
    return [f"v{index}" for index in range(count)]


def write_tree(path: Path, events: Events, rows: np.ndarray) -> None:
    """Write some rows as a compressed ntuple, with each one's number as `row`."""
    columns = dict(zip(make_variable_names(events.x.shape[1]), events.x[rows].T, strict=True))
    columns |= {"w": events.weight[rows].astype(np.float32), "row": rows.astype(np.int32)}
    with uproot.recreate(path) as file:
        tree = file.mktree("Events", {name: column.dtype for name, column in columns.items()})
        for block in threads.split_into_blocks(len(rows), 50_000):
            tree.extend({name: column[block] for name, column in columns.items()})


def run_tmva(
    directory: Path,
    trees: Sequence[Sequence[str]],
    variables: int,
    methods: Sequence[str],
    timeout: float | None = None,
) -> None:
    job = {
        "variables": make_variable_names(variables),
        "methods": {name: METHODS[name] for name in methods},
        "trees": trees,
        # These take minutes to score their own training events.
        "test_only": methods in (["KNN"], ["PDERS"]),
        "threads": threads.get_thread_count(),
    }
    script = Path(__file__).with_name("tmva_job.py")
    run_program(directory, get_program_path("python"), script, json.dumps(job), timeout=timeout)


def read_test_scores(directory: Path, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that TMVA tested, and their scores."""
    if (directory / "scores.npy").exists():
        rows, scores = np.load(directory / "scores.npy").T
        return rows.astype(np.intp), scores
    with uproot.open(directory / "tmva.root") as file:
        tree = file["dataset/TestTree"]
        return tree["row"].array(library="np").astype(np.intp), tree[method].array(library="np")
