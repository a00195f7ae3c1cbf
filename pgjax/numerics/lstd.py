"""Least-squares temporal differences: the linear value function at TD learning's fixed point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.numerics.outliers import SPACED_STEPS
from pgjax.ops.products import multiply_by_vector
from pgjax.ops.recurrences import accumulate_discounted, correlate_traces

# With gamma = 1 and no termination in the batch, the system does not determine the bias.
_MIN_BIAS_COEFFICIENT = 1e-2


class LinearCorrection(NamedTuple):
    """What to add to a linear value function, and to its values on the batch."""

    weights: Array  # [F]
    bias: Array
    values: Array  # [T, N]
    next_values: Array  # [T, N]


def solve_lstd(
    features: Array,
    next_features: Array,
    errors: Array,
    terminated: Array,
    done: Array,
    gamma: float | Array,
    lam: float | Array,
    ridge: float | Array,
) -> LinearCorrection:
    """The correction to a linear value function that has these TD errors.

    LSTD(lambda) (Boyan, 2002): (sum z (phi - gamma phi')^T + ridge I) w = sum z error, where the
    eligibility trace z is the (gamma lam)-discounted sum of the episode's features phi so far. The
    bias has no ridge, so one solve fits any offset in the rewards. Features are `[T, N, F]`, and
    the other arrays `[T, N]`.
    """
    # Centring only improves the conditioning, so a copy of a few steps is enough for the mean.
    centre = jax.lax.optimization_barrier(features[SPACED_STEPS]).mean((0, 1))
    count, decay = errors.size, gamma * lam
    centred, next_centred = features - centre, next_features - centre
    discounts, is_start = jnp.where(terminated, 0, gamma), jnp.roll(done, 1, axis=0)

    # The system [A | b] has a row and a column for each feature, then for the bias, whose feature
    # is always 1. Its last two columns are a separate product, so that the large one is aligned.
    with_bias = jnp.concatenate([centred, jnp.ones_like(errors)[..., None]], axis=-1)
    differences = centred - discounts[..., None] * next_centred
    last_columns = jnp.stack([1 - discounts, errors], axis=-1)
    system = jnp.hstack(correlate_traces(with_bias, is_start, decay, differences, last_columns))
    system = system.at[:-1].add(ridge * jnp.eye(len(centre), len(centre) + 2))
    system = system.at[-1, -2].max(_MIN_BIAS_COEFFICIENT * count)
    solution = jnp.nan_to_num(jnp.linalg.solve(system[:, :-1], system[:, -1]), posinf=0, neginf=0)
    weights, bias = solution[:-1], solution[-1]
    changes, next_changes = (multiply_by_vector(x, weights) + bias for x in (centred, next_centred))

    # The system can be ill-conditioned. Scale the solution so that the norm of its change to the
    # lambda-weighted TD errors is at most twice their norm.
    terms = jnp.stack([changes - discounts * next_changes, errors], axis=1)
    sums = accumulate_discounted(terms, decay * ~done[:, None], reverse=True)
    change_norm, error_norm = jnp.sqrt(jnp.square(sums).sum((0, 2)))
    scale = jnp.where(change_norm > 2 * error_norm, 2 * error_norm / change_norm, 1)
    bias -= (centre * weights).sum()
    return LinearCorrection(*(scale * x for x in (weights, bias, changes, next_changes)))
