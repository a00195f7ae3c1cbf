"""From a gymnax id, class or object and its `env.*` settings to a `GymnaxEnv`."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import gymnasium

from pgjax.envs.base import Environment, OverrideReader
from pgjax.envs.gymnasium_loader import GYMNASIUM_PREFIX
from pgjax.envs.gymnax_params import (
    TIME_LIMIT_FIELD,
    UserEnv,
    get_builtin_name,
    inherits_time_limit,
    replace_params,
)
from pgjax.envs.gymnax_probes import is_bandit
from pgjax.envs.parameters import get_argument_types, get_field_types
from pgjax.envs.validation import make_gymnax_env
from pgjax.errors import InputError, SettingError, find_closest_name, format_exception_summary
from pgjax.importing import import_object
from pgjax.types import Annotation

type _Items = tuple[tuple[str, object], ...]

# gymnax reports only a truncation where these tasks reach their terminal state.
_FINITE_HORIZON_TASKS = {
    "DiscountingChain", "BernoulliBandit", "GaussianBandit", "PointRobot", "MetaMaze", "MinFreeway",
}  # fmt: skip
_UNEXPECTED_KEYWORD = re.compile(
    r"unexpected keyword argument '(?P<name>[^']+)'(\. Did you mean '(?P<suggestion>\w+)')?"
)


def load_gymnax_env(source: object, read_overrides: OverrideReader) -> Environment:
    """`source` is a gymnax id, `my_module:Name`, or an environment class or object."""
    if isinstance(source, tuple):
        raise InputError("env takes the environment alone; set its parameters as env.<name>")
    if isinstance(source, str) and ":" not in source:
        source = target = _match_id(source.strip())
        argument_types = _find_factory_arguments(target, read_overrides)
    else:
        target = _find_user_env(source)
        argument_types = get_argument_types(target) if inspect.isclass(target) else {}
    arguments = tuple(sorted(read_overrides(argument_types).items()))
    env = _construct_env(target, arguments)
    field_types = get_field_types(getattr(env, "default_params", None))
    overrides = read_overrides({k: v for k, v in field_types.items() if k not in argument_types})
    names = (*argument_types, *field_types)
    return _make_adapter(source, env, arguments, tuple(overrides.items()), names)


def _match_id(name: str) -> str:
    """The gymnax id that `name` spells. The error may suggest one of Gymnasium's."""
    import gymnax

    by_lower = {env_id.lower(): env_id for env_id in gymnax.registered_envs}
    if name.lower() in by_lower:
        return by_lower[name.lower()]
    known_names = [*gymnasium.registry, *gymnax.registered_envs]
    suggestion = name if name.lower().startswith("ale/") else find_closest_name(name, known_names)
    prefix = "" if suggestion in gymnax.registered_envs else GYMNASIUM_PREFIX
    raise InputError(f"unknown environment {name!r}; did you mean '{prefix}{suggestion}'?")


def _find_factory_arguments(env_id: str, read_overrides: OverrideReader) -> dict[str, Annotation]:
    """The arguments of the factory for `env_id`, among those of its class and the user's names.

    gymnax does not expose the factory, so only a call shows which keywords it takes.
    """
    class_types: dict[str, Annotation] = {}
    field_types: dict[str, Annotation] = {}
    with contextlib.suppress(InputError):  # the factory may need arguments
        env = _construct_env(env_id, ())
        class_types = get_argument_types(type(env))
        field_types = get_field_types(env.default_params)
    known_names = {name.lower() for name in class_types | field_types}
    types = {name: object for name in read_overrides(None) if name not in known_names} | class_types
    rejected_names = set()
    while True:
        try:
            _construct_env(env_id, tuple(sorted(read_overrides(types).items())))
            return types
        except InputError as error:
            match = _UNEXPECTED_KEYWORD.search(str(error.__cause__))
            if not match and "takes no arguments" in str(error.__cause__):
                return {}
            if not match or match["name"] not in types:
                raise
            rejected_names.add(name := match["name"])
            del types[name]
            # Settings ignore case, and Python's message suggests the factory's spelling.
            spelling = match["suggestion"] or name
            if spelling.lower() == name.lower() and spelling not in rejected_names:
                types[spelling] = object


def _find_user_env(source: object) -> UserEnv:
    target = import_object(source.strip()) if isinstance(source, str) else source
    has_methods = all(callable(getattr(target, method, None)) for method in ("reset", "step"))
    if not (has_methods and (inspect.isclass(target) or hasattr(target, "action_space"))):
        raise InputError(
            f"env={source} is not an environment: name a class or an object that has reset, "
            "step, observation_space and action_space, or a function annotated -> gymnasium.Env"
        )
    if (target if inspect.isclass(target) else type(target)).__hash__ is None:
        raise InputError(f"env={source} cannot be hashed, as jit needs; use @dataclass(eq=False)")
    return target


@functools.lru_cache(256)  # two equal environments are unequal objects, and would compile twice
def _construct_env(target: UserEnv, arguments: _Items) -> UserEnv:
    """`target` is a gymnax id, a class, or an object that needs no construction."""
    constructor: Callable[..., Any]
    if isinstance(target, str):
        import gymnax

        name, constructor = target, lambda **kwargs: gymnax.make(target, **kwargs)[0]
    elif not inspect.isclass(target):
        return target
    elif hasattr(target, "action_space"):
        name, constructor = target.__name__, target
    else:
        raise InputError(f"{target.__name__} is not an environment: it has no action_space")
    try:
        return constructor(**dict(arguments))
    except Exception as error:
        raise InputError(f"cannot construct {name}: {format_exception_summary(error)}") from error


@functools.lru_cache(256)
def _make_adapter(
    source: object, env: UserEnv, arguments: _Items, overrides: _Items, names: tuple[str, ...]
) -> Environment:
    is_finite = getattr(env, "ends_at_horizon", get_builtin_name(env) in _FINITE_HORIZON_TASKS)
    adapter = make_gymnax_env(
        env,
        replace_params(env, dict(overrides)),
        source=source,
        arguments=arguments,
        parameter_names=names,
        ends_at_horizon=bool(is_finite),
    )
    if (limit := adapter.time_limit) is not None and limit < 1:
        raise SettingError("env.max_steps_in_episode", f"must be at least 1, not {limit}")
    if not inherits_time_limit(adapter.params):
        return adapter
    if TIME_LIMIT_FIELD in dict(overrides):  # it equals its default, but must be saved
        return dataclasses.replace(adapter, arguments=(*arguments, (TIME_LIMIT_FIELD, 1)))
    if is_bandit(adapter):
        return adapter
    raise InputError(
        f"{type(env).__name__} inherits gymnax's {TIME_LIMIT_FIELD}=1, which ends every episode "
        f"after one step; declare that field in its parameters, or set env.{TIME_LIMIT_FIELD}"
    )
