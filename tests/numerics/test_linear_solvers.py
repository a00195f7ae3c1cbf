import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax import conjugate_gradient, direct_solve

A, B, X = np.array([[4.0, 1], [1, 3]]), np.array([1.0, 2]), np.array([1, 7]) / 11


@jax.jit
def solve_by_cg(matrix, b, iters=100):
    return conjugate_gradient(lambda v: matrix @ v, b, iters)


@jax.jit
def solve_directly(matrix, b):
    return direct_solve(lambda v: matrix @ v, b)


def make_random_system(seed, eigenvalues):
    """A symmetric matrix, and a right-hand side within its range."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(len(eigenvalues),) * 2))[0]
    matrix = basis * eigenvalues @ basis.T
    return matrix, matrix @ rng.normal(size=len(matrix))


@pytest.mark.parametrize("iters", [2, 3, 1000])
def test_cg_converges_in_two_iterations_in_two_dimensions(iters):
    x, info = solve_by_cg(A, B, iters)
    assert_allclose(x, X, rtol=1e-5)
    assert info.residual < 1e-6


@pytest.mark.parametrize("iters", [1, 3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_truncated_cg_matches_jax_and_reports_true_residual(seed, iters):
    matrix, b = make_random_system(seed, np.geomspace(1, 100, 12))
    x, info = jax.device_get(solve_by_cg(matrix, b, iters))
    assert_allclose(x, solve_by_jax_cg(matrix, b, iters), atol=1e-4)
    assert info.residual == pytest.approx(np.linalg.norm(b - matrix @ x) / np.linalg.norm(b), 1e-3)
    assert info.curvature == pytest.approx(x @ matrix @ x / (x @ x), 1e-5)


@jax.jit
def solve_by_jax_cg(matrix, b, iters):
    return jax.scipy.sparse.linalg.cg(matrix, b, maxiter=iters, tol=0)[0]


@pytest.mark.parametrize("solve", [solve_by_cg, solve_directly])
@pytest.mark.parametrize("rank", [12, 5])
@pytest.mark.parametrize("seed", range(5))
def test_solution_has_minimum_norm_for_singular_matrix(solve, rank, seed):
    matrix, b = make_random_system(seed, np.geomspace(100, 1, 12) * (np.arange(12) < rank))
    assert_allclose(solve(matrix, b)[0], np.linalg.pinv(matrix, 1e-10) @ b, atol=1e-3)


@pytest.mark.parametrize("solve", [solve_by_cg, solve_directly])
@pytest.mark.parametrize(("a", "b"), [(1, 1e-30), (1, 1e30), (1e-12, 1), (1e12, 1)])
def test_solution_is_scale_invariant(solve, a, b):
    assert_allclose(solve(a * A, b * B)[0], X * b / a, rtol=1e-5)


@pytest.mark.parametrize("solve", [solve_by_cg, solve_directly])
def test_matvec_is_traced_at_highest_precision(solve):
    dots = re.findall(r"dot_general.*", solve.lower(A, B).as_text())
    assert dots and all("[HIGHEST, HIGHEST]" in dot for dot in dots)


@pytest.mark.parametrize("solve", [solve_by_cg, solve_directly])
def test_zero_right_hand_side_gives_zeros(solve):
    x, info = solve(A, 0 * B)
    assert_array_equal([*x, *info], 0)


@pytest.mark.parametrize("solve", [solve_by_cg, solve_directly])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_input_gives_non_finite_residual(solve, value):
    assert not np.isfinite(solve(A, np.array([1, value]))[1].residual)
    assert not np.isfinite(solve(np.diag([1, value]), B)[1].residual)


def test_cg_returns_last_iterate_on_negative_curvature():
    # The first direction has positive curvature, and the second does not.
    x, info = solve_by_cg(np.diag([1.0, -1]), np.array([2.0, 1]))
    assert_allclose(x, [10 / 3, 5 / 3], rtol=1e-6)
    assert info.residual == pytest.approx(4 / 3)


def test_cg_forward_mode_jacobian_is_matrix_inverse():
    inverse = jax.jit(jax.jacfwd(lambda b: conjugate_gradient(lambda v: A @ v, b)[0]))(B)
    assert_allclose(inverse, np.linalg.inv(A), rtol=1e-4)


def test_fixed_iteration_count_preserves_converged_solutions(platform):
    matrices = np.stack([A, np.eye(2), -A, A, np.diag([1.0, -1])])
    b = np.stack([B, B, B, 0 * B, B[::-1]])
    x, info = jax.jit(jax.vmap(lambda matrix, b: conjugate_gradient(lambda v: matrix @ v, b)))(
        matrices, b
    )
    assert_allclose(x, [X, B, [0, 0], [0, 0], [10 / 3, 5 / 3]], rtol=1e-5)
    assert_allclose(info.residual, [0, 0, 1, 0, 4 / 3], atol=1e-5)


def test_vmapped_systems_terminate_independently():
    matrices, b = np.stack([A, np.eye(2), -A, A]), np.stack([B, B, B, 0 * B])
    assert_allclose(jax.vmap(solve_by_cg)(matrices, b)[0], [X, B, [0, 0], [0, 0]], rtol=1e-5)


@pytest.mark.parametrize("solve", [conjugate_gradient, direct_solve])
def test_solvers_accept_lists_integers_and_pytrees(solve):
    def tree_matvec(v):
        return {"a": 4 * v["a"] + v["b"][0, 0], "b": v["a"] + 3 * v["b"]}

    @jax.jit
    def solve_both_systems(tree):
        return solve(lambda v: jnp.asarray(A) @ v, [1, 2])[0], solve(tree_matvec, tree)[0]

    flat_solution, tree = solve_both_systems({"a": 1, "b": np.array([[2]])})
    assert_allclose(flat_solution, X, rtol=1e-5)
    assert_allclose([tree["a"], tree["b"][0, 0]], X, rtol=1e-5)


def test_matvec_with_wrong_output_shape_raises():
    with pytest.raises(AssertionError, match="shape"):
        jax.eval_shape(lambda b: conjugate_gradient(jnp.sum, b), B)
