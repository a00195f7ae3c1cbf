"""Advantage estimators: advantage = scale(weight * (return - baseline))."""

from typing import ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Trajectory
from pgjax.component import Component, setting
from pgjax.numerics.returns import compute_episode_returns, discounted_returns, gae
from pgjax.numerics.running_statistics import (
    compute_mean_and_std,
    scale_by_max_abs,
    standardise_samples,
)
from pgjax.types import Scalar

_SCALING_FUNCTIONS = {"standardise": standardise_samples, "largest": scale_by_max_abs}


class Values(NamedTuple):
    """The critic's estimates; zeros if there is no critic.

    Attributes:
        now: V(s_t), `[T, N]`.
        next: V(s_{t+1}), `[T, N]`, of the observation before any reset.
    """

    now: Array
    next: Array


class RewardSignal(NamedTuple):
    """Whether two steps have differed in their outcome: the reward, and whether they terminated.

    Until then the true gradient is zero. Scaled advantages would be rounding errors, which can stop
    the policy from exploring.
    """

    first_outcome: Array  # [2]
    is_found: Array

    def update(self, trajectory: Trajectory, is_first_update: Array) -> Self:
        reward, terminated = trajectory.reward, trajectory.terminated
        outcome = jnp.stack([reward[0, 0], terminated[0, 0]])
        first = jnp.where(is_first_update, outcome, self.first_outcome)
        differs = ((reward != first[0]) | (terminated != first[1])) & trajectory.valid
        return type(self)(first, self.is_found | differs.any())


class Advantage(Component):
    """An advantage estimator. A subclass defines each action's return target in `returns`.

    Attributes:
        bootstraps: if true, a batch is a fixed-length rollout and there is a critic. If false, a
            batch consists of complete episodes.
    """

    baseline: Literal["none", "mean", "critic"] = setting(
        "critic", "baseline that is subtracted from the return"
    )
    scale: Literal["none", "standardise", "largest"] = setting(
        "standardise", "scales advantages to mean 0 and variance 1, or by their maximum magnitude"
    )
    weight: Literal["none", "gamma_t"] = setting("none", "gamma_t weights step t by gamma^t")
    zero_until_signal: bool = setting(
        True, "advantages are 0 until two steps have differed in reward or in termination"
    )
    bootstraps: ClassVar[bool] = True

    def returns(self, trajectory: Trajectory, values: Values, gamma: float) -> Array:
        """Estimate each action's return. The critic is fitted to the same targets.

        Args:
            trajectory: T steps of N environments.
            values: the critic's estimates for those steps.
            gamma: the discount factor.

        Returns:
            The return targets `[T, N]`.
        """
        raise NotImplementedError

    def __call__(self, trajectory: Trajectory, values: Values, gamma: float) -> tuple[Array, Array]:
        """The advantages and the return targets, each `[T, N]`."""
        returns = self.returns(trajectory, values, gamma)
        valid = trajectory.valid.astype(returns.dtype)
        # This mean is exact for equal returns; scaling would amplify a rounding error to size 1.
        mean, _ = compute_mean_and_std(returns, valid)
        baselines = {"none": jnp.zeros_like(mean), "mean": mean, "critic": values.now}
        advantages = (returns - baselines[self.baseline]) * self.compute_weights(trajectory, gamma)
        if self.scale != "none":
            advantages = _SCALING_FUNCTIONS[self.scale](advantages, valid)
        return advantages, returns

    def compute_weights(self, trajectory: Trajectory, gamma: float) -> Scalar:
        """Each step's weight `[T, N]` under the setting `weight`, or 1."""
        if self.weight == "gamma_t":
            return gamma ** trajectory.episode_step.astype(jnp.float32)
        return 1.0


class GAE(Advantage, kind="gae"):
    """The lambda-return; with the critic as the baseline, generalised advantage estimation."""

    lam: float = setting(
        0.9,
        "GAE lambda: 0 gives one-step TD targets, and 1 gives Monte Carlo returns that are "
        "bootstrapped at a truncation and at the end of the batch",
        least=0,
        most=1,
    )

    def returns(self, trajectory: Trajectory, values: Values, gamma: float) -> Array:
        terminated, truncated = trajectory.terminated, trajectory.truncated
        return values.now + gae(
            trajectory.reward, values.now, values.next, terminated, truncated, gamma, self.lam
        )


class RewardToGo(Advantage, kind="reward_to_go"):
    """The sum of the rewards from an action to the end of its episode."""

    weight: Literal["none", "gamma_t", "gamma_remaining"] = setting(  # type: ignore[assignment]
        "none", "weights step t of T by gamma^t, or by gamma^(T-t)"
    )
    discounted: bool = setting(True, "whether gamma discounts the rewards")
    bootstraps: ClassVar[bool] = False

    def returns(self, trajectory: Trajectory, values: Values, gamma: float) -> Array:
        discount = gamma if self.discounted else 1.0
        return discounted_returns(trajectory.reward, discount, trajectory.done)

    def compute_weights(self, trajectory: Trajectory, gamma: float) -> Scalar:
        if self.weight == "gamma_remaining":
            return gamma ** discounted_returns(trajectory.valid, 1.0, trajectory.done)
        return super().compute_weights(trajectory, gamma)


class EpisodeReturn(RewardToGo, kind="episode_return"):
    """The return of the whole episode, for each of its actions."""

    def returns(self, trajectory: Trajectory, values: Values, gamma: float) -> Array:
        discount = gamma if self.discounted else 1.0
        return compute_episode_returns(trajectory.reward, discount, trajectory.done)
