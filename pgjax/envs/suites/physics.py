"""The tasks of Brax and MuJoCo Playground, which share a state layout and training wrappers."""

import functools
import math
import sys
import warnings
from collections.abc import Iterable

import jax
import mujoco
from brax.envs import Wrapper
from brax.envs.wrappers import training
from envelope.adapters.brax_envelope import BraxEnvelope
from numpy.typing import ArrayLike

from pgjax.envs.suites.task import NativeEnv, Task
from pgjax.errors import InputError, format_exception_summary
from pgjax.types import Annotation, EnvState, Settings

EPISODE_SETTING_TYPES: dict[str, Annotation] = {"episode_length": int, "action_repeat": int}
_DEFAULT_EPISODE_SETTINGS = {"episode_length": 1000, "action_repeat": 1}  # of both suites
_UNREACHED_LENGTH = 2**31 - 1
_MIN_FRAME_MILLISECONDS = 20  # browsers slow down a GIF with shorter frames

# MJX's use of NumPy gives this warning whenever a step is traced, and a user cannot act on it.
warnings.filterwarnings("ignore", "np.append converted", FutureWarning, r"mujoco\.mjx")


def make_physics_task(env: NativeEnv, settings: Settings) -> Task:
    """`settings` may have the names in `EPISODE_SETTING_TYPES`."""
    env, wrapper_settings = _remove_training_wrappers(env)
    settings = _DEFAULT_EPISODE_SETTINGS | wrapper_settings | settings
    _check_implementation(env)
    repeat = settings["action_repeat"]
    repeated_env = training.EpisodeWrapper(env, _UNREACHED_LENGTH, repeat) if repeat > 1 else env
    seconds_per_step = repeat * float(getattr(env, "dt", 0))
    return Task(
        # The Playground envelope differs only in its constructor and observation space.
        envelope=BraxEnvelope(brax_env=repeated_env),
        time_limit=math.ceil(settings["episode_length"] / repeat),
        get_info=lambda info: info.backend.metrics,
        render=functools.partial(_render_states, env),
        frame_milliseconds=max(round(1000 * seconds_per_step), _MIN_FRAME_MILLISECONDS),
    )


def _remove_training_wrappers(env: NativeEnv) -> tuple[NativeEnv, Settings]:
    """`env` without the suites' batching, time limit and resets, and that limit's settings.

    Their automatic reset discards the final observation, and always returns to one start state.
    """
    removed: tuple[type, ...] = (
        training.AutoResetWrapper, training.EpisodeWrapper, training.VmapWrapper,
    )  # fmt: skip
    wrapper_types: tuple[type, ...] = (Wrapper,)
    if playground := sys.modules.get("mujoco_playground"):
        removed += (playground.wrapper.BraxAutoResetWrapper,)
        wrapper_types += (playground.wrapper.Wrapper,)
    settings = {}
    while isinstance(env, removed):
        if isinstance(env, training.EpisodeWrapper):
            settings = {name: getattr(env, name) for name in EPISODE_SETTING_TYPES}
        env = env.env  # type: ignore[attr-defined]
    inner = env
    while isinstance(inner, wrapper_types):
        if isinstance(inner := inner.env, removed):  # type: ignore[attr-defined]
            raise InputError(
                f"{type(env).__name__} wraps {type(inner).__name__}; remove that, since pgjax "
                "batches, truncates and resets environments itself"
            )
    return env, settings


def _check_implementation(env: NativeEnv) -> None:
    """Warp needs CUDA, and shares arrays between environments, which then cannot reset alone."""
    implementation = getattr(getattr(env, "mjx_model", None), "impl", None)
    if implementation is not None and implementation.value != "jax":
        raise InputError(
            f"{type(env).__name__} uses impl={implementation.value!r}; "
            "construct it with config_overrides={'impl': 'jax'}"
        )


def _render_states(env: NativeEnv, states: Iterable[EnvState]) -> Iterable[ArrayLike]:
    # Brax's `render` takes the physics states, and Playground's takes the complete ones.
    trajectory = [jax.device_get(getattr(state, "pipeline_state", state)) for state in states]
    try:
        return env.render(trajectory)
    except (mujoco.FatalError, ImportError, RuntimeError) as error:
        raise InputError(
            f"MuJoCo cannot render ({format_exception_summary(error)}); without a display, "
            "install Mesa's EGL or OSMesa, and set MUJOCO_GL to egl or osmesa"
        ) from error
