"""Solvers for A x = b, where A is symmetric and known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pgjax.ops.loops import iterate_while_active
from pgjax.types import PyTree, Scalar

type Matvec = Callable[[PyTree], PyTree]
DIRECT_BATCH_SIZE = 32  # the products that `direct_solve` makes at once


class SolveInfo(NamedTuple):
    """Diagnostics of a linear solve.

    Attributes:
        residual: |b - A x| / |b|; 0 if b = 0.
        curvature: x^T A x / x^T x; 0 if x = 0.
    """

    residual: Array
    curvature: Array


class _IterationState(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    residual_product: Array  # r^T z, where z is the preconditioned residual
    remaining_iterations: Array  # once it is 0, `solution` and `residual` are final


def conjugate_gradient(
    matvec: Matvec,
    b: PyTree,
    iters: int = 10,
    tolerance: Scalar = 1e-6,
    preconditioner: Matvec | None = None,
) -> tuple[PyTree, SolveInfo]:
    """Solve A x = b by the conjugate gradient method, starting from x = 0.

    It stops early, with the last iterate, when |r| <= tolerance |b| or when a search direction has
    p^T A p <= 0. A non-finite input gives a non-finite residual.

    Args:
        matvec: v -> A v, for a symmetric A.
        b: an array, or a pytree of arrays.
        iters: the maximum number of iterations, each of which makes one product.
        tolerance: the relative residual at which to stop.
        preconditioner: a symmetric positive definite approximation of v -> A^-1 v.

    Returns:
        x, with the structure of `b`, and the diagnostics.
    """
    precondition = ravel_linear_system(preconditioner, b)[0] if preconditioner else lambda r: r

    def solve(matvec: Matvec, b: Array) -> tuple[Array, Array]:
        threshold = tolerance**2 * _inner_product(b, b)

        def iterate(state: _IterationState) -> _IterationState:
            x, r, p, rz, remaining_iterations = state
            ap = matvec(p)
            curvature = _inner_product(p, ap)
            is_active = remaining_iterations > 0
            step_size = jnp.where(curvature > 0, rz / curvature, 0)
            x = jnp.where(is_active, x + step_size * p, x)
            r = jnp.where(is_active, r - step_size * ap, r)
            z = precondition(r)
            next_rz = _inner_product(r, z)
            continues = is_active & (curvature > 0) & (_inner_product(r, r) > threshold)
            remaining_iterations = jnp.where(continues, remaining_iterations - 1, 0)
            return _IterationState(x, r, z + next_rz / rz * p, next_rz, remaining_iterations)

        iteration_count = jnp.where(_inner_product(b, b) > threshold, jnp.int32(iters), 0)
        z = precondition(b)
        initial = _IterationState(jnp.zeros_like(b), b, z, _inner_product(b, z), iteration_count)
        final = iterate_while_active(
            lambda state: state.remaining_iterations > 0, iterate, initial, iters
        )
        return final.solution, final.residual

    return _solve_scaled(solve, matvec, b)


def direct_solve(matvec: Matvec, b: PyTree) -> tuple[PyTree, SolveInfo]:
    """Compute x = pinv(A) b from the dense `[P, P]` matrix. A may be singular.

    Args:
        matvec: v -> A v, for a symmetric A.
        b: an array, or a pytree of arrays, with P elements in total.

    Returns:
        x, with the structure of `b`, and the diagnostics.
    """

    def solve(matvec: Matvec, b: Array) -> tuple[Array, Array]:
        dense = jax.lax.map(matvec, jnp.eye(b.size, dtype=b.dtype), batch_size=DIRECT_BATCH_SIZE)
        inverse = jnp.linalg.pinv(dense, rtol=10 * jnp.finfo(b.dtype).eps, hermitian=True)
        x = inverse @ b
        return x, b - matvec(x)

    return _solve_scaled(solve, matvec, b)


def compute_solve_info(matvec: Matvec, x: Array, b: Array) -> SolveInfo:
    """The diagnostics of `x` as a solution of A x = b, for vectors `[P]`."""
    scaled_x = x / compute_safe_scale(b)
    return _solve_scaled(lambda matvec, b: (scaled_x, b - matvec(scaled_x)), matvec, b)[1]


def compute_safe_scale(b: Array) -> Array:
    """max|b|, or 1 if b = 0. Divided by it, no square of b's large entries over- or underflows."""
    scale = jnp.abs(b).max()
    return jnp.where(scale == 0, 1, scale)


def ravel_linear_system(
    matvec: Matvec, b: PyTree
) -> tuple[Matvec, Array, Callable[[Array], PyTree]]:
    """The same system on float vectors `[P]`, and the function that restores `b`'s structure."""
    if isinstance(b, list) and all(isinstance(x, int | float) for x in b):
        b = jnp.asarray(b)
    flat_b, unravel = ravel_pytree(jax.tree.map(lambda x: x * 1.0, b))

    def flat_matvec(v: Array) -> Array:
        product = ravel_pytree(matvec(unravel(v)))[0]
        chex.assert_equal_shape([v, product])
        return product

    return flat_matvec, flat_b, unravel


def _solve_scaled(
    solve: Callable[[Matvec, Array], tuple[Array, Array]], matvec: Matvec, b: PyTree
) -> tuple[PyTree, SolveInfo]:
    """`solve` gives x and b - A x. It gets b scaled to max|b| = 1, so no square overflows."""
    matvec, b, unravel = ravel_linear_system(matvec, b)
    scale = compute_safe_scale(b)
    scaled_b = b / scale
    # At a GPU's default precision, `matvec`'s rounding errors would act as small eigenvalues.
    with jax.default_matmul_precision("highest"):
        x, r = solve(matvec, scaled_b)
    xx, xax = _inner_product(x, x), _inner_product(x, scaled_b - r)
    residual = jnp.linalg.norm(r) / jnp.maximum(jnp.linalg.norm(scaled_b), 1)
    return unravel(scale * x), SolveInfo(residual, xax / jnp.where(xx > 0, xx, 1))


def _inner_product(a: Array, b: Array) -> Array:
    return jnp.vdot(a, b, precision="highest")
