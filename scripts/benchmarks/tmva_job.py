"""A plain TMVA job, run by ROOT's Python: train, test and evaluate the booked methods.

Its argument is JSON: `variables`, `methods` (name: [type, options]), and `trees`, a list of
[file, tree, class, side], where the side is "Training", "Test" or "" for TMVA's own even split.
With `test_only`, its one method scores just the test events, into scores.npy.
"""

import json
import sys

import numpy as np
import ROOT

job = json.loads(sys.argv[1])
ROOT.gROOT.SetBatch(True)
ROOT.EnableImplicitMT(job["threads"])
output = ROOT.TFile("tmva.root", "RECREATE")
factory = ROOT.TMVA.Factory("job", output, "Silent:!DrawProgressBar:Transformations=I:AnalysisType=Classification")
loader = ROOT.TMVA.DataLoader("dataset")
for variable in job["variables"]:
    loader.AddVariable(variable, "F")
loader.AddSpectator("row", "F")
files = {path: ROOT.TFile(path) for path, *_ in job["trees"]}
for path, tree, kind, side in job["trees"]:
    loader.AddTree(files[path][tree], kind, 1.0, ROOT.TCut(""), *([side] if side else []))
loader.SetWeightExpression("w")
loader.PrepareTrainingAndTestTree(ROOT.TCut(""), "SplitMode=Random:NormMode=EqualNumEvents:!V")
methods = [factory.BookMethod(loader, kind, name, options) for name, (kind, options) in job["methods"].items()]
if job["test_only"]:
    (method,) = methods
    data = method.Data()
    data.SetCurrentType(ROOT.TMVA.Types.kTraining)
    method.Train()
    data.SetCurrentType(ROOT.TMVA.Types.kTesting)
    events = [data.GetEvent(index) for index in range(data.GetNEvents())]
    np.save(
        "scores.npy", [(event.GetSpectator(0), ROOT.TMVA.MethodBase.GetMvaValue(method, event)) for event in events]
    )
else:
    factory.TrainAllMethods()
    factory.TestAllMethods()
    factory.EvaluateAllMethods()
output.Close()
