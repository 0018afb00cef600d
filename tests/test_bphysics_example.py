from pathlib import Path

import pytest
import uproot

import hepmva

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.slow
def test_reweighted_simulation_and_sideband_predict_the_true_yields_in_data(tmp_path):
    overrides = ["methods=[fisher]", "report.figures=false"]
    results = hepmva.train(REPOSITORY / "configs/bphysics.yaml", tmp_path, overrides=overrides)
    fitted_yield = results.samples["sweighted"].splot.parameters["signal_yield"]
    assert abs(fitted_yield.value - 6000) < 2 * fitted_yield.error
    reweighting = results.reweighting["simulation"]
    assert reweighting.auc_before.value > 0.6
    assert abs(reweighting.auc_after.value - 0.5) < 3 * reweighting.auc_after.error
    assert not [item for item in results.findings if item.severity == "problem" or item.topic == "depends on the mass"]

    with uproot.open(REPOSITORY / "samples/b_data.root") as data, uproot.open(tmp_path / "scores.root") as scores:
        is_signal = data["DecayTree/isSignal"].array(library="np")
        rows = scores["sweighted"].arrays(library="np")
    point = results.methods["fisher"].working_points[0]
    passes = (rows["fisher"] >= point.cut) & (abs(rows["B_M"] - 5280) < 40)
    assert point.signal_yield == pytest.approx((passes & is_signal).sum(), rel=0.04)
    assert point.background_yield == pytest.approx((passes & ~is_signal).sum(), rel=0.1)
