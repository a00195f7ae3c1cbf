"""Random subsets of rows. They are stratified, which needs no sort and lowers the variance."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.types import PRNGKey


def sample_row_indices(key: PRNGKey, row_count: int, size: int) -> Array:
    """`[size]` distinct indices: one uniform draw from each of `size` contiguous strata.

    The first stratum starts at a random row, so all rows are equally likely even where the strata
    differ in length.
    """
    edges = (np.arange(size + 1) * row_count // size).astype(np.int32)
    draws = _sample_integers(key, (size + 1,), np.append(np.diff(edges), edges[-1]))
    return (draws[-1] + draws[:-1] + edges[:-1]) % row_count


def sample_minibatch_indices(
    key: PRNGKey, row_count: int, epoch_count: int, minibatch_count: int
) -> Array:
    """Indices `[epoch_count * minibatch_count, minibatch size]` that visit each row once an epoch.

    Each stratum of `minibatch_count` adjacent rows gives one row to every minibatch, in a random
    rotation. If the strata do not divide the rows, indices of `row_count` and above are padding.
    """
    size = math.ceil(row_count / minibatch_count)
    rotations = _sample_integers(key, (epoch_count, 1, size), minibatch_count)
    offsets = (rotations + np.arange(minibatch_count)[:, None]) % minibatch_count
    return (offsets + np.arange(size) * minibatch_count).reshape(-1, size)


def _sample_integers(key: PRNGKey, shape: tuple[int, ...], limit: int | np.ndarray) -> Array:
    # A third of `randint`'s work; the modulo's bias, limit / 2^32, is far below sampling noise.
    return (jax.random.bits(key, shape, jnp.uint32) % np.uint32(limit)).astype(jnp.int32)
