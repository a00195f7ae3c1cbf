"""The exact solvers: `direct` in parameter space, and `woodbury` in sample space."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from pgjax.algorithms.solvers.base import Solver, SolverResult, require_damping
from pgjax.algorithms.solvers.fisher_operator import FisherOperator, FisherSpec
from pgjax.errors import SettingError
from pgjax.networks.model import NetworkInputs
from pgjax.numerics.linear_solvers import DIRECT_BATCH_SIZE, direct_solve
from pgjax.types import SolverState

MAX_MATRIX_SIZE = 8192


class DirectSolver(Solver, kind="direct"):
    """The pseudo-inverse of the dense matrix, for up to 8,192 parameters."""

    def __call__(self, fisher: FisherOperator, gradient: Array, state: SolverState) -> SolverResult:
        x, info = direct_solve(fisher, gradient)
        return SolverResult(x, state, info)

    def check_system(self, spec: FisherSpec) -> None:
        if (count := spec.policy.model.parameter_count) > MAX_MATRIX_SIZE:
            sizes = f"{MAX_MATRIX_SIZE:,} parameters, and this policy has {count:,}"
            raise SettingError("update.solver", f"{self.kind} takes up to {sizes}; use cg")

    def estimate_bytes(self, spec: FisherSpec) -> float:
        model = spec.policy.model
        activation_count = DIRECT_BATCH_SIZE * spec.step_count * model.activation_count
        return 16 * (model.parameter_count**2 + activation_count)


class Woodbury(Solver, kind="woodbury"):
    """The exact solution in sample space, for a Fisher sample smaller than the network.

    With F = U^T U for U of shape `[m, P]`, and the damping d,
    (F + d I)^-1 g = (g - U^T (U U^T + d I)^-1 U g) / d, which factors only an `[m, m]` matrix.
    """

    def __call__(self, fisher: FisherOperator, gradient: Array, state: SolverState) -> SolverResult:
        with jax.default_matmul_precision("highest"):
            scores = _compute_scores(fisher)
            factor = cho_factor(scores @ scores.T + fisher.damping * jnp.eye(len(scores)))

            def solve(b: Array) -> Array:
                return (b - cho_solve(factor, scores @ b) @ scores) / fisher.damping

            # The subtraction loses digits if d is small. One step of refinement restores them.
            x = solve(gradient)
            x += solve(gradient - fisher(x))
        return SolverResult(x, state, fisher.compute_solve_info(x, gradient))

    def check_system(self, spec: FisherSpec) -> None:
        require_damping(self, spec)
        if spec.step_count * spec.rank > MAX_MATRIX_SIZE:
            raise SettingError(
                "update.solver",
                f"{self.kind} takes up to {MAX_MATRIX_SIZE:,} scores, and the Fisher sample has "
                f"{spec.step_count:,} steps x {spec.rank:,}; lower update.fisher_fraction, set "
                "update.fisher=sampled for one score per step, or use cg",
            )

    def estimate_bytes(self, spec: FisherSpec) -> float:
        model, score_count = spec.policy.model, spec.step_count * spec.rank
        # Each score of a recurrent policy is propagated back through its whole sequence.
        length = spec.step_count if model.network.memory_size else 1
        return 12 * score_count * (score_count + model.parameter_count) + (
            4 * score_count * length * model.activation_count
        )


def _compute_scores(fisher: FisherOperator) -> Array:
    """U, `[R * rank * L, P]`, with F = U^T U."""

    def differentiate_row(inputs: NetworkInputs, roots: Array) -> Array:
        inputs = jax.tree.map(lambda x: x[None], inputs)

        def project_outputs(params: Array) -> Array:
            return (roots * fisher.policy.compute_outputs(params, inputs)).sum(-1)

        return jax.jacrev(project_outputs)(fisher.params)

    scores = jax.vmap(differentiate_row, (0, 1))(
        fisher.sample.inputs, fisher.compute_output_roots()
    )
    return scores.reshape(-1, fisher.params.size)
