import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax import (
    Categorical,
    conjugate_gradient,
    direct_solve,
    fisher_vector_product,
    line_search,
    npg_step,
)

SOLVERS = [conjugate_gradient, direct_solve]
FISHER, GRADIENT = np.array([[4.0, 1], [1, 3]]), np.array([1.0, 2])


@functools.partial(jax.jit, static_argnames="solve")
def compute_step(matrix, gradient, solve=conjugate_gradient, max_kl=0.01, damping=0.0):
    return npg_step(gradient, lambda v: matrix @ v, max_kl=max_kl, damping=damping, solve=solve)


def get_skip_reasons(info):
    return [name for name, x in info._asdict().items() if name.startswith("skipped") and x]


@pytest.mark.parametrize("solve", SOLVERS)
def test_natural_gradient_matches_two_armed_bandit(solve):
    def compute_damped_step(damping):
        logits = jnp.log(jnp.array([0.9, 0.1]))
        fisher = fisher_vector_product(Categorical, logits)
        return npg_step([-0.09, 0.09], fisher, alpha=1, damping=damping, solve=solve)[0]

    steps = jax.jit(jax.vmap(compute_damped_step))(np.array([0, 0.1]))
    assert_allclose(steps, [[-0.5, 0.5], [-0.3214, 0.3214]], atol=1e-4)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("damping", [0.0, 2.0])
@pytest.mark.parametrize("scale", [1, 1e-6, 1e6, 1e-30, 1e30])
def test_normalised_step_and_diagnostics_are_invariant_to_gradient_scale(solve, damping, scale):
    x = np.linalg.solve(FISHER + damping * np.eye(2), GRADIENT)
    expected = x * np.sqrt(2 * 0.05 / (x @ GRADIENT))
    step, info = compute_step(FISHER, scale * GRADIENT, solve, 0.05, damping)
    assert_allclose(step, expected, rtol=1e-5)
    assert info.predicted_kl == pytest.approx(expected @ FISHER @ expected / 2, 1e-5)
    assert info.curvature == pytest.approx(x @ FISHER @ x / (x @ x), 1e-5)
    assert info.cg_residual < 1e-5
    assert get_skip_reasons(info) == []


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("diagonal", "gradient", "reason"),
    [
        ([1, 1], [0, 0], "skipped_zero_gradient"),
        ([1, -1], [0, 1], "skipped_curvature"),
        ([0, 0], [1, 1], "skipped_curvature"),
        ([1, 1], [np.nan, 1], "skipped_non_finite"),
        ([1, 1], [np.inf, 1], "skipped_non_finite"),
        ([np.nan, 1], [1, 1], "skipped_non_finite"),
    ],
)
def test_skipped_step_is_zero_and_reports_reason(solve, diagonal, gradient, reason):
    matrix, gradient = np.diag(np.array(diagonal, float)), np.array(gradient, float)
    step, info = compute_step(matrix, gradient, solve, 0.01, 0.0)
    assert_array_equal(step, 0)
    assert info.predicted_kl == 0
    assert get_skip_reasons(info) == [reason]


def test_step_has_pytree_structure_of_gradient():
    def fisher(v):
        return {"w": 2 * v["w"], "b": (4 * v["b"][0],)}

    gradient = {"w": np.array([[2, 4]]), "b": (8,)}
    step = jax.jit(lambda g: npg_step(g, fisher, alpha=0.5)[0])(gradient)
    assert_allclose(step["w"], [[0.5, 1]], rtol=1e-5)
    assert step["b"] == pytest.approx((1,))


def test_line_search_returns_first_fraction_with_gain_within_kl_limit():
    def run_line_search(gain_threshold, nan_threshold, max_kl):
        def evaluate_fraction(fraction):
            return gain_threshold - fraction, jnp.where(
                fraction < nan_threshold, fraction**2, jnp.nan
            )

        return line_search(evaluate_fraction, max_kl, shrink=0.5, tries=4)

    cases = {
        (2, 2, 1): 1,  # a KL equal to max_kl is accepted
        (2, 2, 0.3): 0.5,
        (0.5, 2, 1): 0.25,  # a gain of zero is rejected
        (2, 0.2, 1): 0.125,
        (2, 2, 0.01): 0,  # acceptance would need a fifth attempt
    }
    fractions, kls = jax.jit(jax.vmap(run_line_search))(*np.array(list(cases)).T)
    assert_array_equal(fractions, list(cases.values()))
    assert_array_equal(kls, fractions**2)
