"""Distributions over bounded continuous actions, with their Fisher matrices in closed form."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, digamma, polygamma
from jax.typing import ArrayLike

from pgjax.numerics.distributions import Gaussian, check_action_shape
from pgjax.types import PRNGKey

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
_GAMMA_TRIALS = 5  # each is accepted with a probability above 0.95
_MARGIN = 1e-6  # keeps the logarithms of a Beta sample finite


class TanhGaussian(Gaussian):
    """The distribution of a = tanh(u), for a Gaussian u.

    Samples are the values u, since float32 cannot recover u from a saturated a. An invertible map
    leaves the KL divergence and the Fisher matrix unchanged, so they are the Gaussian's.
    """

    def log_prob(self, action: ArrayLike) -> Array:
        """The log-density of tanh(action): log N(action) - sum log(1 - tanh(action)^2)."""
        return super().log_prob(action) - _compute_log_tanh_slope(jnp.asarray(action)).sum(-1)

    def entropy(self) -> Array:
        """The Gaussian's entropy + E sum log(1 - tanh(u)^2), by Gauss-Hermite quadrature."""
        u = self.mean[..., None] + jnp.exp(self.log_std)[..., None] * _NODES
        weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
        return super().entropy() + (weights * _compute_log_tanh_slope(u)).sum((-2, -1))


class Beta(NamedTuple):
    """D independent Beta distributions on (0, 1).

    Attributes:
        alpha: `[..., D]`, at least 1.
        beta: `[..., D]`, at least 1.
    """

    alpha: Array
    beta: Array

    def sample_noise(self, key: PRNGKey, step_count: int) -> tuple[Array, Array]:
        """Normal and uniform noise for each trial of each of the two Gamma variables."""
        shape = (step_count, _GAMMA_TRIALS, 2, *self.alpha.shape)
        normal_key, uniform_key = jax.random.split(key)
        return jax.random.normal(normal_key, shape), jax.random.uniform(uniform_key, shape)

    def sample(self, noise: tuple[Array, Array]) -> Array:
        """X / (X + Y), for X ~ Gamma(alpha) and Y ~ Gamma(beta); `[..., D]`."""
        x, y = _sample_gamma(jnp.stack(self), *noise)
        return jnp.clip(x / (x + y), _MARGIN, 1 - _MARGIN)

    def mode(self) -> Array:
        """(alpha - 1) / (alpha + beta - 2), or 1/2 if the density is uniform; `[..., D]`."""
        excess = self.alpha + self.beta - 2
        return jnp.where(excess > 0, (self.alpha - 1) / excess, 0.5)

    def log_prob(self, action: ArrayLike) -> Array:
        """log p(action), `[..., D]` to `[...]`."""
        x = jnp.clip(check_action_shape(action, self.alpha.shape), _MARGIN, 1 - _MARGIN)
        log_kernel = (self.alpha - 1) * jnp.log(x) + (self.beta - 1) * jnp.log1p(-x)
        return (log_kernel - betaln(*self)).sum(-1)

    def entropy(self) -> Array:
        """-E log p, `[...]`."""
        return self._compute_cross_entropy(self)

    def kl(self, other: Self) -> Array:
        """KL(self, other), `[...]`."""
        return self._compute_cross_entropy(other) - self.entropy()

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        """weights * M tangent, where M = diag(psi'(alpha), psi'(beta)) - psi'(alpha + beta)."""
        shared = polygamma(1, self.alpha + self.beta) * (tangent.alpha + tangent.beta)
        pairs = zip(self, tangent, strict=True)
        return type(self)(*(weights[..., None] * (polygamma(1, x) * t - shared) for x, t in pairs))

    def _compute_cross_entropy(self, other: Self) -> Array:
        mean_log, mean_log_complement = (digamma(x) - digamma(self.alpha + self.beta) for x in self)
        log_kernel = (other.alpha - 1) * mean_log + (other.beta - 1) * mean_log_complement
        return (betaln(*other) - log_kernel).sum(-1)


def _compute_log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)^2), without cancellation."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))


def _sample_gamma(shape: Array, normal: Array, uniform: Array) -> Array:
    """Marsaglia and Tsang's (2000) rejection sampler, with trials along the noise's first axis.

    `jax.random.gamma` would put a data-dependent loop in every step of a rollout.
    """
    d = shape - 1 / 3
    v = (1 + normal / jnp.sqrt(9 * d)) ** 3
    is_accepted = jnp.log(uniform) < normal**2 / 2 + d * (1 - v + jnp.log(v))  # false for v <= 0
    sample = d
    for trial in range(len(normal)):
        sample = jnp.where(is_accepted[trial], d * v[trial], sample)
    return sample
