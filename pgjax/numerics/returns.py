"""Returns and advantages. Time is the first axis; any further axes are independent."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pgjax.ops.recurrences import accumulate_discounted
from pgjax.types import Scalar


def discounted_returns(
    rewards: ArrayLike, gamma: ArrayLike, done: ArrayLike | None = None
) -> Array:
    """Compute the reward-to-go G_t = r_t + gamma (1 - done_t) G_{t+1}, with G_T = 0.

    Args:
        rewards: `[T, ...]`.
        gamma: the discount factor.
        done: `[T, ...]`, true at each episode's last step. By default, no episode ends.

    Returns:
        G, `[T, ...]`.
    """
    rewards = jnp.asarray(rewards, float)
    done = jnp.zeros(rewards.shape, bool) if done is None else jnp.asarray(done, bool)
    chex.assert_equal_shape([rewards, done])
    discounts = jnp.where(done, 0, jnp.asarray(gamma, rewards.dtype))
    return accumulate_discounted(rewards, discounts, reverse=True)


def compute_td_errors(
    rewards: Array, values: Array, next_values: Array, terminated: Array, gamma: ArrayLike
) -> Array:
    """delta_t = r_t + gamma (1 - terminated_t) V(s_{t+1}) - V(s_t); all `[T, ...]`."""
    chex.assert_equal_shape([rewards, values, next_values, terminated])
    return rewards + gamma * jnp.where(terminated, 0, next_values) - values


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: Scalar,
    lam: Scalar,
) -> Array:
    """Compute generalised advantage estimates (Schulman et al., 2016).

    A_t = delta_t + gamma lam (1 - done_t) A_{t+1}, where done = terminated or truncated, and
    delta_t = r_t + gamma (1 - terminated_t) V(s_{t+1}) - V(s_t).

    Args:
        rewards: `[T, ...]`.
        values: V(s_t), `[T, ...]`.
        next_values: V(s_{t+1}), `[T, ...]`, of the observation before any reset.
        terminated: `[T, ...]`, true where the episode ended. That step is not bootstrapped.
        truncated: `[T, ...]`, true where a time limit stopped the episode. It is bootstrapped.
        gamma: the discount factor.
        lam: GAE's lambda.

    Returns:
        A, `[T, ...]`.
    """
    rewards, values, next_values = (jnp.asarray(x, float) for x in (rewards, values, next_values))
    terminated, truncated = jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)
    chex.assert_equal_shape([terminated, truncated])
    errors = compute_td_errors(rewards, values, next_values, terminated, gamma)
    return discounted_returns(errors, gamma * lam, terminated | truncated)


def compute_episode_returns(rewards: Array, gamma: ArrayLike, done: Array) -> Array:
    """Each step's whole-episode return G_0, for `[T, ...]` arrays that start an episode."""
    is_start = jnp.roll(done, 1, axis=0).at[0].set(True)
    at_start = jnp.where(is_start, discounted_returns(rewards, gamma, done), 0)
    return discounted_returns(at_start[::-1], 1.0, is_start[::-1])[::-1]
