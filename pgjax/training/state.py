"""The state of one run, and how a non-finite value freezes it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.advantages import RewardSignal
from pgjax.algorithms.critic import CriticState
from pgjax.networks.policy import PolicyState
from pgjax.numerics.step_counter import StepCount
from pgjax.ops.env_sharding import env_sharding
from pgjax.training.rollout import RolloutState
from pgjax.types import Observation, PRNGKey, PyTree, UpdateState

# By `TrainState.failure_code`: the first non-finite value in an update. Checkpoints store the code.
FAILURE_CAUSES = (
    "",
    "observation",
    "reward",
    "advantage",
    "policy parameters",
    "critic parameters",
    "observation statistics",
    "optimiser state",
)


class TrainState(NamedTuple):
    """The state of one run, which holds only arrays.

    Attributes:
        key: the run's key. Each update's keys derive from it and `update_count`.
        update_count: the number of updates so far.
        steps: the number of environment steps so far; `decode_count` gives the integer.
        policy: the policy's parameters and observation statistics.
        update_state: the update rule's state.
        critic: the critic's state, if the agent has one.
        rollout_state: the running episodes.
        signal: whether any two steps have differed in their reward or termination.
        failure_code: 0, or the reason that the run is frozen at its last finite state.
    """

    key: PRNGKey
    update_count: Array
    steps: StepCount
    policy: PolicyState
    update_state: UpdateState
    critic: CriticState | None
    rollout_state: RolloutState
    signal: RewardSignal
    failure_code: Array


def rollback_if_non_finite(
    old: TrainState, new: TrainState, obs: Observation, rewards: Array, advantages: Array
) -> TrainState:
    """`new`, or `old` with the code of the first non-finite value in the batch or in `new`."""
    critic = new.critic
    # A custom rule's state may start with infinities, such as a best return so far.
    new_update_state = jax.tree.map(
        lambda before, after: jnp.where(jnp.isfinite(before), after, 0),
        *(_list_float_leaves(state.update_state) for state in (old, new)),
    )
    checked = {  # a cause precedes its consequences
        "observation": [obs, new.rollout_state.obs],
        "reward": rewards,
        "observation statistics": [
            new.policy.normaliser.statistics,
            critic and critic.normaliser and critic.normaliser.statistics,
        ],
        "advantage": advantages,
        "policy parameters": new.policy,
        "critic parameters": critic and (critic.params, critic.return_statistics),
        "optimiser state": [new_update_state, critic and critic.opt_state],
    }
    # One reduction over all values, since each is a kernel on an accelerator.
    ranks = [
        jnp.where(jnp.isfinite(x), jnp.int8(len(checked)), jnp.int8(rank))
        for rank, tree in enumerate(checked.values())
        for x in _list_float_leaves(tree)
    ]
    if env_sharding.value:  # sharded arrays must not be joined
        ranks = [x.min(initial=len(checked)) for x in ranks]
    codes = jnp.array([*map(FAILURE_CAUSES.index, checked), 0], jnp.int32)
    failure_code = codes[jnp.concatenate([x.ravel() for x in ranks]).min()]
    failure_code = jnp.where(old.failure_code > 0, old.failure_code, failure_code)
    # A `cond` would make an accelerator wait for the host.
    select = functools.partial(jnp.where, failure_code > 0)
    return jax.tree.map(select, old, new)._replace(failure_code=failure_code)


def _list_float_leaves(tree: PyTree) -> list[Array]:
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return [x for x in leaves if jnp.issubdtype(x.dtype, jnp.floating)]
