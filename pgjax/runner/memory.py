"""Estimates of a run's device memory, and the memory that is available."""

import functools
import math
from typing import NamedTuple

import jax
import psutil

from pgjax.errors import InputError
from pgjax.runner.cgroups import read_cgroup_free_bytes
from pgjax.runner.compilation import CompilationKey, trace_run_shapes
from pgjax.training.agent import Agent
from pgjax.training.rollout import SEGMENT_LENGTH
from pgjax.types import PyTree

GB = 1e9
_USABLE_FRACTION = 0.8  # of the free memory


class MemoryEstimate(NamedTuple):
    """For one run."""

    state_bytes: float  # allocated while its group trains
    temporary_bytes: float  # during an update or an evaluation


def estimate_memory(agent: Agent, device_count: int = 1) -> MemoryEstimate:
    """For each of the `device_count` devices that divide the run's environments."""
    return _estimate_for_key(CompilationKey.from_agent(agent), device_count)


def get_memory_limit(limit_gb: float) -> float:
    """The bytes that runs may use on each device, given the setting `memory`."""
    return limit_gb * GB or _USABLE_FRACTION * _get_available_bytes()


def check_run_fits(estimate: MemoryEstimate, limit: float) -> None:
    """Raise `InputError` if one run needs more than `limit` bytes."""
    if sum(estimate) > limit:
        raise InputError(
            f"one run needs about {sum(estimate) / GB:.3g} GB, and {limit / GB:.3g} GB is "
            "allowed; lower num_envs, rollout_length, horizon or the widths, or set memory= in GB"
        )


@functools.lru_cache(64)
def _estimate_for_key(key: CompilationKey, device_count: int) -> MemoryEstimate:
    agent, loop_state = key.build_agent(), trace_run_shapes(key).loop_state
    policy, rollout_state = agent.build_policy(), loop_state.train_state.rollout_state
    models = [policy.model, agent.build_critic_model()] if agent.critic else [policy.model]
    activation_bytes = 16 * max(model.activation_count for model in models)  # with gradients
    env_bytes = _count_bytes(rollout_state) / agent.num_envs
    obs_bytes = _count_bytes(rollout_state.obs) / agent.num_envs
    start_state_bytes = agent.env.start_states_per_step * env_bytes
    step_bytes = 2 * obs_bytes + 8 * math.prod(policy.encoder.shape) + start_state_bytes + 400
    step_count = agent.num_envs * agent.max_batch_length / device_count

    training_bytes = step_count * (step_bytes + activation_bytes)
    training_bytes += 48 * sum(model.parameter_count for model in models)
    if system := agent.get_fisher_system():
        solver, spec = system
        training_bytes += solver.estimate_bytes(spec)
    episode_bytes = 4 * env_bytes + SEGMENT_LENGTH * start_state_bytes + activation_bytes + 1000
    # The old state, the new one, the one being saved, and the settings.
    remote_bytes = _count_bytes(rollout_state) * (1 - 1 / device_count)
    state_bytes = 3 * (_count_bytes(loop_state) - remote_bytes) + _count_bytes(key.leaf_shapes)
    return MemoryEstimate(state_bytes, max(training_bytes, agent.eval.episodes * episode_bytes))


def _count_bytes(tree: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


@functools.cache  # read once, so that all groups with one compilation key get one layout
def _get_available_bytes() -> float:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    available_bytes = min(psutil.virtual_memory().available, read_cgroup_free_bytes())
    return available_bytes / jax.local_device_count()
