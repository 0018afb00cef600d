import json

import awkward as ak
import numpy as np
import pytest

from hepmva.pipeline.exporting import export
from hepmva.utils.errors import InputError
from tests.exports.old_onnxruntime import requires_old_runtime, run_old_runtime
from tests.methods.neural.deep import toys

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def build_inputs(events):
    """Return the inputs that the notes describe, with sentinels, excess objects and infinite padding."""

    def pad_features(*features):
        length = int(ak.max(ak.num(features[0])))
        columns = [ak.fill_none(ak.pad_none(entry, length, clip=True), np.inf).to_numpy() for entry in features]
        return np.stack(columns, axis=2).astype(np.float32)

    hard = events.d0[events.pt > 3][ak.argsort(-events.pt[events.pt > 3])]
    pixels = events.pixels.to_numpy().reshape(-1, *toys.SHAPE)
    return {
        "variables": np.column_stack((events.mass.to_numpy(), events.noise.to_numpy())).astype(np.float32),
        "event_id": events.event.to_numpy(),
        "objects_tracks": pad_features(events.pt, events.d0),
        "count_tracks": ak.num(events.pt).to_numpy(),
        "objects_hard": pad_features(hard),
        "count_hard": ak.num(hard).to_numpy(),
        "image_calo": np.stack((pixels, pixels > 1), axis=3),
    }


@pytest.mark.parametrize("name", toys.TRAINED)
def test_onnx_scores_match_model(trained, name, tmp_path):
    model, events = trained(name), toys.generate_events(300, 5)
    exported = export(model, "onnx", tmp_path / "m.onnx")
    assert exported.checked
    onnx.checker.check_model(exported.path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.path, options)
    names = [entry.name for entry in session.get_inputs()]
    assert all(f"'{entry}'" in " ".join(exported.notes) for entry in names)
    for subset in (events, events[ak.num(events.pt) == 0], events[ak.num(events.pt) == 1][:1]):
        feed = build_inputs(subset)
        (scores,) = session.run(["score"], {entry: feed[entry] for entry in names})
        np.testing.assert_allclose(scores, model.predict(subset), rtol=2**-24, atol=1e-5)
    empty_feed = {entry: feed[entry][:0] for entry in names}
    assert len(session.run(["score"], empty_feed)[0]) == 0
    metadata = session.get_modelmeta().custom_metadata_map
    described = [name for key in ("objects", "images") for name in json.loads(metadata.get(key, "{}"))]
    assert described == list(model.input_spec.structures)


@requires_old_runtime
@pytest.mark.parametrize("float_inputs", [False, True])
@pytest.mark.parametrize("name", toys.TRAINED)
def test_old_onnxruntime_scores_match_model(trained, name, float_inputs, tmp_path):
    model, events = trained(name), toys.generate_events(100, 5)
    export(model, "onnx", tmp_path / "m.onnx", float_inputs=float_inputs)
    feed = build_inputs(events)
    if float_inputs:
        feed["fold"] = feed.pop("event_id") % len(model.predictors)
        feed = {key: array.astype(np.float32) for key, array in feed.items()}
    np.testing.assert_allclose(run_old_runtime(tmp_path, feed), model.predict(events), rtol=2**-24, atol=1e-5)


@pytest.mark.parametrize(("to", "file"), [("cpp", "m.h"), ("tmva", "m.xml")])
@pytest.mark.parametrize("name", ["cnn", "stack"])
def test_other_formats_name_the_remedy(trained, name, to, file, tmp_path):
    with pytest.raises(InputError, match=r"cannot represent a network that reads lists or images.*to onnx"):
        export(trained(name), to, tmp_path / file)
    assert not list(tmp_path.iterdir())
