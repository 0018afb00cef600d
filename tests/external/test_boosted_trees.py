"""XGBoost and LightGBM models give their own library's predictions."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.external.ubjson import decode_ubjson

NAMES = ["a", "b", "c", "d"]


def generate_events(seed, has_missing_d=False):
    """Return float32 features with NaN, zeros and integers, and a continuous target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 4)).astype(np.float32)
    x[:, 2] = np.round(2 * x[:, 2])
    target = x[:, 0] + x[:, 1] * x[:, 3] + 2 * (x[:, 2] == 0) + x[:, 3] + rng.normal(size=500) / 2
    columns = x[:, : 4 if has_missing_d else 3]
    columns[rng.random(columns.shape) < 0.1] = np.nan
    return pd.DataFrame(x, columns=NAMES), target


def create_labels(target, kind):
    bins = {"binary": [0.8], "multiclass": [0, 1.5]}
    return np.digitize(target, bins[kind]) if kind in bins else np.exp(target / 3) if kind == "positive" else target / 3


def generate_test_events(model):
    """Return new events, with some on each side of and exactly on the thresholds of `model`."""
    trees = model.predictors[0]
    while not hasattr(trees, "threshold"):
        trees = trees.predictor
    x = np.tile(generate_events(1, has_missing_d=True)[0].to_numpy(), (4, 1))
    splits = np.flatnonzero((trees.left > 0) & (np.abs(trees.threshold) < 1e30) & (np.abs(trees.threshold) > 1e-30))[
        :500
    ]
    for block, limit in enumerate((-np.inf, trees.threshold[splits], np.inf)):
        x[500 * block + np.arange(len(splits)), trees.variable[splits]] = np.nextafter(
            trees.threshold[splits], np.float32(limit)
        )
    return pd.DataFrame(x, columns=NAMES)


def train_xgboost(path, kind="binary", has_names=True, **parameters):
    xgboost = pytest.importorskip("xgboost")
    x, target = generate_events(0)
    data = xgboost.DMatrix(x if has_names else x.to_numpy(), create_labels(target, kind))
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 4, "nthread": 1} | parameters, data, 8)
    booster.save_model(path)
    return lambda events: booster.predict(xgboost.DMatrix(events))


def train_lightgbm(path, kind="binary", **parameters):
    lightgbm = pytest.importorskip("lightgbm")
    x, target = generate_events(0)
    defaults = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_data_in_leaf": 5}
    booster = lightgbm.train(defaults | parameters, lightgbm.Dataset(x, create_labels(target, kind)), 8)
    booster.save_model(path)
    return booster.predict


def assert_predictions_match(path, predict):
    model = hepmva.load(path)
    events = generate_test_events(model)
    expected = predict(events)
    expected = expected[:, 1] if expected.shape[1:] == (2,) else expected
    np.testing.assert_allclose(model.predict(events), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("binary", {}),
        ("binary", {"objective": "binary:logitraw", "base_score": 0.3}),
        ("binary", {"objective": "rank:pairwise"}),
        ("binary", {"objective": "multi:softprob", "num_class": 2}),
        ("binary", {"booster": "dart", "rate_drop": 0.5}),
        ("binary", {"tree_method": "exact", "gamma": 3}),
        ("binary", {"gamma": 1e9}),
        ("multiclass", {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7}),
        *(("real", {"objective": f"reg:{name}"}) for name in ("squarederror", "absoluteerror", "pseudohubererror")),
        *(("positive", {"objective": name}) for name in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")),
    ],
)
def test_xgboost_predictions_match(tmp_path, suffix, kind, parameters):
    path = tmp_path / f"model.{suffix}"
    assert_predictions_match(path, train_xgboost(path, kind, **parameters))


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_xgboost_best_iteration_is_used(tmp_path, kind):
    xgboost = pytest.importorskip("xgboost")
    (x, y), validation = ((x, create_labels(target, kind)) for x, target in map(generate_events, (0, 2)))
    classifier = xgboost.XGBClassifier(early_stopping_rounds=3, learning_rate=0.9, num_parallel_tree=2, n_jobs=1)
    classifier.fit(x, y, eval_set=[validation], verbose=False).save_model(tmp_path / "model.json")
    with pytest.warns(UserWarning, match="stopped early"):
        assert_predictions_match(tmp_path / "model.json", classifier.predict_proba)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("binary", {}),
        ("binary", {"sigmoid": 2.5}),
        ("binary", {"zero_as_missing": True}),
        ("binary", {"use_missing": False}),
        ("binary", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        ("binary", {"objective": "cross_entropy"}),
        ("multiclass", {"objective": "multiclass", "num_class": 3}),
        ("multiclass", {"objective": "multiclassova", "num_class": 3, "sigmoid": 0.7}),
        ("multiclass", {"objective": "multiclass", "num_class": 3, "boosting": "rf", "feature_fraction": 0.6}),
        ("binary", {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}),
        ("real", {"objective": "regression", "reg_sqrt": True}),
        ("real", {"objective": "regression", "min_gain_to_split": 1e9}),
        *(("positive", {"objective": name}) for name in ("l1", "huber", "quantile", "poisson", "gamma", "tweedie")),
    ],
)
def test_lightgbm_predictions_match(tmp_path, kind, parameters):
    assert_predictions_match(tmp_path / "model.txt", train_lightgbm(tmp_path / "model.txt", kind, **parameters))


@pytest.mark.parametrize(
    ("train", "parameters", "message"),
    [
        (train_xgboost, {"booster": "gblinear", "verbosity": 0}, "the booster gblinear"),
        (train_xgboost, {"objective": "binary:hinge"}, "the objective binary:hinge"),
        (train_xgboost, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, "2 targets"),
        (
            train_xgboost,
            {"objective": "multi:softprob", "num_class": 2, "multi_strategy": "multi_output_tree"},
            "vector",
        ),
        (train_lightgbm, {"linear_tree": True}, "linear trees"),
        (train_lightgbm, {"objective": lambda raw, data: (raw - data.get_label(), 1 + 0 * raw)}, "a custom objective"),
    ],
)
def test_unsupported_features_are_refused_by_name(tmp_path, train, parameters, message):
    train(tmp_path / "model.json", **parameters)
    with pytest.raises(hepmva.InputError, match=f"{message}.*not supported"):
        hepmva.load(tmp_path / "model.json")


def test_categorical_splits_are_refused_by_name(tmp_path):
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    x = pd.DataFrame({"flavour": pd.Categorical(np.arange(600) % 3)})
    y = (x.flavour == 1).astype(int)
    xgboost.XGBClassifier(n_estimators=1, enable_categorical=True, n_jobs=1).fit(x, y).save_model(tmp_path / "x.ubj")
    lightgbm.LGBMClassifier(n_estimators=1, verbose=-1, n_jobs=1).fit(x, y).booster_.save_model(tmp_path / "l.txt")
    for name in ("x.ubj", "l.txt"):
        with pytest.raises(hepmva.InputError, match="categorical split on 'flavour'"):
            hepmva.load(tmp_path / name)


def test_inputs_replace_the_feature_names(tmp_path):
    path = tmp_path / "model.json"
    predict, events = train_xgboost(path, has_names=False), generate_events(3)[0]
    model = hepmva.load(path, inputs=["a", {"expr": "b", "missing": -999}, "2 * half_c", "d"])
    actual = model.predict(events.assign(b=events.b.fillna(-999), half_c=events.c / 2))
    np.testing.assert_allclose(actual, predict(events.to_numpy()), atol=1e-6)
    with pytest.raises(hepmva.InputError, match="4 features, but 'inputs' lists 1"):
        hepmva.load(path, inputs=["a"])
    train_xgboost(path)
    with pytest.raises(hepmva.InputError, match="in the model's order: a, b, c, d"):
        hepmva.load(path, inputs=["b", "a", "c", "d"])


@pytest.mark.parametrize(
    ("name", "train"), [("m.json", train_xgboost), ("m.ubj", train_xgboost), ("m.txt", train_lightgbm)]
)
@pytest.mark.slow
def test_corrupt_files_raise_only_input_errors(tmp_path, name, train):
    path, rng = tmp_path / name, np.random.default_rng(0)
    predict = train(path, max_depth=2)
    content = path.read_bytes()
    path.write_bytes(gzip.compress(content))
    assert_predictions_match(path, predict)
    path.write_bytes(content[: len(content) // 3])
    with pytest.raises(hepmva.InputError, match="corrupt or incomplete"):
        hepmva.load(path)
    for offset in rng.integers(len(content), size=100):
        path.write_bytes(
            content[:offset] + rng.choice(list(b"019-[L \xff"), 1).astype("u1").tobytes() + content[offset + 1 :]
        )
        try:
            assert hepmva.load(path).predictors[0].predict_raw(np.zeros((1, 4), np.float32)).shape == (1, 1)
        except hepmva.InputError as error:
            assert name in str(error)


def test_version_1_fields_are_read(tmp_path):
    xgboost, path = pytest.importorskip("xgboost"), tmp_path / "model.json"
    train_xgboost(path, base_score=0.25, num_parallel_tree=2)
    booster, document, events = xgboost.Booster(model_file=path), json.loads(path.read_text()), generate_events(3)[0]
    learner = document["learner"]
    learner["learner_model_param"]["base_score"] = "2.5E-1"
    learner["attributes"] = {"best_iteration": "2", "scikit_learn": '{"best_ntree_limit": 6, "missing": -999}'}
    del learner["gradient_booster"]["model"]["gbtree_model_param"]["num_parallel_tree"]
    path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="first 6 of 16 trees"):
        actual = hepmva.load(path).predict(events.fillna(-999))
    np.testing.assert_allclose(actual, booster.predict(xgboost.DMatrix(events), iteration_range=(0, 3)), atol=1e-6)


def test_raw_score_is_not_exported_to_tmva_as_a_logit(tmp_path):
    train_xgboost(tmp_path / "model.json", objective="binary:logitraw")
    with pytest.raises(hepmva.InputError, match="not the probability"):
        hepmva.export(tmp_path / "model.json", "tmva", tmp_path / "model.xml")


def test_cyclic_tree_is_refused(tmp_path):
    train_xgboost(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    path.write_text(json.dumps(document))
    with pytest.raises(hepmva.InputError, match="do not form a tree"):
        hepmva.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[" * 100, "nested"),
        (b"[#L" + (2**60).to_bytes(8), "exceeds"),
        (b"[$Z#i\x01Z", "numbers"),
        (b"Si\xff", "invalid"),
    ],
)
def test_ubjson_limits_nesting_and_lengths(content, message):
    with pytest.raises(ValueError, match=message):
        decode_ubjson(content)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["cpp", "onnx"])
@pytest.mark.parametrize(
    ("train", "parameters"), [(train_xgboost, {}), (train_lightgbm, {"objective": "poisson", "zero_as_missing": True})]
)
def test_imported_trees_can_be_exported(tmp_path, to, train, parameters):
    pytest.importorskip("onnxruntime")
    train(tmp_path / "model.json", **parameters)
    assert hepmva.export(tmp_path / "model.json", to, tmp_path / f"model.{to.replace('c', 'h')}").checked
