"""The rollout's loop over steps, arranged on an accelerator to launch few kernels."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from pgjax.ops.loops import ACCELERATOR_UNROLL
from pgjax.ops.platforms import select_by_platform

_MAX_PACKED_WIDTH = 16  # elements for each environment; a wider leaf stays in its own array
_PACKED_DTYPES = (jnp.float32, jnp.int32, jnp.uint32, jnp.bool)

type _Packed = tuple[Array, list[Array]]  # uint32 `[width, count]`, and the other leaves


def scan_environments[Carry, Inputs, Record](
    step: Callable[[Carry, Inputs], tuple[Carry, Record]], carry: Carry, inputs: Inputs, count: int
) -> tuple[Carry, Record]:
    """`jax.lax.scan` for a `step` of `count` environments.

    An accelerator launches about one kernel for each array that a step writes. There, the narrow
    leaves `[count, ...]` of the carry and the record are packed into one array, with their bits
    unchanged, and the loop is unrolled. Derivatives do not pass through the packed array.
    """
    step = jax.jit(step, inline=True)  # both platforms' loops share one trace
    first_inputs = jax.tree.map(lambda x: x[0], inputs)
    jaxpr, (_, record_shapes) = jax.make_jaxpr(step, return_shape=True)(carry, first_inputs)

    def scan_unpacked() -> tuple[Carry, Record]:
        return jax.lax.scan(step, carry, inputs)

    def scan_packed() -> tuple[Carry, Record]:
        carry_layout, record_layout = _Layout(carry, count), _Layout(record_shapes, count)

        def packed_step(packed_carry: _Packed, step_inputs: Inputs) -> tuple[_Packed, _Packed]:
            carry, record = step(carry_layout.unpack(*packed_carry), step_inputs)
            carry_rows, wide_carry = carry_layout.split(carry)
            record_rows, wide_record = record_layout.split(record)
            # The barrier stops XLA from undoing the packing between unrolled steps.
            packed, wide_carry = jax.lax.optimization_barrier(
                (jnp.stack(carry_rows + record_rows), wide_carry)
            )
            return (packed, wide_carry), (packed[len(carry_rows) :], wide_record)

        rows, wide_carry = carry_layout.split(carry)
        packed = jnp.pad(jnp.stack(rows), ((0, sum(record_layout.widths)), (0, 0)))
        packed_carry, records = jax.lax.scan(
            packed_step, (packed, wide_carry), inputs, unroll=ACCELERATOR_UNROLL
        )
        return carry_layout.unpack(*packed_carry), jax.vmap(record_layout.unpack)(*records)

    if jaxpr.effects:  # the host sets the speed, and `vmap` allows no I/O in a platform branch
        return scan_unpacked()
    return select_by_platform(cpu=scan_unpacked, accelerator=scan_packed)


class _Layout[Tree]:
    """The positions of a pytree's narrow leaves in one uint32 array `[width, count]`."""

    def __init__(self, tree: Tree, count: int) -> None:
        self.leaves, self.structure = jax.tree.flatten(tree)
        self.widths = [_get_packed_width(leaf, count) for leaf in self.leaves]

    def split(self, tree: Tree) -> tuple[list[Array], list[Array]]:
        """The packed array's rows, each `[count]`, and the leaves that are not packed."""
        rows: list[Array] = []
        wide_leaves = []
        for leaf, width in zip(jax.tree.leaves(tree), self.widths, strict=True):
            if width:
                rows += map(_encode_bits, jnp.unstack(leaf.reshape(-1, width), axis=1))
            else:
                # Flat, so that a convolution's memory layout does not spread to the whole step.
                wide_leaves.append(leaf.ravel())
        return rows, wide_leaves

    def unpack(self, packed: Array, wide_leaves: list[Array]) -> Tree:
        """The inverse of `split`, with its rows stacked. Further rows are ignored."""
        leaves, start, remaining_wide_leaves = [], 0, iter(wide_leaves)
        for leaf, width in zip(self.leaves, self.widths, strict=True):
            if width:
                columns = packed[start : start + width].T
                leaves.append(_decode_bits(columns, leaf.dtype).reshape(leaf.shape))
                start += width
            else:
                leaves.append(next(remaining_wide_leaves).reshape(leaf.shape))
        return jax.tree.unflatten(self.structure, leaves)


def _get_packed_width(leaf: Array, count: int) -> int:
    """The number of rows that `leaf` takes in the packed array; 0 if it is not packed."""
    width = math.prod(leaf.shape[1:])
    is_narrow = leaf.shape[:1] == (count,) and width <= _MAX_PACKED_WIDTH
    return width if is_narrow and leaf.dtype in _PACKED_DTYPES else 0


def _encode_bits(x: Array) -> Array:
    return x.astype(jnp.uint32) if x.dtype == jnp.bool else x.view(jnp.uint32)


def _decode_bits(bits: Array, dtype: DTypeLike) -> Array:
    return bits != 0 if dtype == jnp.bool else bits.view(dtype)
