"""Frames of a gymnax environment's states."""

import contextlib
import importlib.util
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgjax.envs.animation import read_gif_frames
from pgjax.envs.gymnax_params import EnvParams, UserEnv
from pgjax.errors import InputError, format_install_hint
from pgjax.types import EnvState

_RENDERED_BY_GYMNASIUM = (
    "Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1",
)  # fmt: skip
_RENDERED_BY_VISUALIZER = (
    "-MinAtar", "Catch-bsuite", "FourRooms-misc", "MetaMaze-misc", "PointRobot-misc", "Pong-misc",
)  # fmt: skip


def uses_visualizer(name: str) -> bool:
    """Whether gymnax's own `Visualizer` renders the environment `name`."""
    return name.endswith(_RENDERED_BY_VISUALIZER)


def render_states(
    name: str, env: UserEnv, params: EnvParams, states: Iterable[EnvState]
) -> Iterable[ArrayLike]:
    """A uint8 frame for each of `states`, from whichever renderer the environment `name` has."""
    if uses_visualizer(name):
        return _render_with_visualizer(env, params, states)
    if getattr(env, "name", None) in _RENDERED_BY_GYMNASIUM:
        return _render_with_gymnasium(env.name, params, states)
    if hasattr(env, "render"):
        return (env.render(state, params) for state in states)
    raise InputError(f"cannot render {name}: it has no render(state, params)")


def _render_with_visualizer(
    env: UserEnv, params: EnvParams, states: Iterable[EnvState]
) -> Iterator[ArrayLike]:
    from gymnax.visualize import Visualizer

    return read_gif_frames(Visualizer(env, params, list(states)).animate)


def _render_with_gymnasium(
    name: str, params: EnvParams, states: Iterable[EnvState]
) -> Iterator[ArrayLike]:
    if not importlib.util.find_spec("pygame"):
        raise InputError(f"rendering {name} needs pygame; {format_install_hint('gymnasium')}")
    import gymnasium
    from gymnax.visualize import vis_gym

    renderer: Any = gymnasium.make(name, render_mode="rgb_array").unwrapped
    with contextlib.closing(renderer):
        renderer.reset()
        vis_gym.set_gym_params(renderer, name, params)
        for state in states:
            renderer.state = vis_gym.get_gym_state(state, name)
            renderer.last_u = np.asarray(getattr(state, "last_u", 0), float)  # Pendulum's torque
            yield renderer.render()
