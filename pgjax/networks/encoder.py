"""The entries of an observation that a network reads, and the one that masks actions."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.errors import SettingError
from pgjax.networks.normaliser import Normaliser
from pgjax.types import Observation, Scalar

_MASK_NAMES = {"action_mask", "legal_action_mask"}


@dataclasses.dataclass(frozen=True)
class Encoder:
    """From the environment's observations to one network's input array."""

    observation_spec: ObservationSpec  # of the whole observation
    indices: tuple[int, ...]  # of the leaves that the network reads
    takes_grid: bool
    clip: Scalar | None  # None if observations are not normalised

    @property
    def shape(self) -> tuple[int, ...]:
        return self.observation_spec.select(self.indices).get_encoded_shape(self.takes_grid)

    def encode(self, obs: Observation) -> Array:
        """Leaves `[..., *leaf shape]` to float32 `[..., *shape]`."""
        leaves, spec = jax.tree.leaves(obs), self.observation_spec.select(self.indices)
        return spec.encode([leaves[index] for index in self.indices], self.takes_grid)

    def normalise(self, normaliser: Normaliser, obs: Observation) -> Array:
        """The network's input `[..., *shape]`."""
        encoded = self.encode(obs)
        return encoded if self.clip is None else normaliser.apply(encoded, self.clip)


def find_mask_leaves(observation_spec: ObservationSpec, action_spec: ActionSpec) -> tuple[int, ...]:
    """The indices of the leaves at or below an entry named `action_mask` or `legal_action_mask`."""
    paths = enumerate(observation_spec.paths) if action_spec.is_discrete else ()
    return tuple(index for index, path in paths if _MASK_NAMES.intersection(path.split(".")))


def find_input_leaves(
    spec: ObservationSpec, setting_name: str, keys: Sequence[str], mask_indices: Sequence[int]
) -> tuple[int, ...]:
    """The indices of the leaves at or below `keys`. With no keys, all but the action mask's."""
    indices = tuple(range(len(spec.paths)))
    if not keys:
        return tuple(index for index in indices if index not in mask_indices) or indices
    selected: set[int] = set()
    for key in keys:
        matches = {index for index in indices if f"{spec.paths[index]}.".startswith(f"{key}.")}
        if not matches:
            entries = ", ".join(spec.paths) or "none"
            raise SettingError(setting_name, f"names {key!r}; the observation has: {entries}")
        selected |= matches
    return tuple(sorted(selected))


def check_mask_shape(mask_spec: ObservationSpec, action_spec: ActionSpec) -> None:
    """Raise `SettingError` unless `read_action_mask` can read a mask with these leaves."""
    counts, size = action_spec.category_counts, sum(map(math.prod, mask_spec.shapes))
    is_table = len(counts) > 1 and len(mask_spec.shapes) == 1 and len(mask_spec.shapes[0]) == 2
    is_valid = (
        mask_spec.shapes[0] == (len(counts), max(counts)) if is_table else size == sum(counts)
    )
    if not is_valid:
        raise SettingError(
            "mask_actions",
            f"needs {sum(counts):,} entries in {', '.join(mask_spec.paths)}, one for each category "
            f"of each action, not shape {mask_spec.shapes[0]}; false makes them ordinary features",
        )


def read_action_mask(
    leaves: Sequence[Array], mask_spec: ObservationSpec, action_spec: ActionSpec
) -> Array:
    """The mask's leaves `[..., *leaf shape]` as booleans `[..., sum of the category counts]`."""
    flat_leaves = [
        x.reshape(*x.shape[: x.ndim - len(shape)], math.prod(shape)) != 0
        for x, shape in zip(leaves, mask_spec.shapes, strict=True)
    ]
    mask, counts = jnp.concatenate(flat_leaves, -1), np.array(action_spec.category_counts)
    if mask.shape[-1] == counts.sum():
        return mask
    return mask[..., np.flatnonzero(np.arange(counts.max()) < counts[:, None])]  # it was padded
