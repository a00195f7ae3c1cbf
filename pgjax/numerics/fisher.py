"""The Fisher-vector product. The Fisher information matrix itself is never built."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pgjax.numerics.distributions import Distribution, Gaussian
from pgjax.numerics.running_statistics import normalise_weights
from pgjax.types import Params, PyTree


def fisher_vector_product(
    policy: Callable[[Params], Distribution],
    params: Params,
    weights: ArrayLike | None = None,
    actions: ArrayLike | None = None,
) -> Callable[[Params], Params]:
    """Build the product with F = mean_s E_a[score score^T], where score = grad log pi(a|s).

    F = mean_s J^T M J, where J is the Jacobian of the distribution's parameters and M their
    Fisher matrix in closed form. The policy is linearised once, here, for all products.

    Args:
        policy: maps `params` to distributions with batch shape `[...]`.
        params: any pytree.
        weights: `[...]`, each state's weight in the mean. Equal by default.
        actions: if given, these actions' scores replace the expectation: the empirical Fisher.

    Returns:
        The function v -> F v, where v and F v have the structure of `params`.
    """

    def compute_outputs(params: Params) -> PyTree:
        distribution = policy(params)
        if actions is not None:
            return distribution.log_prob(actions)
        if isinstance(distribution, Gaussian):  # a shared log sigma counts once for each state
            return type(distribution)(*jnp.broadcast_arrays(*distribution))
        return distribution

    # An accelerator's default float32 product has about three digits, which is too few for CG.
    with jax.default_matmul_precision("highest"):
        outputs, jvp_fn = jax.linearize(compute_outputs, params)
    vjp_fn = jax.linear_transpose(jvp_fn, params)
    per_state = jax.eval_shape(type(outputs).entropy, outputs) if actions is None else outputs
    state_weights = (
        jnp.ones_like(per_state) if weights is None else jnp.asarray(weights, per_state.dtype)
    )
    chex.assert_equal_shape([state_weights, per_state])
    state_weights = normalise_weights(state_weights)

    def multiply(vector: Params) -> Params:
        vector = jax.tree.map(lambda p, v: jnp.asarray(v, jnp.result_type(p)), params, vector)
        tangent = jvp_fn(vector)
        if actions is None:
            return vjp_fn(outputs.apply_fisher(tangent, state_weights))[0]
        return vjp_fn(state_weights * tangent)[0]

    return multiply
