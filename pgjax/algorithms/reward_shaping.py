"""The rewards that training maximises. Reported returns are always the environment's own."""

import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Trajectory
from pgjax.component import Component, setting


class Reward(Component, kind="plain"):
    """The environment's rewards, unchanged."""

    def __call__(self, trajectory: Trajectory, obs: Array, progress: Array) -> Array:
        """Compute the rewards to train on.

        Args:
            trajectory: T steps of N environments.
            obs: the trajectory's normalised observations `[T, N, ...]`.
            progress: the fraction of the budget `steps` that has been used.

        Returns:
            Rewards `[T, N]`.
        """
        return trajectory.reward


class Novelty(Reward, kind="novelty"):
    """Adds an annealed exploration bonus for observations far from their running mean."""

    bonus: float = setting(
        0.1, "initial weight in r += bonus mean(z^2), for the normalised observation z", least=0
    )
    until: float = setting(0.5, "fraction of `steps` over which the bonus anneals to 0", above=0)

    def __call__(self, trajectory: Trajectory, obs: Array, progress: Array) -> Array:
        novelty = jnp.square(obs).reshape(*trajectory.reward.shape, -1).mean(-1)
        return trajectory.reward + self.bonus * jnp.maximum(1 - progress / self.until, 0) * novelty
