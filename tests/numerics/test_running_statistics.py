import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax.numerics.running_statistics import (
    RunningStatistics,
    compute_explained_variance,
    compute_mean_and_std,
    scale_by_max_abs,
    standardise_samples,
    weighted_mean,
)
from pgjax.numerics.step_counter import decode_count, encode_count

jitted_standardise = jax.jit(standardise_samples)
jitted_scale_by_max_abs = jax.jit(scale_by_max_abs)
OFFSETS_AND_SCALES = [(0, 1), (0, 1e-12), (0, 1e12), (0, 1e-30), (0, 1e30), (1e4, 1)]


@jax.jit
def update_with_batches(initial, batches, masks):
    return jax.lax.scan(
        lambda statistics, x: (statistics.update(*x), None), initial, (batches, masks)
    )[0]


def test_weighted_mean_and_std_match_numpy():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(20, 3)), rng.random(20)
    mean, std = jax.jit(compute_mean_and_std)(x, weights)
    assert_allclose(mean, np.average(x, 0, weights), atol=1e-6)
    assert_allclose(std**2, np.diag(np.cov(x.T, aweights=weights, bias=True)), rtol=1e-5)


def test_weighted_mean_is_zero_for_zero_weights():
    assert jax.jit(weighted_mean)(np.ones(3), np.zeros(3)) == 0


@pytest.mark.parametrize(("offset", "scale"), OFFSETS_AND_SCALES)
def test_standardise_is_invariant_to_scale_offset_and_padding(offset, scale):
    x, weights = np.array([1.0, 2, 3, 1000]), np.array([1.0, 1, 1, 0])
    actual = jitted_standardise(offset + scale * x, weights)
    assert_allclose(actual[:3], np.sqrt(1.5) * np.array([-1, 0, 1]), atol=1e-5)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("value", [0, 0.1, -1e7 / 3])
def test_standardise_maps_constant_to_zeros(size, value):
    assert_array_equal(jitted_standardise(np.full(size, float(value)), np.ones(size)), 0)


def test_standardise_treats_one_ulp_variation_as_constant():
    x = np.array([1, np.nextafter(np.float32(1), 2), 1, 1], np.float32)
    assert_array_equal(jitted_standardise(x, np.ones(4)), 0)


def test_scale_by_max_abs_preserves_signs_and_zeros():
    weights = np.array([1.0, 1, 0])
    assert_array_equal(jitted_scale_by_max_abs(np.array([-4.0, -1, 100]), weights)[:2], [-1, -0.25])
    assert_array_equal(jitted_scale_by_max_abs(np.zeros(3), weights), 0)


@pytest.mark.parametrize(("offset", "scale"), OFFSETS_AND_SCALES)
def test_running_statistics_match_those_of_all_samples(offset, scale):
    rng = np.random.default_rng(0)
    drifting_samples = rng.normal(size=(10, 8, 2)) + np.arange(10)[:, None, None]
    batches, masks = (
        (offset + scale * drifting_samples).astype(np.float32),
        rng.random((10, 8)) < 0.7,
    )
    masks[[0, 4]] = False
    actual = update_with_batches(RunningStatistics.create((2,)), batches, masks)
    samples = batches[masks].astype(float)
    assert decode_count(actual.sample_count) == masks.sum()
    assert_allclose(actual.mean, samples.mean(0), rtol=1e-6)
    assert_allclose(actual.std, samples.std(0), rtol=1e-3)


@pytest.mark.parametrize("initial_count", [2**24, 2**31, 2**40])
def test_single_samples_update_statistics_at_large_counts(initial_count):
    initial = RunningStatistics(encode_count(initial_count), np.float32(0), np.float32(0))
    actual = update_with_batches(initial, np.ones((100, 1), np.float32), np.ones((100, 1), bool))
    fraction = 100 / (initial_count + 100)
    assert decode_count(actual.sample_count) == initial_count + 100
    assert_allclose([actual.mean, actual.std**2], [fraction, fraction * (1 - fraction)], rtol=1e-5)


def test_constant_feature_normalises_to_zero():
    batches = np.tile(np.array([0, 0.1], np.float32), (10, 8, 1))
    actual = update_with_batches(RunningStatistics.create((2,)), batches, np.ones((10, 8), bool))
    assert_array_equal((batches - actual.mean) / actual.divisor, 0)


def test_explained_variance_ignores_masked_samples_and_rounding_errors():
    x, mask = np.float32([1, 3, 5, 99]), np.array([True, True, True, False])
    assert_allclose(compute_explained_variance(x / 2, x, mask), 0.75, rtol=1e-6)
    noise = np.float32(100) + np.spacing(np.float32(100)) * np.float32([0, 1, -1, 0])
    assert compute_explained_variance(noise, noise, mask) == 0
