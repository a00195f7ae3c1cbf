import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgjax.numerics.lstd import solve_lstd

STATE_COUNT, SHAPE = 4, (64, 8)
ONE_HOT, REWARDS = np.eye(STATE_COUNT), np.array([1.0, -2, 0.5, 3])
CYCLE = np.roll(ONE_HOT, 1, axis=1)
ALL_FALSE = np.zeros(SHAPE, bool)
jitted_solve_lstd = jax.jit(solve_lstd)


def sample_chain(transitions, resets=ALL_FALSE):
    """States and next states, `[T, N]`. After a reset, the chain continues from state 0."""
    rng, state = np.random.default_rng(0), np.arange(SHAPE[1]) % STATE_COUNT
    steps = []
    for reset in resets:
        next_states = rng.multinomial(1, transitions[state]).argmax(-1)
        steps.append((state, next_states))
        state = np.where(reset, 0, next_states)
    return np.swapaxes(steps, 0, 1)


def fit_values(
    steps,
    rewards,
    gamma,
    lam,
    terminated=ALL_FALSE,
    done=ALL_FALSE,
    ridge=1e-3,
    initial_values=0 * REWARDS,
):
    """Each state's value after one solve, starting from `initial_values`."""
    states, next_states = steps
    errors = (
        rewards[states] + gamma * ~terminated * initial_values[next_states] - initial_values[states]
    )
    weights, bias, *_ = jitted_solve_lstd(
        *ONE_HOT[steps], errors, terminated, done, gamma, lam, ridge
    )
    return initial_values + np.asarray(weights) + float(bias)


def solve_bellman_equation(transitions, rewards, gamma):
    return np.linalg.solve(ONE_HOT - gamma * transitions, rewards)


@pytest.mark.parametrize("lam", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("initial_values", [0 * REWARDS, np.array([5.0, -3, 0, 40])])
def test_lstd_solves_bellman_equation_of_deterministic_chain(lam, initial_values):
    values = fit_values(sample_chain(CYCLE), REWARDS, 0.9, lam, initial_values=initial_values)
    assert_allclose(values, solve_bellman_equation(CYCLE, REWARDS, 0.9), atol=2e-3)


def test_truncation_bootstraps_and_resets_traces():
    truncated = np.random.default_rng(1).random(SHAPE) < 0.2
    transitions = np.random.default_rng(2).dirichlet(np.ones(STATE_COUNT), STATE_COUNT)
    states, next_states = steps = sample_chain(transitions, truncated)
    # The fixed point makes each state's lambda-weighted errors, summed within episodes, zero.
    values = fit_values(steps, REWARDS, 0.9, 0.8, done=truncated)
    errors = REWARDS[states] + 0.9 * values[next_states] - values[states]
    for t in reversed(range(SHAPE[0] - 1)):
        errors[t] += 0.9 * 0.8 * ~truncated[t] * errors[t + 1]
    assert_allclose([errors[states == s].mean() for s in range(STATE_COUNT)], 0, atol=1e-3)


def test_termination_is_not_bootstrapped():
    steps = sample_chain(CYCLE)
    terminated = steps[0] == STATE_COUNT - 1
    values = fit_values(steps, REWARDS, 1.0, 0.9, terminated=terminated, done=terminated)
    assert_allclose(values, np.cumsum(REWARDS[::-1])[::-1], atol=1e-3)


def test_lambda_0_solves_empirical_chain():
    states, next_states = steps = sample_chain(
        np.random.default_rng(0).dirichlet(np.ones(STATE_COUNT), STATE_COUNT)
    )
    counts = np.einsum("tni,tnj->ij", ONE_HOT[states], ONE_HOT[next_states])
    expected = solve_bellman_equation(counts / counts.sum(1, keepdims=True), REWARDS, 0.9)
    assert_allclose(fit_values(steps, REWARDS, 0.9, 0.0), expected, atol=1e-3)


def test_ridge_penalises_weights_but_not_bias():
    values = fit_values(sample_chain(CYCLE), REWARDS + 1000, 0.9, 0.0, ridge=1e9)
    assert_allclose(values, (REWARDS.mean() + 1000) / (1 - 0.9), rtol=1e-4)


def test_undiscounted_continuing_task_gives_relative_values():
    # The values are infinite, but their differences are not.
    values = fit_values(sample_chain(CYCLE), REWARDS, 1.0, 0.0)
    assert_allclose(values - np.roll(values, -1), REWARDS - REWARDS.mean(), atol=1e-3)
