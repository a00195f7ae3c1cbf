"""Recognising a Gymnasium factory, and inspecting one environment that it constructs."""

import contextlib
import functools
import inspect
import re
import time
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from pgjax.envs.simulators import SimulatorFactory, get_member, iterate_simple_spaces
from pgjax.envs.spaces import get_space_structure
from pgjax.errors import InputError
from pgjax.types import Observation

_TIMED_STEP_COUNT, _MAX_TIMED_SECONDS = 32, 0.05


def is_gymnasium_factory(target: object, is_named: bool) -> bool:
    """Whether `target` is to be called for a `gymnasium.Env`.

    A run directory can name any function with any arguments. So one that `is_named` by text must
    be annotated `-> gymnasium.Env`, or be in a module of the user's that uses Gymnasium.
    """
    if isinstance(target, gymnasium.Env):
        raise InputError(
            "env takes a function that makes the Gymnasium environment, not an instance"
        )
    if inspect.isclass(target):
        return issubclass(target, gymnasium.Env)
    if not is_named:
        return inspect.isroutine(target) or isinstance(target, functools.partial)
    if not inspect.isfunction(target) or _get_package(target) in ("gymnasium", "pgjax"):
        return False
    annotation = get_annotations(target, format=Format.STRING).get("return", "")
    if re.match(r"gym(nasium)?\.(Env|Wrapper)\b", annotation):
        return True
    directories = set(Path(target.__code__.co_filename).parts)
    uses_gymnasium = "gymnasium" in (
        *target.__code__.co_names,
        *map(_get_package, target.__globals__.values()),
    )
    return uses_gymnasium and directories.isdisjoint({"site-packages", "dist-packages"})


def probe_simulator(
    env: gymnasium.Env, make_env: Callable[..., gymnasium.Env], module: str | None
) -> tuple[SimulatorFactory, Observation]:
    """The factory of environments like `env`, and one observation as they will give it."""
    for wrapper in _iterate_wrappers(env):
        if isinstance(wrapper, NormalizeObservation | NormalizeReward):
            raise InputError(
                f"remove {type(wrapper).__name__}: its statistics would differ in evaluation, and "
                "are not saved. pgjax normalises observations and returns itself"
            )
    obs, leaves = env.reset(seed=0)[0], []
    for path, space in iterate_simple_spaces(env.observation_space):
        leaf = np.asarray(get_member(obs, path))
        # A wrapper may scale integers, and not update the space.
        dtype = space.dtype if np.can_cast(leaf.dtype, space.dtype, "same_kind") else leaf.dtype
        leaves.append(leaf.astype(jax.dtypes.canonicalize_dtype(dtype)))
    spec = env.unwrapped.spec
    factory = SimulatorFactory(
        make_env=make_env,
        registration=gymnasium.registry.get(spec.id) if spec else None,
        obs_shapes=tuple(x.shape for x in leaves),
        obs_dtypes=tuple(x.dtype for x in leaves),
        step_seconds=_measure_step_seconds(env),
        module=module,
    )
    return factory, get_space_structure(env.observation_space).unflatten(leaves)


def find_time_limit(env: gymnasium.Env) -> int | None:
    """The lowest limit of the `TimeLimit` wrappers in `env`."""
    if env.unwrapped.spec is None:  # a wrapper shows its limit only in a copy of that
        env.unwrapped.spec = EnvSpec("Unregistered-v0")
    specs = [wrapper.spec for wrapper in _iterate_wrappers(env) if isinstance(wrapper, TimeLimit)]
    return min((spec.max_episode_steps for spec in specs if spec), default=None)


def _measure_step_seconds(env: gymnasium.Env) -> float:
    """The median duration of a step with a random action."""
    durations: list[float] = []
    # A random action may be illegal in this task. Training reports any other error.
    with contextlib.suppress(Exception):
        while len(durations) < _TIMED_STEP_COUNT and sum(durations) < _MAX_TIMED_SECONDS:
            action, start_time = env.action_space.sample(), time.perf_counter()
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
            durations.append(time.perf_counter() - start_time)
    return float(np.median(durations or [0]))


def _iterate_wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _get_package(value: object) -> str:
    """The top-level package of a module, class or function."""
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
