import jax
import jax.numpy as jnp
import pytest
from support import to_leaf_bytes

from pgjax.ops.packed_scan import scan_environments


@pytest.mark.parametrize("length", [1, 7, 8])
def test_scan_environments_is_bitwise_equal_to_scan(platform, length):
    def step(carry, inputs):
        carry = carry | {
            "integer": carry["integer"] + inputs,
            "flag": ~carry["flag"],
            "matrix": -carry["matrix"].mT,
            "wide": jnp.roll(carry["wide"], 1),
            "key": jax.random.fold_in(carry["key"], 1),
        }
        return carry, carry | {"empty": jnp.zeros((3, 0))}

    carry = {
        "integer": jnp.array([2**31 - 99, -(2**24) - 1, 0]),  # float32 would round these
        "special": jnp.array([jnp.nan, -0.0, jnp.inf]),
        "flag": jnp.array([True, False, True]),
        "matrix": jnp.arange(12.0).reshape(3, 2, 2),
        "byte": jnp.arange(3, dtype=jnp.uint8),
        "wide": jnp.arange(300.0).reshape(3, 100),
        "key": jax.random.key(0),
    }
    inputs = jnp.arange(length)
    actual = jax.jit(lambda carry: scan_environments(step, carry, inputs, 3))(carry)
    expected = jax.jit(lambda carry: jax.lax.scan(step, carry, inputs))(carry)
    assert jax.tree.map(jnp.shape, actual) == jax.tree.map(jnp.shape, expected)
    assert to_leaf_bytes(actual) == to_leaf_bytes(expected)
