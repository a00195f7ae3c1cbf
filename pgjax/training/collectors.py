"""One update's experience: a fixed-length rollout, or complete episodes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Trajectory
from pgjax.networks.policy import PolicyState
from pgjax.ops.loops import any_across_runs
from pgjax.training.agent import Agent
from pgjax.training.episode_capacity import (
    MAX_FIXED_HORIZON,
    count_buffer_segments,
    record_batch_length,
)
from pgjax.training.rollout import SEGMENT_LENGTH, RolloutState, init_rollout_state, run_rollout
from pgjax.types import PRNGKey


class _CollectionState(NamedTuple):
    segment_index: Array
    rollout_state: RolloutState
    buffer: Trajectory  # [segment count, SEGMENT_LENGTH, N]
    length: Array  # of this run's segments, including any that overflow the buffer
    valid_count: Array


def collect_trajectory(
    agent: Agent, key: PRNGKey, policy_state: PolicyState, state: RolloutState
) -> tuple[RolloutState, Trajectory]:
    """A rollout of `agent.rollout_length` steps, or complete episodes if nothing bootstraps."""
    if agent.advantage.bootstraps:
        return run_rollout(agent, key, policy_state, state, agent.rollout_length)
    agent.env.close(state.env_state)
    return _collect_episodes(agent, key, policy_state, state)


def _collect_episodes(
    agent: Agent, key: PRNGKey, policy_state: PolicyState, previous_state: RolloutState
) -> tuple[RolloutState, Trajectory]:
    """Run to its end every episode that starts within `agent.rollout_length` steps.

    Selecting by the start, and never by the end, favours neither short nor long episodes.
    """
    segment_count = count_buffer_segments(agent)

    def run_segment(index: Array, state: RolloutState) -> tuple[RolloutState, Trajectory]:
        segment_key = jax.random.fold_in(key, index + 1)
        state, segment = run_rollout(agent, segment_key, policy_state, state, SEGMENT_LENGTH)
        steps = index * SEGMENT_LENGTH + jnp.arange(SEGMENT_LENGTH)[:, None]
        valid = steps - segment.episode_step < agent.rollout_length
        is_complete = segment.is_episode_complete & valid
        return state, segment._replace(valid=valid, is_episode_complete=is_complete)

    def is_unfinished(state: _CollectionState) -> Array:
        episode_starts = state.segment_index * SEGMENT_LENGTH - state.rollout_state.episode_step
        has_running_episode = (episode_starts < agent.rollout_length).any()
        if agent.episode_capacity is None:
            return has_running_episode
        # Episodes that have used the run's whole budget may never end.
        is_over_budget = (state.length >= MAX_FIXED_HORIZON) & (state.valid_count >= agent.steps)
        return has_running_episode & ~is_over_budget

    def append_segment(state: _CollectionState) -> _CollectionState:
        index, rollout_state, buffer, length, valid_count = state
        # Under `vmap` the loop continues until every run has finished.
        padding = jax.tree.map(lambda x: jnp.zeros_like(x[0]), buffer)
        rollout_state, segment = jax.tree.map(
            functools.partial(jnp.where, is_unfinished(state)),
            run_segment(index, rollout_state),
            (rollout_state, padding),
        )
        buffer = jax.tree.map(lambda xs, x: xs.at[index].set(x, mode="drop"), buffer, segment)
        length += SEGMENT_LENGTH * is_unfinished(state)
        valid_count += segment.valid.sum()
        return _CollectionState(index + 1, rollout_state, buffer, length, valid_count)

    rollout_state = init_rollout_state(agent, jax.random.fold_in(key, 0), agent.num_envs)
    _, segment_shapes = jax.eval_shape(run_segment, jnp.int32(0), rollout_state)
    buffer = jax.tree.map(lambda x: jnp.zeros((segment_count, *x.shape), x.dtype), segment_shapes)
    final = jax.lax.while_loop(
        lambda state: any_across_runs(is_unfinished(state)),
        append_segment,
        _CollectionState(jnp.int32(0), rollout_state, buffer, jnp.int32(0), jnp.int32(0)),
    )
    rollout_state = final.rollout_state
    if agent.episode_capacity is not None:
        rollout_state = record_batch_length(previous_state, rollout_state, final.length)
    return rollout_state, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), final.buffer)
