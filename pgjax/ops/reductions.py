"""Reductions over the last axis. A short axis is unrolled into elementwise operations.

XLA fuses those with their consumers, where a reduction ends a kernel on an accelerator and calls a
routine for each row on a CPU.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.ops.platforms import select_by_platform

MAX_UNROLLED_SIZE = 8


def sum_last_axis(x: Array) -> Array:
    """`[..., n]` to the sums `[...]`."""
    if x.shape[-1] > MAX_UNROLLED_SIZE:
        return x.sum(-1)
    return functools.reduce(jnp.add, jnp.unstack(x, axis=-1))


def sum_together(*arrays: Array) -> list[Array]:
    """Each array's sum over the last axis, broadcast to one shape.

    A stack of them is one kernel on an accelerator, but a CPU would write it to memory.
    """
    return select_by_platform(
        cpu=lambda: list(jnp.broadcast_arrays(*(x.sum(-1) for x in arrays))),
        accelerator=lambda: list(jnp.unstack(jnp.stack(jnp.broadcast_arrays(*arrays)).sum(-1))),
    )


def find_argmax(x: Array) -> Array:
    """`[..., n]` to the int32 index `[...]` of the first maximum."""
    if x.shape[-1] > MAX_UNROLLED_SIZE:
        return jnp.argmax(x, axis=-1).astype(jnp.int32)
    maximum, *others = jnp.unstack(x, axis=-1)
    argmax = jnp.zeros(maximum.shape, jnp.int32)
    for index, value in enumerate(others, 1):
        argmax, maximum = jnp.where(value > maximum, index, argmax), jnp.maximum(maximum, value)
    return argmax


@jax.jit
def log_softmax(x: Array) -> Array:
    """x - log(sum(exp(x))), `[..., n]`."""
    if x.shape[-1] > MAX_UNROLLED_SIZE:
        return jax.nn.log_softmax(x)
    maximum = functools.reduce(jnp.maximum, jnp.unstack(jax.lax.stop_gradient(x), axis=-1))
    shifted = x - maximum[..., None]
    return shifted - jnp.log(sum_last_axis(jnp.exp(shifted)))[..., None]
