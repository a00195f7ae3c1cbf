"""The interface of a Fisher solver."""

from typing import NamedTuple

from jax import Array

from pgjax.algorithms.solvers.fisher_operator import FisherOperator, FisherSpec
from pgjax.component import Component
from pgjax.errors import SettingError
from pgjax.networks.policy import Policy
from pgjax.numerics.linear_solvers import SolveInfo
from pgjax.types import SolverState


class SolverResult(NamedTuple):
    """The result of a solver. A plain tuple in this order is also accepted.

    Attributes:
        solution: x, `[P]`.
        state: the solver's new state, with unchanged shapes and dtypes.
        info: as `fisher.compute_solve_info(x, gradient)` returns it. It sets the step size.
    """

    solution: Array
    state: SolverState
    info: SolveInfo


class Solver(Component):
    """A solver for the Fisher system. A subclass implements `__call__`."""

    def init(self, policy: Policy, params: Array) -> SolverState:
        """The solver's initial state, any pytree of arrays, for the policy parameters `[P]`."""
        return ()

    def __call__(
        self, fisher: FisherOperator, gradient: Array, state: SolverState
    ) -> tuple[Array, SolverState, SolveInfo]:
        """Solve (F + damping I) x = gradient, exactly or approximately.

        Args:
            fisher: `fisher(v)` is (F + damping I) v.
            gradient: `[P]`.
            state: the result of `init`, or of the previous update.

        Returns:
            x, the new state and the diagnostics, as in `SolverResult`.
        """
        raise NotImplementedError

    def check_system(self, spec: FisherSpec) -> None:
        """Raise `SettingError` if the solver cannot handle the system. It runs before compiling."""

    def estimate_bytes(self, spec: FisherSpec) -> float:
        """The solver's temporary memory for one run, beyond that of a few Fisher products."""
        return 0


def require_damping(solver: Solver, spec: FisherSpec) -> None:
    if spec.damping <= 0:
        raise SettingError("update.damping", f"must be above 0 with update.solver={solver.kind}")
