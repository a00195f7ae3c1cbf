"""Discounted sums over time: a sequential scan on a CPU, and parallel forms on an accelerator."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.ops.env_sharding import env_sharding
from pgjax.ops.platforms import select_by_platform
from pgjax.ops.products import matmul, sum_outer_products

_ALIGNMENT = 8  # tensor cores load rows of 16 bytes
_MAX_BLOCK_LENGTH = 128  # the work for a block is quadratic in its length


def accumulate_discounted(x: Array, discounts: Array, reverse: bool) -> Array:
    """y_t = x_t + discounts_t y_{t-1}, or with y_{t+1} if `reverse`; y is 0 past either end.

    `x` and the result are `[T, ...]`, and `discounts` broadcasts against `x`. A discount of 0 also
    stops non-finite values.
    """
    return select_by_platform(
        cpu=lambda: _scan_sequentially(x, discounts, reverse),
        accelerator=lambda: _scan_by_doubling(x, discounts, reverse),
    )


def correlate_traces(
    features: Array, first: Array, decay: Array | float, *targets: Array
) -> list[Array]:
    """sum_t z_t y_t^T for each target y, where z_t = features_t + decay (1 - first_t) z_{t-1}.

    Args:
        features: `[T, N, F]`.
        first: `[T, N]`, true where an episode starts.
        targets: each `[T, N, K]`, for a result `[F, K]`.
    """

    def correlate(traces: Array, target: Array) -> Array:
        if env_sharding.value:  # the environments' axis must be the major one
            traces, target = traces.swapaxes(0, 1), target.swapaxes(0, 1)
        row_count = math.prod(traces.shape[:-1])
        return sum_outer_products(*(x.reshape(row_count, x.shape[-1]) for x in (traces, target)))

    def scan_over_time() -> list[Array]:
        traces = _scan_sequentially(features, jnp.where(first, 0, decay)[..., None], reverse=False)
        return [correlate(traces, target) for target in targets]

    def multiply_blocks() -> list[Array]:
        width = features.shape[-1]
        aligned = jnp.pad(_split_blocks(features), [(0, 0)] * 3 + [(0, -width % _ALIGNMENT)])
        traces = _compute_block_traces(aligned, _split_blocks(first), decay)
        return [correlate(traces, _split_blocks(target))[:width] for target in targets]

    return select_by_platform(cpu=scan_over_time, accelerator=multiply_blocks)


def _add_discounted(x: Array, discounts: Array, carried: Array) -> Array:
    return x + discounts * jnp.where(discounts == 0, 0, carried)


def _scan_sequentially(x: Array, discounts: Array, reverse: bool) -> Array:
    def step(carried: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
        total = _add_discounted(*current, carried)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(x[0]), (x, discounts), reverse=reverse)[1]


def _scan_by_doubling(x: Array, discounts: Array, reverse: bool) -> Array:
    """Hillis and Steele's scan: after k rounds, x_t is a sum of 2^k terms."""
    for level in range((len(x) - 1).bit_length()):
        offset = -(2**level) if reverse else 2**level
        x = _add_discounted(x, discounts, _delay(x, offset))
        discounts = discounts * _delay(discounts, offset)
    return x


def _delay(x: Array, offset: int) -> Array:
    """x_{t - offset}, or 0 past either end."""
    padding = [(offset, -offset, 0)] + [(0, 0, 0)] * (x.ndim - 1)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


def _split_blocks(x: Array) -> Array:
    """`[T, N, ...]` to `[blocks, N, block length, ...]`, padded with zeros."""
    block_count = math.ceil(len(x) / _MAX_BLOCK_LENGTH)
    length = math.ceil(len(x) / block_count)
    x = jnp.pad(x, [(0, block_count * length - len(x))] + [(0, 0)] * (x.ndim - 1))
    return x.reshape(block_count, length, *x.shape[1:]).swapaxes(1, 2)


def _compute_block_traces(features: Array, first: Array, decay: Array | float) -> Array:
    """Within a block, the traces are the features' product with a masked triangular matrix."""
    steps = jnp.arange(first.shape[-1], dtype=jnp.float32)
    lags = steps[:, None] - steps
    # The barrier stops XLA from computing the powers again for every environment.
    powers = jax.lax.optimization_barrier(jnp.where(lags >= 0, decay ** jnp.abs(lags), 0))
    episodes = jnp.cumsum(first, axis=-1)
    weights = jnp.where(episodes[..., :, None] == episodes[..., None, :], powers, 0)
    traces = matmul(weights, features, jnp.bfloat16)
    if len(traces) == 1:
        return traces
    # Each step's weight on the previous block's last trace.
    carry_weights = jnp.where(episodes == 0, decay * powers[:, 0], 0)[..., None]
    last_traces = _scan_by_doubling(traces[:, :, -1:], carry_weights[:, :, -1:], reverse=False)
    return traces + carry_weights * _delay(last_traces, 1)
