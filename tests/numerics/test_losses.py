import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax import clipped_loss, reinforce_loss

LOSSES = [reinforce_loss, functools.partial(clipped_loss, clip=0.2)]
compute_clipped_gradient = jax.jit(jax.grad(clipped_loss))


def test_losses_accept_python_lists():
    assert reinforce_loss([-1, -2], [3, 1]) == 2.5
    assert reinforce_loss([-1, -2], [3, 1], [0, 2]) == 2
    assert clipped_loss([0, 0], [3, 1], 0.2, [0, 2]) == -1


def test_reinforce_gradient_matches_two_armed_bandit():
    def compute_loss(logits):  # each arm appears once, weighted by its probability
        return reinforce_loss(jax.nn.log_softmax(logits), [0, 1], [1.8, 0.2])

    assert_allclose(-jax.jit(jax.grad(compute_loss))(np.log([0.9, 0.1])), [-0.09, 0.09], rtol=1e-5)


@pytest.mark.parametrize("clip", [0.1, 0.5, 1.5])
def test_clipped_loss_matches_ppo_formula(clip):
    log_ratios, advantages, weights = np.random.default_rng(0).normal(size=(3, 20, 5))
    ratios = np.exp(log_ratios)
    terms = np.minimum(ratios * advantages, np.clip(ratios, 1 - clip, 1 + clip) * advantages)
    loss = jax.jit(clipped_loss)(log_ratios, advantages, clip, weights**2)
    assert loss == pytest.approx(-np.mean(weights**2 * terms), rel=1e-5)


def test_clipping_zeroes_gradient_only_where_objective_would_improve():
    ratios, advantages = np.array([0.5, 1, 1.5] * 2), np.repeat([1.0, -1.0], 3)
    gradient = compute_clipped_gradient(np.log(ratios), advantages, 0.2)
    assert_allclose(-6 * gradient, [0.5, 1, 0, 0, -1, -1.5], rtol=1e-6)


def test_clipped_ratio_does_not_overflow():
    assert_array_equal(compute_clipped_gradient(np.full(6, 100.0), np.arange(6.0), 0.2), 0)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradient_with_respect_to_advantages_is_zero(loss):
    assert_array_equal(jax.jit(jax.grad(loss, 1))(np.full(3, -0.1), np.ones(3)), 0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("mismatched_index", range(3))
def test_losses_reject_mismatched_shapes(loss, mismatched_index):
    terms, advantages, weights = (np.ones((3, 1) if i == mismatched_index else 3) for i in range(3))
    with pytest.raises(AssertionError, match="shape"):
        jax.eval_shape(loss, terms, advantages, weights=weights)
