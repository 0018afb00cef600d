"""Training on a GPU. These skip where there is none."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hepmva.methods import CNN, RNN, Attention, fitting
from hepmva.methods.parsing import parse_learner
from tests.methods.neural.deep import structured_problems, toys

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture
def gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.mark.parametrize(
    ("kind", "options", "generate_problem"),
    [
        (CNN, {}, structured_problems.generate_bars),
        *((RNN, {"cell": cell}, structured_problems.generate_ordered_lists) for cell in ("elman", "lstm", "gru")),
        (Attention, {"epochs": 30, "patience": 30}, structured_problems.generate_pairs),
    ],
)
def test_gpu_auc_matches_cpu(kind, options, generate_problem, torch):
    (x, y), (test_x, test_y) = generate_problem(3000, 0), generate_problem(2000, 1)
    state = torch.cuda.get_rng_state()
    on_gpu, on_cpu = (kind(**{"epochs": 8, "device": device} | options).fit(x, y) for device in ("auto", "cpu"))
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert torch.cuda.get_device_name() in on_gpu.diagnostics_.notes[0]
    actual, expected = (roc_auc_score(test_y, entry.decision_function(test_x)) for entry in (on_gpu, on_cpu))
    assert actual > max(expected - 0.04, 0.9)


@pytest.mark.parametrize("kind", toys.SMALL)
@pytest.mark.parametrize("task", toys.CLASSES)
def test_gpu_loss_history_matches_cpu_for_each_task(kind, task):
    """With empty lists, missing values, odd sizes and the same batches."""
    data = toys.create_training_set(task, 600)
    learners = (
        parse_learner(toys.SMALL[kind] | {"device": device, "learning_rate": 0.003}) for device in ("cuda", "cpu")
    )
    actual, expected = (fitting.fit_learner(learner, data, 0) for learner in learners)
    np.testing.assert_allclose(
        actual.diagnostics.history.validation, expected.diagnostics.history.validation, atol=0.02
    )
    raw, reference = (fit.predictor.predict_raw_features(data.features) for fit in (actual, expected))
    assert np.std(raw - reference) < 0.15 * np.std(reference)
