import json
from dataclasses import replace

import numpy as np
import pytest

import hepmva
from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.tmva.booking import Booking
from hepmva.utils import hashing


def make_training_set(task):
    rng, rows = np.random.default_rng(0), 600
    classes = {"binary": ("b", "s"), "multiclass": ("a", "b", "c"), "regression": ()}[task]
    target = rng.integers(0, len(classes) or 2, rows).astype(np.int8)
    x = (rng.normal(size=(rows, 3)) + target[:, None]).astype(np.float32)
    weight = rng.choice([1.0, -0.3], rows, p=[0.9, 0.1])
    data = TrainingSet(x, target, weight, hashing.hash_integers(np.arange(rows), 0), task, classes)
    return data if classes else replace(data, target=x.sum(axis=1, dtype=np.float64))


@pytest.mark.parametrize(
    ("method", "options", "task"),
    [
        ("BDT", "NTrees=20:VarTransform=G,D", "binary"),
        ("BDT", "NTrees=20", "multiclass"),
        ("BDT", "NTrees=20:BoostType=AdaBoostR2", "regression"),
        ("BDT", "NTrees=20:BoostType=Bagging", "regression"),
        ("BDT", "NTrees=5:UseFisherCuts", "binary"),
        ("MLP", "NCycles=3:HiddenLayers=N+2", "multiclass"),
        ("MLP", "NCycles=3:NeuronType=linear", "binary"),
        ("LD", "IgnoreNegWeightsInTraining", "regression"),
        ("Fisher", "Boost_Num=3:Boost_Type=Bagging:VarTransform=P", "binary"),
        ("KNN", "nkNN=7", "binary"),
        ("PDERS", "NEventsMin=40:NEventsMax=60", "regression"),
        ("PDEFoam", "TargetSelection=Mpv:Nmin=10", "regression"),
        ("PDEFoam", "", "multiclass"),
    ],
)
def test_booking_fits_the_same_predictor_as_its_translated_settings(method, options, task):
    data, booking = make_training_set(task), Booking(tmva=method, options=options)
    fit = fitting.fit_learner(booking, data, 1)
    translated = fitting.fit_learner(parse_learner(booking.get_settings(*data.x.shape, task)), data, 1)
    np.testing.assert_array_equal(fit.predictor.predict_raw(data.x), translated.predictor.predict_raw(data.x))
    explained = booking.describe_translation(*data.x.shape, task).splitlines()
    assert list(fit.diagnostics.notes) == [*explained, *translated.diagnostics.notes]


def test_regression_run_is_labelled_with_the_fitted_type(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt(tmp_path / "e.csv", np.column_stack((x, x.sum(axis=1))), delimiter=",", header="a,b,y", comments="")
    (tmp_path / "c.yaml").write_text(
        "{samples: {mc: {files: e.csv}}, target: y, variables: [a, b], report: {figures: false}, "
        "methods: {p: {tmva: PDERS, options: 'NEventsMin=5:NEventsMax=9'}}}"
    )
    output = tmp_path / "out"
    hepmva.train(tmp_path / "c.yaml", output=output)
    assert hepmva.load(output / "models/p.hepmva").options["type"] == "knn"
    assert json.loads((output / "results.json").read_text())["methods"]["p"]["type"] == "knn"
    assert "type: kde" not in (output / "config.yaml").read_text()


def test_cuts_have_cut_strings_unless_the_variables_are_rotated():
    for transform, has_strings in ("None", True), ("Norm", True), ("Decorrelate", False):
        fit = fitting.fit_learner(
            Booking(tmva="Cuts", options=f"VarTransform={transform}"), make_training_set("binary"), 1
        )
        assert bool(fit.diagnostics.cut_strings) == has_strings
