from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
import yaml

import hepmva

CONFIG = Path(__file__).parents[1] / "configs/jets.yaml"


@pytest.mark.parametrize("name", ["top", "qcd"])
def test_constituents_add_up_to_their_jet_and_the_config_has_its_cross_section(name):
    sample = yaml.safe_load(CONFIG.read_text())["samples"][name]
    with uproot.open(CONFIG.parent / sample["files"]) as file:
        jets = file["Events"].arrays()
    pt, eta, phi = jets.Constituent_pt, jets.Constituent_deta + jets.Jet_eta, jets.Constituent_dphi
    energy, px, py, pz = (ak.sum(pt * part, axis=1) for part in (np.cosh(eta), np.cos(phi), np.sin(phi), np.sinh(eta)))
    mass = np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))
    # A constituent's pT is rounded by up to 1 part in 32.
    assert ak.all(abs(px / jets.Jet_pt - 1) < 1 / 30)
    assert np.quantile(abs(mass - jets.Jet_mass), 0.99) < 5
    assert sample["cross_section"] == f"{jets.genWeight[0]:.4g} pb"


@pytest.mark.slow
def test_the_best_network_beats_the_bdt_by_more_than_the_paired_error(tmp_path):
    pytest.importorskip("torch")
    # The BDT trains in full. The networks are cut short, which only costs them.
    epochs = ["methods.cnn.epochs=1", "methods.rnn.epochs=1", "methods.attention.epochs=4"]
    results = hepmva.train(CONFIG, tmp_path, overrides=[*epochs, "report.figures=false"])
    assert results.ranking[0] != "bdt"
    bdt = results.methods["bdt"]
    assert bdt.auc > 0.91
    assert bdt.auc_difference.value < -3 * bdt.auc_difference.error
    assert all(results.methods[name].auc > 0.85 for name in ("cnn", "rnn", "attention"))
    assert not [finding for finding in results.findings if finding.severity == "problem"]
