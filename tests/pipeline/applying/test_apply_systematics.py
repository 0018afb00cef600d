import awkward as ak
import numpy as np
import pytest
import uproot

import hepmva

SYSTEMATICS = {
    "lumi": {"norm": "2%"},
    "theory": {"norm": "10%", "samples": ["background"]},
    "pileup": {"weight": {"up": "w * (1 + 0.1 * y)"}},
    "scale": {"vary": {"up": {"x": "x + 0.25"}, "down": {"x": "x - 0.25"}}},
}


@pytest.mark.slow
def test_all_variations_match_predictions_on_shifted_inputs(workspace):
    workspace.train(
        signal={"weight": "w * (2 + x * x)", "cut": "x < 2", "sum_weights": "w", "scale": 30},
        background={"weight": "w"},
        cut="x > -1",
        define={"total": "x + y", "hard_pt": "Jet_pt * x"},
        variables=["x", "shifted := y + 1"],
        spectators=["lead := Jet_pt[0]"],
        split={"folds": 2, "event_id": "event"},
        systematics=SYSTEMATICS,
    )
    options = ["--systematics", "--sample", "signal", "--write", "total,hard_pt,shifted,lead"]
    workspace.run_command("apply", "out", "s.root", "-o", "a.root", *options)
    applied, events, model = workspace.read_tree("a.root"), workspace.signal, hepmva.load("out/models/fisher.hepmva")
    factor, w, y = 30 / events["w"].sum(), events["w"], events["y"].astype(float)
    for suffix, shift in {"": 0, "_scale_up": 0.25, "_scale_down": -0.25}.items():
        x = events["x"].astype(float) + shift
        np.testing.assert_array_equal(applied[f"fisher{suffix}"], model.predict(events | {"x": x}))
        np.testing.assert_array_equal(applied[f"passes_cut{suffix}"], (x > -1) & (x < 2))
        np.testing.assert_allclose(applied[f"weight{suffix}"], factor * w * (2 + x * x))
        np.testing.assert_allclose(applied[f"total{suffix}"], x + y)
        np.testing.assert_allclose(ak.ravel(applied[f"hard_pt{suffix}"]), ak.ravel(events["Jet_pt"] * x))
    np.testing.assert_allclose(applied["weight"][applied["passes_cut"]], workspace.read_scores()["weight"])
    np.testing.assert_array_equal(applied["lead"][applied["passes_cut"]], workspace.read_scores()["lead"])
    np.testing.assert_allclose(applied["shifted"], y + 1, rtol=1e-6)
    np.testing.assert_allclose(applied["weight_lumi_down"], 0.98 * applied["weight"])
    np.testing.assert_allclose(applied["weight_pileup_up"], factor * w * (1 + 0.1 * y))
    np.testing.assert_allclose(applied["weight_pileup_up"] + applied["weight_pileup_down"], 2 * applied["weight"])
    assert not {"weight_theory_up", "fisher_pileup_up"} & set(applied.fields)

    with pytest.warns(hepmva.HepmvaWarning, match="varied weights of lumi, theory, pileup are not written"):
        hepmva.apply(model, "s.root", "scores_only.root", systematics=True)
    expected = {name + suffix for name in ("fisher", "passes_cut") for suffix in ("", "_scale_up", "_scale_down")}
    assert set(workspace.read_tree("scores_only.root").fields) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hepmva.HepmvaWarning")
def test_variations_of_objects_match_separate_calls(workspace):
    workspace.train(
        per_object="Jet",
        cut="Jet_pt > 20",
        variables=["Jet_pt", "Jet_eta"],
        best_candidate="score",
        systematics={"jes": {"vary": {"Jet_pt": "Jet_pt * (1 + 0.3 * Jet_eta)"}}},
    )
    options = {"sample": "signal", "write": ["Jet_pt"]}
    hepmva.apply("out", "s.root", "all.root", systematics=True, **options)
    variations = {"Jet_pt": "Jet_pt * (1 + 0.3 * Jet_eta)"}
    hepmva.apply("out", "s.root", "one.root", variations=variations, suffix="_jes_up", **options)
    combined, separate = workspace.read_tree("all.root"), workspace.read_tree("one.root")
    assert {"fisher_is_best_candidate_jes_up", "weight_jes_up", "Jet_pt_jes_up"} <= set(separate.fields)
    for name in separate.fields:
        assert combined[name].tolist() == separate[name].tolist(), name


def test_invalid_requests_are_rejected(workspace):
    workspace.train(define={"total": "x + y"})
    for message, options in {
        "the model has none": {"systematics": True},
        "Did you mean 'signal'": {"sample": "signl"},
        "Did you mean 'total'": {"write": ["totl"]},
        "Copy a branch with the keep option": {"write": ["w"]},
        "two branches 'x'": {"write": ["x"], "keep": ["x"]},
        "both replace inputs": {"systematics": True, "variations": {"x": "x + 1"}},
    }.items():
        with pytest.raises(hepmva.InputError, match=message):
            hepmva.apply("out", "s.root", "a.root", **options)
    with pytest.raises(hepmva.InputError, match="need the raw branches"):
        hepmva.apply("out", "out/scores.root:signal", "a.root", sample="signal")


@pytest.mark.slow
def test_applied_branches_reproduce_the_datacard(workspace):
    workspace.train(
        signal={"weight": "w", "yield": 20},
        background={"weight": "w * (1 - 1.5 * (event % 10 == 0))", "scale": 0.5},
        cut="x > -1",
        spectators=["mass := 10 * y"],
        split={"folds": 2, "event_id": "event"},
        systematics={
            "pileup": {"weight": "w * (1 + 0.1 * y)"},
            "scale": {"vary": {"up": {"x": "x + 0.2", "mass": "mass * 1.1"}, "down": {"x": "x - 0.2"}}},
        },
        templates={"observable": {"mass": [-20, -5, 5, 20]}},
    )
    for sample, path in {"signal": "s.root", "background": "b.root"}.items():
        [output] = hepmva.apply("out", path, f"{sample}.root", sample=sample, systematics=True, write=["mass"])
        applied = workspace.read_tree(output)
        for name, shift, weight in [
            (sample, "", "weight"),
            (f"{sample}__pileupDown", "", "weight_pileup_down"),
            (f"{sample}__scaleUp", "_scale_up", "weight_scale_up"),
        ]:
            selected = applied[applied[f"passes_cut{shift}"]]
            with uproot.open("out/templates/fisher.shapes.root") as file:
                expected, edges = file[f"score_1/{name}"].to_numpy()
            yields, _ = np.histogram(selected[f"mass{shift}"].to_numpy(), edges, weights=selected[weight].to_numpy())
            np.testing.assert_allclose(yields, expected)
