"""Update rules that step along the natural gradient: NPG and TRPO. They differ in step size."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Batch, count_sampled_rows
from pgjax.algorithms.solvers.base import Solver
from pgjax.algorithms.solvers.conjugate_gradient import ConjugateGradient
from pgjax.algorithms.solvers.fisher_operator import FisherOperator, FisherSpec
from pgjax.algorithms.update_rule import PolicyGradient, UpdateResult
from pgjax.component import setting
from pgjax.networks.policy import Policy
from pgjax.numerics.natural_gradient import line_search, scale_step
from pgjax.types import Metrics, PRNGKey, Scalar, SolverState, UpdateState

_WITH_CG = ("solver", ConjugateGradient)
_MAX_DAMPING_CHANGE = 1.5  # the factor of one update
_MAX_DAMPING_SCALE = 100.0  # the factor of all updates


class NaturalGradientState(NamedTuple):
    """The state of a natural-gradient rule.

    Attributes:
        gradient: what the rule's `init` or `compute_gradient` last returned.
        solver: the solver's state.
        damping_scale: with `adaptive_damping`, the factor that multiplies the setting `damping`.
    """

    gradient: UpdateState
    solver: SolverState
    damping_scale: Array | None


class NaturalGradient(PolicyGradient):
    """The base of the rules that step along x, where (F + damping I) x = gradient.

    A subclass may replace the gradient in `compute_gradient`, with any state from `init`.
    """

    damping: float = setting(0.3, "added to the Fisher matrix's diagonal", least=0)
    adaptive_damping: bool = setting(
        False, "adapt the damping, within a factor of 100, to hold the KL ratio at kl_ratio"
    )
    kl_ratio: float = setting(
        1.2,
        "target for the actual KL on the batch over the KL that the Fisher sample predicts",
        above=1,
        only_if=("adaptive_damping", True),
    )
    fisher: Literal["exact", "sampled"] = setting(
        "exact", "the expectation over actions, or the empirical Fisher of the sampled actions"
    )
    fisher_fraction: float = setting(
        0.125, "fraction of the batch in the Fisher matrix", above=0, most=1, static=True
    )
    solver: Solver = setting(ConjugateGradient())
    cg_iters: int = setting(
        10, "maximum number of CG iterations", least=1, most=10_000, static=False, only_if=_WITH_CG
    )
    cg_tolerance: float = setting(
        1e-3, "relative residual at which CG stops early", least=1e-7, most=0.9, only_if=_WITH_CG
    )

    def create_state(self, policy: Policy, params: Array) -> NaturalGradientState:
        damping_scale = jnp.ones((), jnp.float32) if self.adaptive_damping else None
        solver_state = self.solver.init(policy, params)
        return NaturalGradientState(self.init(params), solver_state, damping_scale)

    def get_fisher_spec(self, policy: Policy, row_count: int, row_length: int) -> FisherSpec:
        """The Fisher system for a batch of `row_count` sequences of `row_length` steps."""
        step_count = count_sampled_rows(row_count, self.fisher_fraction) * row_length
        rank = policy.model.output_size + policy.model.head_size if self.fisher == "exact" else 1
        return FisherSpec(policy, step_count, rank, self.damping)

    def compute_gradient(
        self, key: PRNGKey, policy: Policy, params: Array, state: UpdateState, batch: Batch
    ) -> tuple[Array, UpdateState]:
        """Compute the gradient of the objective to maximise; by default that of `-loss`.

        Args:
            key: a random key for this method alone.
            policy: gives the action distributions.
            params: the policy's parameters `[P]`.
            state: the result of `init`, or of this method in the previous update.
            batch: the experience.

        Returns:
            The gradient `[P]`, and the new state.
        """
        return -jax.grad(self.loss)(params, policy, batch), state

    def compute_step(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: NaturalGradientState,
        batch: Batch,
        **step_size: Scalar,
    ) -> tuple[Array, NaturalGradientState, Metrics]:
        """Compute the natural-gradient step.

        Args:
            key: chooses the rows of the Fisher matrix.
            policy: gives the action distributions.
            params: the policy's parameters `[P]`.
            state: from `create_state`, or the previous update.
            batch: the experience.
            **step_size: `max_kl` or `alpha`, as in `npg_step`.

        Returns:
            The step `[P]` to add to `params`, the new state, and the diagnostics.
        """
        gradient, gradient_state = self.compute_gradient(
            jax.random.fold_in(key, 1), policy, params, state.gradient, batch
        )
        damping_scale = state.damping_scale
        damping = self.damping if damping_scale is None else self.damping * damping_scale
        fisher = FisherOperator(
            policy,
            params,
            batch.sample(key, self.fisher_fraction),
            damping,
            is_empirical=self.fisher == "sampled",
            cg_iters=self.cg_iters,
            cg_tolerance=self.cg_tolerance,
        )
        x, solver_state, solve_info = self.solver(fisher, gradient, state.solver)
        step, info = scale_step(x, solve_info, gradient, damping, **step_size)
        metrics = {"gradient_norm": jnp.linalg.norm(gradient), **info._asdict()}
        if damping_scale is not None:
            kl = batch.mean(policy(params, batch.inputs).kl(policy(params + step, batch.inputs)))
            damping_scale = _adapt_damping(damping_scale, kl, self.kl_ratio * info.predicted_kl)
            metrics["damping"] = jnp.asarray(damping)
        return step, NaturalGradientState(gradient_state, solver_state, damping_scale), metrics


class FixedNPG(NaturalGradient, kind="npg_fixed"):
    """Kakade's step: a fixed step size times the natural gradient."""

    alpha: float = setting(0.3, "step size that multiplies the natural gradient", above=0)

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> UpdateResult:
        alpha = self.alpha * self.decay(progress)
        step, state, metrics = self.compute_step(key, policy, params, state, batch, alpha=alpha)
        return UpdateResult(params + step, state, metrics)


class NPG(NaturalGradient, kind="npg"):
    """The natural gradient, scaled so that the quadratic model of the KL meets a limit."""

    max_kl: float = setting(0.01, "limit on the mean KL(old, new) of one update", above=0)

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> UpdateResult:
        max_kl = self.max_kl * self.decay(progress)
        step, state, metrics = self.compute_step(key, policy, params, state, batch, max_kl=max_kl)
        return UpdateResult(params + step, state, metrics)


class TRPO(NPG, kind="trpo"):
    """NPG's step, shortened until the surrogate improves and the actual KL is within the limit."""

    backtracks: int = setting(
        10, "maximum number of step sizes in the line search", least=1, most=1000, static=False
    )
    shrink: float = setting(0.8, "backtracking ratio of the line search", above=0, most=1)

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> UpdateResult:
        max_kl = self.max_kl * self.decay(progress)
        step, state, metrics = self.compute_step(key, policy, params, state, batch, max_kl=max_kl)
        old = policy(params, batch.inputs)
        old_log_probs, old_entropy = old.log_prob(batch.actions), old.entropy()

        def evaluate_step(fraction: Array) -> tuple[Array, Array]:
            new = policy(params + fraction * step, batch.inputs)
            gain = jnp.expm1(new.log_prob(batch.actions) - old_log_probs) * batch.advantages
            bonus = self.entropy_bonus * (new.entropy() - old_entropy)
            return batch.mean(gain + bonus), batch.mean(old.kl(new))

        fraction, kl = line_search(evaluate_step, max_kl, self.shrink, self.backtracks)
        metrics |= {
            "kl": kl,
            "predicted_kl": metrics["predicted_kl"] * fraction**2,
            "step_fraction": fraction,
            "skipped_line_search": (fraction == 0) & step.any(),
        }
        params = jnp.where(fraction > 0, params + fraction * step, params)
        return UpdateResult(params, state, metrics)


def _adapt_damping(scale: Array, kl: Array, target_kl: Array) -> Array:
    """Levenberg-Marquardt: a KL above its target shows that F misses curvature along the step."""
    ratio = jnp.where(target_kl > 0, jnp.nan_to_num(kl / target_kl, nan=jnp.inf), 1)
    scale *= jnp.clip(ratio, 1 / _MAX_DAMPING_CHANGE, _MAX_DAMPING_CHANGE)
    return jnp.clip(scale, 1 / _MAX_DAMPING_SCALE, _MAX_DAMPING_SCALE)
