"""Policy losses: the REINFORCE loss and PPO's clipped surrogate."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pgjax.types import Scalar


def reinforce_loss(log_probs: ArrayLike, advantages: ArrayLike, weights: ArrayLike = 1.0) -> Array:
    """L = -mean(w A log pi(a|s)). Its gradient is minus the policy gradient (Williams, 1992).

    Args:
        log_probs: log pi(a|s), of any shape `[...]`.
        advantages: A, `[...]`. No gradient flows through it.
        weights: w, `[...]` or a scalar.

    Returns:
        The scalar loss.
    """
    return _compute_loss(jnp.asarray(log_probs), jnp.asarray(advantages), jnp.asarray(weights))


def clipped_loss(
    log_ratios: ArrayLike, advantages: ArrayLike, clip: Scalar, weights: ArrayLike = 1.0
) -> Array:
    """L = -mean(w min(rho A, clip(rho, 1 - c, 1 + c) A)) (Schulman et al., 2017).

    Args:
        log_ratios: log rho = log pi(a|s) - log pi_old(a|s), of any shape `[...]`.
        advantages: A, `[...]`. No gradient flows through it.
        clip: c.
        weights: w, `[...]` or a scalar.

    Returns:
        The scalar loss.
    """
    log_ratios, advantages = jnp.asarray(log_ratios), jnp.asarray(advantages)
    chex.assert_equal_shape([log_ratios, advantages])
    # The minimum bounds rho above where A >= 0, and below elsewhere. Bounding the logarithm
    # prevents an overflow in exp.
    is_positive = advantages >= 0
    ratios = jnp.exp(jnp.where(is_positive, jnp.minimum(log_ratios, jnp.log1p(clip)), log_ratios))
    ratios = jnp.where(is_positive, ratios, jnp.maximum(ratios, 1 - clip))
    return _compute_loss(ratios, advantages, jnp.asarray(weights))


def _compute_loss(terms: Array, advantages: Array, weights: Array) -> Array:
    chex.assert_equal_shape([terms, advantages, weights if weights.ndim else terms])
    return -jnp.mean(weights * jax.lax.stop_gradient(advantages) * terms)
