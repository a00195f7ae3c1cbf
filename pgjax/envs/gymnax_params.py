"""Reading and replacing a gymnax environment's parameters."""

import copy
import dataclasses
import sys
from collections.abc import Container
from typing import Any

import jax
import numpy as np

from pgjax.envs.parameters import get_field_types
from pgjax.errors import SettingError
from pgjax.types import Settings

type UserEnv = Any  # a gymnax environment, or any object with the same methods
type EnvParams = Any  # usually a `flax.struct.dataclass`

TIME_LIMIT_FIELD = "max_steps_in_episode"
_TIME_LIMIT_FIELDS = (TIME_LIMIT_FIELD, "max_timesteps")
_MAX_TIME_LIMIT = 2**30  # also stands for an infinite one


def get_wrapped_env(env: object) -> object | None:
    """The environment inside a gymnax wrapper, which has no public accessor for it."""
    return getattr(env, "__dict__", {}).get("_env")


def get_builtin_name(env: object) -> str:
    """The name of the gymnax class that `env` is, extends or wraps."""
    while (wrapped := get_wrapped_env(env)) is not None:
        env = wrapped
    builtin = (c for c in type(env).__mro__ if c.__module__.startswith("gymnax.environments."))
    return next(builtin, object).__name__


def get_time_limit(params: EnvParams) -> int | None:
    name = _find_time_limit_field(params)
    return None if name is None else int(min(getattr(params, name), _MAX_TIME_LIMIT))


def raise_time_limit(params: EnvParams) -> EnvParams:
    """`params`, which have a time limit, with one more step in it."""
    name = _find_time_limit_field(params) or TIME_LIMIT_FIELD
    return copy.replace(params, **{name: getattr(params, name) + 1})


def inherits_time_limit(params: EnvParams) -> bool:
    """Whether the time limit is the 1 that gymnax's base class declares."""
    base = getattr(sys.modules.get("gymnax.environments.environment"), "EnvParams", None)
    if base is None or not isinstance(params, base):
        return False
    return get_time_limit(params) == 1 and dataclasses.fields(base)[0] in dataclasses.fields(params)


def replace_params(env: UserEnv, overrides: Settings) -> EnvParams:
    """The environment's default parameters with `overrides`, in the same types and shapes."""
    params: EnvParams = getattr(env, "default_params", None)
    if not (types := get_field_types(params)):
        return params
    values = {name: getattr(params, name) for name in types}
    overrides = _derive_params(env, values, overrides) | overrides
    for name, default in values.items():
        value = overrides.get(name, default)
        if isinstance(default, jax.Array | np.ndarray) and name in overrides:
            if not _is_numeric(value) or np.shape(value) != default.shape:
                problem = f"must be numbers of shape {default.shape}, not {value!r}"
                raise SettingError(f"env.{name}", problem)
            value = np.asarray(value, default.dtype)
        elif name in _TIME_LIMIT_FIELDS and types[name] is int and name not in overrides:
            value = min(value, _MAX_TIME_LIMIT)
        elif types[name] is int and abs(value) >= 2**31:
            raise SettingError(f"env.{name}", f"must be below 2^31, not {value}")
        values[name] = float(value) if types[name] is float and type(value) is int else value
    return dataclasses.replace(params, **values)


def get_param_settings(env: UserEnv, params: EnvParams, required_names: Container[str]) -> Settings:
    """The `env.*` settings that are in `required_names`, or differ from their default."""
    values = {name: getattr(params, name) for name in get_field_types(params)}
    values = {name: x for name, x in values.items() if _is_numeric(x) or isinstance(x, str)}
    defaults = replace_params(env, {})
    default_values = {name: getattr(defaults, name) for name in values}
    default_values |= _derive_params(env, default_values, values)
    settings = {}
    for name, value in values.items():
        default = default_values[name]
        if (key := f"env.{name.lower()}") in required_names or not np.array_equal(value, default):
            settings[key] = _to_hashable(np.asarray(value).tolist())
    return settings


def _find_time_limit_field(params: EnvParams) -> str | None:
    names = (name for name in _TIME_LIMIT_FIELDS if getattr(params, name, None) is not None)
    return next(names, None)


def _derive_params(env: UserEnv, defaults: Settings, overrides: Settings) -> Settings:
    """The parameters that follow from others, which gymnax stores and never updates."""
    values = defaults | overrides
    match get_builtin_name(env):
        case "CartPole" if any(
            values[x] != defaults[x] for x in ("masscart", "masspole", "length")
        ):
            return {
                "total_mass": values["masscart"] + values["masspole"],
                "polemass_length": values["masspole"] * values["length"],
            }
        case "UmbrellaChain":
            rewarded_step = values["chain_length"]
        case "MemoryChain":
            rewarded_step = values["memory_length"] + 1
        case "Catch":
            rewarded_step = env.rows - 1
        case _:
            return {}
    return {TIME_LIMIT_FIELD: max(rewarded_step, defaults[TIME_LIMIT_FIELD])}


def _to_hashable(value: object) -> object:
    return tuple(map(_to_hashable, value)) if isinstance(value, list) else value


def _is_numeric(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_numeric, value))
    return isinstance(value, jax.Array | np.ndarray | np.number | int | float)
