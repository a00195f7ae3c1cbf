"""Action distributions, as pytrees with any leading batch shape `[...]`.

Sampling is split into `sample_noise` and `sample`, so a rollout draws all its noise in one call.
"""

import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pgjax.ops.reductions import find_argmax, log_softmax, sum_last_axis
from pgjax.types import PRNGKey, PyTree, Scalar

_MIN_LOG_PROB = -1e9  # replaces log 0, so that a masked category's p log p is 0 and not NaN


class Distribution(Protocol):
    """A batch `[...]` of action distributions, which is a named tuple of arrays."""

    def sample_noise(self, key: PRNGKey, step_count: int) -> PyTree:
        """The noise for `step_count` calls of `sample`, along the first axis."""
        ...

    def sample(self, noise: PyTree) -> Array:
        """The actions for one step's noise."""
        ...

    def mode(self) -> Array:
        """The most probable actions."""
        ...

    def log_prob(self, action: ArrayLike) -> Array:
        """log p(action), `[...]`."""
        ...

    def entropy(self) -> Array:
        """The entropy, `[...]`."""
        ...

    def kl(self, other: Self) -> Array:
        """KL(self, other), `[...]`."""
        ...

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        """weights * M tangent, where M is the Fisher matrix over the distribution's fields."""
        ...


class Categorical(NamedTuple):
    """A distribution over n categories, with p = softmax(logits).

    Attributes:
        logits: `[..., n]`.
    """

    logits: Array

    def sample_noise(self, key: PRNGKey, step_count: int) -> Array:
        """Gumbel noise `[step_count, ..., n]`."""
        return jax.random.gumbel(key, (step_count, *self.logits.shape), self.logits.dtype)

    def sample(self, noise: Scalar) -> Array:
        """argmax(logits + noise), `[...]`. Zero noise gives the mode."""
        return find_argmax(self.logits + noise)

    def mode(self) -> Array:
        """argmax(logits), `[...]`."""
        return find_argmax(self.logits)

    def log_prob(self, action: ArrayLike) -> Array:
        """log p(action), `[...]`."""
        action = check_action_shape(action, self.logits.shape[:-1])
        one_hot = action[..., None] == jnp.arange(self.logits.shape[-1], dtype=action.dtype)
        return self._sum_event_dims(jnp.where(one_hot, log_softmax(self.logits), 0))

    def entropy(self) -> Array:
        """-sum p log p, `[...]`."""
        log_p = _compute_finite_log_probs(self.logits)
        return -self._sum_event_dims(jnp.exp(log_p) * log_p)

    def kl(self, other: Self) -> Array:
        """KL(self, other) = sum p (log p - log q), `[...]`."""
        log_p, log_q = (_compute_finite_log_probs(d.logits) for d in (self, other))
        return self._sum_event_dims(jnp.exp(log_p) * (log_p - log_q))

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        """weights * M tangent, where M = diag(p) - p p^T is the Fisher matrix over the logits."""
        p = jnp.exp(log_softmax(self.logits))
        centred = tangent.logits - sum_last_axis(p * tangent.logits)[..., None]
        return type(self)(jnp.expand_dims(weights, range(weights.ndim, p.ndim)) * p * centred)

    def _sum_event_dims(self, x: Array) -> Array:
        return sum_last_axis(x)


class MultiCategorical(Categorical):
    """K independent categorical variables: logits are `[..., K, n]`, and actions `[..., K]`."""

    def _sum_event_dims(self, x: Array) -> Array:
        return sum_last_axis(sum_last_axis(x))


class Gaussian(NamedTuple):
    """A normal distribution over D dimensions, with diagonal covariance.

    Attributes:
        mean: `[..., D]`.
        log_std: `[..., D]`, or `[D]` if all states share it.
    """

    mean: Array
    log_std: Array

    def sample_noise(self, key: PRNGKey, step_count: int) -> Array:
        """Standard normal noise `[step_count, ..., D]`."""
        return jax.random.normal(key, (step_count, *self.mean.shape), self.mean.dtype)

    def sample(self, noise: Scalar) -> Array:
        """mean + sigma noise, `[..., D]`. Zero noise gives the mode."""
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        """The mean, `[..., D]`."""
        return self.mean

    def log_prob(self, action: ArrayLike) -> Array:
        """log p(action), `[..., D]` to `[...]`."""
        z = (check_action_shape(action, self.mean.shape) - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * z**2 + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Array:
        """sum log sigma + D log(2 pi e) / 2, `[...]`."""
        log_std = jnp.broadcast_to(self.log_std, self.mean.shape)
        return (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: Self) -> Array:
        """KL(self, other) = sum log(s'/s) + (s^2 + (m - m')^2) / (2 s'^2) - 1/2, `[...]`."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        """weights * M tangent, where M = diag(1 / sigma^2, 2) over (mean, log sigma)."""
        w = weights[..., None]
        return type(self)(w * jnp.exp(-2 * self.log_std) * tangent.mean, 2 * w * tangent.log_std)


def _compute_finite_log_probs(logits: Array) -> Array:
    return jnp.maximum(log_softmax(logits), _MIN_LOG_PROB)


def check_action_shape(action: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Actions `[B]` would broadcast against `[B, 1]`, and give wrong values of a valid shape."""
    action = jnp.asarray(action)
    if action.shape[max(action.ndim - len(shape), 0) :] != shape:
        raise ValueError(f"the actions' shape must end in {shape}, but is {action.shape}")
    return action
