"""The natural-gradient step, and TRPO's backtracking line search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.numerics.linear_solvers import (
    Matvec,
    SolveInfo,
    compute_safe_scale,
    conjugate_gradient,
    ravel_linear_system,
)
from pgjax.types import Params, Scalar


class StepInfo(NamedTuple):
    """Diagnostics of `npg_step`. At most one `skipped_` flag is true, and then the step is zero.

    Attributes:
        cg_residual: |g - (F + damping I) x| / |g|.
        curvature: x^T F x / x^T x.
        predicted_kl: step^T F step / 2.
        skipped_non_finite: g, F or x has a NaN or an infinity.
        skipped_zero_gradient: g is 0.
        skipped_curvature: F + damping I is not positive along x.
    """

    cg_residual: Array
    curvature: Array
    predicted_kl: Array
    skipped_non_finite: Array
    skipped_zero_gradient: Array
    skipped_curvature: Array


def npg_step(
    gradient: Params,
    fisher: Matvec,
    *,
    max_kl: Scalar = 0.01,
    damping: Scalar = 0.0,
    alpha: Scalar | None = None,
    solve: Callable[[Matvec, Array], tuple[Array, SolveInfo]] = conjugate_gradient,
) -> tuple[Params, StepInfo]:
    """Compute the natural-gradient step alpha x, where (F + damping I) x = gradient.

    Args:
        gradient: of the objective to maximise; any pytree.
        fisher: v -> F v, as `fisher_vector_product` returns.
        max_kl: sets the step size alpha = sqrt(2 max_kl / x^T (F + damping I) x), which makes the
            step independent of the gradient's norm.
        damping: added to the diagonal of F.
        alpha: a fixed step size (Kakade, 2001), which replaces that of `max_kl`.
        solve: the linear solver, such as `conjugate_gradient` or `direct_solve`.

    Returns:
        The step to add to the parameters, with the structure of `gradient`, and the diagnostics.
    """
    matvec, g, unravel = ravel_linear_system(fisher, gradient)
    x, info = solve(lambda v: matvec(v) + damping * v, g)
    step, step_info = scale_step(x, info, g, damping, max_kl=max_kl, alpha=alpha)
    return unravel(step), step_info


def scale_step(
    x: Array,
    info: SolveInfo,
    gradient: Array,
    damping: Scalar,
    *,
    max_kl: Scalar = 0.01,
    alpha: Scalar | None = None,
) -> tuple[Array, StepInfo]:
    """The step of `npg_step`, from a solver's solution `x`, `[P]`, and its diagnostics."""
    scale, is_zero = compute_safe_scale(gradient), jnp.abs(gradient).max() == 0
    x = x / scale
    xx = jnp.sum(x**2)
    step_size = jnp.sqrt(2 * max_kl / (info.curvature * xx)) if alpha is None else alpha * scale

    is_finite = jnp.isfinite(info.residual + info.curvature + xx)
    is_taken = is_finite & (info.curvature > 0) & jnp.isfinite(step_size)
    curvature = jnp.where(xx > 0, info.curvature - damping, 0)
    return jnp.where(is_taken, step_size * x, 0), StepInfo(
        cg_residual=info.residual,
        curvature=curvature,
        predicted_kl=jnp.where(is_taken, 0.5 * step_size**2 * xx * curvature, 0),
        skipped_non_finite=~is_finite,
        skipped_zero_gradient=is_finite & is_zero,
        skipped_curvature=is_finite & ~is_zero & ~is_taken,
    )


class _SearchState(NamedTuple):
    fraction: Array
    kl: Array
    is_accepted: Array
    remaining_attempts: Array


def line_search(
    judge: Callable[[Array], tuple[Array, Array]], max_kl: Scalar, shrink: Scalar, tries: int
) -> tuple[Array, Array]:
    """Find the first step fraction in 1, shrink, shrink^2, ... with gain > 0 and KL <= max_kl.

    Args:
        judge: maps a fraction of the step to two scalars: the surrogate's gain, and the KL.
        max_kl: the largest KL to accept.
        shrink: the backtracking ratio.
        tries: the maximum number of fractions to evaluate.

    Returns:
        The fraction and its KL. Both are 0 if no fraction is accepted.
    """

    def try_fraction(state: _SearchState) -> _SearchState:
        gain, kl = judge(state.fraction)
        is_accepted = (gain > 0) & (kl <= max_kl)  # false for NaN
        fraction = jnp.where(is_accepted, state.fraction, state.fraction * shrink)
        return _SearchState(fraction, kl, is_accepted, state.remaining_attempts - 1)

    final = jax.lax.while_loop(
        lambda state: ~state.is_accepted & (state.remaining_attempts > 0),
        try_fraction,
        _SearchState(jnp.ones(()), jnp.zeros(()), jnp.array(False), jnp.int32(tries)),
    )
    return jnp.where(final.is_accepted, final.fraction, 0), jnp.where(
        final.is_accepted, final.kl, 0
    )
