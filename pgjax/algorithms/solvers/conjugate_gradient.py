"""The solver `cg`."""

from jax import Array

from pgjax.algorithms.solvers.base import Solver, SolverResult
from pgjax.algorithms.solvers.fisher_operator import FisherOperator
from pgjax.numerics.linear_solvers import Matvec, conjugate_gradient
from pgjax.types import SolverState


class ConjugateGradient(Solver, kind="cg"):
    """Conjugate gradient, with at most `update.cg_iters` Fisher-vector products."""

    def build_preconditioner(
        self, fisher: FisherOperator, state: SolverState
    ) -> tuple[Matvec | None, SolverState]:
        """A positive definite approximation of v -> (F + damping I)^-1 v, and the new state."""
        return None, state

    def __call__(self, fisher: FisherOperator, gradient: Array, state: SolverState) -> SolverResult:
        preconditioner, state = self.build_preconditioner(fisher, state)
        x, info = conjugate_gradient(
            fisher, gradient, fisher.cg_iters, fisher.cg_tolerance, preconditioner
        )
        return SolverResult(x, state, info)
