"""Two-dimensional convolution without padding."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.ops.platforms import select_by_platform
from pgjax.ops.products import matmul
from pgjax.types import PyTree


def convolve(
    x: Array, kernel: Array, strides: Sequence[int], *args: PyTree, **kwargs: PyTree
) -> Array:
    """`lax.conv_general_dilated` for `[B, H, W, C]` by `[h, w, C, F]` with no padding.

    On a CPU, XLA's own gradient is over ten times slower than that of a product with patches.
    """
    return select_by_platform(
        cpu=lambda: _multiply_patches(x, kernel, strides),
        accelerator=lambda: jax.lax.conv_general_dilated(x, kernel, strides, *args, **kwargs),
    )


def _multiply_patches(x: Array, kernel: Array, strides: Sequence[int]) -> Array:
    for axis in (2, 1):
        size, stride = kernel.shape[axis - 1], strides[axis - 1]
        starts = x.shape[axis] - size + 1
        shifted = [jax.lax.slice_in_dim(x, i, i + starts, stride, axis) for i in range(size)]
        x = jnp.concatenate(shifted, axis=-1)
    product = matmul(x.reshape(-1, x.shape[-1]), kernel.reshape(x.shape[-1], -1))
    return product.reshape(*x.shape[:-1], -1)
