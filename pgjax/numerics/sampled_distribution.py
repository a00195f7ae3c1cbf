"""A distribution that is defined only by a sampler and a log-density."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pgjax.numerics.distributions import check_action_shape
from pgjax.types import PRNGKey

type DistributionParameters = tuple[Array, ...]  # each `[..., D]`

_SAMPLE_COUNT = 16  # for each state
_MODE_SAMPLE_COUNT = 256


class Family(Protocol):
    def sample(self, key: PRNGKey, parameters: DistributionParameters) -> Array: ...

    def log_prob(self, parameters: DistributionParameters, action: Array) -> Array: ...


class SampledDistribution(NamedTuple):
    """Expectations are means over samples from one fixed key, so they are deterministic.

    Each state has its own samples, so the sampling error averages out over a batch.
    """

    family: Family  # a pytree
    parameters: DistributionParameters

    def sample_noise(self, key: PRNGKey, step_count: int) -> PRNGKey:
        return jax.random.split(key, step_count)

    def sample(self, noise: PRNGKey) -> Array:
        return self.family.sample(noise, self.parameters)

    def mode(self) -> Array:
        """The most probable of many samples."""
        samples = self._draw_samples(_MODE_SAMPLE_COUNT)
        indices = jax.vmap(self.log_prob)(samples).argmax(0)
        return jnp.take_along_axis(samples, indices[None, ..., None], axis=0)[0]

    def log_prob(self, action: ArrayLike) -> Array:
        action = check_action_shape(action, self.parameters[0].shape)
        return self.family.log_prob(self.parameters, action)

    def entropy(self) -> Array:
        """-mean(log p), with the score-function gradient -mean((log p - baseline) score)."""
        log_p = jax.vmap(self.log_prob)(self._draw_samples(_SAMPLE_COUNT))
        constant = jax.lax.stop_gradient(log_p)
        centred = (constant - constant.mean(0)) * (_SAMPLE_COUNT / (_SAMPLE_COUNT - 1))
        return -(constant + centred * (log_p - constant)).mean(0)

    def kl(self, other: Self) -> Array:
        """mean(r - 1 - log r) with r = q / p, which is never negative; differentiable in q."""
        samples = self._draw_samples(_SAMPLE_COUNT)
        log_ratios = jax.vmap(lambda x: other.log_prob(x) - self.log_prob(x))(samples)
        return (jnp.expm1(log_ratios) - log_ratios).mean(0)

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        """weights * mean(score score^T) tangent, with the scores over `parameters`."""

        def multiply(sample: Array) -> DistributionParameters:
            scores = jax.grad(lambda x: self.family.log_prob(x, sample).sum())(self.parameters)
            pairs = zip(scores, tangent.parameters, strict=True)
            projection = weights * sum((score * x).sum(-1) for score, x in pairs)
            return tuple(projection[..., None] * score for score in scores)

        products = jax.vmap(multiply)(self._draw_samples(_SAMPLE_COUNT))
        return tangent._replace(parameters=tuple(x.mean(0) for x in products))

    def _draw_samples(self, count: int) -> Array:
        constant = self._replace(parameters=jax.lax.stop_gradient(self.parameters))
        return jax.vmap(constant.sample)(jax.random.split(jax.random.key(0), count))
