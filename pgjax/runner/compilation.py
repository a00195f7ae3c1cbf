"""The compiled functions that all runs with one compilation key share.

They take and return a run as a `StateDict`, which is also what a checkpoint holds.
"""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.stages import Compiled

from pgjax.envs.validation import report_trace_errors
from pgjax.ops.platforms import target_platform
from pgjax.runner.background import DaemonExecutor
from pgjax.runner.compiler_options import get_compiler_options
from pgjax.runner.sharding import DeviceLayout
from pgjax.storage.schema import StateDict, from_state_dict, to_state_dict
from pgjax.training.agent import Agent
from pgjax.training.episode_capacity import fit_episode_capacity
from pgjax.training.evaluation import average_episodes, run_evaluation
from pgjax.training.train_loop import (
    LoopState,
    MetricsBuffer,
    get_metric_names,
    init_loop_state,
    run_updates,
)
from pgjax.training.train_step import derive_update_keys
from pgjax.types import PyTree, TreeStructure

_SEED = ShapeDtypeStruct((), jnp.uint32)
_INTEGER = ShapeDtypeStruct((), jnp.int32)
_STEP_COUNT = ShapeDtypeStruct((2,), jnp.int32)


class CompilationKey(NamedTuple):
    """Everything about an agent that a compilation depends on."""

    structure: TreeStructure
    leaf_shapes: tuple[ShapeDtypeStruct, ...]

    @classmethod
    def from_agent(cls, agent: Agent) -> Self:
        if agent.episode_capacity is None:
            agent = fit_episode_capacity(agent, batch_length=0)
        shapes = tuple(ShapeDtypeStruct(x.shape, x.dtype) for x in get_dynamic_leaves(agent))
        return cls(jax.tree.structure(agent), shapes)

    def build_agent(self, leaves: PyTree = None) -> Agent:
        """The agent with these dynamic leaves; by default, with their shapes."""
        return self.structure.unflatten(self.leaf_shapes if leaves is None else leaves)


class RunShapes(NamedTuple):
    loop_state: LoopState  # of `ShapeDtypeStruct`s
    metric_names: list[str]


def get_dynamic_leaves(agent: Agent) -> list[np.ndarray]:
    """The agent's leaves, in the dtypes that JAX would give them."""
    arrays = map(np.asarray, jax.tree.leaves(agent))
    return [x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in arrays]


@functools.lru_cache(64)
def trace_run_shapes(key: CompilationKey) -> RunShapes:
    """Tracing also finds errors in a user's components before anything is compiled or written."""
    agent = key.build_agent()
    with report_trace_errors("the train step"), target_platform(jax.default_backend()):
        init = functools.partial(init_loop_state, metric_count=0)
        loop_state = jax.eval_shape(init, agent, _SEED)
        names = get_metric_names(agent, loop_state.train_state)
    metrics = ShapeDtypeStruct((len(names),), jnp.float32)
    return RunShapes(loop_state._replace(metric_sums=metrics, metric_weights=metrics), names)


class CompiledFunctions:
    """Futures, so that tracing and training overlap compilation. Arguments are `[runs, ...]`.

    Attributes:
        init: from the agent's leaves and a seed to the state.
        run_updates: from the leaves, the state and the limits of `train_loop.run_updates` to the
            next state and the metrics.
        evaluate: from the leaves and the state to the means of `run_evaluation`'s results.
    """

    def __init__(self, key: CompilationKey, layout: DeviceLayout) -> None:
        self.layout = layout
        template, self.metric_names = trace_run_shapes(key)
        self.state_shapes = jax.eval_shape(to_state_dict, template)

        def init_run(leaves: PyTree, seed: Array) -> StateDict:
            agent = key.build_agent(leaves)
            return to_state_dict(init_loop_state(agent, seed, len(self.metric_names)))

        def train_run(
            leaves: PyTree, state: StateDict, *limits: Array
        ) -> tuple[StateDict, MetricsBuffer]:
            agent = key.build_agent(leaves)
            loop_state, buffer = run_updates(agent, from_state_dict(state, template), *limits)
            return to_state_dict(loop_state), buffer

        def evaluate_run(leaves: PyTree, state: StateDict) -> dict[str, Array]:
            train_state = from_state_dict(state, template).train_state
            evaluation_key = derive_update_keys(train_state).evaluation
            totals = run_evaluation(key.build_agent(leaves), evaluation_key, train_state.policy)
            return average_episodes(totals)

        leaves, state = list(key.leaf_shapes), self.state_shapes
        limits = (_STEP_COUNT, _INTEGER, _INTEGER)
        # After an error in a host callback, the run keeps its old state.
        donated = (1,) if key.build_agent().env.capabilities.has_serialisable_state else ()
        # On a CPU, two concurrent compilations are no faster, and take 300 MB more.
        self._executor = DaemonExecutor(1 if layout.devices[0].platform == "cpu" else 3)
        by_run, by_key = layout.sharding, layout.get_state_shardings(state)
        with self._executor:
            self.init = self._compile(
                init_run, (leaves, _SEED), by_run, by_key, is_called_once=True
            )
            with layout.shard_environments(key.build_agent().num_envs):
                self.run_updates = self._compile(
                    train_run,
                    (leaves, state, *limits),
                    (by_run, by_key, *[by_run] * len(limits)),
                    (by_key, by_run),
                    donated=donated,
                )
            self.evaluate = self._compile(evaluate_run, (leaves, state), (by_run, by_key), by_run)

    def _compile(
        self,
        function: Callable[..., PyTree],
        argument_shapes: PyTree,
        in_shardings: PyTree,
        out_shardings: PyTree,
        is_called_once: bool = False,
        donated: tuple[int, ...] = (),
    ) -> Future[Compiled]:
        """`donated` has the indices of the arguments whose buffers the results may reuse."""
        layout, platform = self.layout, self.layout.devices[0].platform
        batched_shapes = jax.tree.map(
            lambda x: ShapeDtypeStruct((layout.run_count, *x.shape), x.dtype), argument_shapes
        )
        jitted = jax.jit(
            layout.map_over_runs(function),
            in_shardings=in_shardings,
            out_shardings=out_shardings,
            donate_argnums=donated,
        )
        with target_platform(platform):
            lowered = jitted.lower(*batched_shapes)
        options = get_compiler_options(platform, is_called_once)
        return self._executor.submit(lowered.compile, options)


get_compiled_functions = functools.lru_cache(8)(CompiledFunctions)
