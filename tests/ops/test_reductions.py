import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from pgjax.ops.reductions import find_argmax, log_softmax, sum_last_axis, sum_together


@pytest.mark.parametrize("size", [1, 2, 8, 9])
def test_reductions_match_numpy(size):
    x = np.random.default_rng(size).integers(-2, 2, (50, 2, size)).astype(np.float32)  # with ties
    assert_array_equal(jax.jit(find_argmax)(x), x.argmax(-1))
    assert_array_equal(jax.jit(sum_last_axis)(x), x.sum(-1))
    assert_allclose(log_softmax(1e3 * x), scipy.special.log_softmax(1e3 * x, -1), atol=1e-5)


def test_sum_together_broadcasts_each_sum(platform):
    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, 2, 4])
    np.testing.assert_array_equal(sum_together(a, b), [[3, 12], [7, 7]])
