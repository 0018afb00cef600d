import numpy as np
import pytest

import hepmva
from hepmva.evaluation.records import ScoreBins, Template, TemplateVariation
from hepmva.evaluation.sensitivity.approximation import approximate_significance
from hepmva.evaluation.sensitivity.workspace import build_pyhf_workspace


def compute_pyhf_significance(signal, background, variances, varied, kinds):
    pyhf = pytest.importorskip("pyhf")
    variations = {
        f"source_{index}": TemplateVariation(kind=kind, up=up.tolist(), down=down.tolist())
        for index, (kind, (up, down)) in enumerate(zip(kinds, varied, strict=True))
    }
    samples = {
        "s": Template(sample_class="signal", sum_weights=signal.tolist(), sum_squared_weights=(signal / 1e3).tolist()),
        "b": Template(
            sample_class="background",
            sum_weights=background.tolist(),
            sum_squared_weights=variances.tolist(),
            variations=variations,
        ),
    }
    bins = ScoreBins(edges=tuple(range(len(signal) + 1)), samples=samples, significance=None, enough_background=True)
    workspace = pyhf.Workspace(build_pyhf_workspace(bins))
    model = workspace.model()
    data, bounds = workspace.data(model), model.config.suggested_bounds()
    q0 = pyhf.infer.test_statistics.q0(
        0, data, model, model.config.suggested_init(), bounds, model.config.suggested_fixed()
    )
    return float(np.sqrt(q0))


@pytest.mark.parametrize("seed", range(6))
def test_approximation_agrees_with_pyhf(seed):
    rng = np.random.default_rng(seed)
    background = np.array([1000, 300, 80, 20, 4]) * rng.uniform(0.5, 2, 5)
    signal, variances = rng.uniform(3, 12, 5), background * rng.uniform(0.05, 0.5)
    slope = np.linspace(0, 1, 5) * rng.uniform(0.1, 0.4)
    # A normalisation, an asymmetric slope, and noise in which both sides may have the same sign.
    varied = background * np.array([[[1.2] * 5, [0.8] * 5], [1 + slope, 1 - slope / 2], rng.normal(1, 0.05, (2, 5))])
    expected = compute_pyhf_significance(signal, background, variances, varied, ["norm", "shape", "shape"])
    assert approximate_significance(signal, background, variances, varied) == pytest.approx(expected, rel=0.01)
    assert expected < 0.97 * approximate_significance(signal, background, variances, varied[:0])


def test_approximation_without_uncertainties_is_the_asimov_formula():
    signal, background = np.array([5.0, 1.0]), np.array([10.0, 0.0])
    value = approximate_significance(signal, background, np.zeros(2), np.zeros((0, 2, 2)))
    assert value == pytest.approx(np.sqrt(2 * (15 * np.log(1.5) - 5)))


def make_config(background=None, **keys):
    rng = np.random.default_rng(1)
    tables = [
        {"event": np.arange(6000) + 6000 * index, "x": rng.normal(shift, 1, 6000), "y": rng.normal(shift, 1, 6000)}
        for index, shift in enumerate([0.7, 0.0])
    ]
    for table in tables:
        table["is_test"] = table["event"] % 4 < 2
    return {
        "samples": {
            "signal": {"files": tables[0], "scale": 0.03},
            "background": {"files": background(tables[1]) if background else tables[1], "scale": 0.3},
        },
        "variables": ["x", "y"],
        "cut": "x > -1",
        "split": {"test": "is_test", "event_id": "event"},
        "methods": ["logistic"],
        "systematics": {
            "theory": {"norm": "10%"},
            "scale": {"vary": {"x": "x + 0.1"}},
            "slope": {"weight": {"up": "1 + 0.05 * y * y", "down": "1 - 0.05 * y"}},
        },
        "templates": {"bins": 5},
        "tune": {"metric": "significance", "trials": 1, "ranges": {"logistic": {"transform": ["pca"]}}},
        "report": {"figures": False},
    } | keys


def get_first_metrics(config, path):
    pytest.importorskip("optuna")
    result = hepmva.tune(config, path)
    assert result.metric == "Significance"
    return [search.trials[0].figure for search in result.searches]


@pytest.mark.slow
def test_metric_matches_the_fit_on_the_same_events(tmp_path):
    [metric] = get_first_metrics(make_config(), tmp_path / "tuned.yaml")
    swapped = make_config(split={"test": "!is_test", "event_id": "event"})
    sensitivity = hepmva.train(swapped, tmp_path / "out").methods["logistic"].sensitivity
    assert metric == pytest.approx(float(sensitivity.significance), rel=0.1)
    assert metric < 0.6 * float(sensitivity.significance_stat_only)


def test_metric_does_not_depend_on_test_events(tmp_path):
    def change_test_events(table):
        return table | {"y": np.where(table["is_test"], table["y"] + 3, table["y"])}

    original = get_first_metrics(make_config(), tmp_path / "original.yaml")
    assert get_first_metrics(make_config(change_test_events), tmp_path / "changed.yaml") == original
    # The stored trial is not reused for other systematics.
    assert get_first_metrics(make_config(systematics={}), tmp_path / "original.yaml")[0] > 1.5 * original[0]


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["folds", "region", "multiclass", "parameterised", "alternative"])
def test_metric_composes_with_other_keys(tmp_path, variant):
    config = make_config()
    samples = config["samples"]
    if variant == "folds":
        config |= {
            "split": {"folds": 2, "event_id": "event"},
            "templates": {"channels": 2, "observable": {"y": [-3, 0, 3]}},
        }
    elif variant == "region":
        config |= {"signal_region": "y > -1", "best_candidate": "score", "split": {"event_id": "floor(event / 2)"}}
    elif variant == "multiclass":
        table = samples["background"]["files"]
        samples["other"] = {"files": table | {"x": table["x"] - 1, "event": table["event"] + 6000}, "scale": 0.1}
        config["classes"] = list(samples)
    elif variant == "parameterised":
        table = samples["signal"]["files"]
        samples["heavy"] = {"class": "signal", "files": table | {"x": table["x"] + 1}, "hypothesis": {"mass": 2}}
        samples["signal"]["hypothesis"] = {"mass": 1}
        config["methods"] = {"logistic": {"parameterised": True}}
    else:
        table = samples["background"]["files"]
        [expected] = get_first_metrics(config, tmp_path / "shifted.yaml")
        config["systematics"]["scale"] = {"files": {"up": {"background": table | {"x": table["x"] + 0.1}}}}
        assert get_first_metrics(config, tmp_path / "tuned.yaml") == pytest.approx([expected])
    assert all(0.5 < metric < 6 for metric in get_first_metrics(config, tmp_path / "tuned.yaml"))


def test_background_without_training_events_is_rejected(tmp_path):
    config = make_config()
    table = config["samples"]["background"]["files"]
    config["samples"]["rare"] = {"class": "background", "files": table | {"x": table["x"] + 1}, "train": False}
    with pytest.raises(hepmva.InputError, match="needs the yield of 'rare'"):
        get_first_metrics(config, tmp_path / "tuned.yaml")
