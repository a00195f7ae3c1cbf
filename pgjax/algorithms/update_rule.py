"""The interface of an update rule, and the objective and schedules of the built-in rules."""

import dataclasses
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import optax
from jax import Array

from pgjax.algorithms.batch import Batch
from pgjax.component import Component, setting
from pgjax.networks.policy import Policy
from pgjax.numerics.losses import reinforce_loss
from pgjax.types import Metrics, PRNGKey, Scalar, SettingValue, UpdateState

Schedule = Literal["constant", "linear", "cosine", "exponential"]

# Each maps the training progress, from 0 to 1, to a factor that starts at 1.
_SCHEDULES = {
    "constant": optax.constant_schedule(1.0),
    "linear": optax.linear_schedule(1.0, 0.0, transition_steps=1),
    "cosine": optax.cosine_decay_schedule(1.0, decay_steps=1),
    "exponential": optax.exponential_decay(1.0, transition_steps=1, decay_rate=0.1),
}


class UpdateResult(NamedTuple):
    """The result of an update rule. A plain tuple in this order is also accepted.

    Attributes:
        params: the policy's new parameters `[P]`.
        state: the rule's new state, with unchanged shapes and dtypes.
        metrics: scalars to log.
    """

    params: Array
    state: UpdateState
    metrics: Metrics


class UpdateRule(Component):
    """A policy update. A subclass implements `__call__`, and `init` if it has state."""

    def init(self, params: Array) -> UpdateState:
        """The rule's initial state, any pytree of arrays, for the policy parameters `[P]`."""
        return ()

    def create_state(self, policy: Policy, params: Array) -> UpdateState:
        """The state that `__call__` first gets. Override it if `init` needs the policy too."""
        return self.init(params)

    def apply_schedules(self, progress: Array) -> Self:
        """The rule with its settings annealed to `progress`. `train_step` calls the result."""
        return self

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> tuple[Array, UpdateState, Metrics]:
        """Update the policy once.

        Args:
            key: this update's random key.
            policy: `policy(params, batch.inputs)` gives the action distributions.
            params: the flat parameters `[P]` that collected `batch`.
            state: the result of `init`, or of the previous update.
            batch: the experience, with its advantages.
            progress: the fraction of the budget `steps` that has been used.

        Returns:
            The new parameters, the new state and scalar metrics, as in `UpdateResult`.
        """
        raise NotImplementedError


class PolicyGradient(UpdateRule):
    """The objective and the schedules that all built-in rules share."""

    entropy_bonus: float = setting(0.0, "weight of the policy's entropy in the objective", least=0)
    entropy_schedule: Schedule = setting(
        "constant", "how the entropy bonus anneals over `steps`, as in update.schedule"
    )
    schedule: Schedule = setting(
        "constant",
        "how the step size anneals over `steps`: to 0, or exponentially to a tenth",
    )

    def apply_schedules(self, progress: Array) -> Self:
        bonus: SettingValue = self.entropy_bonus * _SCHEDULES[self.entropy_schedule](progress)
        return dataclasses.replace(self, entropy_bonus=bonus)

    def decay(self, progress: Array) -> Scalar:
        """The factor of the setting `schedule` at `progress`, which multiplies the step size."""
        return _SCHEDULES[self.schedule](progress)

    def loss(self, params: Array, policy: Policy, batch: Batch) -> Array:
        """The scalar loss -mean(A log pi(a|s) + entropy_bonus H(pi(.|s))) at `params`, `[P]`."""
        distribution = policy(params, batch.inputs)
        loss = reinforce_loss(distribution.log_prob(batch.actions), batch.advantages, batch.weights)
        return loss - self.compute_entropy_bonus(distribution.entropy(), batch)

    def compute_entropy_bonus(self, entropy: Array, batch: Batch) -> Array:
        """entropy_bonus * mean(entropy), for each step's entropy `[R, L]`."""
        return self.entropy_bonus * jnp.mean(batch.weights * entropy)
