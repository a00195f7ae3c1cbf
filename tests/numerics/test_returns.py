import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax import discounted_returns, gae
from pgjax.numerics.returns import compute_episode_returns

jitted_gae = jax.jit(gae)


def make_random_steps(seed, shape=(12, 3)):
    """(rewards, values, next values, terminated, truncated); both flags may be set at once."""
    rng = np.random.default_rng(seed)
    return *rng.normal(size=(3, *shape)), *(rng.random((2, *shape)) < 0.15)


def compute_lambda_return(rewards, next_values, terminated, truncated, gamma, lam):
    """For the first step: the average of its n-step returns, with weights lam^(n-1)."""
    end_indices = np.flatnonzero(terminated | truncated)
    length = end_indices[0] + 1 if end_indices.size else len(rewards)
    discounts = gamma ** np.arange(length)
    bootstrap_terms = gamma * discounts * (next_values * ~terminated)[:length]
    n_step_returns = np.cumsum(discounts * rewards[:length]) + bootstrap_terms
    weights = lam ** np.arange(length) * np.append(np.full(length - 1, 1 - lam), 1)
    return weights @ n_step_returns


@pytest.mark.parametrize("rewards", [[1, 1, 1], (1.0, 1.0, 1.0), np.ones(3, np.int8)])
def test_discounted_returns_accepts_sequences_and_integer_arrays(rewards):
    assert_allclose(discounted_returns(rewards, 0.99), [2.9701, 1.99, 1], rtol=1e-6)


def test_discounted_returns_reset_at_episode_end():
    assert_array_equal(discounted_returns([1, 2, 4, 8], 1, [0, 1, 0, 0]), [3, 2, 12, 8])


def test_discounted_returns_supports_vmap_over_gamma():
    returns = jax.vmap(lambda gamma: discounted_returns([1, 2], gamma))(np.array([0, 0.5, 1]))
    assert_array_equal(returns, [[1, 2], [2, 2], [3, 2]])


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 5.5), (1, 0, 1), (1, 1, 1)])
def test_gae_bootstraps_only_truncated_episodes(terminated, truncated, target):
    # The value of the final observation is 5, and that of the next episode's first is 100.
    advantages = gae([1, 7], [2, 100], [5, 3], [terminated, 0], [truncated, 0], 0.9, 0.8)
    assert advantages[0] + 2 == pytest.approx(target)


@pytest.mark.parametrize("reward", [1e30, np.inf, np.nan])
def test_reward_after_truncation_does_not_affect_earlier_advantages(reward):
    rewards, values, next_values, terminated, truncated = make_random_steps(0)
    terminated[:], truncated[:], truncated[5] = False, False, True
    other_arguments = (values, next_values, terminated, truncated, 0.9, 0.8)
    expected = jitted_gae(rewards, *other_arguments)
    rewards = np.where(np.arange(12)[:, None] == 6, reward, rewards)
    assert_array_equal(jitted_gae(rewards, *other_arguments)[:6], expected[:6])


@pytest.mark.parametrize(("gamma", "lam"), [(0.9, 0.0), (0.9, 0.7), (1.0, 1.0), (0.0, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_gae_equals_lambda_return_minus_value(seed, gamma, lam):
    rewards, values, next_values, terminated, truncated = make_random_steps(seed)
    next_values[:-1] = np.where(terminated | truncated, next_values, np.roll(values, -1, 0))[:-1]
    columns = (rewards, next_values, terminated, truncated)
    expected = [
        [compute_lambda_return(*(x[t:, n] for x in columns), gamma, lam) for n in range(3)]
        for t in range(12)
    ]
    advantages = jitted_gae(rewards, values, next_values, terminated, truncated, gamma, lam)
    assert_allclose(advantages + values, expected, atol=1e-5)


def test_episode_returns_are_constant_within_episode():
    rewards = np.array([[1.0, 2, 4, 8, 16], [1, 1, 1, 1, 1]]).T
    done = np.array([[0, 1, 1, 0, 1], [0, 0, 0, 0, 1]], bool).T
    expected = [[2, 2, 4, 16, 16], [1.9375] * 5]
    assert_array_equal(jax.jit(compute_episode_returns)(rewards, 0.5, done).T, expected)


@pytest.mark.parametrize("mismatched_index", range(5))
def test_gae_rejects_mismatched_shapes(mismatched_index):
    arrays = [
        x[:, None] if i == mismatched_index else x for i, x in enumerate(make_random_steps(0, (4,)))
    ]
    with pytest.raises(AssertionError, match="shape"):
        jax.eval_shape(gae, *arrays, 0.9, 0.9)


def test_discounted_returns_rejects_mismatched_shapes():
    with pytest.raises(AssertionError, match="shape"):
        jax.eval_shape(discounted_returns, np.ones((3, 3)), 0.9, np.zeros((3, 1), bool))
