import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax.numerics.minibatches import sample_minibatch_indices, sample_row_indices


def sample_repeatedly(function, *sizes):
    @jax.jit
    def sample_for_all_keys():
        return jax.vmap(lambda key: function(key, *sizes))(
            jax.random.split(jax.random.key(0), 4000)
        )

    return np.asarray(sample_for_all_keys())


@pytest.mark.parametrize(("row_count", "size"), [(16, 2), (16, 12), (10, 3), (5, 5), (7, 1)])
def test_row_indices_are_distinct_and_uniform(row_count, size):
    indices = sample_repeatedly(sample_row_indices, row_count, size)
    assert indices.shape[1] == size
    assert (np.diff(np.sort(indices)) > 0).all()
    assert_allclose(
        np.bincount(indices.ravel()) / len(indices), [size / row_count] * row_count, atol=0.03
    )


def test_row_indices_do_not_alias_with_episode_length():
    # A fixed stride of 8 would sample a single phase of episodes of length 8.
    phases = sample_repeatedly(sample_row_indices, 2048, 256) % 8
    assert min(len(set(sample)) for sample in phases) == 8


@pytest.mark.parametrize(("row_count", "minibatch_count"), [(12, 4), (10, 4), (5, 5), (6, 1)])
def test_each_epoch_visits_each_row_once_with_uniform_minibatch_assignment(
    row_count, minibatch_count
):
    size = math.ceil(row_count / minibatch_count)
    indices = sample_repeatedly(sample_minibatch_indices, row_count, 2, minibatch_count)
    assert indices.shape[1:] == (2 * minibatch_count, size)
    epochs = np.sort(indices.reshape(-1, minibatch_count * size))
    assert_array_equal(epochs, np.broadcast_to(np.arange(minibatch_count * size), epochs.shape))
    first_minibatch_frequencies = np.bincount(indices[:, 0].ravel()) / len(indices)
    assert_allclose(first_minibatch_frequencies, 1 / minibatch_count, atol=0.03)


def test_minibatch_indices_differ_between_epochs():
    indices = sample_repeatedly(sample_minibatch_indices, 256, 2, 4)
    assert (indices[:, 0] == indices[:, 4]).mean() == pytest.approx(1 / 4, abs=0.01)
