"""The size of a batch of complete episodes, where the horizon is far above their length.

Shapes are static, so the runner starts with a small buffer. It discards an update whose episodes
overflow the buffer, and repeats that update with a compilation that has a larger one.
"""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array

from pgjax.training.agent import Agent
from pgjax.training.rollout import SEGMENT_LENGTH, RolloutState

MAX_FIXED_HORIZON = 4096  # up to this, padding costs less than compiling again
_INITIAL_CAPACITY, _GROWTH_FACTOR = 128, 4


def has_growing_buffer(agent: Agent) -> bool:
    return not agent.advantage.bootstraps and agent.horizon > MAX_FIXED_HORIZON


def count_buffer_segments(agent: Agent) -> int:
    return math.ceil((agent.max_batch_length - 1) / SEGMENT_LENGTH)


def fit_episode_capacity(agent: Agent, batch_length: int) -> Agent:
    """`agent` with the smallest buffer that holds `batch_length` steps of each environment."""
    if not has_growing_buffer(agent):
        return agent
    capacity = _INITIAL_CAPACITY
    while True:
        agent = dataclasses.replace(agent, episode_capacity=min(capacity, agent.horizon))
        if capacity >= agent.horizon or batch_length <= _get_buffer_length(agent):
            return agent
        capacity *= _GROWTH_FACTOR


def record_batch_length(old: RolloutState, new: RolloutState, length: Array) -> RolloutState:
    """`new`, with the longest batch so far in `episode_step`, as no episode outlasts an update."""
    return new._replace(episode_step=jnp.maximum(old.episode_step, length))


def has_overflowed(agent: Agent, state: RolloutState) -> Array:
    """Whether the run needs a larger buffer than `agent` has."""
    if agent.episode_capacity is None:
        return jnp.array(False)
    return (state.episode_step > _get_buffer_length(agent)).any()


def _get_buffer_length(agent: Agent) -> int:
    return count_buffer_segments(agent) * SEGMENT_LENGTH
