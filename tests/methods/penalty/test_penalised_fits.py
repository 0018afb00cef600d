"""Fits with `uniformity: penalty`, and the search for its strength."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hepmva.data.features import ObjectList
from hepmva.data.training_set import TrainingSet
from hepmva.methods.fitting import fit_learner
from hepmva.methods.linear.fisher import FisherLearner
from hepmva.methods.neural.deep.rnn import RNNLearner
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.methods.penalty.strength import StrengthTrial, propose_strength
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.nonuniformity import Nonuniformity, measure_nonuniformity
from tests.support.sculpting_toys import generate_dalitz, generate_decays, generate_dijets

OPTIONS = {"uniform_in": {"m0": "background"}, "uniformity": "penalty"}
LEARNERS = [BDTLearner, pytest.param(MLPLearner, marks=pytest.mark.slow)]


def create_events(generate, row_count, seed):
    x, y, spectators = generate(row_count, seed)
    auxiliary = {f"m{index}": column for index, column in enumerate(np.column_stack([spectators]).T)}
    key = hashing.hash_integers(np.arange(row_count), seed)
    return TrainingSet(x, np.int8(y), np.ones(row_count), key, auxiliary=auxiliary)


def measure_fit(result, test, class_index=0):
    score, rows = result.predictor.predict_raw_features(test.features)[:, 0], test.target == class_index
    spectators = np.column_stack(list(test.auxiliary.values()))
    return measure_nonuniformity(score[rows], spectators[rows], test.weight[rows]).value, roc_auc_score(
        test.target, score
    )


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("generate", "class_index", "min_auc"),
    [(generate_dijets, 0, 0.85), (generate_decays, 1, 0.8), (generate_dalitz, 1, 0.85)],
)
def test_automatic_strength_makes_the_efficiency_uniform(learner, generate, class_index, min_auc):
    train, test = create_events(generate, 20_000, 1), create_events(generate, 40_000, 2)
    uniform_in = dict.fromkeys(train.auxiliary, train.classes[class_index])
    result = fit_learner(learner(uniform_in=uniform_in, uniformity="penalty"), train, 0)
    nonuniformity, auc = measure_fit(result, test, class_index)
    assert nonuniformity < 0.16
    assert auc > min_auc
    assert f"selected uniformity_strength {result.diagnostics.uniformity_strength:g}." in result.diagnostics.notes[0]


def test_higher_strength_trades_auc_for_uniformity():
    train, test = create_events(generate_dijets, 8000, 1), create_events(generate_dijets, 20_000, 2)
    results = [fit_learner(BDTLearner(**OPTIONS, uniformity_strength=strength), train, 0) for strength in (0, 1, 10)]
    assert [result.diagnostics.uniformity_strength for result in results] == [0, 1, 10]
    assert (np.diff([measure_fit(result, test) for result in results], axis=0) < 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("learner", [BDTLearner, MLPLearner])
def test_efficiency_is_uniform_for_the_signed_density(learner):
    train, test = create_events(generate_dijets, 60_000, 1), create_events(generate_dijets, 40_000, 2)
    # Pairs of opposite weights cancel, but in them the variables have another relation to the mass.
    background = np.flatnonzero(train.target == 0)
    pairs, mass = background[:8000], train.auxiliary["m0"].copy()
    mass[pairs] = np.sort(mass[pairs])[np.argsort(np.argsort(train.x[pairs, 2]))]
    train = replace(train, auxiliary={"m0": mass}).select_rows(np.append(np.arange(len(mass)), pairs))
    train.weight[len(mass) :] = -1
    train = replace(train, key=hashing.hash_integers(np.arange(len(train.x)), 3))
    signed, absolute = (
        measure_fit(fit_learner(learner(**OPTIONS, uniformity_strength=20, negative_weights=mode), train, 0), test)[0]
        for mode in ("keep", "abs")
    )
    assert signed < 0.15
    assert absolute > 2 * signed


@pytest.mark.slow
def test_deep_network_is_decorrelated():
    pytest.importorskip("torch")

    def create_lists(row_count, seed):
        data = create_events(generate_dijets, row_count, seed)
        objects = ObjectList(("a", "b", "c", "d", "e"), np.arange(row_count + 1), data.x, 1)
        return replace(data, x=data.x[:, :0], structures={"jets": objects})

    learner = RNNLearner(**OPTIONS, device="cpu", uniformity_strength=10, epochs=25, patience=25)
    nonuniformity, auc = measure_fit(fit_learner(learner, create_lists(8000, 1), 0), create_lists(10_000, 2))
    assert nonuniformity < 0.2
    assert auc > 0.85


@pytest.mark.parametrize("learner", LEARNERS)
def test_tiny_sample_with_missing_spectators_uses_the_initial_strength(learner):
    train = create_events(generate_dijets, 60, 1)
    train.auxiliary["m0"][:10] = np.nan
    result = fit_learner(learner(**OPTIONS), train, 0)
    assert "too few events to search" in result.diagnostics.notes[0]
    assert np.isfinite(result.predictor.predict_raw(train.x)).all()


@pytest.mark.parametrize(
    ("excesses", "expected"),
    [
        ({0: 1.0}, (3, False)),
        ({0: 1.0, 3: 0.25}, (19, True)),
        ({0: 1.0, 3: 0.04}, (3, True)),
        ({0: 1.0, 3: 0.8}, (30, False)),
        ({0: 0.02, 3: 0.1}, (30, False)),
        ({0: 1.0, 3: 0.8, 30: 0.7}, (100, True)),
        ({0: 1.0, 3: 0.8, 30: 0.9}, (3, True)),
    ],
)
def test_strength_is_extrapolated_to_the_target(excesses, expected):
    trials = [
        StrengthTrial(strength, Nonuniformity(np.hypot(excess, 0.1), 0.1)) for strength, excess in excesses.items()
    ]
    assert propose_strength(trials, 0.05) == expected


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (FisherLearner, OPTIONS, "uniformity: quantile"),
        (BDTLearner, OPTIONS | {"boost": "ada"}, "uniformity: quantile"),
        (MLPLearner, {"uniformity_strength": 3}, "needs uniformity: penalty"),
        (BDTLearner, OPTIONS, "'m0' is constant or missing in all background"),
    ],
)
def test_unsupported_options_are_rejected(learner, options, message):
    train = replace(create_events(generate_dijets, 100, 1), auxiliary={"m0": np.ones(100)})
    with pytest.raises((InputError, ValueError), match=message):
        fit_learner(learner(**options), train, 0)
