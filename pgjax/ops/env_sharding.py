"""One run's environments on several devices. XLA partitions the computation and adds collectives.

It keeps an array on its devices only while the sharded axis is the major part of any merged axis,
and a gather reads no other device's rows. These functions arrange for both.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

ENV_AXIS = "envs"


class EnvSharding(NamedTuple):
    """Each device has an equal, contiguous part of the environments."""

    device_count: int
    env_count: int


# Its value is an `EnvSharding` while a function is traced for a mesh with `ENV_AXIS`, else None.
env_sharding = jax.make_user_context(None)


def constrain_sharding[Tree](tree: Tree, *axes: str | None) -> Tree:
    """`tree`, whose leaves' leading axes are sharded over `axes`. With none it is replicated."""
    if env_sharding.value is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(*axes))


def merge_step_axes(x: Array) -> Array:
    """`[T, N, ...]` to rows `[T N, ...]`, in order of device, then step, then environment."""
    (step_count, env_count), shape = x.shape[:2], x.shape[2:]
    if sharding := env_sharding.value:
        device_count = sharding.device_count
        x = x.reshape(step_count, device_count, env_count // device_count, *shape).swapaxes(0, 1)
    return constrain_sharding(x.reshape(step_count * env_count, *shape), ENV_AXIS)


def split_step_axes(rows: Array, step_count: int) -> Array:
    """The inverse of `merge_step_axes`."""
    env_count, shape = len(rows) // step_count, rows.shape[1:]
    if sharding := env_sharding.value:
        device_count = sharding.device_count
        rows = rows.reshape(device_count, step_count, env_count // device_count, *shape)
        rows = rows.swapaxes(0, 1)
    return constrain_sharding(rows.reshape(step_count, env_count, *shape), None, ENV_AXIS)


def assign_rows_to_devices(indices: Array, row_count: int, sharding: EnvSharding) -> Array:
    """Divide a stratified sample of the rows of `merge_step_axes` among the devices that hold them.

    Args:
        indices: `[size]`, in the rows' order on one device; one from each of `size` strata.
        row_count: the number of rows. An index of this or more is padding.
        sharding: of the rows.

    Returns:
        `[device_count, capacity]` indices into each device's own rows, padded with their count.
    """
    width, step_count = sharding.env_count // sharding.device_count, row_count // sharding.env_count
    # A device has `width` adjacent rows of each step, which overlap a limited number of strata.
    stratum_length = row_count // len(indices)
    capacity = step_count * min(width, math.ceil(width / stratum_length) + 1)
    steps, envs = jnp.divmod(indices, sharding.env_count)
    devices = jnp.where(indices < row_count, envs // width, -1)
    local_indices = steps * width + envs % width

    def select_rows(device: Array) -> Array:
        size = min(capacity, len(indices))
        (positions,) = jnp.nonzero(devices == device, size=size, fill_value=len(indices))
        return local_indices.at[positions].get(mode="fill", fill_value=step_count * width)

    return constrain_sharding(jax.vmap(select_rows)(jnp.arange(sharding.device_count)), ENV_AXIS)


def take_local_rows(x: Array, indices: Array) -> Array:
    """The rows of `x` at the result of `assign_rows_to_devices`. Padding repeats another row."""
    shards = x.reshape(len(indices), len(x) // len(indices), *x.shape[1:])
    rows = jax.vmap(lambda shard, i: jnp.take(shard, i, axis=0, mode="clip"))(shards, indices)
    return constrain_sharding(rows.reshape(indices.size, *x.shape[1:]), ENV_AXIS)
