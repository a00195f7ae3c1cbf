"""The damped Fisher matrix of one update, as a solver receives it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Batch
from pgjax.networks.policy import Policy
from pgjax.numerics.distributions import Distribution
from pgjax.numerics.fisher import fisher_vector_product
from pgjax.numerics.linear_solvers import SolveInfo, compute_solve_info
from pgjax.numerics.running_statistics import normalise_weights
from pgjax.types import Scalar

_JITTER = 1e-6  # a softmax's Fisher matrix is singular, and Cholesky needs a positive definite one


class FisherSpec(NamedTuple):
    """What is known of an update's Fisher system before compiling.

    Attributes:
        policy: whose parameters the system is over.
        step_count: the number of steps in the Fisher sample, with any padding.
        rank: the number of rank-one terms of F for each step.
        damping: the setting `update.damping`.
    """

    policy: Policy
    step_count: int
    rank: int
    damping: float


class FisherOperator:
    """The linear map v -> (F + damping I) v, where F = mean_s J^T M J on a sample of the batch.

    Attributes:
        policy: gives the action distributions.
        params: the policy's parameters `[P]`.
        sample: the rows of the batch that F averages over.
        damping: added to the diagonal of F.
        cg_iters: the setting `update.cg_iters`, for subclasses of `ConjugateGradient`.
        cg_tolerance: the setting `update.cg_tolerance`, likewise.
    """

    def __init__(
        self,
        policy: Policy,
        params: Array,
        sample: Batch,
        damping: Scalar,
        *,
        is_empirical: bool = False,
        cg_iters: int = 10,
        cg_tolerance: Scalar = 1e-6,
    ) -> None:
        self.policy, self.params, self.sample, self.damping = policy, params, sample, damping
        self.cg_iters, self.cg_tolerance = cg_iters, cg_tolerance
        self._actions = sample.actions if is_empirical else None
        self._multiply = fisher_vector_product(
            lambda params: policy(params, sample.inputs), params, sample.weights, self._actions
        )

    def __call__(self, vector: Array) -> Array:
        """(F + damping I) vector, `[P]`."""
        return self._multiply(vector) + self.damping * vector

    def compute_solve_info(self, x: Array, b: Array) -> SolveInfo:
        """The diagnostics of `x` as a solution of (F + damping I) x = b. It makes one product."""
        return compute_solve_info(self, x, b)

    def compute_output_roots(self) -> Array:
        """Factor the Fisher matrix over the policy's K outputs, with each step's weight included.

        Returns:
            Vectors u, `[rank, R, L, K]`, with F = sum J^T u u^T J, where J is the Jacobian of
                `policy.compute_outputs`. The rank is K, or 1 for the empirical Fisher.
        """
        outputs = self.policy.compute_outputs(self.params, self.sample.inputs)
        weights, actions = normalise_weights(self.sample.weights), self._actions

        def make_distribution(outputs: Array) -> Distribution:
            return self.policy.make_distribution(outputs, self.sample.inputs.action_mask)

        if actions is not None:
            roots = jax.grad(lambda x: make_distribution(x).log_prob(actions).sum())(outputs)[None]
        else:
            # Steps are independent, so one product gives the same column of every step's M.
            multiply = fisher_vector_product(make_distribution, outputs)
            identity = jnp.eye(outputs.shape[-1])
            columns = jax.vmap(lambda x: multiply(jnp.broadcast_to(x, outputs.shape)), out_axes=-1)
            blocks = weights.size * columns(identity)
            lower = jnp.linalg.cholesky(blocks + _JITTER * identity * (1 + 10 * blocks))
            roots = jnp.moveaxis(lower, -1, 0)
        return jnp.sqrt(weights)[..., None] * roots
