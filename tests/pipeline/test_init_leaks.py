"""`init` leaves out truth, weights and event numbers, and `train` reports a leak that remains."""

import awkward as ak
import numpy as np
import pytest
import yaml

from hepmva.evaluation.diagnostics.leakage import estimate_unbinned_separation
from hepmva.pipeline.init_config.branch_roles import get_role_by_name

NOT_MEASURED = {
    "ALICE": "fFlagMc fFlagMcMatchRec fOriginMcRec fPdgCode fGenPt fPtMC fIndexCollisions fRunNumber "
    "fIsCandidateSwapped fGlobalBC ismcsignal cand_type ev_id fIsSignal",
    "Delphes": "Jet.Flavor Jet.FlavorAlgo JetPUPPI.TauFlavor Particle.PT Particle_size GenJet.PT "
    "Event.Number Event.ProcessID Event.X1 Event.Weight Jet.fUniqueID Jet.fBits Track.PID GenMissingET.MET",
    "LHCb": "B_TRUEID B_TRUEP_X B_BKGCAT K_MC_MOTHER_ID nSig_sw sw sWeight sig_sw nCandidate totCandidates "
    "EventInSequence eventNumber EVENTNUMBER RUNNUMBER BCID GpsTime HLT1TCK OdinTCK",
    "Belle II": "isSignal D0_isSignal isSignalAcceptMissingNeutrino K_mcPDG mcErrors genMotherPDG nMCMatches "
    "isContinuumEvent __experiment__ __run__ __event__ __production__ __candidate__ __ncandidates__ evtNum",
    "CMS": "nGenJet nLHEPart Muon_genPartFlav Jet_hadronFlavour Jet_partonFlavour Pileup_nTrueInt Pileup_nPU "
    "Generator_x1 luminosityBlock bunchCrossing HTXS_Higgs_pt Jet_btagSF genWeight f_event f_run f_lumi",
    "ATLAS": "mcChannelNumber channelNumber RandomRunNumber lumiBlock lep_truthMatched jet_trueflav XSection "
    "jet_HadronConeExclTruthLabelID scaleFactor_PILEUP kfac filteff isMC isData EventInfo.eventNumber DSID",
}
MEASURED = (
    "fPt fCpa fDecayLength fNSigTpcPi0 fM Jet.PT Jet.BTag MissingET.MET B_MCORR B_IPCHI2_OWNPV K_PIDK K_ID "
    "nTracks Mbc deltaE R2 kaonID Jet_btagDeepFlavB Muon_pdgId nJet PV_npvs MET_significance lep_type mct "
    "same_flavour Electron_mvaID W_pt w1 mW event_ht generalTracks_pt met_sig jet_n n_sig_jets m_SFOS"
)


@pytest.mark.parametrize("names", NOT_MEASURED.values(), ids=NOT_MEASURED)
def test_conventional_names_are_recognised(names):
    assert [name for name in names.split() if not get_role_by_name(name)] == []


def test_measurements_are_kept():
    assert [name for name in MEASURED.split() if get_role_by_name(name)] == []


def write_config(workspace, signal, background):
    for name, events, extra in (("s.root", workspace.signal, signal), ("b.root", workspace.background, background)):
        workspace.write_ntuple(name, {"x": events["x"], "y": events["y"]} | extra)
    return yaml.safe_load(workspace.run_command("init", "s.root", "b.root").stdout)


def test_content_is_recognised_under_any_name(workspace):
    def build_columns(is_signal):
        rng = np.random.default_rng(int(is_signal))
        sweight, candidates = rng.normal(0.5, 0.6, 600), np.repeat(rng.normal(size=60), 10)
        return {
            "flag": rng.choice([-1, 1], 600) * is_signal,
            "code": 2 * rng.integers(40, size=600) + is_signal,
            "filled": np.where(rng.random(600) < 0.7 * is_signal, rng.normal(size=600), 0),
            "rising": np.cumsum(rng.integers(3, size=600)),
            "shuffled": rng.permutation(600),
            "first": sweight,
            "second": 1 - sweight,
            "hits": rng.poisson(20 + is_signal, 600),
            "adc": rng.integers(100_000, size=600),
            "per_event": candidates,
        }

    config = write_config(workspace, build_columns(True), build_columns(False))
    assert config["variables"] == ["x", "y", "hits", "adc", "per_event"]


@pytest.mark.parametrize(
    ("name", "ids", "expected"),
    [
        ("event", np.arange(600), {"folds": 5, "event_id": "event"}),
        ("eventNumber", 10 * np.arange(600, dtype=np.uint64), {"folds": 3, "event_id": "eventNumber"}),
        ("__event__", np.arange(600.0) // 20, {"folds": 5, "event_id": "__event__"}),
        ("Event.Number", ak.unflatten(np.arange(600), 1), {"folds": 5, "event_id": "Event.Number[0]"}),
        ("event", 105 * np.arange(600), {"test_fraction": 0.5, "event_id": "event"}),
        ("event", np.zeros(600, int), {"test_fraction": 0.5}),
    ],
)
def test_folds_are_written_for_an_event_number(workspace, name, ids, expected):
    config = write_config(workspace, {name: ids}, {name: ids})
    assert (config["split"], config["variables"]) == (expected, ["x", "y"])
    assert workspace.train(**config | {"methods": ["fisher"]})["methods"].keys() == {"fisher"}


def test_unbinned_separation_matches_the_integral():
    rng, x = np.random.default_rng(0), np.linspace(-8, 10, 2000)
    signal, background = (np.exp(-0.5 * (x - mean) ** 2) / np.sqrt(2 * np.pi) for mean in (2, 0))
    expected = np.trapezoid((signal - background) ** 2 / (signal + background), x) / 2
    estimate = estimate_unbinned_separation(rng.normal(2, 1, 2000), rng.normal(0, 1, 2000))
    assert estimate == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("row_count", [600, 24_000])
def test_train_reports_non_monotone_leaks(workspace, row_count):
    for name, is_signal in (("s.root", 1), ("b.root", 0)):
        rng = np.random.default_rng(is_signal)
        columns = {
            "x": rng.normal(is_signal, 1, row_count),
            "flag": (rng.choice([-1, 1], row_count) * is_signal).astype(np.int8),
            "code": 2 * rng.integers(30, size=row_count) + is_signal,
            "bands": 2 * rng.integers(5, size=row_count) + is_signal + rng.random(row_count),
            "partly_matched": rng.choice([-1, 0, 1], row_count) * is_signal,
            "hits": rng.poisson(20, row_count),
        }
        workspace.write_ntuple(name, columns)
    findings = workspace.train(variables=list(columns))["findings"]
    leaks = {finding["subjects"][0] for finding in findings if finding["topic"] == "leaked label"}
    assert leaks == {"flag", "code", "bands", "partly_matched"}
