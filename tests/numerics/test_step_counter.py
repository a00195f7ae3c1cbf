import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from pgjax.numerics.step_counter import (
    count_to_float,
    decode_count,
    encode_count,
    increment_count,
    is_count_less,
)

BOUNDARY_VALUES = np.array([0, 1, 2**24 + 1, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**32 + 5, 10**15])


def test_encode_and_decode_round_trip():
    counts = encode_count(BOUNDARY_VALUES)
    assert counts.dtype == np.int32
    assert_array_equal(decode_count(counts), BOUNDARY_VALUES)
    assert_allclose(jax.jit(count_to_float)(counts), BOUNDARY_VALUES, rtol=2e-7)


def test_increment_count_carries_exactly():
    for amount in (0, 1, 2**30 - 1):
        total = jax.jit(increment_count)(encode_count(BOUNDARY_VALUES), amount)
        assert_array_equal(total, encode_count(BOUNDARY_VALUES + amount))


def test_count_accumulates_beyond_int32_in_scan():
    amounts = np.random.default_rng(0).integers(2**30, size=100)

    def add_amount(count, amount):
        return increment_count(count, amount), count

    total, _ = jax.lax.scan(add_amount, jnp.zeros(2, jnp.int32), amounts)
    assert decode_count(total) == amounts.sum() > 2**35


def test_is_count_less_matches_integer_order():
    counts = encode_count(BOUNDARY_VALUES)
    assert_array_equal(
        jax.jit(is_count_less)(counts[:, None], counts), BOUNDARY_VALUES[:, None] < BOUNDARY_VALUES
    )
