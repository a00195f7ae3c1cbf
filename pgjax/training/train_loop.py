"""Many updates of one run in one compiled call, with the metrics accumulated on the device."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.errors import InputError
from pgjax.numerics.step_counter import COUNT_BASE, StepCount, is_count_less
from pgjax.training.agent import Agent
from pgjax.training.episode_capacity import has_overflowed
from pgjax.training.state import TrainState
from pgjax.training.train_step import init, train_step

MAX_LOG_ROWS = 64  # in one call
_RESERVED_COLUMNS = ("run", "seed", "point", "steps", "eval_return", "kl_max", "wall_time")
# With `jit`, finding a function's shapes and compiling it share one trace.
_jitted_init, _jitted_train_step = jax.jit(init), jax.jit(train_step)


class LoopState(NamedTuple):
    """A run, and its metrics since the last log row. Neither depends on where a call ends."""

    train_state: TrainState
    metric_sums: Array  # [metric count], in the order of `get_metric_names`
    metric_weights: Array  # [metric count]
    steps_since_log: Array  # since the last multiple of the log interval


class MetricsBuffer(NamedTuple):
    row_count: Array
    steps: StepCount  # [MAX_LOG_ROWS, 2]
    values: Array  # [MAX_LOG_ROWS, metric count]


class _Carry(NamedTuple):
    loop_state: LoopState
    buffer: MetricsBuffer
    remaining_updates: Array


def get_metric_names(agent: Agent, state: TrainState) -> list[str]:
    """The name of each column of `MetricsBuffer.values`."""
    _, metrics = _jitted_train_step.eval_shape(agent, state)
    for name, value in metrics.items():
        if value.shape or name in _RESERVED_COLUMNS:
            raise InputError(
                f"the metric {name} must be a scalar, not named as one of {_RESERVED_COLUMNS}"
            )
    return [*sorted(metrics), "kl_max"]


def init_loop_state(agent: Agent, seed: Array, metric_count: int) -> LoopState:
    zeros = jnp.zeros(metric_count, jnp.float32)
    train_state = _jitted_init(agent, jax.random.key(seed))
    return LoopState(train_state, zeros, zeros, jnp.zeros((), jnp.int32))


def run_updates(
    agent: Agent, state: LoopState, step_limit: StepCount, log_interval: Array, max_updates: Array
) -> tuple[LoopState, MetricsBuffer]:
    """Train until `step_limit` steps, a failure, `max_updates` updates or a full buffer.

    A row is logged at each multiple of `log_interval` steps, and at `step_limit`. It holds the mean
    over its updates, except that `train_return` and the `log.info` columns are means over episodes,
    `episodes` and `non_finite_steps` are sums, and `kl_max` is a maximum.
    """
    names = get_metric_names(agent, state.train_state)
    episode_means = {
        f"train_{name}" for name in ("return", *state.train_state.rollout_state.episode_info)
    }
    is_sum, is_max, is_episode_mean = (
        jnp.array([name in group for name in names])
        for group in ({"episodes", "non_finite_steps"}, {"kl_max"}, episode_means)
    )

    def is_below_limit(state: TrainState) -> Array:
        return is_count_less(state.steps, step_limit) & (state.failure_code == 0)

    def run_update(carry: _Carry) -> _Carry:
        previous, buffer = carry.loop_state, carry.buffer
        state, metrics = _jitted_train_step(agent, previous.train_state)
        state = _discard_if_overflowed(agent, previous.train_state, state)
        is_applied = state.update_count > previous.train_state.update_count
        metrics["kl_max"] = metrics["kl"]
        values = jnp.stack([jnp.asarray(metrics[name], jnp.float32) for name in names])
        weight = jnp.where(is_episode_mean, metrics["episodes"], 1) * is_applied
        sums = previous.metric_sums
        accumulated = jnp.where(is_max, jnp.maximum(sums, values), sums + weight * values)
        sums, weights = jnp.where(weight > 0, accumulated, sums), previous.metric_weights + weight

        new_steps = (state.steps[1] - previous.train_state.steps[1]) % COUNT_BASE
        steps_since_log = previous.steps_since_log + new_steps
        is_logged = ((steps_since_log >= log_interval) | ~is_below_limit(state)) & weights.any()
        row = jnp.where(is_sum | is_max, sums, sums / weights)
        buffer = MetricsBuffer(
            row_count=buffer.row_count + is_logged,
            steps=buffer.steps.at[buffer.row_count].set(state.steps),
            values=buffer.values.at[buffer.row_count].set(row),
        )
        loop_state = LoopState(
            train_state=state,
            metric_sums=jnp.where(is_logged, 0, sums),
            metric_weights=jnp.where(is_logged, 0, weights),
            steps_since_log=steps_since_log % log_interval,
        )
        return _Carry(loop_state, buffer, carry.remaining_updates - 1)

    def should_continue(carry: _Carry) -> Array:
        has_capacity = (carry.buffer.row_count < MAX_LOG_ROWS) & (carry.remaining_updates > 0)
        state = carry.loop_state.train_state
        return is_below_limit(state) & has_capacity & ~has_overflowed(agent, state.rollout_state)

    empty_buffer = MetricsBuffer(
        row_count=jnp.zeros((), jnp.int32),
        steps=jnp.zeros((MAX_LOG_ROWS, 2), jnp.int32),
        values=jnp.zeros((MAX_LOG_ROWS, len(names)), jnp.float32),
    )
    final = jax.lax.while_loop(
        should_continue, run_update, _Carry(state, empty_buffer, max_updates)
    )
    return final.loop_state, final.buffer


def _discard_if_overflowed(agent: Agent, old: TrainState, new: TrainState) -> TrainState:
    """`new`, or after an overflow, `old` with the record of the batch's length."""
    if agent.episode_capacity is None:
        return new
    select = functools.partial(jnp.where, has_overflowed(agent, new.rollout_state))
    return jax.tree.map(select, old, new)._replace(rollout_state=new.rollout_state)
