"""Gymnasium environments that step together on the host.

Worker processes import this module, so it must not import JAX.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from pgjax.errors import InputError

type Path = tuple[str | int, ...]  # of a simple space within Dict and Tuple spaces
type Member = Any  # of a space
type Arrays = list[np.ndarray]  # each `[N, ...]`

RESET_IF_NON_FINITE = 2  # a third value of `force_reset`, beside 0 and 1


class Simulators(Protocol):
    """N environments. An observation is the list of its leaves."""

    def reset(self, seed: int) -> Arrays:
        """The first observations. Environment i gets the seed `seed + i`."""

    def step(
        self, actions: np.ndarray, force_reset: np.ndarray, info_keys: Sequence[str]
    ) -> Arrays:
        """Apply the flat `actions`, `[N, size]`, and reset where an episode ends.

        Returns:
            The next observations, the final ones, and one float32 array whose columns are the
                reward, terminated, truncated and the entries `info_keys`.
        """

    def close(self) -> None:
        """Release the environments."""


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatorFactory:
    """Everything that a process needs to construct a task's environments."""

    make_env: Callable[..., gymnasium.Env]
    registration: EnvSpec | None  # of the id that `make_env` uses, which a worker may not know
    obs_shapes: tuple[tuple[int, ...], ...]
    obs_dtypes: tuple[np.dtype, ...]  # frames stay uint8
    step_seconds: float  # of one environment, measured; it affects only where they run
    module: str | None  # the user's, which may be in the working directory

    def create(self, count: int) -> SimulatorList:
        return SimulatorList(self, [self.make_env() for _ in range(count)])


class SimulatorList:
    """`Simulators` that step one after another. Gymnasium's own spend longer collating `info`."""

    def __init__(self, factory: SimulatorFactory, envs: list[gymnasium.Env]) -> None:
        self.envs = envs
        self._obs_paths = [path for path, _ in iterate_simple_spaces(envs[0].observation_space)]
        self._obs_types = list(zip(factory.obs_shapes, factory.obs_dtypes, strict=True))
        self._action_space = envs[0].action_space

    def reset(self, seed: int) -> Arrays:
        return self._stack([env.reset(seed=seed + i)[0] for i, env in enumerate(self.envs)])

    def step(
        self, actions: np.ndarray, force_reset: np.ndarray, info_keys: Sequence[str]
    ) -> Arrays:
        pairs = zip(self.envs, split_actions(self._action_space, actions), strict=True)
        # All bookkeeping follows all steps, as a simulator evicts it from the CPU's caches.
        obs, *columns, infos = zip(*[env.step(action) for env, action in pairs], strict=True)
        columns += [tuple(read_info(info, key) for info in infos) for key in info_keys]
        final_obs, scalars = self._stack(obs), _stack_scalars(columns)

        if not any(itertools.chain(force_reset, *columns[1:3])):
            return [*final_obs, *final_obs, scalars]
        is_ended = np.equal(force_reset, 1) | scalars[:, 1:3].any(axis=1)
        if RESET_IF_NON_FINITE in force_reset:
            for x in (scalars[:, 0], *final_obs):
                is_ended |= ~np.isfinite(x).reshape(len(x), -1).all(axis=1)
        next_obs = [x.copy() for x in final_obs]
        first_obs = self._stack([env.reset()[0] for env in itertools.compress(self.envs, is_ended)])
        for leaf, first_leaf in zip(next_obs, first_obs, strict=True):
            leaf[is_ended] = first_leaf
        return [*next_obs, *final_obs, scalars]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _stack(self, observations: Sequence[Member]) -> Arrays:
        leaves = (
            [get_member(obs, path) for obs in observations] if path else observations
            for path in self._obs_paths
        )
        return [
            np.array(leaf, dtype).reshape(len(observations), *shape)
            for leaf, (shape, dtype) in zip(leaves, self._obs_types, strict=True)
        ]


def iterate_simple_spaces(space: gymnasium.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each simple space with its path, in the order of `jax.tree.leaves`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
    for name, member in _get_members(space).items():
        yield from iterate_simple_spaces(member, (*path, name))


def get_member(container: Member, path: Path) -> Member:
    return functools.reduce(operator.getitem, path, container)


def split_actions(space: gymnasium.Space, actions: np.ndarray) -> list[Member]:
    """Each row of the flat `actions`, `[N, size]`, as a member of `space`."""
    if members := _get_members(space):
        columns, start = [], 0
        for member in members.values():
            size = sum(math.prod(x.shape) for _, x in iterate_simple_spaces(member))
            columns.append(split_actions(member, actions[:, start : start + size]))
            start += size
        rows = list(zip(*columns, strict=True))
        is_dict = isinstance(space, spaces.Dict)
        return [dict(zip(members, row, strict=True)) for row in rows] if is_dict else rows
    batch = actions.reshape(len(actions), *(space.shape or ())).astype(space.dtype)
    if not isinstance(space, spaces.Box):
        return list(batch)
    # A bound that was rounded to float32 can lie outside the space.
    batch = np.minimum(np.maximum(batch, space.low), space.high)
    return list(batch) if space.shape else list(map(np.asarray, batch))


def read_info(info: Mapping[str, Any], key: str) -> float:
    """The entry with the dotted name `key`, or NaN if it is absent."""
    if key not in info:
        parent, _, rest = key.partition(".")
        return read_info(info[parent], rest) if isinstance(info.get(parent), Mapping) else math.nan
    try:
        return math.nan if info[key] is None else float(np.asarray(info[key]).item())
    except TypeError, ValueError:
        raise InputError(f"the info entry {key} must be one number, not {info[key]!r}") from None


def _stack_scalars(columns: Sequence[Sequence[Member]]) -> np.ndarray:
    try:
        return np.array(columns, np.float32).reshape(len(columns), -1).T
    except ValueError:  # some are arrays of one number
        return np.array([np.hstack(column) for column in columns], np.float32).T


def _get_members(space: gymnasium.Space) -> dict[Any, gymnasium.Space]:
    if isinstance(space, spaces.Dict):
        return {name: space[name] for name in sorted(space.spaces)}
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}
