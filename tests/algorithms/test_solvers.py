"""Each solver against the dense Fisher matrix, which is the Hessian of the KL divergence."""

import functools
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import TINY, assert_equal_run_directories

import pgjax
from pgjax import CNN, GRU, KFAC, MLP, Batch, FisherOperator, NetworkInputs, Policy
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.networks.encoder import Encoder
from pgjax.networks.heads import CategoricalHead, ContinuousHead

DAMPING = 0.05
CATEGORICAL = CategoricalHead(ActionSpec.from_space(SimpleNamespace(n=3)))
BOX = ActionSpec.from_space(SimpleNamespace(low=-1, high=1, shape=(2,)))
GAUSSIAN = ContinuousHead(BOX, pgjax.GaussianActions(), pgjax.Noise())
BETA = ContinuousHead(BOX, pgjax.BetaActions(), None)


class PaddedConvolution(pgjax.Network):
    takes_grid = True

    def features(self, obs):
        return nn.tanh(nn.Conv(2, (3, 3), 2, "SAME", use_bias=False)(obs))


class ActionScorer(pgjax.Network):
    scores_actions = True

    def features(self, obs):
        return nn.tanh(nn.Dense(2)(obs.reshape(len(obs), 3, -1)))


CASES = {  # network, observation shape, head
    "masked": (MLP(hidden=(4,)), (3,), CATEGORICAL),
    "gaussian": (MLP(hidden=(4,)), (3,), GAUSSIAN),
    "beta": (MLP(hidden=()), (3,), BETA),
    "cnn": (CNN(hidden=(3,), channels=(2,)), (4, 4, 2), CATEGORICAL),
    "padded": (PaddedConvolution(), (3, 3, 2), CATEGORICAL),
    "scorer": (ActionScorer(), (6,), CATEGORICAL),
    "gru": (GRU(hidden=(), memory=2), (3,), CATEGORICAL),
}


@functools.cache
def make_policy(case):
    network, shape, head = CASES[case]
    spec = ObservationSpec.from_space(SimpleNamespace(low=-1, high=1, shape=shape))
    return Policy(network, head, Encoder(spec, (0,), network.takes_grid, clip=None))


def make_problem(case, seed=0, row_count=6):
    """Parameters, a batch with uneven weights and a row of padding, and a gradient."""
    policy, rng = make_policy(case), np.random.default_rng(seed)
    shape = (row_count, 3 if policy.network.memory_size else 1)
    obs = rng.normal(size=(*shape, *policy.encoder.shape)).astype(np.float32)
    mask, actions = None, rng.uniform(0.1, 0.9, (*shape, 2)).astype(np.float32)
    if policy.head is CATEGORICAL:
        actions = rng.integers(3, size=(*shape, 1))
        mask = (rng.random((*shape, 3)) < 0.7) | (actions == np.arange(3))
        mask[0] = True
    hidden_state = np.zeros((row_count, policy.network.memory_size), np.float32)
    inputs = NetworkInputs(obs, np.zeros(shape, bool), hidden_state, mask)
    weights = rng.uniform(0.5, 2, shape).astype(np.float32)
    weights[3:4] = 0
    params, gradient = rng.normal(0, 0.5, (2, policy.model.parameter_count)).astype(np.float32)
    return params, Batch(inputs, actions, 0 * weights, 0 * weights, weights), gradient


@functools.partial(jax.jit, static_argnums=(0, 3))
def compute_dense_fisher(case, params, batch, is_empirical=False):
    def apply_policy(params):
        return make_policy(case)(params, batch.inputs)

    if is_empirical:
        scores = jax.jacfwd(lambda x: apply_policy(x).log_prob(batch.actions))(params)
        return jnp.einsum("rl,rli,rlj->ij", batch.weights / batch.weights.sum(), scores, scores)
    return jax.hessian(lambda x: batch.mean(apply_policy(params).kl(apply_policy(x))))(params)


def solve_densely(fisher, gradient, damping=DAMPING):
    return np.linalg.solve(np.float64(fisher) + damping * np.eye(len(gradient)), gradient)


@functools.partial(jax.jit, static_argnames=("case", "is_empirical"))
def run_solver(solver, params, batch, gradient, state=None, *, case, is_empirical=False, **options):
    policy, options = make_policy(case), {"damping": DAMPING, "cg_iters": 100} | options
    fisher = FisherOperator(policy, params, batch, is_empirical=is_empirical, **options)
    return solver(fisher, gradient, solver.init(policy, params) if state is None else state)


@pytest.mark.parametrize(
    ("solver", "case", "is_empirical"),
    [
        (pgjax.ConjugateGradient(), "masked", False),
        (pgjax.DirectSolver(), "masked", False),
        *((pgjax.Woodbury(), case, False) for case in ("masked", "gaussian", "beta", "cnn", "gru")),
        (pgjax.Woodbury(), "masked", True),
        (pgjax.PreconditionedCG(), "masked", False),
        (pgjax.PreconditionedCG(), "gaussian", True),
    ],
    ids=lambda x: getattr(x, "kind", None),
)
def test_solver_matches_dense_solution_under_vmap(solver, case, is_empirical):
    problems = [make_problem(case, seed) for seed in range(2)]
    solve = functools.partial(run_solver, solver, case=case, is_empirical=is_empirical)
    solutions, _, info = jax.vmap(solve)(*jax.tree.map(lambda *x: np.stack(x), *problems))
    for index, (params, batch, gradient) in enumerate(problems):
        fisher = compute_dense_fisher(case, params, batch, is_empirical)
        expected = solve_densely(fisher, gradient)
        assert_allclose(solutions[index], expected, atol=1e-4 * np.abs(expected).max())
        curvature = expected @ gradient / (expected @ expected)
        assert info.curvature[index] == pytest.approx(curvature, 1e-3)
        assert info.residual[index] < 1e-3


def test_woodbury_is_accurate_with_small_damping():
    params, batch, gradient = make_problem("masked")
    fisher = compute_dense_fisher("masked", params, batch)
    gradient = fisher @ gradient  # in the range of F, where the subtraction cancels
    x, _, _ = run_solver(pgjax.Woodbury(), params, batch, gradient, case="masked", damping=1e-3)
    assert_allclose(x, solve_densely(fisher, gradient, 1e-3), atol=2e-4)


def find_layer_indices(case):
    """Each layer's positions in the flat vector, in the row order of kron(A, G)."""
    model = make_policy(case).model
    params = jax.tree.map(np.int32, model.unflatten(np.arange(model.parameter_count)))
    layers = {f"params/{name}": x for name, x in params.torso.get("params", {}).items()}
    layers["output"] = {"kernel": params.kernel, "bias": params.bias}
    if params.head.size:
        layers["head"] = {"bias": params.head}
    return {
        name: np.concatenate([layer[key].ravel() for key in ("kernel", "bias") if key in layer])
        for name, layer in layers.items()
    }


@pytest.mark.parametrize("case", ["masked", "gaussian"])
def test_kronecker_factors_of_one_state_give_the_exact_blocks(case):
    params, batch, gradient = make_problem(case, row_count=1)
    _, state, _ = run_solver(KFAC(), params, batch, gradient, case=case)
    fisher, layers = compute_dense_fisher(case, params, batch), find_layer_indices(case)
    assert state.factors.keys() == layers.keys()
    for name, indices in layers.items():
        assert_allclose(np.kron(*state.factors[name]), fisher[np.ix_(indices, indices)], atol=1e-4)


@pytest.mark.parametrize(
    ("case", "padding", "stride", "activate"),
    [("cnn", 0, 1, None), ("padded", 1, 2, np.tanh)],
)
def test_convolution_factors_match_explicit_patches(case, padding, stride, activate):
    params, batch, gradient = make_problem(case)
    _, state, _ = run_solver(KFAC(), params, batch, gradient, case=case)
    obs = np.pad(batch.inputs.obs[:, 0], [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)])
    starts = range(0, obs.shape[1] - 2, stride)
    patches = np.stack(
        [obs[:, i : i + 3, j : j + 3].reshape(6, -1) for i in starts for j in starts], 1
    )
    weights = batch.weights[:, 0] / batch.weights.sum()
    factors = state.factors["params/Conv_0"]
    expected = np.einsum("b,bti,btj->ij", weights, patches, patches) / 4
    assert_allclose(factors.inputs[:18, :18], expected, atol=1e-5)
    if activate:  # the output layer follows at once, so G has a closed form
        model_params = make_policy(case).model.unflatten(params)
        kernel = np.reshape(model_params.torso["params"]["Conv_0"]["kernel"], (18, 2))
        slopes = 1 - activate(patches @ kernel) ** 2
        jacobians = slopes[..., None] * np.reshape(model_params.kernel, (4, 2, 3))
        p = jax.nn.softmax(make_policy(case)(params, batch.inputs).logits[:, 0, 0])
        blocks = p[:, :, None] * (np.eye(3) - p[:, None])
        expected = np.einsum("b,btik,bkl,btjl->ij", weights, jacobians, blocks, jacobians)
        assert_allclose(factors.outputs, expected, atol=1e-5)


@pytest.mark.parametrize("case", ["masked", "gaussian", "cnn", "scorer"])
def test_kfac_solves_the_dense_system_of_its_damped_factors(case):
    params, batch, gradient = make_problem(case)
    x, state, info = run_solver(KFAC(), params, batch, gradient, case=case)
    for name, indices in find_layer_indices(case).items():
        a, g = map(np.float64, state.factors[name])
        pi, root = np.sqrt(a.diagonal().mean() / g.diagonal().mean()), np.sqrt(DAMPING)
        block = np.kron(a + pi * root * np.eye(len(a)), g + root / pi * np.eye(len(g)))
        assert_allclose(x[indices], np.linalg.solve(block, gradient[indices]), atol=2e-3)
    damped = compute_dense_fisher(case, params, batch) + DAMPING * np.eye(len(x))
    assert info.curvature == pytest.approx(float(x @ damped @ x / (x @ x)), 1e-3)
    residual = np.linalg.norm(gradient - damped @ x) / np.linalg.norm(gradient)
    assert info.residual == pytest.approx(residual, 1e-3)


def test_kfac_approaches_dense_solution_for_linear_gaussian_policy():
    """Every state has the same output Fisher matrix, so the Kronecker product is exact."""
    spec = ObservationSpec.from_space(SimpleNamespace(low=-1, high=1, shape=(3,)))
    policy = Policy(MLP(hidden=()), GAUSSIAN, Encoder(spec, (0,), False, clip=None))
    params, batch, gradient = make_problem("gaussian", row_count=40)
    params, gradient = params[:10], gradient[:10]

    @jax.jit
    def solve(solver):
        fisher = FisherOperator(policy, params, batch, damping=1e-9)
        return solver(fisher, gradient, solver.init(policy, params)).solution

    assert_allclose(solve(KFAC()), solve(pgjax.DirectSolver()), atol=1e-3)


def test_kfac_factors_are_a_mean_and_then_a_running_average():
    solver, state, estimates = KFAC(decay=0.6), None, []
    for seed in range(3):
        problem = make_problem("masked", seed)
        estimates.append(run_solver(solver, *problem, case="masked").state.factors["output"])
        state = run_solver(solver, *problem, state, case="masked").state
    for actual, (first, second, third) in zip(
        state.factors["output"], zip(*estimates, strict=True), strict=True
    ):
        assert_allclose(actual, 0.6 * (first + second) / 2 + 0.4 * third, atol=1e-6)


def test_preconditioner_lowers_residual_on_badly_scaled_inputs():
    params, batch, gradient = make_problem("beta", row_count=64)
    batch = batch._replace(inputs=batch.inputs._replace(obs=batch.inputs.obs * [30, 1, 0.1]))
    plain, preconditioned = (
        run_solver(solver, 0 * params, batch, gradient, case="beta", cg_iters=3, damping=1e-5).info
        for solver in (pgjax.ConjugateGradient(), pgjax.PreconditionedCG())
    )
    assert preconditioned.residual < 0.1 * plain.residual


class Normalised(pgjax.Network):
    def features(self, obs):
        return nn.LayerNorm()(nn.Dense(4)(obs))


class Tied(pgjax.Network):
    def features(self, obs):
        layer = nn.Dense(obs.shape[-1])
        return layer(layer(obs))


class Embedding(pgjax.Network):
    def features(self, obs):
        return obs * nn.Dense(obs.shape[-1])(jnp.ones((1, 3)))


@pytest.mark.parametrize(
    ("solver", "settings", "message"),
    [
        ("kfac", {"policy": "gru"}, "kfac cannot factor the recurrent policy gru"),
        ("kfac_cg", {"policy": Normalised}, "kfac_cg cannot factor params/LayerNorm_0"),
        ("kfac", {"policy": Tied}, "Dense_0, which is applied more than once"),
        ("kfac", {"policy": Embedding}, "first axis is not the batch"),
        ("kfac", {"policy.hidden": [5000]}, "layer output needs 5,001"),
        ("kfac", {"update.damping": 0}, "update.damping must be above 0"),
        ("kfac", {"update.cg_iters": 3}, "update.cg_iters does not apply"),
        ("woodbury", {"update.damping": 0}, "update.damping must be above 0"),
        ("woodbury", {"num_envs": 512}, "8,192 steps x 2; lower update.fisher_fraction"),
        ("cg", {"update.solver.decay": 0.5}, "update.solver.decay does not apply"),
        ("kfak", {}, "did you mean 'kfac'"),
    ],
)
def test_unsupported_system_is_rejected_by_name(solver, settings, message):
    with pytest.raises(pgjax.SettingError, match=message):
        pgjax.make_agent(settings={"update.solver": solver} | settings)


def test_sweep_over_solvers_resumes_to_the_same_bits(tmp_path):
    settings = TINY | {"update.adaptive_damping": True, "update.solver.decay": 0.8}
    settings |= {"log.every": 320, "eval.every": 320}
    options = {"seeds": 2, "sweep": {"update.solver": ["kfac_cg", "woodbury"]}}
    result = pgjax.train(settings, out=tmp_path / "whole", **options)
    pgjax.train(settings, steps=320, out=tmp_path / "resumed", **options)
    pgjax.train(settings, out=tmp_path / "resumed", resume=True, **options)
    assert_equal_run_directories(tmp_path / "whole", tmp_path / "resumed")
    assert (result.summary["status"] == "ok").all()
    assert result.metrics["damping"].nunique() > 4
    assert result.metrics["kl"].min() > 0
