"""Each kernel against a plain NumPy version."""

import threading

import numba
import numpy as np
import pytest
from scipy.special import softmax

from hepmva.methods.loss_kernels import EXPONENTIAL, LOGISTIC, approximate_exp
from hepmva.methods.trees.binning import bin_events
from hepmva.methods.trees.boosting.booster import draw_subsample
from hepmva.methods.trees.boosting.derivatives import (
    differentiate_binary,
    differentiate_residuals,
    differentiate_softmax,
    set_leaf_values,
)
from hepmva.methods.trees.boosting.histogram import (
    CELL_COUNT,
    CELL_DTYPE,
    DERIVATIVES_DTYPE,
    accumulate_histograms,
    clear_histogram,
    fill_histogram,
    subtract_histogram,
)
from hepmva.methods.trees.splitting import SPLIT_DTYPE, compute_gain, partition_events, update_best_split
from hepmva.predictors.tree_kernels import BLOCK_SIZE, NODE_DTYPE, build_search_tables, encode_bins
from hepmva.runtime import spin_barrier

# Subroutines cannot be called from Python until they are compiled with an entry point.
compile_kernel = numba.njit(error_model="numpy")
clear_histogram, accumulate_histograms, fill_histogram, subtract_histogram = map(
    compile_kernel, (clear_histogram, accumulate_histograms, fill_histogram, subtract_histogram)
)
partition_events, set_leaf_values, draw_subsample = map(
    compile_kernel, (partition_events, set_leaf_values, draw_subsample)
)


@compile_kernel
def update_unconstrained_split(best, cumulative, variable, code_count, l2, min_hessian, spacing, shift):
    update_best_split(
        best, cumulative, variable, code_count, l2, min_hessian, spacing, shift, compute_gain, (0.0, 0.0, 0)
    )


def bin_array(x, bins=128):
    return bin_events(np.asarray(x, np.float32), [np.arange(len(x))], bins)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 254])
def test_codes_count_the_edges_below(count):
    rng = np.random.default_rng(count)
    edges = np.sort(rng.normal(size=count)).astype(np.float32)
    near = [np.nextafter(edges, np.float32(side)) for side in (-9, 9)]
    values = np.concatenate([edges, *near, [np.nan, -3e38, 3e38, 0]], dtype=np.float32)
    codes = np.empty((1, len(values)), np.uint8)
    encode_bins(values[:, None].copy(), np.zeros(1, np.uint32), build_search_tables([edges]), codes)
    assert (codes[0] == np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))).all()


def test_both_layouts_hold_the_same_codes():
    x = np.random.default_rng(0).normal(size=(BLOCK_SIZE + 100, 3)).astype(np.float32)
    result = bin_array(x)
    expected = np.transpose([1 + np.searchsorted(result.edges[i], x[:, i]) for i in range(3)])
    assert (result.by_event == expected).all()
    assert (np.concatenate(result.by_variable, axis=1).T[: len(x)] == expected).all()


def test_bins_are_fine_in_the_tails_and_in_the_bulk():
    values = np.random.default_rng(0).exponential(size=50_000)
    counts = np.bincount(bin_array(values[:, None]).by_event[:, 0])[1:]
    assert len(counts) <= 128
    assert max(counts[0], counts[-1]) < 20
    assert counts.max() < 1.5 * len(values) / 128


def test_sentinel_occupies_one_bin():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(50_000) < 0.9, -999, rng.normal(size=50_000))
    codes = bin_array(values[:, None]).by_event[:, 0]
    assert ((codes == 1) == (values == -999)).all()
    assert codes.max() > 90


def test_adjacent_float32_values_get_separate_bins():
    values = np.array([-3e38, 0, 1, np.nextafter(np.float32(1), np.float32(2)), 2e9, 3e38, np.nan])
    assert bin_array(values[:, None]).by_event[:, 0].tolist() == [1, 2, 3, 4, 5, 6, 0]


@pytest.mark.parametrize("variables", [1, 4, 7])
def test_histograms_are_exact_sums(variables):
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 256, (5000, variables), np.uint8)
    pairs = rng.normal(size=(5000, 2)).astype(np.float32)
    derivatives = pairs.view(DERIVATIVES_DTYPE)[:, 0].copy()
    events = np.flatnonzero(rng.random(5000) < 0.5).astype(np.uint32)

    def sum_with_numpy(rows, variable):
        sums = np.zeros((CELL_COUNT, 2), np.int64)
        np.add.at(sums, codes[rows, variable], (pairs[rows].astype(float) * 2.0**40).astype(np.int64))
        return sums.cumsum(axis=0).T[:, :256].copy()

    histograms = np.ones((3, variables, CELL_COUNT), CELL_DTYPE)
    for shard, rows in zip(histograms, np.array_split(events, 3), strict=True):
        clear_histogram(shard, np.full(variables, 256))
        fill_histogram(shard, codes, derivatives, rows, 2.0**40)
    for variable in range(variables):
        cumulative = np.zeros((2, 256), np.int64)
        accumulate_histograms(histograms, variable, 256, cumulative)
        assert (cumulative == sum_with_numpy(events, variable)).all()
        subtract_histogram(cumulative, sum_with_numpy(events[:99], variable), 256)
        assert (cumulative == sum_with_numpy(events[99:], variable)).all()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("spacing", "shift"), [(1, 0), (8, 3)])
def test_best_cut_matches_exhaustive_search(seed, spacing, shift):
    rng = np.random.default_rng(seed)
    codes, l2, min_hessian = 40, 5e5, 3_000_000
    g, h = rng.integers(-(10**6), 10**6, codes), rng.integers(1, 10**6, codes)
    g[0], h[0] = (4 * g[0], 9 * h[0]) if seed % 2 else (0, 0)
    gains = {}
    for cut in range(1, codes):
        for missing_right in (0, 1) if h[0] else (0,):
            left = (np.arange(codes) <= cut) & (np.arange(codes) >= missing_right)
            is_candidate = (cut + shift) % spacing == 0 or cut == codes - 1
            if is_candidate and min(h[left].sum(), h[~left].sum()) >= min_hessian:
                gain = sum(g[side].sum() ** 2 / (h[side].sum() + l2) for side in (left, ~left))
                gains[gain] = (cut, g[left].sum(), h[left].sum(), missing_right)
    *expected, missing_right = gains[max(gains)]
    best = np.zeros(1, SPLIT_DTYPE)[0]
    update_unconstrained_split(best, np.cumsum([g, h], axis=1), 7, codes, l2, min_hessian, spacing, shift)
    assert [best["cut"], best["gradient"], best["hessian"], best["variable"]] == [*expected, 7]
    assert best["missing_right"] == (missing_right if h[0] else 2 * best["hessian"] < h.sum())


@pytest.mark.parametrize("missing_right", [0, 1])
@pytest.mark.parametrize("cut", [1, 100, 255])
def test_partition_is_stable(cut, missing_right):
    rng = np.random.default_rng(2)
    codes = rng.integers(0, 256, (3, 2, BLOCK_SIZE), np.uint8)
    events = np.flatnonzero(rng.random(3 * BLOCK_SIZE) < 0.5).astype(np.uint32)
    column = codes[:, 1].ravel()[events]
    right = np.where(column == 0, missing_right, column > cut).astype(bool)
    expected = np.concatenate((events[~right], events[right]))
    split = np.zeros(1, SPLIT_DTYPE)
    split["variable"], split["cut"], split["missing_right"] = 1, cut, missing_right
    assert partition_events(events, events.copy(), codes, split[0]) == (~right).sum()
    assert (events == expected).all()


def test_approximate_exp_matches_numpy():
    values = np.linspace(-40, 40, 2001, dtype=np.float32)
    np.testing.assert_allclose([approximate_exp(value) for value in values], np.exp(values.astype(float)), rtol=2e-5)


@pytest.mark.parametrize("is_ada", [False, True])
def test_derivatives_are_those_of_the_loss(is_ada):
    rng = np.random.default_rng(3)
    scores, target = rng.uniform(-6, 6, 500), rng.integers(0, 2, 500, np.int8)
    weight = (10 ** rng.uniform(-5, 5, 500)).astype(np.float32)

    def compute_loss(shift):
        margin = (scores + shift) * (2 * target - 1)
        return np.exp(-margin / 2) if is_ada else np.logaddexp(0, -margin)

    derivatives, step = np.empty(500, DERIVATIVES_DTYPE), 1e-3
    magnitude = differentiate_binary(is_ada, scores, target, weight, derivatives)
    gradient, hessian = (
        (compute_loss(step) - compute_loss(-step)) / (2 * step),
        (compute_loss(step) - 2 * compute_loss(0) + compute_loss(-step)) / step**2,
    )
    np.testing.assert_allclose(derivatives["gradient"], -weight * gradient * (2 if is_ada else 1), rtol=1e-4)
    np.testing.assert_allclose(derivatives["hessian"], weight * hessian * (4 if is_ada else 1), rtol=1e-4)
    assert magnitude == pytest.approx(np.abs(derivatives["gradient"]).sum(), rel=1e-4)


@pytest.mark.parametrize("output", [0, 3])
def test_softmax_derivatives_are_those_of_the_formula(output):
    rng = np.random.default_rng(3)
    scores, target = rng.normal(0, 3, (4, 600)), rng.integers(0, 4, 500, np.int8)
    weight, derivatives = rng.random(500, np.float32), np.empty(500, DERIVATIVES_DTYPE)
    magnitude = differentiate_softmax(scores, output, 100, target, weight, derivatives, np.empty_like(weight))
    p = softmax(scores[:, 100:], axis=0)
    np.testing.assert_allclose(derivatives["gradient"], weight * ((target == output) - p[output]), rtol=1e-4)
    np.testing.assert_allclose(derivatives["hessian"], weight * p[output] * (1 - p[output]), rtol=1e-4)
    assert magnitude == pytest.approx(np.abs(derivatives["gradient"]).sum(), rel=1e-4)


@pytest.mark.parametrize("delta", [0.5, np.inf])
def test_huber_gradient_is_clipped_at_delta(delta):
    residuals, weight = np.array([-1e30, -2, -0.1, 0, 0.4, 3]), np.arange(1, 7, dtype=np.float32)
    derivatives = np.empty(6, DERIVATIVES_DTYPE)
    magnitude = differentiate_residuals(delta, residuals + 2, np.full(6, 2.0), weight, derivatives)
    gradient, hessian = derivatives["gradient"], derivatives["hessian"]
    np.testing.assert_allclose(gradient, -weight * residuals.clip(-delta, delta), rtol=1e-6)
    np.testing.assert_allclose(hessian * residuals, -gradient, rtol=1e-6)
    assert 1 <= 1.001 * magnitude / max(np.abs(gradient).sum(), hessian.sum()) <= 2


def test_leaf_values_match_newton_and_adaboost_formulas():
    tree = np.zeros(3, NODE_DTYPE)
    tree["left"] = 1, 1, 2
    sums = np.array([[2.0, 10], [4, 6], [-2, 4]])
    set_leaf_values(LOGISTIC, 4.0, 0.1, 2.0, tree, sums, np.empty((0, 2)))
    assert tree["value"][1:] == pytest.approx([0.1 * 4 / 8, -0.1 * 2 / 6])
    set_leaf_values(EXPONENTIAL, 4.0, 0.5, 2.0, tree, sums, np.empty((0, 2)))
    error = (1 + 1) / 10
    assert tree["value"][1:] == pytest.approx(np.array([0.5, -0.5]) * np.log((1 - error) / error))


@pytest.mark.parametrize("fraction", [0.3, 1.0])
def test_subsamples_are_independent_and_exclude_validation_events(fraction):
    rng = np.random.default_rng(4)
    sampling_keys = rng.integers(0, 2**32, 40_000, np.uint32) | np.uint32(1)
    sampling_keys[::2] = 0
    subsamples = []
    for seed in rng.integers(0, 2**64, 2, np.uint64):
        selected = np.empty(len(sampling_keys), np.uint32)
        subsamples.append(selected[: draw_subsample(sampling_keys, seed, fraction, 10, selected)] - 10)
        assert sampling_keys[subsamples[-1]].all()
        assert len(subsamples[-1]) / 20_000 == pytest.approx(fraction, abs=0.01)
    assert len(np.intersect1d(*subsamples)) / 20_000 == pytest.approx(fraction**2, abs=0.01)


@numba.njit(nogil=True)
def count_in_phases(counters, thread_index, counts, totals, phase):
    while True:
        shard = spin_barrier.claim_task(counters, len(counts), thread_index)
        if shard < 0:
            return
        counts[shard] += 1
        if spin_barrier.finish_task(counters, len(counts)):
            for count in counts:
                totals[phase[0]] += count
            phase[0] += 1
            spin_barrier.advance_phase(counters, phase[0] < len(totals))


@pytest.mark.parametrize("thread_count", [1, 3, 8])
def test_barrier_runs_each_task_once_for_any_thread_count(thread_count):
    state = np.zeros(3, np.int64), np.zeros(2000, np.int64), np.zeros(1, np.int64)
    counters = spin_barrier.make_counters(3)
    threads = [
        threading.Thread(target=count_in_phases, args=(counters, thread_index, *state))
        for thread_index in range(thread_count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (state[1] == 3 * np.arange(1, 2001)).all()
