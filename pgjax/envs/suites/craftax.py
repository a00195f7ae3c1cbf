"""Craftax's environments. The public functions are those of `SuiteModule`."""

import functools
import importlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

import jax
import numpy as np
from craftax.craftax_classic.envs.craftax_state import EnvState as ClassicState
from craftax.craftax_env import make_craftax_env_from_name
from craftax.environment_base.environment_bases import EnvironmentAutoReset
from envelope.adapters.craftax_envelope import CraftaxEnvelope
from numpy.typing import ArrayLike

from pgjax.envs.gymnax_params import replace_params
from pgjax.envs.parameters import get_field_types
from pgjax.envs.suites.task import Envelope, NativeEnv, Target, Task
from pgjax.types import Annotation, EnvState, Settings

_TILE_PIXELS = 16  # one of the sizes for which Craftax has textures


def list_ids() -> Iterable[str]:
    return CraftaxEnvelope.registered_names()


def get_setting_types(target: Target) -> dict[str, Annotation]:
    return get_field_types(_get_env(target).default_params)


def make_task(target: Target, settings: Settings) -> Task:
    env = _get_env(target)
    params = replace_params(env, settings)
    if isinstance(env, EnvironmentAutoReset):  # whose `step` also generates a world
        env = SimpleNamespace(reset=env.reset, step=env.step_env, action_space=env.action_space)
    # Craftax reports its limit as a termination. With a later limit, only true ones remain.
    later_limit = params.replace(max_timesteps=params.max_timesteps + 1)
    return Task(
        envelope=_make_template().replace(craftax_env=env, env_params=later_limit),
        time_limit=params.max_timesteps,
        get_info=lambda info: {name: x for name, x in info.backend if name != "valid"},
        render=_render_states,
    )


@functools.lru_cache(256)
def _get_env(target: Target) -> NativeEnv:
    is_id = isinstance(target, str)
    return make_craftax_env_from_name(target, auto_reset=False) if is_id else target


@functools.cache
def _make_template() -> Envelope:
    """An envelope whose environment can be replaced; its only public constructor takes an id.

    That constructor runs a step to find the shapes of `info`, so it is traced and not compiled.
    """
    shapes = jax.eval_shape(lambda: CraftaxEnvelope.from_name("Craftax-Classic-Symbolic-v1"))
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _render_states(states: Iterable[EnvState]) -> Iterator[ArrayLike]:
    worlds = [state.env_state for state in states]
    variant = "craftax_classic" if isinstance(worlds[0], ClassicState) else "craftax"
    renderer = importlib.import_module(f"craftax.{variant}.renderer")
    render = jax.jit(renderer.make_craftax_pixel_renderer(_TILE_PIXELS))
    return (np.asarray(render(world)).astype(np.uint8) for world in worlds)
