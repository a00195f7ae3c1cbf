"""tanh, with its result stored in half precision on an accelerator."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from pgjax.ops.platforms import is_size_within, register_lowerings

_MAX_UNROUNDED_SIZE = 2**16  # a smaller array stays in the cache, so rounding it saves nothing


def tanh(x: Array) -> Array:
    """tanh(x), which an accelerator rounds to float16 where `x` is large.

    float16 has the 11 significant bits that a GPU's default float32 product keeps. Setting any
    `jax.default_matmul_precision` turns the rounding off.
    """
    return _tanh.bind(x, is_rounded=jax.default_matmul_precision.value is None)


def _compute_on_accelerator(x: Array, *, is_rounded: bool) -> Array:
    if not is_rounded or is_size_within(x.size, _MAX_UNROUNDED_SIZE):
        return jnp.tanh(x)
    # The maximum changes no value. Without it, XLA cancels the conversions and stores float32.
    return jnp.maximum(jnp.tanh(x).astype(jnp.float16), -1).astype(x.dtype)


# As a primitive, its derivative reads the rounded result, and its lowering sees `vmap`'s axes.
_tanh = Primitive("pgjax_tanh")
_tanh.def_abstract_eval(lambda x, is_rounded: x)
register_lowerings(
    _tanh, cpu=lambda x, is_rounded: jnp.tanh(x), accelerator=_compute_on_accelerator
)
ad.defjvp2(_tanh, lambda tangent, y, x, is_rounded: tangent * ((1 - y) * (1 + y)))
batching.defvectorized(_tanh)
