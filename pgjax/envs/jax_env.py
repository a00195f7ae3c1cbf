"""The base class of pure JAX back ends: batching and automatic resets for one environment."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from pgjax.component import derived_field
from pgjax.envs.base import ActionFunction, Environment, TimeStep
from pgjax.envs.containers import canonicalize_containers, flatten_info
from pgjax.envs.non_finite import find_non_finite
from pgjax.envs.resets import ResetPool, Start
from pgjax.errors import InputError
from pgjax.ops.fusion import Draws, make_fusible, precompute_draws
from pgjax.ops.loops import any_across_runs
from pgjax.ops.platforms import select_by_platform
from pgjax.types import Action, EnvState, Observation, PRNGKey, PyTree

_RESET_STREAM_ID = 2**31 - 1  # folded into a step's key; far from any index that `split` uses


class JaxEnv(Environment):
    """A subclass implements `sample_start`, `step_unbatched` and `render_states`."""

    state_dtypes: tuple[DTypeLike, ...] = derived_field(static=True)
    has_cheap_reset: bool = derived_field(static=True)
    step_uses_key: ClassVar[bool] = True

    @property
    def start_states_per_step(self) -> int:
        return 1 if self.has_cheap_reset else 0

    def sample_start(self, key: PRNGKey) -> Start:
        """The observation and the state of one new episode."""
        raise NotImplementedError

    def step_unbatched(
        self, key: PRNGKey, state: EnvState, action: Action
    ) -> tuple[TimeStep, bool]:
        """One step, from `make_time_step`, and whether it is known to reset an ended episode."""
        raise NotImplementedError

    def render_states(self, states: Iterable[EnvState]) -> Iterable[ArrayLike]:
        """A uint8 frame for each of `states`."""
        raise NotImplementedError

    def list_info_keys(self) -> Collection[str]:
        key = jax.eval_shape(jax.random.key, 0)
        return self._trace_step(self.step_unbatched, key)[1][0].info.keys()

    def reset(self, key: PRNGKey, count: int) -> tuple[Observation, EnvState]:
        return jax.vmap(self._reset_unbatched)(jax.random.split(key, count))

    def prepare_steps(self, keys: PRNGKey) -> tuple[PyTree, ResetPool | None]:
        draws: Draws = []
        if self.step_uses_key:
            jaxpr = self._trace_step(self._step_with_info, keys[0, 0])[0].jaxpr
            draws = jax.vmap(jax.vmap(functools.partial(precompute_draws, jaxpr)))(keys)
        if self.has_cheap_reset:
            return (keys, draws, jax.vmap(self._draw_starts)(keys)), None
        pool_key = jax.random.fold_in(keys[0, 0], _RESET_STREAM_ID)
        return (keys, draws, None), ResetPool.create(self._reset_unbatched, pool_key, keys.shape[1])

    def step(
        self,
        inputs: PyTree,
        cache: ResetPool | None,
        state: EnvState,
        action: Action,
        force_reset: Array,
    ) -> tuple[TimeStep, ResetPool | None]:
        def step_environment(draws: Draws, *arguments: PyTree) -> tuple[TimeStep, bool]:
            return make_fusible(self._step_with_info, draws)(*arguments)

        keys, draws, starts = inputs
        time_step, has_reset = jax.vmap(step_environment)(draws, keys, state, action)
        done = time_step.terminated | time_step.truncated
        needs_reset = jnp.where(has_reset, force_reset & ~done, force_reset | done)
        if self.resets_non_finite:
            needs_reset |= find_non_finite(time_step)
        current = (time_step.obs, self._cast_state(time_step.state))

        def restart(starts: Start) -> Start:
            return jax.tree.map(lambda *x: jax.vmap(jnp.where)(needs_reset, *x), starts, current)

        def restart_on_demand() -> Start:
            """On a CPU a branch is cheap, so the same start states are drawn only when needed."""
            is_needed = any_across_runs(needs_reset)
            return jax.lax.cond(
                is_needed, lambda: restart(self._draw_starts(keys)), lambda: current
            )

        if cache is None:
            obs, state = select_by_platform(
                cpu=restart_on_demand, accelerator=lambda: restart(starts)
            )
        else:
            starts, cache = cache.take(self._reset_unbatched, needs_reset)
            obs, state = restart(starts)
        return time_step._replace(obs=obs, state=state), cache

    def render_episode(self, act: ActionFunction, key: PRNGKey, length: int) -> Iterable[ArrayLike]:
        return self.render_states(self._generate_states(act, key, length))

    def _trace_step(self, step: Callable[..., PyTree], key: PRNGKey) -> tuple[ClosedJaxpr, PyTree]:
        """The jaxpr of one environment's `step`, and the shapes of its results."""
        action = jax.eval_shape(self.action_spec.make_example)
        _, state = jax.eval_shape(self._reset_unbatched, key)
        return jax.make_jaxpr(step, return_shape=True)(key, state, action)

    def _step_with_info(
        self, key: PRNGKey, state: EnvState, action: Action
    ) -> tuple[TimeStep, bool]:
        time_step, has_reset = self.step_unbatched(key, state, action)
        info = {name: time_step.info[name] for name in self.info_keys}
        return time_step._replace(info=info), has_reset

    def _generate_states(
        self, act: ActionFunction, key: PRNGKey, length: int
    ) -> Iterator[EnvState]:
        """The state before each step of one episode."""
        reset = jax.jit(lambda key: jax.tree.map(lambda x: x[0], self.reset(key, 1)))
        step = jax.jit(lambda *arguments: self.step_unbatched(*arguments)[0])
        (obs, state), hidden_state = reset(jax.random.fold_in(key, length)), None
        for index in range(length):
            yield state
            action_key, env_key = jax.random.split(jax.random.fold_in(key, index))
            action, hidden_state = act(action_key, obs, hidden_state)
            time_step = step(env_key, state, action)
            if time_step.terminated or time_step.truncated:
                return
            obs, state = time_step.obs, time_step.state

    def _draw_starts(self, step_keys: PRNGKey) -> Start:
        reset_keys = jax.vmap(jax.random.fold_in, (0, None))(step_keys, _RESET_STREAM_ID)
        return jax.vmap(self._reset_unbatched)(reset_keys)

    def _reset_unbatched(self, key: PRNGKey) -> Start:
        obs, state = self.sample_start(key)
        return _canonicalize_obs(obs), self._cast_state(state)

    def _cast_state(self, state: EnvState) -> EnvState:
        """Loops need the same strong dtypes after `reset` and after `step`."""
        leaves, structure = jax.tree.flatten(state)
        return jax.tree.unflatten(
            structure, map(_remove_weak_type, leaves, self.state_dtypes, strict=True)
        )


def make_time_step(
    *,
    obs: Observation,
    state: EnvState,
    reward: jax.typing.ArrayLike,
    terminated: jax.typing.ArrayLike,
    truncated: jax.typing.ArrayLike,
    final_obs: Observation,
    info: PyTree,
) -> TimeStep:
    """One environment's step, in the containers, shapes and dtypes that the rollout expects."""
    return TimeStep(
        obs=_canonicalize_obs(obs),
        state=state,
        reward=_check_scalar("reward", reward, jnp.float32),
        terminated=_check_scalar("terminated", terminated, bool),
        truncated=_check_scalar("truncated", truncated, bool),
        final_obs=_canonicalize_obs(final_obs),
        info=flatten_info(info),
    )


def _check_scalar(name: str, value: jax.typing.ArrayLike, dtype: DTypeLike) -> Array:
    if (array := jnp.asarray(value, dtype)).size != 1:
        raise InputError(f"step's {name} must be one number, not of shape {array.shape}")
    return array.reshape(())


def _remove_weak_type(x: Array, dtype: DTypeLike) -> Array:
    is_key = jnp.issubdtype(dtype, jax.dtypes.prng_key)
    return x if is_key else jax.lax.convert_element_type(x, dtype)


def _canonicalize_obs(obs: Observation) -> Observation:
    obs = canonicalize_containers(obs)
    return jax.tree.map(lambda x: _remove_weak_type(x, jnp.result_type(x)), obs)
