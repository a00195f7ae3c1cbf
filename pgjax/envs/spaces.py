"""Conversion between an environment's spaces and the flat arrays that networks use.

Spaces are read by their attributes, so gymnax's, Gymnasium's and compatible classes all work.
"""

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.component import Component, derived_field
from pgjax.envs.containers import (
    canonicalize_containers,
    get_named_children,
    get_named_leaves,
    is_positional,
)
from pgjax.errors import InputError
from pgjax.types import Action, Observation, PyTree, TreeStructure

type Space = Any  # the user's, which is duck-typed

_UNBOUNDED_THRESHOLD = 1e30  # environments write "unbounded" as the largest float32
MAX_CATEGORIES = 100_000


class _DiscreteRange(NamedTuple):
    """The first value and the number of values in each entry of a discrete space."""

    start: np.ndarray
    size: np.ndarray


def _to_leaf_spaces(space: Space) -> PyTree:
    """A Dict or Tuple space as a pytree of its simple spaces."""
    members: Any = getattr(space, "spaces", None)
    if isinstance(members, Mapping):
        return {name: _to_leaf_spaces(member) for name, member in members.items()}
    is_tuple = members is not None and type(space).__name__ != "OneOf"
    return tuple(map(_to_leaf_spaces, members)) if is_tuple else space


def get_space_structure(space: Space) -> TreeStructure:
    """The structure of the dicts and tuples that hold a member of `space`."""
    return jax.tree.structure(_to_leaf_spaces(space))


def _is_multi_binary(space: Space) -> bool:
    return type(space).__name__ == "MultiBinary"


def _get_discrete_range(space: Space) -> _DiscreteRange | None:
    if hasattr(space, "nvec"):
        size = np.asarray(space.nvec)
    elif _is_multi_binary(space):
        size = np.full(space.shape, 2)
    elif hasattr(space, "n"):
        size = np.asarray(space.n)
    else:
        return None
    return _DiscreteRange(np.broadcast_to(getattr(space, "start", 0), size.shape), size)


def _get_bounds(space: Space, role: str) -> tuple[np.ndarray, np.ndarray]:
    if not (hasattr(space, "low") and hasattr(space, "high")):
        raise InputError(
            f"the {role} space {type(space).__name__} is not supported; use Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
        )
    shape = tuple(np.atleast_1d(space.shape).astype(int))
    return np.broadcast_to(space.low, shape), np.broadcast_to(space.high, shape)


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    """As in Atari's stack of four 84 x 84 frames."""
    return len(shape) >= 3 and (shape[0] < shape[1] == shape[2] or 4 * shape[0] < min(shape[1:3]))


def _match_spaces(spaces: PyTree, obs: Observation) -> list[Space | None]:
    """The simple space of each leaf of `obs`, or None where `spaces` declares none."""
    leaves, declared = jax.tree.leaves(obs), jax.tree.leaves(spaces)
    if not (leaves and isinstance(spaces, dict | tuple)) or leaves[0] is obs:
        return declared if len(declared) == len(leaves) else [None] * len(leaves)
    children, members = get_named_children(obs), get_named_children(spaces)
    if isinstance(spaces, tuple) and len(children) == len(spaces):
        members = dict(zip(children, spaces, strict=True))
    missing = [members[name] for name in members if name not in children]
    if children.keys() - members.keys() and any(map(_get_discrete_range, jax.tree.leaves(missing))):
        raise InputError(
            f"the observation has the entries {', '.join(children)}, but its space has "
            f"{', '.join(members)}; give them the same names"
        )
    return [s for name, x in children.items() for s in _match_spaces(members.get(name), x)]


def _get_categories(space: Space | None, shape: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The (start, size) of each entry's one-hot encoding; none if the entries are numbers."""
    discrete = None if _is_multi_binary(space) else _get_discrete_range(space)
    if discrete is None or discrete.start.size != math.prod(shape):
        return ()
    return tuple(zip(discrete.start.ravel().tolist(), discrete.size.ravel().tolist(), strict=True))


@dataclasses.dataclass(frozen=True)
class ObservationSpec:
    """The encoding of an observation, a pytree of arrays, as one float array."""

    shapes: tuple[tuple[int, ...], ...]  # of each leaf
    categories: tuple[tuple[tuple[int, int], ...], ...]  # each leaf's one-hot (start, size) pairs
    paths: tuple[str, ...]  # each leaf's dotted name, which is "" for a bare array

    @classmethod
    def from_space(cls, space: Space, example: Observation = None) -> Self:
        """Shapes and order come from `example`, a real observation, since declared ones can differ.

        Its entries are matched to those of a Dict space by name, whichever container holds them.
        """
        spaces = _to_leaf_spaces(space)
        declared = jax.tree.map(
            lambda x: (_get_discrete_range(x) or _get_bounds(x, "observation"))[0], spaces
        )
        example = declared if example is None else example
        leaves = get_named_leaves(example)
        shapes = tuple(leaf.shape for _, leaf in leaves)
        categories = map(_get_categories, _match_spaces(spaces, example), shapes, strict=True)
        return cls(shapes, tuple(categories), tuple(path for path, _ in leaves))

    def select(self, indices: Sequence[int]) -> Self:
        """The spec of the leaves at `indices`."""
        fields: tuple[tuple[Any, ...], ...] = (self.shapes, self.categories, self.paths)
        return type(self)(*(tuple(field[index] for index in indices) for field in fields))

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """The (height, width) that all boxes of two or more dimensions share, if any."""
        sizes = {
            shape[1:3] if _is_channels_first(shape) else shape[:2]
            for shape, categories in zip(self.shapes, self.categories, strict=True)
            if len(shape) >= 2 and not categories
        }
        return sizes.pop() if len(sizes) == 1 else None

    def get_encoded_shape(self, as_grid: bool) -> tuple[int, ...]:
        """`(features,)`, or `(height, width, channels)`."""
        grid_shape = (self.grid_shape or ()) if as_grid else ()
        width = sum(
            sum(size for _, size in categories)
            or math.prod(shape) // (math.prod(grid_shape) if len(shape) >= 2 else 1)
            for shape, categories in zip(self.shapes, self.categories, strict=True)
        )
        return (*grid_shape, width)

    def check_observation(self, obs: Observation, unused: Container[int] = ()) -> list[Array]:
        """The leaves of one observation from a user, in the order of `paths`.

        Entries are matched by name if both sides have names. A list may represent an array. The
        named entries whose indices are `unused` may be missing.
        """
        leaves = dict(get_named_leaves(canonicalize_containers(obs, (tuple,)), (list,)))
        pairs = enumerate(zip(self.paths, self.shapes, strict=True))
        named = {
            path: np.zeros(shape) for index, (path, shape) in pairs if index in unused
        } | leaves
        if named.keys() == set(self.paths):
            values = [named[path] for path in self.paths]
        elif is_positional(leaves) and len(leaves) > len(self.paths) == 1:
            values = [obs]  # a tuple of numbers
        elif is_positional(leaves) or is_positional(self.paths):
            values = list(leaves.values())
        else:
            expected, actual = ", ".join(self.paths), ", ".join(leaves)
            raise InputError(f"expected an observation with the entries {expected}, not {actual}")
        arrays = list(map(jnp.asarray, values))
        if (shapes := tuple(x.shape for x in arrays)) != self.shapes:
            expected, actual = (" and ".join(map(str, s)) for s in (self.shapes, shapes))
            raise InputError(f"expected one observation of shape {expected}, not {actual}")
        return arrays

    def encode(self, obs: Observation, as_grid: bool) -> Array:
        """Leaves `[..., *shape]` to float32 `[..., *encoded shape]`.

        Discrete entries become one-hot. On a grid, each other number becomes a constant channel.
        """
        grid_shape = self.get_encoded_shape(as_grid)[:-1]
        encoded_leaves = []
        leaves = map(jnp.asarray, jax.tree.leaves(obs))
        for x, shape, categories in zip(leaves, self.shapes, self.categories, strict=True):
            batch_shape = x.shape[: x.ndim - len(shape)]
            if grid_shape and len(shape) >= 2 and not categories:
                x = jnp.moveaxis(x, len(batch_shape), -1) if _is_channels_first(shape) else x
                encoded_leaves.append(x.reshape(*batch_shape, *grid_shape, -1).astype(jnp.float32))
                continue
            x = x.reshape(*batch_shape, *(1 for _ in grid_shape), -1)
            one_hots = [
                jax.nn.one_hot(x[..., index] - start, size)
                for index, (start, size) in enumerate(categories)
            ]
            x = (jnp.concatenate(one_hots, -1) if one_hots else x).astype(jnp.float32)
            encoded_leaves.append(jnp.broadcast_to(x, (*batch_shape, *grid_shape, x.shape[-1])))
        return jnp.concatenate(encoded_leaves, -1)


class ActionSpec(Component):
    """The decoding of the policy's flat samples as the environment's actions."""

    structure: TreeStructure = derived_field(static=True)
    shapes: tuple[tuple[int, ...], ...] = derived_field(static=True)  # of each leaf
    category_counts: tuple[int, ...] = derived_field(static=True)  # empty for continuous actions
    low: np.ndarray | Array = derived_field(static=False)  # [size]
    high: np.ndarray | Array = derived_field(static=False)  # [size]

    @classmethod
    def from_space(cls, space: Space) -> Self:
        members, structure = jax.tree.flatten(_to_leaf_spaces(space))
        lows, highs, discrete_flags = [], [], set()
        for member in members:
            if discrete := _get_discrete_range(member):
                low, high = discrete.start, discrete.start + discrete.size - 1
            else:
                low, high = _get_bounds(member, "action")
            is_integer = np.dtype(getattr(member, "dtype", float)).kind in "biu"
            discrete_flags.add(bool(discrete) or is_integer)
            lows.append(np.asarray(low, float))
            highs.append(np.asarray(high, float))
        low, high = (np.concatenate([x.ravel() for x in bounds]) for bounds in (lows, highs))
        name = f"the action space {type(space).__name__}"
        if len(discrete_flags) != 1:
            raise InputError(f"{name} mixes discrete and continuous actions; use one type")
        if not (low.size and (low <= high).all()):
            raise InputError(f"{name} is empty: it has no entry, or one with low above high")
        category_counts = high - low + 1 if discrete_flags.pop() else np.zeros(0)
        if category_counts.sum() > MAX_CATEGORIES:
            raise InputError(f"{name} has more than {MAX_CATEGORIES:,} discrete categories")
        return cls(
            structure=structure,
            shapes=tuple(x.shape for x in lows),
            category_counts=tuple(map(int, category_counts)),
            low=np.where(low > -_UNBOUNDED_THRESHOLD, low, -np.inf).astype(np.float32),
            high=np.where(high < _UNBOUNDED_THRESHOLD, high, np.inf).astype(np.float32),
        )

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def is_discrete(self) -> bool:
        return bool(self.category_counts)

    @property
    def is_bounded(self) -> bool:
        """Whether all bounds are finite. It is read outside `jit`."""
        return bool(np.isfinite(np.asarray([self.low, self.high])).all())

    def make_example(self) -> Action:
        """One action within the space, for tracing."""
        return self.decode(jnp.zeros(self.size, jnp.int32 if self.is_discrete else jnp.float32))

    def decode(self, sample: Array) -> Action:
        """Samples `[..., size]` to the environment's actions, with leaves `[..., *shape]`.

        A continuous sample's [-1, 1] spans a bounded range, and its 0 lies one unit inside a
        one-sided range. Values outside the range are clipped.
        """
        low, high = jnp.asarray(self.low), jnp.asarray(self.high)
        if self.is_discrete:
            flat = sample + low.astype(jnp.int32)
        else:
            has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
            half_range = jnp.where(has_low & has_high, high / 2 - low / 2, 1)
            centre = jnp.where(has_low, low + half_range, jnp.where(has_high, high - 1, 0))
            flat = jnp.clip(centre + half_range * sample, low, high)
        leaves = jnp.split(flat, np.cumsum([math.prod(s) for s in self.shapes])[:-1], axis=-1)
        batch_shape = sample.shape[:-1]
        return self.structure.unflatten(
            [x.reshape((*batch_shape, *s)) for x, s in zip(leaves, self.shapes, strict=True)]
        )
