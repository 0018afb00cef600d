import json
from pathlib import Path

import pytest

import hepmva

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.slow
def test_fisher_matches_tmva_auc(workspace, public_data):
    path = public_data / "tmva_tutorial/tmva_class_example.root"
    samples = {"signal": f"{path}:TreeS", "background": {"files": path, "tree": "TreeB", "weight": "weight"}}
    variables = ["myvar1 := var1+var2", "myvar2 := var1-var2", "var3", "var4"]
    fisher = hepmva.train({"samples": samples, "variables": variables}).methods["fisher"]
    assert fisher.auc == pytest.approx(0.921, abs=2 * fisher.auc_error)


@pytest.mark.parametrize(
    ("signal", "background", "min_auc"),
    [
        ("tmva_tutorial/Higgs_data.root:sig_tree", "tmva_tutorial/Higgs_data.root:bkg_tree", 0.77),
        ("cmsdas_hzz4l/sig_HZZ4l_8TeV.root", "cmsdas_hzz4l/bkg_ZZ4l_8TeV.root", 0.97),
        ("cms_ttv/MC13TeV_2017_TTWJetsToLNu.root", "cms_ttv/MC13TeV_2017_TTZToLLNuNu.root", 0.61),
        ("higgsml/train_sml_sig.csv", "higgsml/train_sml_bg.csv", 0.90),
        ("belle2/belle2_kpi.root:signal", "belle2/belle2_kpi.root:background", 0.6),
    ],
)
@pytest.mark.slow
def test_init_then_train_on_public_ntuples(workspace, public_data, signal, background, min_auc):
    Path("c.yaml").write_text(workspace.run_command("init", public_data / signal, public_data / background).stdout)
    workspace.run_command("train", "c.yaml")
    methods = json.loads(Path("results/c/results.json").read_text())["methods"]
    assert len(methods) == 6
    assert all(0.52 < method["auc"] < 0.9999 for method in methods.values())
    assert methods["bdt"]["auc"] > min_auc


@pytest.mark.slow
def test_example_config_trains_on_shipped_samples(workspace):
    results = hepmva.train(REPOSITORY / "configs/hzz4l.yaml", "out")
    assert max(method.auc for method in results.methods.values()) > 0.8
    assert not [finding for finding in results.findings if finding.severity == "problem"]
    assert sum(path.stat().st_size for path in (REPOSITORY / "samples").iterdir()) <= 5_000_000
