"""Compiling the train loop again when complete episodes outgrow its buffer."""

import functools
import logging
import threading
from collections.abc import Callable

import jax
import numpy as np

from pgjax.runner.compilation import CompilationKey, get_compiled_functions
from pgjax.runner.memory import check_run_fits, estimate_memory, get_memory_limit
from pgjax.runner.sharding import DeviceLayout
from pgjax.storage.schema import EPISODE_STEP_KEY, StateDict
from pgjax.training.agent import Agent
from pgjax.training.episode_capacity import MAX_FIXED_HORIZON, fit_episode_capacity
from pgjax.types import PyTree

_logger = logging.getLogger("pgjax")
_compilation_lock = threading.Lock()  # runs that grow at once share one compilation


def get_fitting_run_updates(
    agent: Agent, state: StateDict, layout: DeviceLayout, limit_gb: float
) -> Callable[..., PyTree]:
    """`CompiledFunctions.run_updates` with a buffer for the longest batch in `state`."""
    batch_length = int(np.max(state[EPISODE_STEP_KEY]))
    if batch_length >= max(MAX_FIXED_HORIZON, agent.steps / agent.num_envs):
        _logger.warning("pgjax: one update's episodes may use the whole budget; set horizon")
    agent, limit = fit_episode_capacity(agent, batch_length), get_memory_limit(limit_gb)
    estimate = estimate_memory(agent, layout.devices_per_run)
    check_run_fits(estimate, limit)
    with _compilation_lock:
        key = CompilationKey.from_agent(agent)
        run_updates = get_compiled_functions(key, layout).run_updates
        semaphore = _get_semaphore(key, int(limit / sum(estimate)))
    compiled = run_updates.result()

    def run_within_memory(*arguments: PyTree) -> PyTree:
        with semaphore:  # the number of threads was chosen for the first buffer
            return jax.block_until_ready(compiled(*arguments))

    return run_within_memory


@functools.lru_cache(8)
def _get_semaphore(_key: CompilationKey, call_count: int) -> threading.Semaphore:
    return threading.Semaphore(call_count)
