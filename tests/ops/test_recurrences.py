import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgjax.ops.recurrences import accumulate_discounted, correlate_traces


def accumulate_in_numpy(x, discounts):
    totals, carried = np.zeros(x.shape), 0.0
    for t in range(len(x)):
        totals[t] = carried = x[t] + discounts[t] * carried
    return totals


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 37, 128])
def test_accumulate_discounted_matches_the_recurrence(platform, length, reverse):
    rng = np.random.default_rng(length)
    x, discounts = rng.normal(size=(length, 3, 2)), rng.uniform(0.8, 1, (length, 3, 1))
    discounts[rng.random(discounts.shape) < 0.05] = 0
    order = slice(None, None, -1 if reverse else 1)
    expected = accumulate_in_numpy(x[order], discounts[order])[order]
    actual = jax.jit(accumulate_discounted, static_argnums=2)(x, discounts, reverse)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_zero_discount_stops_non_finite_values(platform, value):
    x, discounts = np.array([1, 1, 1, value, 1]), np.array([0.5, 0.5, 0, 0.5, 0.5])
    totals = jax.jit(accumulate_discounted, static_argnums=2)(x, discounts, True)
    assert totals[:3].tolist() == [1.75, 1.5, 1]


@pytest.mark.parametrize(
    ("length", "width", "decay", "tolerance"),
    [(1, 3, 0.9, 1e-5), (20, 3, 0.0, 1e-5), (301, 3, 0.99, 1e-5), (401, 65, 1.0, 1e-2)],
)
def test_traces_continue_across_blocks_and_reset_at_episode_starts(
    platform, length, width, decay, tolerance
):
    rng = np.random.default_rng(length)
    features, target = rng.normal(size=(2, length, 4, width))
    is_episode_start = rng.random((length, 4)) < [0, 0.01, 0.1, 1]
    traces = accumulate_in_numpy(features, decay * ~is_episode_start[..., None])
    expected = np.einsum("tnf,tnk->fk", traces, target)
    (actual,) = jax.jit(correlate_traces)(features, is_episode_start, decay, target)
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)
