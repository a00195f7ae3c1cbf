import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgjax import Normaliser

SHAPE = (128, 16)
EPISODE_STEP = np.broadcast_to(np.arange(128)[:, None], SHAPE)


@jax.jit
def follow_batches(batches, advantages=0.0):
    """The normaliser after `batches`, `[count, 128, 16]`, of one feature."""

    def update(old, x):
        mask = jnp.ones(SHAPE, bool)
        new = old.update_robustly(x[..., None], mask, EPISODE_STEP)
        drift = new.drift.add_advantages(jnp.broadcast_to(advantages, SHAPE), mask, EPISODE_STEP)
        return new._replace(drift=drift), None

    return jax.lax.scan(update, Normaliser.create(1), batches)[0]


def draw_batches(seed):
    return np.random.default_rng(seed).normal(size=(10, *SHAPE))


@pytest.mark.parametrize("seed", range(20))
def test_outliers_of_any_size_and_position_hardly_change_the_map(seed):
    rng = np.random.default_rng(seed)
    unit, offset = 10.0 ** rng.uniform(-15, 15), rng.choice([0, 1e3])
    batches = unit * (offset + draw_batches(seed))
    is_outlier = rng.random(batches.shape) < 1e-3
    is_outlier[0, 0, 0] = True
    size = 10.0 ** rng.uniform(np.log10(unit) + 4, 38) * rng.choice([-1, 1])
    normaliser = follow_batches(np.where(is_outlier, size, batches))
    assert_allclose(normaliser.scale * unit, 1, rtol=0.25)
    assert_allclose(normaliser.shift / unit, offset, atol=0.1)


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e4, 0), (1, 1e4)])
def test_change_of_scale_or_mean_is_followed(factor, offset):
    batches = draw_batches(0)
    batches[3:] = offset + factor * batches[3:]
    normaliser = follow_batches(batches)
    assert_allclose(1 / normaliser.scale, batches.std(), rtol=0.1)
    assert_allclose(normaliser.shift, batches.mean(), atol=0.15 * batches.std())


@pytest.mark.parametrize("rate", [0.05, 2e-4])
def test_rare_feature_stays_visible(rate):
    batches = 1.0 * (np.random.default_rng(0).random((10, *SHAPE)) < rate)
    batches[:2] = 0
    absent, present = follow_batches(batches).apply(np.array([[0.0], [1.0]]), 10)[:, 0]
    assert abs(absent) < 0.3 and present > 4


def test_drift_is_discounted_only_if_advantages_are_concentrated_early():
    batches = draw_batches(0) * np.where(EPISODE_STEP < 64, 1, 10)
    advantages = draw_batches(1)[0] * np.where(EPISODE_STEP < 64, 2, 1)
    assert_allclose(1 / follow_batches(batches, advantages).scale, 2, rtol=0.05)
    assert_allclose(1 / follow_batches(batches, advantages[::-1]).scale, batches.std(), rtol=0.1)


@pytest.mark.parametrize(("kl", "fraction"), [(0, 1), (1e-3, 1), (4e-3, 0.5), (10, 0.01)])
def test_approach_moves_the_inputs_by_the_fraction_that_the_kl_allows(kl, fraction):
    old = Normaliser.create(2)._replace(shift=np.array([1.0, 5]), scale=np.array([2.0, 0]))
    target = old._replace(shift=np.array([-3.0, 7]), scale=np.array([0.5, 4]))
    x = np.random.default_rng(0).normal(size=(5, 2))
    expected = (1 - fraction) * old.apply(x, 0) + fraction * target.apply(x, 0)
    assert_allclose(old.approach(target, kl).apply(x, 0), expected, atol=1e-5)


@pytest.mark.parametrize("position", [(0, 0, 0), (1, 5, 3)])
def test_outlier_in_a_constant_feature_does_not_hide_its_later_values(position):
    batches = draw_batches(0)
    batches[:2], batches[position] = 0, 1e6
    assert_allclose(1 / follow_batches(batches).scale, 0.8**0.5, rtol=0.1)


def test_padding_does_not_become_the_centre():
    mask = np.arange(1024)[:, None] < np.full(16, 128)
    x = np.where(mask, 1e3 + np.resize(draw_batches(0), mask.shape), 0)
    x[5, 5] = 1e9
    normaliser = jax.jit(Normaliser.update_robustly)(Normaliser.create(1), x[..., None], mask, 0)
    assert_allclose(normaliser.scale, 1, rtol=0.1)
