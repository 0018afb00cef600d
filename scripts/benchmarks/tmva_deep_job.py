"""Train and test one of TMVA's deep networks, run by ROOT's Python in a directory that holds events.npz.

Its arguments are the option string and the number of threads. It writes result.npz, with the test events'
scores and TMVA's own timings, which leave out starting ROOT, reading events and writing the weight file.
"""

import sys

import numpy as np
import ROOT

options, threads = sys.argv[1:]
ROOT.gROOT.SetBatch(True)
ROOT.EnableImplicitMT(int(threads))
factory = ROOT.TMVA.Factory(
    "job", "Silent:!DrawProgressBar:Transformations=None:!Correlations:AnalysisType=Classification"
)
loader = ROOT.TMVA.DataLoader("dataset")
events = dict(np.load("events.npz"))
for index in range(events["train_x"][0].size):
    loader.AddVariable(f"v{index}", "F")
loader.AddSpectator("row", "F")
for name, side in (("train", ROOT.TMVA.Types.kTraining), ("test", ROOT.TMVA.Types.kTesting)):
    for row, (x, y) in enumerate(zip(events[f"{name}_x"], events[f"{name}_y"], strict=True)):
        values = ROOT.std.vector["double"](np.append(x, row).astype(np.float64))
        loader.AddEvent("Signal" if y else "Background", side, values, 1.0)
loader.PrepareTrainingAndTestTree(ROOT.TCut(""), "SplitMode=Random:NormMode=NumEvents:!V:!CalcCorrelations")
factory.BookMethod(loader, "DL", "network", options)
factory.TrainAllMethods()
factory.TestAllMethods()

method = factory.GetMethod("dataset", "network")
data = method.Data()
data.SetCurrentType(ROOT.TMVA.Types.kTesting)
rows = [data.GetEvent(index).GetSpectator(0) for index in range(data.GetNEvents())]
results = data.GetResults("network", ROOT.TMVA.Types.kTesting, ROOT.TMVA.Types.kClassification)
scores = np.asarray(results.GetValueVector())[np.argsort(rows)]
np.savez("result.npz", scores=scores, fitting=method.GetTrainTime(), scoring=method.GetTestTime())
