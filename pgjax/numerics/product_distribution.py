"""Independent categorical variables whose category counts are too uneven to pad to one array."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pgjax.numerics.distributions import MultiCategorical
from pgjax.types import PRNGKey


class CategoricalProduct(NamedTuple):
    """The product of `factors`. Its actions `[..., K]` are theirs, concatenated."""

    factors: tuple[MultiCategorical, ...]

    def sample_noise(self, key: PRNGKey, step_count: int) -> list[Array]:
        pairs = zip(self.factors, jax.random.split(key, len(self.factors)), strict=True)
        return [factor.sample_noise(factor_key, step_count) for factor, factor_key in pairs]

    def sample(self, noise: list[Array]) -> Array:
        pairs = zip(self.factors, noise, strict=True)
        return jnp.concatenate([factor.sample(x) for factor, x in pairs], axis=-1)

    def mode(self) -> Array:
        return jnp.concatenate([factor.mode() for factor in self.factors], axis=-1)

    def log_prob(self, action: ArrayLike) -> Array:
        ends = np.cumsum([factor.logits.shape[-2] for factor in self.factors])
        pairs = zip(self.factors, jnp.split(jnp.asarray(action), ends[:-1], axis=-1), strict=True)
        return jnp.stack([factor.log_prob(x) for factor, x in pairs]).sum(0)

    def entropy(self) -> Array:
        return jnp.stack([factor.entropy() for factor in self.factors]).sum(0)

    def kl(self, other: Self) -> Array:
        pairs = zip(self.factors, other.factors, strict=True)
        return jnp.stack([p.kl(q) for p, q in pairs]).sum(0)

    def apply_fisher(self, tangent: Self, weights: Array) -> Self:
        pairs = zip(self.factors, tangent.factors, strict=True)
        return type(self)(tuple(factor.apply_fisher(x, weights) for factor, x in pairs))
