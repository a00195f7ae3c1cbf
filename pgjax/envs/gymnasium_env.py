"""The adapter for Gymnasium's environments, which run on the host.

Each step is a callback, and the state is only a handle to the host's simulators.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from numpy.typing import ArrayLike

from pgjax.component import derived_field
from pgjax.envs.atari import LIFE_LOST_KEY
from pgjax.envs.base import ActionFunction, Capabilities, Environment, TimeStep
from pgjax.envs.simulator_pool import POOL, Factory
from pgjax.envs.simulators import (
    RESET_IF_NON_FINITE,
    Arrays,
    SimulatorFactory,
    SimulatorList,
    Simulators,
)
from pgjax.errors import InputError
from pgjax.ops.callbacks import call_host
from pgjax.types import Action, EnvState, Observation, PRNGKey, PyTree, Settings, TreeStructure

_HANDLE_SHAPE = ShapeDtypeStruct((), jnp.int32)


class GymnasiumEnv(Environment):
    """A Gymnasium task: a registered id, or the result of a user's factory."""

    factory: Factory = derived_field(static=True)
    max_episode_steps: int | None = derived_field(static=True)
    obs_structure: TreeStructure = derived_field(static=True)
    render_options: tuple[tuple[str, str], ...] = derived_field(static=True, default=())

    capabilities: ClassVar[Capabilities] = Capabilities(
        supports_vmap=False,
        waits_for_host=True,
        has_serialisable_state=False,
        # Each run holds simulators of unknown size.
        max_sequential_group_size=max(4, os.process_cpu_count() or 1),
    )
    default_settings: ClassVar[Settings] = {"eval.episodes": 16}  # its steps are expensive

    @property
    def time_limit(self) -> int | None:
        return self.max_episode_steps

    def share_host(self, run_count: int) -> contextlib.AbstractContextManager[None]:
        return POOL.share_cores(run_count)

    def reset(self, key: PRNGKey, count: int) -> tuple[Observation, EnvState]:
        factory = self.factory

        def reset_on_host(seed: np.ndarray) -> Arrays:
            handle, obs = POOL.reset(factory, count, int(seed))
            return [*obs, np.array(handle, np.int32)]

        seed = jax.random.bits(key, (), jnp.uint32) >> 2  # ALE takes seed + count as an int32
        *obs, handle = call_host(reset_on_host, [*self._get_obs_shapes(count), _HANDLE_SHAPE], seed)
        return self.obs_structure.unflatten(obs), handle

    def step(
        self, inputs: PyTree, cache: None, state: EnvState, action: Action, force_reset: Array
    ) -> tuple[TimeStep, None]:
        count, info_keys = len(force_reset), self.info_keys
        if self.resets_non_finite:
            force_reset = jnp.where(force_reset, 1, RESET_IF_NON_FINITE)

        def step_on_host(control: np.ndarray, actions: np.ndarray) -> Arrays:
            return [*POOL.step(int(control[0]), actions, control[1:], info_keys), control[0]]

        # On an accelerator, each array's transfer costs as much as a simple step, so pack them.
        obs_shapes = self._get_obs_shapes(count)
        scalars_shape = ShapeDtypeStruct((count, 3 + len(info_keys)), jnp.float32)
        *leaves, scalars, state = call_host(
            step_on_host,
            [*obs_shapes, *obs_shapes, scalars_shape, _HANDLE_SHAPE],
            jnp.append(state, force_reset),
            _flatten_actions(action, count),
        )
        reward, terminated, truncated, *entries = scalars.T
        time_step = TimeStep(
            obs=self.obs_structure.unflatten(leaves[: len(obs_shapes)]),
            state=state,
            reward=reward,
            terminated=terminated > 0,
            truncated=truncated > 0,
            final_obs=self.obs_structure.unflatten(leaves[len(obs_shapes) :]),
            info=dict(zip(info_keys, entries, strict=True)),
        )
        return time_step, None

    def close(self, state: EnvState) -> None:
        call_host(_release_handle, [], state)

    def render_episode(self, act: ActionFunction, key: PRNGKey, length: int) -> Iterator[ArrayLike]:
        simulators, render = self._create_renderer()
        with contextlib.closing(simulators):
            leaves, hidden_state = simulators.reset(int(jax.random.bits(key) >> 2)), None
            for index in range(length):
                yield render(leaves)
                obs = self.obs_structure.unflatten([x[0] for x in leaves])
                action, hidden_state = act(jax.random.fold_in(key, index), obs, hidden_state)
                actions = np.asarray(_flatten_actions(action, 1))
                *outputs, scalars = simulators.step(actions, np.zeros(1, bool), ())
                if scalars[0, 1:].any():
                    return
                leaves = outputs[: len(leaves)]

    def _create_renderer(self) -> tuple[Simulators, Callable[[Arrays], ArrayLike]]:
        """One environment, and the function from its observation to its frame."""
        assert isinstance(self.factory, SimulatorFactory)
        env: Any = self.factory.make_env(**dict(self.render_options))
        if env.render_mode != "rgb_array":
            env.close()
            raise InputError("cannot render: give the factory an argument render_mode to pass on")
        return SimulatorList(self.factory, [env]), lambda _: env.render()

    def _get_obs_shapes(self, count: int) -> list[ShapeDtypeStruct]:
        pairs = zip(self.factory.obs_shapes, self.factory.obs_dtypes, strict=True)
        return [ShapeDtypeStruct((count, *shape), dtype) for shape, dtype in pairs]


class AtariEnv(GymnasiumEnv):
    """An Atari game. Clipped rewards and lost lives affect only what the agent learns from."""

    clips_rewards: bool = derived_field(static=True)
    has_terminal_lives: bool = derived_field(static=True)

    def step(
        self, inputs: PyTree, cache: None, state: EnvState, action: Action, force_reset: Array
    ) -> tuple[TimeStep, None]:
        env = self.select_info([*self.info_keys, LIFE_LOST_KEY])
        env = dataclasses.replace(env, resets_non_finite=False)  # a game has only integers
        time_step, _ = GymnasiumEnv.step(env, inputs, cache, state, action, force_reset)
        if self.clips_rewards:
            time_step = time_step._replace(training_reward=jnp.clip(time_step.reward, -1, 1))
        if self.has_terminal_lives:
            time_step = time_step._replace(is_life_lost=time_step.info[LIFE_LOST_KEY] > 0)
        return time_step._replace(info={key: time_step.info[key] for key in self.info_keys}), None

    def _create_renderer(self) -> tuple[Simulators, Callable[[Arrays], ArrayLike]]:
        # ALE's vector environment has only the policy's view, so show its latest frame.
        return self.factory.create(1), lambda leaves: leaves[0][0, -1]


def _flatten_actions(action: Action, count: int) -> Array:
    return jnp.concatenate([x.reshape(count, -1) for x in jax.tree.leaves(action)], axis=1)


def _release_handle(handle: np.ndarray) -> Arrays:
    POOL.release(int(handle))
    return []
