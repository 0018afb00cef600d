import json

import numpy as np
import pytest
import uproot

from hepmva.estimators import Cuts
from tests.methods.cuts.test_rectangular import build_frame, generate_events
from tests.support.root import run_root

COUNT_SCRIPT = """
import json, sys, ROOT
file = ROOT.TFile.Open(sys.argv[1])
print(json.dumps([file.Get("t").GetEntries(cut) for cut in json.load(sys.stdin)]))
"""


@pytest.mark.slow
def test_root_selects_as_many_events_with_each_string(root_python, tmp_path):
    rows, y = generate_events(3000, 0)
    x = build_frame(rows, ["a - b", "n", "pt[1]", "rounded", "n > 2 && b < 0"])
    estimator = Cuts().fit(x, y)
    with uproot.recreate(tmp_path / "events.root") as file:
        types = {name: getattr(column, "dtype", "var * float64") for name, column in rows.columns.items()}
        file.mktree("t", types).extend(rows.columns)
    strings = estimator.diagnostics_.cut_strings[::8]
    process = run_root(
        root_python, "-c", COUNT_SCRIPT, tmp_path / "events.root", input=json.dumps([item.text for item in strings])
    )
    scores = estimator.predict_proba(x)[:, 1]
    assert json.loads(process.stdout) == [np.count_nonzero(scores >= item.score_cut) for item in strings]
