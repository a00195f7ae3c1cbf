"""The adapter for gymnax environments, and for others with the same methods."""

from collections.abc import Container, Iterable

import jax
from jax import Array
from numpy.typing import ArrayLike

from pgjax.component import derived_field
from pgjax.envs.base import TimeStep
from pgjax.envs.gymnax_params import (
    EnvParams,
    UserEnv,
    get_param_settings,
    get_time_limit,
    raise_time_limit,
)
from pgjax.envs.gymnax_rendering import render_states, uses_visualizer
from pgjax.envs.jax_env import JaxEnv, make_time_step
from pgjax.envs.resets import ResetPool, Start
from pgjax.envs.step_conventions import StepConvention, StepOutput
from pgjax.ops.loops import any_across_runs
from pgjax.types import Action, EnvState, Observation, PRNGKey, PyTree, Settings


class GymnaxEnv(JaxEnv):
    """A gymnax environment, or one whose `step` returns five values."""

    env: UserEnv = derived_field(static=True)
    params: EnvParams = derived_field(static=False)
    has_custom_step: bool = derived_field(static=True)  # so `step_env` cannot replace `step`
    convention: StepConvention = derived_field(static=True)

    @property
    def time_limit(self) -> int | None:
        return get_time_limit(self.params)

    @property
    def frame_milliseconds(self) -> int:
        return 100 if uses_visualizer(str(self.source)) else super().frame_milliseconds

    def get_settings(self, required_names: Container[str]) -> Settings:
        arguments = super().get_settings(required_names)
        # A constructor argument takes precedence over a parameter of the same name.
        return arguments | get_param_settings(self.env, self.params, required_names) | arguments

    def sample_start(self, key: PRNGKey) -> Start:
        return self.env.reset(key, self.params)

    def step(
        self,
        inputs: PyTree,
        cache: ResetPool | None,
        state: EnvState,
        action: Action,
        force_reset: Array,
    ) -> tuple[TimeStep, ResetPool | None]:
        time_step, cache = super().step(inputs, cache, state, action, force_reset)
        if self.convention.hides_time_limit:  # so an end at the horizon is taken to be one
            is_time_limit = time_step.terminated & force_reset
            time_step = time_step._replace(
                terminated=time_step.terminated & ~is_time_limit,
                truncated=time_step.truncated | is_time_limit,
            )
        return time_step, cache

    def step_unbatched(
        self, key: PRNGKey, state: EnvState, action: Action
    ) -> tuple[TimeStep, bool]:
        output = self.call_step(key, state, action, self.params)
        terminated, final_obs, lacks_final_obs = output.terminated, output.obs, None
        if self.has_custom_step:
            terminated, final_obs, lacks_final_obs = self._explain_end(key, state, action, output)
        truncated = output.done & ~terminated if output.truncated is None else output.truncated
        time_step = make_time_step(
            obs=output.obs,
            state=output.state,
            reward=output.reward,
            terminated=terminated,
            truncated=truncated,
            final_obs=final_obs,
            info=output.info,
        )
        # A `step` that reports no final observation may or may not have reset.
        has_reset = self.has_custom_step and output.final_obs is not None
        return time_step._replace(lacks_final_obs=lacks_final_obs), has_reset

    def call_step(
        self, key: PRNGKey, state: EnvState, action: Action, params: EnvParams
    ) -> StepOutput:
        """The environment's own `step`, or its `step_env`, which does not reset."""
        if self.has_custom_step:
            return StepOutput.parse(self.env.step(key, state, action, params))
        obs, state, reward, terminated, info = self.env.step_env(key, state, action, params)
        truncated = self.env.is_truncated(state, params)
        return StepOutput.parse((obs, state, reward, terminated, truncated, info))

    def render_states(self, states: Iterable[EnvState]) -> Iterable[ArrayLike]:
        return render_states(str(self.source), self.env, self.params, states)

    def _explain_end(
        self, key: PRNGKey, state: EnvState, action: Action, output: StepOutput
    ) -> tuple[Array, Observation, Array | None]:
        """`TimeStep.terminated`, `final_obs` and `lacks_final_obs` for the `output` of a step.

        Where `output` leaves them open, the step is repeated with a higher time limit. If the
        episode then continues, its end was the time limit, and `obs` is the final observation.
        """
        has_final_obs, has_cause = self.convention.has_final_obs, output.truncated is not None
        terminated, obs, done = output.terminated, output.obs, output.done

        def repeat_step() -> tuple[Observation, Array]:
            repeated = self.call_step(key, state, action, raise_time_limit(self.params))
            return repeated.obs, repeated.done

        if self.convention.can_raise_limit and not (has_final_obs and has_cause):
            is_needed = any_across_runs(done & ~terminated if has_cause else done)
            obs, done = jax.lax.cond(is_needed, repeat_step, lambda: (obs, done))
            terminated = terminated if has_cause else terminated & done
        if has_final_obs:
            return terminated, output.final_obs, None
        return terminated, obs, done
