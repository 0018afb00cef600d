"""Files of every format, as scripts/write_stored.py wrote them, still open and give the same numbers."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import hepmva
from hepmva.cli import main
from hepmva.models.archive import FORMAT_VERSION
from hepmva.predictors.registry import FORMS
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import TASK_DESCRIPTIONS
from tests.exports import toys
from tests.methods.neural.deep.toys import nest_lists

STORED = Path(__file__).with_name("stored")
MODELS = sorted(STORED.glob("*/models/*.hepmva"))
NETWORKS = sorted(STORED.glob("*/deep/*.hepmva"))
RESULTS = sorted(path.parent for path in STORED.glob("*/*/results.json"))


def _get_test_id(path):
    return path.relative_to(STORED).as_posix()


def _run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_form_and_task_has_a_file_of_this_format():
    directory = STORED / f"format-{FORMAT_VERSION}"
    models = map(hepmva.load, directory.glob("*/*.hepmva"))
    # Opening an ONNX graph needs onnxruntime, which is optional.
    assert {form.form for model in models for form in toys.iterate_forms(model.predictors)} == set(FORMS) - {
        "onnx_graph"
    }
    assert {path.name for path in RESULTS if path.parent == directory} == set(TASK_DESCRIPTIONS)


def test_the_format_page_names_every_form_and_field():
    page = (STORED.parents[1] / "docs/reference/model-format.md").read_text()
    for name, form_class in FORMS.items():
        (row,) = (line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
        assert [field for field in form_class.__dataclass_fields__ if f"`{field}`" not in row] == []


@pytest.mark.parametrize("path", MODELS, ids=_get_test_id)
def test_model_reproduces_stored_scores(path):
    model = hepmva.load(path)
    with np.load(path.with_suffix(".npz")) as stored:
        actual = toys.predict_scores(model, stored["x"], stored["ids"])
        # Kernel sums are in float32, which processors round differently.
        np.testing.assert_allclose(actual, stored["scores"], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("path", NETWORKS, ids=_get_test_id)
def test_network_reproduces_stored_scores(path):
    with np.load(path.with_suffix(".npz")) as stored:
        np.testing.assert_allclose(hepmva.load(path).predict(nest_lists(stored)), stored["scores"], atol=1e-6)


@pytest.mark.parametrize("directory", RESULTS, ids=_get_test_id)
def test_results_can_be_cut_and_reported(directory, tmp_path):
    copy = shutil.copytree(directory, tmp_path / "run")
    stored = json.loads((copy / "results.json").read_text())
    _run_command("report", copy)
    assert "bdt" in (copy / "report.html").read_text()
    if stored["task"] == "regression":
        return
    selected = ["--class", "b"] if stored["task"] == "multiclass" else []
    (point,) = json.loads(_run_command("cut", copy, "--signal-efficiency", 0.8, "--json", *selected))["bdt"]
    assert point["status"] == "ok"
    assert 0.8 <= point["signal_efficiency"] < 1
    if not selected:
        points = stored["methods"]["bdt"]["working_points"]
        (old,) = (record for record in points if (record["kind"], record["target"]) == ("signal_efficiency", 0.8))
        assert (point["cut"], point["background_yield"]) == (old["cut"], pytest.approx(old["background_yield"]))


def _write_edited_model(path, change):
    with zipfile.ZipFile(STORED / "format-1/models/bdt.hepmva") as source, zipfile.ZipFile(path, "w") as copy:
        index = json.loads(source.read("model.json"))
        copy.writestr("model.json", json.dumps(index | change))
        for name in set(source.namelist()) - {"model.json"}:
            copy.writestr(name, source.read(name))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": FORMAT_VERSION + 1}, "Upgrade hepmva"),
        ({"predictors": [{"form": "oracle"}]}, "'oracle', which this hepmva does not know"),
        ({"probes": {name: {"array": 0} for name in ("x", "scores", "seen_missing")}}, "test vectors do not match"),
        ({"probes": {"x": 1}}, "damaged"),
        ({"working_points": [["tight", "high"]]}, "damaged"),
    ],
)
def test_a_newer_or_inconsistent_file_is_rejected(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        hepmva.load(_write_edited_model(tmp_path / "m.hepmva", change))


def test_a_damaged_file_is_rejected_or_scores_as_before(tmp_path):
    original, path = STORED / "format-1/models/mlp.hepmva", tmp_path / "m.hepmva"
    content, rng, x = original.read_bytes(), np.random.default_rng(0), toys.generate_events(20, 0)[0]
    expected, rejected_count = toys.predict_scores(hepmva.load(original), x, np.arange(20)), 0
    for offset in rng.integers(len(content), size=60):
        for damaged in (content[:offset], content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]):
            path.write_bytes(damaged)
            try:
                model = hepmva.load(path)
            except InputError:
                rejected_count += 1
            else:
                assert np.array_equal(toys.predict_scores(model, x, np.arange(20)), expected)
    assert rejected_count > 100
