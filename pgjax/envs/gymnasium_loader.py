"""From `gymnasium/<id>` or a user's factory, and the `env.*` settings, to a `GymnasiumEnv`."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode

from pgjax.envs.atari import AtariFactory
from pgjax.envs.base import Environment, OverrideReader
from pgjax.envs.gymnasium_env import AtariEnv, GymnasiumEnv
from pgjax.envs.gymnasium_probe import find_time_limit, probe_simulator
from pgjax.envs.parameters import get_argument_types
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.errors import InputError, format_exception_summary, format_install_hint, match_name
from pgjax.importing import import_module

type _Items = tuple[tuple[str, Any], ...]

GYMNASIUM_PREFIX = "gymnasium/"
_RESERVED_ARGUMENTS = ("self", "num_envs", "batch_size", "autoreset_mode", "game")
_LIFE_ARGUMENTS = ("episodic_life", "life_loss_info")


def load_gymnasium_env(name: str, read_overrides: OverrideReader) -> Environment:
    """`name` is a Gymnasium id, or `my_module:<id>` for one that the module registers."""
    module, separator, env_id = name.rpartition(":")
    is_atari = env_id.lower().startswith("ale/")
    if is_atari and not importlib.util.find_spec("ale_py"):
        raise InputError(f"{GYMNASIUM_PREFIX}{name} needs ALE; {format_install_hint('gymnasium')}")
    if module:
        import_module(module)
    if is_atari:
        import_module("ale_py")
    spec = gymnasium.registry[match_name(env_id, gymnasium.registry, "Gymnasium environment")]
    source = f"{GYMNASIUM_PREFIX}{module}{separator if module else ''}{spec.id}"
    with _report_errors(spec.id):
        entry: Any = spec.vector_entry_point if is_atari else spec.entry_point
        creator = entry if callable(entry) else gymnasium.envs.registration.load_env_creator(entry)
        types = get_argument_types(creator)
        types = {name: types[name] for name in types if name not in _RESERVED_ARGUMENTS}
        if not is_atari:
            types["max_episode_steps"] = int
        arguments = tuple(sorted(read_overrides(types).items()))
        if is_atari:
            return _make_atari_adapter(source, spec.id, arguments, tuple(types))
        constructor = _get_constructor(spec.id, entry, spec.max_episode_steps, repr(spec.kwargs))
        return _make_adapter(source, constructor, module or None, arguments, tuple(types), True)


def load_gymnasium_factory(
    source: object, factory: Callable[..., gymnasium.Env], read_overrides: OverrideReader
) -> Environment:
    """`factory` is the function or class that `source` is or names."""
    types = get_argument_types(factory)
    arguments = tuple(sorted(read_overrides(types).items()))
    module = source.strip().partition(":")[0] if isinstance(source, str) else None
    module = None if module == "__main__" else module
    with _report_errors(getattr(factory, "__name__", "the environment")):
        can_render = "render_mode" in types
        return _make_adapter(source, factory, module, arguments, tuple(types), can_render)


@functools.lru_cache(256)
def _get_constructor(env_id: str, *_registration: object) -> Callable[..., gymnasium.Env]:
    """The same object until `env_id` is registered differently, so that its adapter is reused."""
    return functools.partial(gymnasium.make, env_id, disable_env_checker=True)


@functools.lru_cache(256)  # two equal adapters have unequal factories, and would compile twice
def _make_adapter(
    source: object,
    constructor: Callable[..., gymnasium.Env],
    module: str | None,
    arguments: _Items,
    names: tuple[str, ...],
    takes_render_mode: bool,
) -> Environment:
    make_env = functools.partial(constructor, **dict(arguments))
    if not isinstance(env := make_env(), gymnasium.Env):
        raise InputError(f"env= must return one gymnasium.Env, not a {type(env).__name__}")
    with contextlib.closing(env):
        ObservationSpec.from_space(env.observation_space)  # rejects an unsupported space by name
        action_spec = ActionSpec.from_space(env.action_space)
        factory, example = probe_simulator(env, make_env, module)
        return GymnasiumEnv(
            source=source,
            arguments=arguments,
            parameter_names=names,
            ends_at_horizon=False,
            observation_spec=ObservationSpec.from_space(env.observation_space, example),
            action_spec=action_spec,
            factory=factory,
            max_episode_steps=find_time_limit(env),
            obs_structure=jax.tree.structure(example),
            render_options=(("render_mode", "rgb_array"),) if takes_render_mode else (),
        )


@functools.lru_cache(256)
def _make_atari_adapter(
    source: str, env_id: str, arguments: _Items, names: tuple[str, ...]
) -> Environment:
    options = gymnasium.spec(env_id).kwargs | dict(arguments)
    # ALE's own versions of these would also change the reported returns, so the adapter has them.
    overrides = dict.fromkeys(("reward_clipping", *_LIFE_ARGUMENTS), False)
    # By default Gymnasium resets in the step after an episode's end, which is not a transition.
    kwargs: dict[str, Any] = (
        dict(arguments) | overrides | {"autoreset_mode": AutoresetMode.SAME_STEP}
    )
    make_vector_env: Callable[..., Any] = functools.partial(gymnasium.make_vec, env_id, **kwargs)
    with contextlib.closing(make_vector_env(1)) as probe:
        observation_spec = ObservationSpec.from_space(probe.single_observation_space)
        action_spec = ActionSpec.from_space(probe.single_action_space)
    return AtariEnv(
        source=source,
        arguments=arguments,
        parameter_names=names,
        ends_at_horizon=False,
        observation_spec=observation_spec,
        action_spec=action_spec,
        factory=AtariFactory(make_vector_env, observation_spec.shapes, (np.dtype(np.uint8),)),
        max_episode_steps=options["max_num_frames_per_episode"] // options["frameskip"],
        obs_structure=jax.tree.structure(0),
        clips_rewards=options.get("reward_clipping", False),
        has_terminal_lives=any(map(options.get, _LIFE_ARGUMENTS)),
    )


@contextlib.contextmanager
def _report_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = format_exception_summary(error)
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            if "Box2D" in str(error):
                cause = f"it needs Box2D; install swig and then, {format_install_hint('box2d')}"
            elif "MuJoCo" in str(error):
                cause = f"it needs MuJoCo; {format_install_hint('mujoco')}"
        raise InputError(f"cannot construct {name}: {cause}") from error
