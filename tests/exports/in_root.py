"""A script for a Python with ROOT. It runs the jobs that test_tmva.py wrote, and saves answers.npz."""

import json
from pathlib import Path

import numpy as np


def compute_responses(root, job):
    x = np.load(job["inputs"])
    reader, slots = root.TMVA.Reader("Silent"), np.zeros(x.shape[1], np.float32)
    for index, variable in enumerate(job["variables"]):
        reader.AddVariable(variable, slots[index:])
    reader.BookMVA("method", job["file"])
    evaluate = {
        "binary": lambda name: [reader.EvaluateMVA(name)],
        "multiclass": reader.EvaluateMulticlass,
        "regression": reader.EvaluateRegression,
    }[job["task"]]
    actual = []
    for slots[:] in x:
        actual.append(list(evaluate("method")))
    return np.array(actual)


def read_with_friend(root):
    """The ntuple with apply's output as its friend, and the exported header in a Define."""
    root.gInterpreter.Declare('#include "run.h"')
    chain = root.TChain("Events")
    chain.Add("signal.root")
    chain.AddFriend("Events", "applied.root")
    frame = root.RDataFrame(chain).Define("defined", "hepmva_run::score(pt, eta, jets, mass, event)")
    return frame.AsNumpy(["bdt", "defined"])


def main():
    import ROOT

    results = {job["file"]: compute_responses(ROOT, job) for job in json.loads(Path("jobs.json").read_text())}
    saved = ROOT.RDataFrame("signal", "run/scores.root").AsNumpy(["bdt"])["bdt"]
    np.savez("answers.npz", **results, **read_with_friend(ROOT), saved=saved)


if __name__ == "__main__":
    main()
