"""The three theorems and two experiments of Kakade's "A Natural Policy Gradient" (2001)."""

import functools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from tabular import make_random_mdp, solve_mdp

import pgjax

STUDIES_DIRECTORY = Path(__file__).parents[1] / "experiments" / "studies"
STATE_COUNT, ACTION_COUNT = 4, 3
FEATURES = np.random.default_rng(0).normal(size=(STATE_COUNT, ACTION_COUNT, 5))
parametrize_seeds = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def compute_linear_logits(params):
    return FEATURES @ params


def compute_nonlinear_logits(params):
    return 2 * jnp.tanh(FEATURES @ params)


def compute_tabular_logits(params):
    return params.reshape(STATE_COUNT, ACTION_COUNT)


def compute_warped_tabular_logits(params):
    return jnp.sinh(compute_tabular_logits(params)) * np.arange(1, ACTION_COUNT + 1)


@functools.partial(jax.jit, static_argnums=0)
def compute_logits_and_jacobian(logits_fn, params):
    return logits_fn(params), jax.jacfwd(logits_fn)(params)


@functools.partial(jax.jit, static_argnums=0)
def compute_natural_gradient(logits_fn, params, gradient, visits):
    fisher = pgjax.fisher_vector_product(
        lambda params: pgjax.Categorical(logits_fn(params)), params, visits
    )
    return pgjax.npg_step(gradient, fisher, alpha=1.0, solve=pgjax.direct_solve)[0]


def make_random_case(logits_fn, seed, parameter_count=5):
    """Random parameters, the exact solution there, and pgjax's natural gradient."""
    params = 0.5 * np.random.default_rng(seed).normal(size=parameter_count)
    mdp = make_random_mdp(seed, STATE_COUNT, ACTION_COUNT)
    exact = solve_mdp(
        mdp, *jax.device_get(compute_logits_and_jacobian(logits_fn, params)), gamma=0.9, horizon=200
    )
    natural_gradient = compute_natural_gradient(
        logits_fn, params, exact.step_gradient, exact.visits
    )
    return params, exact, np.asarray(natural_gradient)


def fit_compatible_weights(exact):
    """The w that minimises the expected (w . score - Q)^2."""
    sqrt_weights = np.sqrt(exact.visits[:, None] * exact.policy)
    scores = (sqrt_weights[..., None] * exact.scores).reshape(sqrt_weights.size, -1)
    return np.linalg.lstsq(scores, (sqrt_weights * exact.q).ravel(), rcond=1e-10)[0]


def compute_policy(logits_fn, params):
    return special.softmax(np.asarray(compute_logits_and_jacobian(logits_fn, params)[0]), -1)


@parametrize_seeds
@pytest.mark.parametrize("logits_fn", [compute_linear_logits, compute_nonlinear_logits])
def test_theorem_1_compatible_weights_equal_natural_gradient(logits_fn, seed):
    _, exact, natural_gradient = make_random_case(logits_fn, seed)
    assert_allclose(natural_gradient, fit_compatible_weights(exact), atol=1e-9)


@parametrize_seeds
def test_theorem_2_infinite_natural_step_is_greedy(seed):
    params, exact, natural_gradient = make_random_case(compute_linear_logits, seed)
    greedy_actions = (exact.scores @ fit_compatible_weights(exact)).argmax(-1)
    assert_array_equal(
        compute_policy(compute_linear_logits, params + 1e9 * natural_gradient),
        np.eye(ACTION_COUNT)[greedy_actions],
    )


def test_infinite_vanilla_step_is_not_always_greedy():
    non_greedy_count = 0
    for seed in range(10):
        params, exact, natural_gradient = make_random_case(
            compute_tabular_logits, seed, STATE_COUNT * ACTION_COUNT
        )
        greedy = np.eye(ACTION_COUNT)[exact.q.argmax(-1)]
        assert_array_equal(
            compute_policy(compute_tabular_logits, params + 1e9 * natural_gradient), greedy
        )
        non_greedy_count += (
            compute_policy(compute_tabular_logits, params + 1e9 * exact.gradient) != greedy
        ).any()
    assert non_greedy_count > 0


@parametrize_seeds
def test_theorem_3_policy_changes_by_compatible_advantage_to_first_order(seed):
    params, exact, natural_gradient = make_random_case(compute_nonlinear_logits, seed)

    def compute_error(alpha):
        predicted = exact.policy * (1 + alpha * exact.scores @ fit_compatible_weights(exact))
        return np.abs(
            compute_policy(compute_nonlinear_logits, params + alpha * natural_gradient) - predicted
        ).max()

    assert compute_error(1e-3) / compute_error(1e-4) == pytest.approx(100, rel=0.02)


@parametrize_seeds
@pytest.mark.parametrize("logits_fn", [compute_tabular_logits, compute_warped_tabular_logits])
def test_complete_parameterisation_changes_log_policy_by_advantage(logits_fn, seed):
    _, exact, natural_gradient = make_random_case(logits_fn, seed, STATE_COUNT * ACTION_COUNT)
    assert_allclose(exact.scores @ natural_gradient, exact.advantages, atol=1e-9)


def test_two_state_study_reaches_target_at_reference_times():
    # The times come from the derivatives in closed form, by SciPy's DOP853 and Radau.
    integrate_flow = runpy.run_path(STUDIES_DIRECTORY / "kakade_two_state.py")["integrate_flow"]
    assert integrate_flow(is_natural=False).time_to_target == pytest.approx(2_683_945, rel=1e-5)
    assert integrate_flow(is_natural=True).time_to_target == pytest.approx(2.40042, rel=1e-5)


def test_lqg_study_cost_matches_simulation():
    compute_cost = runpy.run_path(STUDIES_DIRECTORY / "kakade_lqg.py")["compute_cost"]
    rng, x, total_cost = np.random.default_rng(0), np.zeros(100_000), 0
    for _ in range(20):  # exp(-u^2 - 0.8 u x) is normal with mean -0.4 x and variance 0.5
        x = 0.7 * x + rng.normal(-0.4 * x, np.sqrt(0.5)) + rng.normal(size=x.size)
        total_cost += np.mean(x**2)
    assert jax.jit(compute_cost)(np.array([-1, -0.8])) == pytest.approx(total_cost, rel=5e-3)
