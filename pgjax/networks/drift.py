"""Keeping the resolution of features that drift far from the states where actions matter.

A position that wanders late in an episode inflates its standard deviation. If the advantages are
concentrated early in the episode, dividing by that deviation hides what the policy must see, so
the position wanders further. Unless both conditions hold, this module changes nothing.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from pgjax.numerics.running_statistics import RunningStatistics

_EARLY_STEP_COUNT = 64  # of each episode
_SAMPLED_STEPS = slice(None, None, 7)  # a prime stride is unlikely to match a task's period
_MAX_AMPLIFICATION = 5.0  # of a drifting feature, so that its late values stay below the clip
# For each condition, the ratios at which the effect starts and is complete.
_DRIFT_RANGE, _CONCENTRATION_RANGE = (1.5, 2.0), (1.2, 1.5)


class DriftStatistics(NamedTuple):
    """Statistics by the phase of the episode."""

    early_obs: RunningStatistics  # [D]
    advantage_sums: Array  # [2, 2]: the sums of |advantage| and of 1, over early and late steps

    @classmethod
    def create(cls, size: int) -> Self:
        return cls(RunningStatistics.create((size,)), jnp.zeros((2, 2), jnp.float32))

    def add_observations(self, x: Array, mask: Array, episode_step: Array) -> Self:
        """Include a sample of the early steps of `x`, `[T, N, ..., D]`, where `mask`."""
        is_early = mask & (episode_step < _EARLY_STEP_COUNT)
        sample = x[_SAMPLED_STEPS], is_early[_SAMPLED_STEPS]
        return self._replace(early_obs=self.early_obs.update(*sample))

    def add_advantages(self, advantages: Array, mask: Array, episode_step: Array) -> Self:
        """Include a sample of `advantages` where `mask`. All arrays are `[T, N]`."""
        advantages, mask, episode_step = (
            x[_SAMPLED_STEPS] for x in (advantages, mask, episode_step)
        )
        is_early = episode_step < _EARLY_STEP_COUNT
        terms = jnp.stack([jnp.abs(advantages), jnp.ones_like(advantages)])[:, None]
        sums = jnp.where(mask & jnp.stack([is_early, ~is_early]), terms, 0).sum((-2, -1))
        return self._replace(advantage_sums=self.advantage_sums + sums)

    def choose_shift_and_divisor(self, overall: RunningStatistics) -> tuple[Array, Array]:
        """`overall`'s mean and std, moved towards those of the early steps if a feature drifts.

        With the complete effect, each feature is centred on its early mean and divided by twice
        its early std, or by a fifth of its overall spread about that mean if that is larger.
        """
        early, (sums, counts) = self.early_obs, self.advantage_sums
        early_size, late_size = sums / jnp.maximum(counts, 1)
        spread = jnp.hypot(overall.std, overall.mean - early.mean)
        drift = jnp.where(early.is_varying, spread / early.std, 0).max()
        concentration = jnp.where(late_size > 0, early_size / late_size, 0)
        weight = _ramp_up(drift, *_DRIFT_RANGE) * _ramp_up(concentration, *_CONCENTRATION_RANGE)
        divisor = jnp.maximum(2 * early.std, spread / _MAX_AMPLIFICATION)
        return (
            overall.mean + weight * (early.mean - overall.mean),
            overall.std + weight * (divisor - overall.std),
        )


def _ramp_up(x: Array, start: float, end: float) -> Array:
    return jnp.clip((x - start) / (end - start), 0, 1)
