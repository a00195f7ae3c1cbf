"""Matrix products, lowered according to the platform and the operands' shapes."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching
from jax.typing import DTypeLike

from pgjax.ops.env_sharding import env_sharding
from pgjax.ops.platforms import is_size_within, register_lowerings, select_by_platform
from pgjax.ops.reductions import MAX_UNROLLED_SIZE

# XLA fuses elementwise operations and reductions with their neighbours, but not a matrix product.
# A product is written as those if its inner axis is short, or on an accelerator if it is small.
_MAX_SMALL_MULTIPLICATIONS = 2**22
_MAX_OUTPUT_LAYER_WIDTH = 24
_CHUNK_SIZE, _CHUNKED_WIDTHS = 256, set(range(32, 97))


def matmul(x: Array, weights: Array, storage_dtype: DTypeLike = jnp.float32) -> Array:
    """x @ weights in float32: `[..., B, D]` by `[..., D, F]` gives `[..., B, F]`.

    On an accelerator, a large product rounds its operands and result to `storage_dtype`, and those
    of its derivatives to bfloat16, to reduce memory traffic. Sums are accumulated in float32.
    Setting any `jax.default_matmul_precision` turns that rounding off.
    """
    x, precision = x.astype(jnp.float32), jax.default_matmul_precision.value
    return _matmul.bind(x, weights, precision=precision, dtype=storage_dtype, is_gradient=False)


def sum_outer_products(a: Array, b: Array) -> Array:
    """a^T b: `[B, D]` and `[B, F]` give `[D, F]`. It is computed as `matmul`'s weight gradient."""
    return _bind_derivative(a.mT, b, precision=jax.default_matmul_precision.value, is_gradient=True)


def multiply_by_vector(x: Array, vector: Array) -> Array:
    """`[..., D]` by `[D]` gives `[...]`, in float32. An accelerator fuses it with `x`."""
    return select_by_platform(cpu=lambda: x @ vector, accelerator=lambda: (x * vector).sum(-1))


def _has_short_inner_axis(b: Array) -> bool:
    return 0 < b.shape[-2] <= MAX_UNROLLED_SIZE


def _multiply_unrolled(a: Array, b: Array) -> Array:
    terms = (a[..., :, k, None] * b[..., None, k, :] for k in range(b.shape[-2]))
    return functools.reduce(jnp.add, terms)


def _multiply_on_cpu(
    a: Array, b: Array, *, precision: str | None, dtype: DTypeLike, is_gradient: bool
) -> Array:
    if _has_short_inner_axis(b):
        return _multiply_unrolled(a, b)
    if not is_gradient or a.ndim > 2 or env_sharding.value:
        return jnp.matmul(a, b, precision=precision)
    if (
        len(b) > _CHUNK_SIZE
        and not len(b) % _CHUNK_SIZE
        and {len(a), b.shape[1]} <= _CHUNKED_WIDTHS
    ):
        # Chunks of the long inner axis stay in the cache, and need no transposed copy.
        a_chunks, b_chunks = (x.reshape(-1, _CHUNK_SIZE, x.shape[1]) for x in (a.T, b))
        return jax.lax.optimization_barrier(
            jnp.matmul(a_chunks.mT, b_chunks, precision=precision)
        ).sum(0)
    # A weight gradient is 2 to 20 times faster with the narrower operand's transpose in memory.
    materialise = jax.lax.optimization_barrier
    if len(a) < 2 * b.shape[1]:
        return jnp.matmul(materialise(a), b, precision=precision)
    return materialise(jnp.matmul(materialise(b.T), a.T, precision=precision)).T


def _multiply_on_accelerator(
    a: Array, b: Array, *, precision: str | None, dtype: DTypeLike, is_gradient: bool
) -> Array:
    if _has_short_inner_axis(b):
        return _multiply_unrolled(a, b)
    column_count = b.shape[-1]
    if is_size_within(a.size * column_count, _MAX_SMALL_MULTIPLICATIONS):
        if is_gradient or not a.size:
            return jnp.matmul(a, b, precision="highest")
        if column_count <= _MAX_OUTPUT_LAYER_WIDTH:
            # This leaves `a` unchanged. A row's reduction that is broadcast over the row makes XLA
            # start a tiled kernel, which then absorbs the network's earlier layers too.
            a = jnp.minimum(a, a.max(-1, keepdims=True))
        return (a[..., :, None, :] * b.mT[..., None, :, :]).sum(-1)
    if precision is not None:
        return jnp.matmul(a, b, precision=precision)
    is_result_rounded = not is_gradient and column_count > MAX_UNROLLED_SIZE
    result_dtype = dtype if is_result_rounded else jnp.float32
    # Transposed weights are rounded in their stored order. Otherwise XLA rewrites a forward pass
    # differently when it is differentiated, and cannot share it with the same pass elsewhere.
    rounded_b = b.astype(dtype) if is_gradient or dtype != jnp.bfloat16 else b.mT.astype(dtype).mT
    product = jnp.matmul(a.astype(dtype), rounded_b, preferred_element_type=result_dtype)
    return product.astype(jnp.float32)


def _bind_derivative(a: Array, b: Array, **options: object) -> Array:
    """Derivatives have no known scale, so they use bfloat16, which has the range of float32."""
    return _matmul.bind(a, b, **options | {"dtype": jnp.bfloat16})


def _transpose_matmul(
    cotangent: Array, a: Array, b: Array, *, precision: str | None, **_: object
) -> tuple[Array | None, Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(a):
        return _bind_derivative(cotangent, b.mT, precision=precision, is_gradient=False), None
    return None, _bind_derivative(a.mT, cotangent, precision=precision, is_gradient=True)


def _batch_matmul(
    operands: Sequence[Array], axes: Sequence[int | None], precision: str | None, **options: object
) -> tuple[Array, int]:
    if axes[0] is None or axes[1] is None:  # with a shared operand, it is one larger product
        multiply = functools.partial(jnp.matmul, precision=precision)
        return jax.vmap(multiply, tuple(axes))(*operands), 0
    a, b = jnp.moveaxis(operands[0], axes[0], 0), jnp.moveaxis(operands[1], axes[1], 0)
    return _matmul.bind(a, b, precision=precision, **options), 0


# A primitive has separate rules for forward and reverse mode, both of which the Fisher product
# needs, and its lowering sees the axes that `vmap` adds.
_matmul = Primitive("pgjax_matmul")
_matmul.def_abstract_eval(lambda a, b, **_: a.update(shape=(*a.shape[:-1], b.shape[-1])))
register_lowerings(_matmul, cpu=_multiply_on_cpu, accelerator=_multiply_on_accelerator)
ad.defjvp(
    _matmul,
    lambda tangent, a, b, **options: _bind_derivative(tangent, b, **options),
    lambda tangent, a, b, **options: _bind_derivative(a, tangent, **options),
)
ad.primitive_transposes[_matmul] = _transpose_matmul
batching.primitive_batchers[_matmul] = _batch_matmul
