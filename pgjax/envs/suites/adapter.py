"""The adapter from any suite's `Task` to pgjax's `Environment`."""

import dataclasses
from collections.abc import Iterable
from types import SimpleNamespace
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from pgjax.component import derived_field
from pgjax.envs.base import TimeStep
from pgjax.envs.jax_env import JaxEnv, make_time_step
from pgjax.envs.resets import Start
from pgjax.envs.spaces import ActionSpec, ObservationSpec, Space
from pgjax.envs.suites.task import Task
from pgjax.envs.validation import check_step, report_errors, trace_reset
from pgjax.types import Action, EnvState, PRNGKey


class SuiteState(NamedTuple):
    """One episode's state. Checkpoints store the names of these fields."""

    inner: EnvState  # the envelope's, which holds its own random key
    step_count: Array


class SuiteEnv(JaxEnv):
    """An environment from one of the JAX suites."""

    task: Task = derived_field(static=True)
    step_uses_key: ClassVar[bool] = False

    @property
    def time_limit(self) -> int | None:
        return self.task.time_limit

    @property
    def frame_milliseconds(self) -> int:
        return self.task.frame_milliseconds

    def sample_start(self, key: PRNGKey) -> Start:
        return _sample_start(self.task, key)

    def step_unbatched(
        self, key: PRNGKey, state: SuiteState, action: Action
    ) -> tuple[TimeStep, bool]:
        task, step_count = self.task, state.step_count + 1
        action = action.astype(task.envelope.action_space.dtype)
        inner, info = task.envelope.step(state.inner, action)
        is_at_limit = jnp.asarray(task.time_limit is not None and step_count >= task.time_limit)
        time_step = make_time_step(
            obs=info.obs,
            state=SuiteState(inner, step_count),
            reward=info.reward,
            terminated=info.terminated & ~(is_at_limit & task.terminates_at_limit),
            truncated=info.truncated | is_at_limit,
            final_obs=info.obs,
            info=task.get_info(info),
        )
        return time_step, False

    def render_states(self, states: Iterable[SuiteState]) -> Iterable[ArrayLike]:
        return self.task.render(state.inner for state in states)


def make_suite_env(
    name: str,
    task: Task,
    *,
    source: object,
    arguments: tuple[tuple[str, object], ...],
    parameter_names: tuple[str, ...],
) -> SuiteEnv:
    """The adapter for `task`. An `InputError` starts with `name`."""
    with report_errors(name, "action_space"):
        action_spec = ActionSpec.from_space(_convert_action_space(task.envelope.action_space))
    (obs, state), has_cheap_reset = trace_reset(name, lambda key, _: _sample_start(task, key), None)
    # envelope's observation spaces declare flags, pixels and step counts as categories.
    entries = {key: SimpleNamespace(nvec=count) for key, count in task.category_counts.items()}
    adapter = SuiteEnv(
        source=source,
        arguments=arguments,
        parameter_names=parameter_names,
        ends_at_horizon=False,
        observation_spec=ObservationSpec.from_space(SimpleNamespace(spaces=entries), obs),
        action_spec=action_spec,
        task=task,
        state_dtypes=(),
        has_cheap_reset=has_cheap_reset,
    )
    return check_step(name, adapter, obs, state)


def _sample_start(task: Task, key: PRNGKey) -> Start:
    inner, info = task.envelope.init(key)
    return info.obs, SuiteState(inner, jnp.int32(0))


def _convert_action_space(space: Space) -> Space:
    """An envelope space as a plain object, since `ActionSpec` would flatten a pytree."""
    attributes = {field.name: getattr(space, field.name) for field in dataclasses.fields(space)}
    return SimpleNamespace(**attributes, shape=space.shape, dtype=space.dtype)
