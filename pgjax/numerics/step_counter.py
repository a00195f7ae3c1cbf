"""Exact counts above 2^31 without 64-bit types: int32 `[..., 2]`, equal to high * 2^30 + low."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

COUNT_BASE = 2**30

type StepCount = Array


def encode_count(value: ArrayLike) -> NDArray[np.int32]:
    """On the host: integers `[...]` to counts `[..., 2]`."""
    return np.stack(np.divmod(np.asarray(value, np.int64), COUNT_BASE), axis=-1).astype(np.int32)


def decode_count(count: ArrayLike) -> NDArray[np.int64]:
    """Convert a two-word count, such as `TrainState.steps`, to an integer on the host.

    Args:
        count: int32 `[..., 2]`, equal to `count[..., 0] * 2**30 + count[..., 1]`.

    Returns:
        int64 `[...]`.
    """
    return np.asarray(count, np.int64) @ np.array([COUNT_BASE, 1])


def increment_count(count: StepCount, amount: Array | int) -> StepCount:
    """count + amount, for 0 <= amount < 2^30."""
    low = count[..., 1] + jnp.asarray(amount, jnp.int32)
    return jnp.stack([count[..., 0] + (low >> 30), low & (COUNT_BASE - 1)], axis=-1)


def is_count_less(a: StepCount, b: StepCount) -> Array:
    """a < b."""
    return (a[..., 0] < b[..., 0]) | ((a[..., 0] == b[..., 0]) & (a[..., 1] < b[..., 1]))


def count_to_float(count: StepCount) -> Array:
    """The count, rounded to float32."""
    return count[..., 0].astype(jnp.float32) * COUNT_BASE + count[..., 1].astype(jnp.float32)
