"""How the observation normalisers change in one update."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Trajectory
from pgjax.networks.encoder import Encoder
from pgjax.networks.model import to_sequences
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.policy import Policy
from pgjax.numerics.running_statistics import weighted_mean
from pgjax.training.agent import Agent

# The steps on which a normaliser's effect is measured. A recurrent policy cannot skip any.
_SPACED_STEPS, _FIRST_STEPS = slice(None, None, 41), slice(4)


class NormaliserChange(NamedTuple):
    """A normaliser before and after a batch."""

    current: Normaliser  # for this batch
    target: Normaliser  # which includes this batch in its statistics


def propose_normaliser(
    agent: Agent, encoder: Encoder, old: Normaliser, trajectory: Trajectory
) -> NormaliserChange:
    """Add the trajectory's observations to the statistics.

    A batch uses the map that it was collected with, so it is exactly on-policy. The first policy
    ignores its input, so the first batch can use its own statistics, with no warm-up.
    """
    if not agent.normalise_obs:
        return NormaliserChange(old, old)
    encoded = encoder.encode(trajectory.obs)
    grid_axes = range(2, encoded.ndim - 1)
    mask = jnp.broadcast_to(jnp.expand_dims(trajectory.valid, grid_axes), encoded.shape[:-1])
    if agent.normaliser == "robust":
        new = old.update_robustly(
            encoded, mask, jnp.expand_dims(trajectory.episode_step, grid_axes)
        )
    else:
        new = old.update(encoded, mask)
    is_first_batch = ~old.statistics.sample_count.any()  # which a warm start's is not
    current = jax.tree.map(functools.partial(jnp.where, is_first_batch), new, old)
    # Otherwise XLA recomputes each feature's shift and scale for every sample that it normalises.
    shift, scale = jax.lax.optimization_barrier((current.shift, current.scale))
    return NormaliserChange(current._replace(shift=shift, scale=scale), new)


def record_advantages(
    agent: Agent, change: NormaliserChange, trajectory: Trajectory, advantages: Array
) -> NormaliserChange:
    """Add `advantages`, `[T, N]`, to the statistics that decide whether drift matters."""
    if not agent.has_robust_normaliser:
        return change
    drift = change.target.drift.add_advantages(
        advantages, trajectory.valid, trajectory.episode_step
    )
    return change._replace(target=change.target._replace(drift=drift))


def limit_normaliser_change(
    agent: Agent,
    policy: Policy,
    params: Array,
    change: NormaliserChange,
    trajectory: Trajectory,
    hidden_state: Array,
) -> Normaliser:
    """The policy's next normaliser, which changes its action distributions by a small KL."""
    if not agent.has_robust_normaliser:
        return change.target
    steps = _FIRST_STEPS if agent.policy.memory_size else _SPACED_STEPS
    sample = jax.tree.map(lambda x: x[steps], trajectory)
    inputs = [
        policy.make_inputs(x, sample.obs, sample.episode_step == 0, hidden_state) for x in change
    ]
    both = jax.vmap(functools.partial(policy, params))(
        jax.tree.map(lambda *x: jnp.stack(x), *inputs)
    )
    old, new = (jax.tree.map(operator.itemgetter(index), both) for index in range(2))
    weights = to_sequences(sample.valid, agent.policy).astype(jnp.float32)
    return change.current.approach(change.target, weighted_mean(old.kl(new), weights))
