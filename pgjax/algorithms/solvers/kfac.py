"""Kronecker-factored approximate curvature (Martens and Grosse, 2015; Grosse and Martens, 2016).

A layer's block of F is approximated by A (x) G, where A is the second moment of its inputs, and G
that of the scores' derivatives with respect to its outputs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from pgjax.algorithms.solvers.base import Solver, SolverResult, require_damping
from pgjax.algorithms.solvers.conjugate_gradient import ConjugateGradient
from pgjax.algorithms.solvers.fisher_operator import FisherOperator, FisherSpec
from pgjax.component import setting
from pgjax.errors import SettingError
from pgjax.networks.layers import (
    find_unsupported_part,
    from_layer_matrices,
    get_layer_shapes,
    record_layers,
    to_layer_matrices,
)
from pgjax.networks.policy import Policy
from pgjax.numerics.linear_solvers import Matvec
from pgjax.numerics.running_statistics import normalise_weights
from pgjax.types import Scalar

MAX_FACTOR_SIZE = 4097  # a width of 4,096 and the bias
_MIN_MEAN_EIGENVALUE = 1e-8  # a hidden layer's G is 0 while the output layer's weights are 0


class KroneckerFactors(NamedTuple):
    inputs: Array  # A, [fan in + 1, fan in + 1] with the bias
    outputs: Array  # G, [fan out, fan out]


class KFACState(NamedTuple):
    update_count: Array
    factors: dict[str, KroneckerFactors]  # running averages, by the layer's name


class KFAC(Solver, kind="kfac"):
    """Kronecker factors of each dense or convolutional layer, inverted directly as in ACKTR."""

    decay: float = setting(
        0.9, "weight of the old factors in their running average", least=0, most=0.999
    )

    def init(self, policy: Policy, params: Array) -> KFACState:
        factors = {
            name: KroneckerFactors(*(jnp.zeros((size, size), jnp.float32) for size in shape))
            for name, shape in get_layer_shapes(policy.model).items()
        }
        return KFACState(jnp.zeros((), jnp.int32), factors)

    def build_preconditioner(
        self, fisher: FisherOperator, state: KFACState
    ) -> tuple[Matvec, KFACState]:
        """The approximation of v -> (F + damping I)^-1 v, and the updated running averages."""
        model, update_count = fisher.policy.model, state.update_count + 1
        rate = jnp.maximum(1 - self.decay, 1 / update_count)  # the first updates get a plain mean
        with jax.default_matmul_precision("highest"):
            factors = jax.tree.map(
                lambda old, new: old + rate * (new - old), state.factors, _estimate_factors(fisher)
            )
        inverses = {name: _invert_factors(x, fisher.damping) for name, x in factors.items()}

        def multiply(vector: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                matrices = {
                    name: inverses[name].inputs @ matrix @ inverses[name].outputs
                    for name, matrix in to_layer_matrices(model, vector).items()
                }
            return from_layer_matrices(model, matrices)

        return multiply, KFACState(update_count, factors)

    def __call__(self, fisher: FisherOperator, gradient: Array, state: KFACState) -> SolverResult:
        multiply_by_inverse, state = self.build_preconditioner(fisher, state)
        x = multiply_by_inverse(gradient)
        return SolverResult(x, state, fisher.compute_solve_info(x, gradient))

    def check_system(self, spec: FisherSpec) -> None:
        require_damping(self, spec)
        if part := find_unsupported_part(spec.policy.model):
            raise SettingError("update.solver", f"{self.kind} cannot factor {part}; use cg")
        for name, shape in get_layer_shapes(spec.policy.model).items():
            if max(shape) > MAX_FACTOR_SIZE:
                sizes = f"{MAX_FACTOR_SIZE:,} rows, and layer {name} needs {max(shape):,}"
                raise SettingError(
                    "update.solver", f"{self.kind} takes factors of up to {sizes}; use cg"
                )

    def estimate_bytes(self, spec: FisherSpec) -> float:
        model = spec.policy.model
        factor_count = sum(a**2 + g**2 for a, g in get_layer_shapes(model).values())
        return 16 * factor_count + 12 * spec.step_count * spec.rank * (
            model.activation_count + spec.rank
        )


class PreconditionedCG(KFAC, ConjugateGradient, kind="kfac_cg"):
    """Conjugate gradient with `kfac` as its preconditioner, which converges in fewer products."""

    def __call__(self, fisher: FisherOperator, gradient: Array, state: KFACState) -> SolverResult:
        return ConjugateGradient.__call__(self, fisher, gradient, state)


def _estimate_factors(fisher: FisherOperator) -> dict[str, KroneckerFactors]:
    """A is a mean and G a sum over the positions at which a layer's weights are applied."""
    weights = normalise_weights(fisher.sample.weights[:, 0])
    records = record_layers(
        fisher.policy.model, fisher.params, fisher.sample.inputs, fisher.compute_output_roots()
    )
    return {
        name: KroneckerFactors(
            jnp.einsum("b,bti,btj->ij", weights / inputs.shape[1], inputs, inputs),
            jnp.einsum("rbti,rbtj->ij", cotangents, cotangents),
        )
        for name, (inputs, cotangents) in records.items()
    }


def _invert_factors(factors: KroneckerFactors, damping: Scalar) -> KroneckerFactors:
    """(A + pi sqrt(d) I)^-1 and (G + sqrt(d) / pi I)^-1; pi^2 is their mean eigenvalues' ratio."""
    input_mean, output_mean = (
        jnp.maximum(x.trace() / len(x), _MIN_MEAN_EIGENVALUE) for x in factors
    )
    pi = jnp.sqrt(input_mean / output_mean)

    def invert(factor: Array, shift: Array) -> Array:
        identity = jnp.eye(len(factor))
        return cho_solve(cho_factor(factor + shift * identity), identity)

    root = jnp.sqrt(damping)
    return KroneckerFactors(invert(factors.inputs, root * pi), invert(factors.outputs, root / pi))
