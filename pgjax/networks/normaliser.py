"""Observation normalisation: z = clip((x - shift) scale), which follows running statistics."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.networks.drift import DriftStatistics
from pgjax.numerics.outliers import SPACED_STEPS, estimate_scale, pick_typical_sample
from pgjax.numerics.running_statistics import RunningStatistics, move_samples_last
from pgjax.types import Scalar

_OUTLIER_LIMIT = 10.0  # standard deviations
_MAX_KL = 1e-3  # a tenth of NPG's default step


class Normaliser(NamedTuple):
    """The affine map from encoded observations to a network's inputs.

    Attributes:
        statistics: of the observations so far, for each feature or for each channel of a grid.
        drift: statistics by the phase of the episode.
        shift: `[D]`, which follows the mean.
        scale: `[D]`, which follows 1 / std.
    """

    statistics: RunningStatistics
    drift: DriftStatistics
    shift: Array
    scale: Array

    @classmethod
    def create(cls, size: int) -> Self:
        """The identity map for `size` features."""
        statistics, scale = RunningStatistics.create((size,)), jnp.ones(size, jnp.float32)
        return cls(statistics, DriftStatistics.create(size), statistics.mean, scale)

    def apply(self, x: Array, clip: Scalar) -> Array:
        """clip((x - shift) scale, +-`clip`) for `x` `[..., D]`. A `clip` of 0 disables clipping."""
        limit = jnp.where(clip > 0, clip, jnp.inf)
        return jnp.clip((x - self.shift) * self.scale, -limit, limit)

    def update(self, x: Array, mask: Array) -> Self:
        """The map that standardises all samples so far, with `x` `[*batch, D]` where `mask`."""
        new = self.statistics.update(x, mask)
        return self._replace(statistics=new, shift=new.mean, scale=1 / new.divisor)

    def update_robustly(self, x: Array, mask: Array, episode_step: Array) -> Self:
        """As `update`, but outliers are clipped, drift is limited and constant features are 0.

        `episode_step` broadcasts against `mask`.
        """
        old, centre = self.statistics, pick_typical_sample(x, mask)
        radius = jnp.where(old.std > 0, _OUTLIER_LIMIT * old.std, jnp.inf)
        centre = jnp.clip(centre, old.mean - radius, old.mean + radius)
        sample = x[SPACED_STEPS]
        # A feature that is still nearly constant has no scale, and one outlier must not set it.
        is_sparse = move_samples_last(sample == centre, mask.ndim).mean(-1) > 0.75
        fallback_scale = jnp.where(is_sparse, jnp.maximum(jnp.abs(centre), 1), 0)
        prior_scale = jnp.where(old.std > 0, old.std, fallback_scale)
        radius = _OUTLIER_LIMIT * estimate_scale(sample, mask[SPACED_STEPS], centre, prior_scale)
        x = jnp.clip(x, *jax.lax.optimization_barrier((centre - radius, centre + radius)))
        new, drift = old.update(x, mask), self.drift.add_observations(x, mask, episode_step)
        shift, divisor = drift.choose_shift_and_divisor(new)
        return type(self)(new, drift, shift, jnp.where(new.is_varying, 1 / divisor, 0))

    def approach(self, target: Self, kl: Array) -> Self:
        """`target`'s statistics, with a map that is as close to `target`'s as the policy allows.

        The inputs move by the fraction f = min(1, sqrt(0.001 / kl)) of their change, since the KL
        divergence is about quadratic in f.

        Args:
            target: from `update_robustly`.
            kl: the policy's mean KL divergence between this map and `target`.
        """
        fraction = jnp.sqrt(_MAX_KL / jnp.maximum(kl, _MAX_KL))
        old_part = (1 - fraction) * self.scale
        scale = old_part + fraction * target.scale
        old_weight = jnp.where(scale > 0, old_part / scale, 0)
        shift = target.shift + old_weight * (self.shift - target.shift)
        return target._replace(shift=shift, scale=scale)
