import json
from dataclasses import replace

import numpy as np
import pytest

from hepmva.models.verification import attach_test_vectors
from hepmva.pipeline.exporting import export
from hepmva.predictors.network import DenseNetwork
from hepmva.utils.errors import InputError
from tests.exports import toys
from tests.exports.old_onnxruntime import requires_old_runtime, run_old_runtime

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

IMPORTED = ["tmva_likelihood", "tmva_network", "tmva_categories", "tmva_ld", "tmva_median", "tmva_first_category"]


def open_session(exported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.path, options)


@pytest.mark.parametrize("name", [*toys.TRAINED, *IMPORTED, "special_text"])
def test_onnx_scores_match_model(cases, name, tmp_path):
    case = cases[name]
    exported = export(case.model, "onnx", tmp_path / "m.onnx")
    assert exported.checked
    onnx.checker.check_model(exported.path, full_check=True)
    session = open_session(exported)
    for rows in (slice(None), slice(1)):
        ids = {"event_id": case.ids[rows]} if case.model.input_spec.folds else {}
        (scores,) = session.run(["score"], {"variables": case.x[rows], **ids})
        assert scores.shape[1:] == ((3,) if case.model.classes else ())
        assert scores.dtype == np.float32
        case.assert_matches(scores, rows)
    assert json.loads(session.get_modelmeta().custom_metadata_map["variables"]) == case.model.variables


def test_unsupported_form_raises_input_error(cases, tmp_path):
    with pytest.raises(InputError, match=r"Gauss or Uniform transform of a regression target.*to cpp"):
        export(cases["tmva_gauss_target"].model, "onnx", tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@requires_old_runtime
@pytest.mark.parametrize("float_inputs", [False, True])
def test_old_onnxruntime_selects_the_fold(cases, float_inputs, tmp_path):
    case = cases["bdt_folds"]
    export(case.model, "onnx", tmp_path / "m.onnx", float_inputs=float_inputs)
    inputs = {"variables": case.x, "event_id": case.ids, "fold": np.float32(case.ids % 3)}
    case.assert_matches(run_old_runtime(tmp_path, inputs))


@requires_old_runtime
@pytest.mark.parametrize("name", [name for name in (*toys.TRAINED, *IMPORTED) if name != "bdt_folds"])
def test_old_onnxruntime_scores_match_model(cases, name, tmp_path):
    export(cases[name].model, "onnx", tmp_path / "m.onnx")
    cases[name].assert_matches(run_old_runtime(tmp_path, {"variables": cases[name].x}))


def test_float64_score_is_optional(cases, tmp_path):
    case = cases["fisher"]
    session = open_session(export(case.model, "onnx", tmp_path / "m.onnx", float64_score=True))
    np.testing.assert_allclose(session.run(None, {"variables": case.x})[0], case.expected[:, 0], atol=1e-10)
    with pytest.raises(InputError, match="options of the onnx format, not of cpp"):
        export(case.model, "cpp", tmp_path / "m.h", float64_score=True)


def test_float_inputs_take_the_fold_index_and_reject_event_ids(cases, tmp_path):
    case = cases["bdt_folds"]
    exported = export(case.model, "onnx", tmp_path / "m.onnx", float_inputs=True)
    session = open_session(exported)
    assert exported.checked
    assert {entry.type for entry in (*session.get_inputs(), *session.get_outputs())} == {"tensor(float)"}
    case.assert_matches(session.run(None, {"variables": case.x, "fold": np.float32(case.ids % 3)})[0])
    invalid = np.float32([2**24 + 1, 3, -1, 0.5, np.nan, np.inf])
    assert np.isnan(session.run(None, {"variables": case.x[:6], "fold": invalid})[0]).all()


@pytest.mark.parametrize("float64_score", [False, True])
@pytest.mark.parametrize("name", ["bdt", "cuts", "fisher", "knn", "mlp"])
def test_cuts_on_an_events_score_select_the_same_events(cases, name, float64_score, tmp_path):
    x = toys.generate_events(400, 7)[0]
    expected = toys.predict_scores(cases[name].model, x, np.zeros(len(x), np.int64))[:, 0]
    points = tuple((f"point {index}", float(cut)) for index, cut in enumerate(expected[:20]))
    model = replace(cases[name].model, working_points=points)
    session = open_session(export(model, "onnx", tmp_path / "m.onnx", float64_score=float64_score))
    (scores,) = session.run(None, {"variables": x})
    for _, cut in points:
        np.testing.assert_array_equal(scores >= np.float64(cut), expected >= cut)
        np.testing.assert_array_equal(scores >= scores.dtype.type(cut), expected >= cut)


def test_cuts_that_round_to_one_float32_stay_distinct(cases, tmp_path):
    logit_is_pt = DenseNetwork((np.eye(4, 1),), (np.zeros(1),), ("linear",))
    x = np.float32(np.arange(1, 100)[:, None] * np.ones(4))
    model = attach_test_vectors(replace(cases["fisher_complete"].model, predictors=(logit_is_pt,)), x)
    expected = toys.predict_scores(model, x, np.zeros(len(x), np.int64))[:, 0]
    model = replace(model, working_points=tuple((str(logit), expected[logit - 1]) for logit in (40, 80, 60)))
    session = open_session(export(model, "onnx", tmp_path / "m.onnx"))
    (scores,) = session.run(None, {"variables": x})
    points = json.loads(session.get_modelmeta().custom_metadata_map["working_points"])
    assert [(scores >= cut).sum() for _, cut in points] == [60, 20, 40]
