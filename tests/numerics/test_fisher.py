import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from pgjax import Gaussian, MultiCategorical, fisher_vector_product

STATE_COUNT = 40
rng = np.random.default_rng(0)
OBS, WEIGHTS = rng.normal(size=(STATE_COUNT, 3)), rng.random(STATE_COUNT)
PARAMS = {
    "hidden": rng.normal(size=(3, 4)),
    "log_std": np.array([-0.5, 0.3]),
    "output": rng.normal(size=(4, 6)),
}
FLAT_PARAMS = np.concatenate([x.ravel() for x in PARAMS.values()])


def compute_outputs(params, xp):
    return xp.tanh(OBS @ params["hidden"]) @ params["output"]


def categorical_policy(params):
    return MultiCategorical(compute_outputs(params, jnp).reshape(STATE_COUNT, 2, 3))


def gaussian_policy(params):
    return Gaussian(compute_outputs(params, jnp)[:, :2], params["log_std"])


def compute_reference_log_prob(policy, flat_params, actions):
    """log pi of `actions`, `[STATE_COUNT, 2]`, in float64 and independent of pgjax and JAX."""
    params = {"hidden": flat_params[:12].reshape(3, 4), "output": flat_params[14:].reshape(4, 6)}
    outputs = compute_outputs(params, np)
    if policy is gaussian_policy:
        return stats.norm.logpdf(actions, outputs[:, :2], np.exp(flat_params[12:14])).sum(-1)
    log_p = special.log_softmax(outputs.reshape(STATE_COUNT, 2, 3), -1)
    return np.take_along_axis(log_p, actions[..., None], -1).sum((1, 2))


def sum_score_outer_products(policy, actions, weights):
    perturbations = 1e-6 * np.eye(FLAT_PARAMS.size)
    upper, lower = (
        [compute_reference_log_prob(policy, FLAT_PARAMS + d, actions) for d in offsets]
        for offsets in (perturbations, -perturbations)
    )
    scores = np.subtract(upper, lower) / 2e-6
    return scores * weights @ scores.T


def generate_quadrature_actions(policy):
    """Pairs of actions and their weights, over which sums are exact expectations."""
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(3)  # exact up to degree 5
    for pair in map(list, itertools.product(range(3), repeat=2)):
        if policy is gaussian_policy:
            actions = compute_outputs(PARAMS, np)[:, :2] + np.exp(PARAMS["log_std"]) * nodes[pair]
            yield actions, node_weights[pair].prod() / (2 * np.pi)
        else:
            actions = np.tile(pair, (STATE_COUNT, 1))
            yield actions, np.exp(compute_reference_log_prob(policy, FLAT_PARAMS, actions))


def compute_dense_fisher(policy, params, weights=None, actions=None):
    @jax.jit
    def build_matrix(params):
        flat_params, unravel = ravel_pytree(params)
        product = fisher_vector_product(policy, params, weights, actions)
        return jax.vmap(lambda v: ravel_pytree(product(unravel(v)))[0])(jnp.eye(flat_params.size))

    return np.asarray(build_matrix(params))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("policy", [categorical_policy, gaussian_policy])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
def test_fisher_product_matches_float64_dense_matrix(policy, weights):
    normalised_weights = 1 / STATE_COUNT if weights is None else weights / weights.sum()
    expected = sum(
        sum_score_outer_products(policy, a, normalised_weights * p)
        for a, p in generate_quadrature_actions(policy)
    )
    assert compute_relative_error(compute_dense_fisher(policy, PARAMS, weights), expected) < 1e-4


@pytest.mark.parametrize("policy", [categorical_policy, gaussian_policy])
def test_empirical_fisher_is_mean_of_score_outer_products(policy):
    actions = np.random.default_rng(1).integers(3, size=(STATE_COUNT, 2))
    expected = sum_score_outer_products(policy, actions, WEIGHTS / WEIGHTS.sum())
    assert (
        compute_relative_error(compute_dense_fisher(policy, PARAMS, WEIGHTS, actions), expected)
        < 1e-4
    )


def test_gaussian_fisher_matches_closed_form():
    matrix = compute_dense_fisher(
        lambda params: Gaussian(params[:1], params[1:]), np.array([7, np.log(2)])
    )
    assert_allclose(matrix, np.diag([0.25, 2]), rtol=1e-6)


def test_weights_and_vectors_accept_python_lists():
    def policy(slope):
        return Gaussian(slope * jnp.array([[1.0], [3.0]]), jnp.zeros(1))

    @jax.jit
    def compute_product():
        return fisher_vector_product(policy, jnp.zeros(1), weights=[3, 1])([2])

    assert_allclose(compute_product(), [2 * (0.75 * 1 + 0.25 * 9)])


def test_all_zero_weights_give_zero_product():
    assert_array_equal(
        compute_dense_fisher(categorical_policy, PARAMS, np.zeros(STATE_COUNT, bool)), 0
    )


def test_weights_with_wrong_shape_raise():
    with pytest.raises(AssertionError, match="shape"):
        compute_dense_fisher(categorical_policy, PARAMS, WEIGHTS[:, None])


def test_all_matmuls_use_highest_precision():
    def compute_product(params):
        return fisher_vector_product(categorical_policy, params)(params)

    dots = re.findall(r"dot_general.*", jax.jit(compute_product).lower(PARAMS).as_text())
    assert dots
    assert all("[HIGHEST, HIGHEST]" in dot for dot in dots)
