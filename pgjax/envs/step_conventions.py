"""Telling a time limit from a termination in the result of a user's own `step`."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from pgjax.envs.containers import canonicalize_containers
from pgjax.errors import InputError
from pgjax.types import EnvState, Observation, PyTree

_TRUNCATION_KEYS = ("truncated", "truncation", "TimeLimit.truncated")


class StepConvention(NamedTuple):
    """What loading found out about an environment's own `step`."""

    has_final_obs: bool = False  # `info` has it, in the units of `obs`
    can_raise_limit: bool = False  # a step can be repeated with a higher time limit
    hides_time_limit: bool = False  # only the episode's length shows that its end is a time limit


class StepOutput(NamedTuple):
    """The five or six values of one environment's `step`, in one form."""

    obs: Observation
    state: EnvState
    reward: PyTree
    done: Array
    terminated: Array  # if `truncated` is None, this may also be true at a time limit
    truncated: Array | None  # None if the environment has no flag for it
    final_obs: Observation | None  # as `info` gives it
    info: PyTree

    @classmethod
    def parse(cls, values: tuple[PyTree, ...]) -> Self:
        if len(values) not in (5, 6):
            raise InputError(f"step must return five or six values, not {len(values)}")
        obs, state, reward, *flags, info = values
        entries = info if isinstance(info, Mapping) else {}
        if len(flags) == 2:
            terminated, truncated = map(_to_flag, flags)
            done, reports_truncation = terminated | truncated, True
        else:
            done = _to_flag(flags[0])
            terminated = done & _read_termination(entries)
            truncated = done & ~terminated
            # Not "discount", which gymnax 0.0.x also sets to 0 at the time limit.
            reports_truncation = any(key in entries for key in ("terminated", *_TRUNCATION_KEYS))
        return cls(
            obs=canonicalize_containers(obs),
            state=state,
            reward=reward,
            done=done,
            terminated=terminated,
            truncated=truncated if reports_truncation else None,
            final_obs=canonicalize_containers(entries.get("final_observation")),
            info=info,
        )


def _read_termination(info: Mapping[str, PyTree]) -> Array | bool:
    """Whether an episode that ends in this step has terminated, unless `info` says otherwise."""
    if "terminated" in info:
        return _to_flag(info["terminated"])
    truncations = [_to_flag(info[key]) for key in _TRUNCATION_KEYS if key in info]
    if truncations:
        return ~truncations[0]
    return ~_to_flag(info["discount"]) if "discount" in info else True


def _to_flag(value: PyTree) -> Array:
    return jnp.squeeze(jnp.asarray(value, bool))
