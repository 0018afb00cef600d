"""A CPU fit depends only on its events, options and seed, and does not change PyTorch's global state."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.runtime import threads
from tests.methods.neural.deep import toys

pytestmark = pytest.mark.usefixtures("torch")

# Large enough for a batch to be cut into several parts, of unequal sizes.
LARGE = {"cnn": {"filters": [64, 32]}, "rnn": {"units": 192}, "attention": {"embedding": 96}}
parametrize_method_types = pytest.mark.parametrize("kind", LARGE)


@pytest.fixture(scope="module")
def data():
    return replace(toys.create_training_set("binary", 240), weight=np.where(np.arange(240) % 14, 1.0, -1.0))


def compute_scores(kind, data, count=1, seed=1, progress=lambda fraction: None):
    options = {"type": kind, "epochs": 2, "batch_size": 101, "dropout": 0.2, "device": "cpu", **LARGE[kind]}
    with threads.limit_threads(count):
        return fitting.fit_learner(parse_learner(options), data, seed, progress).predictor.predict_raw_features(
            data.features
        )


def get_torch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("hepmva-torch")]


@parametrize_method_types
@pytest.mark.slow
def test_neither_threads_nor_other_fits_change_the_result(kind, data):
    serial_scores, thread_counts = compute_scores(kind, data), []
    np.testing.assert_array_equal(
        compute_scores(kind, data, 3, progress=lambda _: thread_counts.append(len(get_torch_threads()))), serial_scores
    )
    assert 1 < max(thread_counts) <= 3
    with ThreadPoolExecutor(3) as pool:
        first, second, reseeded = pool.map(lambda seed: compute_scores(kind, data, 2, seed), (1, 1, 2))
    np.testing.assert_array_equal(first, serial_scores)
    np.testing.assert_array_equal(second, serial_scores)
    assert np.abs(reseeded - serial_scores).max() > 0.01


@parametrize_method_types
@pytest.mark.slow
def test_the_unit_of_weight_and_events_of_weight_zero_change_nothing(kind, data):
    learner = parse_learner(toys.SMALL[kind])
    doubled = data.select_rows(np.tile(np.arange(240), 2))
    doubled = replace(doubled, weight=np.append(np.zeros(240), data.weight * 2.0**-20))
    first, second = (
        fitting.fit_learner(learner, entry, 1).predictor.predict_raw_features(data.features)
        for entry in (data, doubled)
    )
    np.testing.assert_array_equal(first, second)


def test_pytorchs_settings_neither_matter_nor_change(data, torch):
    def get_state():
        with ThreadPoolExecutor(1) as pool:
            in_new_thread = pool.submit(torch.get_num_threads).result()
        return (torch.get_num_threads(), in_new_thread, torch.get_rng_state().tolist(), np.float32(1e-44) * 1 > 0)

    expected, original_count = compute_scores("cnn", data), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        torch.manual_seed(5)
        before = get_state()
        with torch.no_grad(), torch.autocast("cpu"):
            np.testing.assert_array_equal(compute_scores("cnn", data, 2), expected)
        assert get_state() == before
    finally:
        torch.set_num_threads(original_count)


def test_an_interrupted_fit_leaves_no_thread(data):
    def interrupt(fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compute_scores("rnn", data, 2, progress=interrupt)
    assert get_torch_threads() == []
