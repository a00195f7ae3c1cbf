"""Estimates from `train_step`, compared with exact solutions of small MDPs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tabular import MDP, TabularEnv, make_random_mdp, solve_mdp

import pgjax
from pgjax.networks.model import ModelParams
from pgjax.training.rollout import SEGMENT_LENGTH

# In state 0, action 1 has an immediate reward. Action 0 usually leads to state 2, whose return is
# higher but spans several segments. Episodes in state 1 are short, so a rollout can have several.
DELAYED_REWARD_MDP = MDP(
    start=np.array([1.0, 0, 0]),
    transitions=np.array(
        [
            [[0.1, 0.1, 0.7], [0.1, 0.7, 0.1]],
            [[0, 0.9, 0], [0, 0.7, 0]],
            [[0, 0, 0.995], [0, 0, 0.985]],
        ]
    ),
    rewards=np.array([[0, 4.0], [0.5, 0], [1, -0.5]]),
)
SHORT_EPISODE_MDP = make_random_mdp(3)
LOGITS = np.array([[0.5, 0], [-0.7, 0], [0.3, 0]])
HORIZON = 3 * SEGMENT_LENGTH
MIXED_FEATURES = np.array([[2, 0.5, 0], [-0.3, 1, 0.2], [0, 1, -0.5]])

BASE_SETTINGS = {
    "policy.hidden": [],
    "normalise_obs": False,
    "advantage.scale": "none",
    "update.entropy_bonus": 0,
    "update.schedule": "constant",
}
REINFORCE_SETTINGS = BASE_SETTINGS | {
    "update": "gradient",
    "update.optimiser": "sgd",
    "update.learning_rate": 1,
    "update.max_grad_norm": 0,
    "advantage.discounted": True,
    "num_envs": 1024,
    "rollout_length": 8,
    "horizon": HORIZON,
}
NPG_SETTINGS = BASE_SETTINGS | {
    "update": "npg_fixed",
    "update.alpha": 1,
    "update.fisher": "exact",
    "update.fisher_fraction": 1,
    "update.solver": "direct",
    "advantage": "gae",
    "advantage.baseline": "critic",
    "advantage.weight": "none",
    "advantage.lam": 0.5,
    "critic.hidden": [],
    "critic.ridge": 1e-2,
    "critic.solved": 3,
    "gamma": 1,
    "num_envs": 128,
    "rollout_length": 128,
    "time_limit": "bootstrap",
}
EMPIRICAL_FISHER_SETTINGS = {
    "update.fisher": "sampled",
    "update.fisher_fraction": 0.25,
    "update.solver": "cg",
}
ENVS = {"delayed": TabularEnv(DELAYED_REWARD_MDP), "short": TabularEnv(SHORT_EPISODE_MDP)}


@functools.partial(jax.jit, static_argnames="update_count")
def repeat_update(agent, kernel, update_count):
    """The steps and metrics of `update_count` updates that all start from one linear policy."""
    model = agent.build_policy().model
    params = model.flatten(ModelParams({}, kernel, jnp.zeros(2), jnp.zeros(0)))

    def take_step(state, _):
        state = state._replace(policy=state.policy._replace(params=params))
        state, metrics = pgjax.train_step(agent, state)
        _, kernel, bias, _ = model.unflatten(state.policy.params - params)
        return state, (jnp.vstack([kernel, bias]).ravel(), metrics)

    return jax.lax.scan(take_step, pgjax.init(agent, jax.random.key(0)), length=update_count)[1]


def sample_updates(algo, env, settings, features=None):
    """Steps `[48, 8]` and metrics. The first update is omitted: its episodes are synchronised."""
    features = np.eye(3) if features is None else features
    agent = pgjax.make_agent(algo, ENVS[env], settings | {"env.features": features.tolist()})
    results = repeat_update(agent, np.linalg.solve(features, LOGITS), 49)
    return jax.tree.map(lambda x: np.asarray(x, float)[1:], results)


def make_logit_jacobian(features=None):
    """The logits' Jacobian with respect to a linear policy's kernel and bias, `[3, 2, 8]`."""
    inputs = np.column_stack([np.eye(3) if features is None else features, np.ones(3)])
    return np.einsum("si,ab->saib", inputs, np.eye(2)).reshape(3, 2, 8)


def compute_log_odds_change(steps, features=None):
    """Each step's change in log(pi(0|s) / pi(1|s)), for each state."""
    return steps @ np.subtract(*make_logit_jacobian(features).swapaxes(0, 1)).T


def assert_converges(estimates, exact, max_relative_margin):
    """The mean is within 4 standard errors of `exact`, and that margin is small relative to it."""
    margin = 4 * estimates.std(0, ddof=1) / np.sqrt(len(estimates))
    error = np.abs(estimates.mean(0) - exact)
    assert (error <= margin).all(), f"{estimates.mean(0)} +- {margin} is not {exact}"
    assert margin.max() < max_relative_margin * np.abs(exact).max()
    return margin


@pytest.mark.parametrize(("gamma", "horizon"), [(1.0, 7), (0.9, 200)])
def test_exact_gradient_matches_finite_differences(gamma, horizon):
    def compute_return(perturbation):
        return solve_mdp(
            SHORT_EPISODE_MDP,
            LOGITS + make_logit_jacobian() @ perturbation,
            make_logit_jacobian(),
            gamma,
            horizon,
        ).value

    finite_differences = [
        (compute_return(perturbation) - compute_return(-perturbation)) / 2e-6
        for perturbation in 1e-6 * np.eye(8)
    ]
    assert_allclose(
        solve_mdp(SHORT_EPISODE_MDP, LOGITS, make_logit_jacobian(), gamma, horizon).gradient,
        finite_differences,
        atol=1e-8,
    )


@pytest.mark.parametrize("gamma", [1.0, 0.98])
@pytest.mark.parametrize(
    ("advantage", "weight", "baseline"),
    [("reward_to_go", "gamma_t", "mean"), ("episode_return", "none", "none")],
)
def test_reinforce_is_unbiased_for_episodes_longer_than_rollout(advantage, weight, baseline, gamma):
    estimator_settings = {
        "advantage": advantage,
        "advantage.weight": weight,
        "advantage.baseline": baseline,
    }
    steps, metrics = sample_updates(
        "reinforce", "delayed", REINFORCE_SETTINGS | estimator_settings | {"gamma": gamma}
    )
    # The loss sums over episodes and divides by num_envs * rollout_length.
    per_episode = (
        steps
        * REINFORCE_SETTINGS["num_envs"]
        * REINFORCE_SETTINGS["rollout_length"]
        / metrics["episodes"][:, None]
    )
    exact, truncated = (
        solve_mdp(DELAYED_REWARD_MDP, LOGITS, make_logit_jacobian(), gamma, horizon)
        for horizon in (HORIZON, SEGMENT_LENGTH)
    )
    margin = assert_converges(per_episode, exact.gradient, max_relative_margin=0.15)
    # The margin is small enough to detect episodes that are truncated after one segment.
    assert abs(truncated.gradient[0] - exact.gradient[0]) > 2 * margin[0]
    undiscounted = solve_mdp(DELAYED_REWARD_MDP, LOGITS, make_logit_jacobian(), 1.0, HORIZON).value
    assert_converges(metrics["train_return"], undiscounted, max_relative_margin=0.02)


@pytest.mark.parametrize(
    ("fisher_settings", "damping"),
    [({}, 0), ({}, 0.1), ({}, 100), (EMPIRICAL_FISHER_SETTINGS, 0.1)],
    ids=str,
)
def test_npg_converges_to_natural_gradient(fisher_settings, damping):
    # Large damping gives the vanilla gradient, and small damping tests the Fisher matrix's scale.
    steps, _ = sample_updates(
        "npg", "short", NPG_SETTINGS | fisher_settings | {"update.damping": damping}
    )
    exact = solve_mdp(
        SHORT_EPISODE_MDP, LOGITS, make_logit_jacobian(), 1.0
    ).compute_natural_gradient(damping)
    assert_converges(
        compute_log_odds_change(steps), compute_log_odds_change(exact), max_relative_margin=0.03
    )


def test_natural_step_equals_advantage_under_short_time_limit():
    settings = NPG_SETTINGS | {"update.damping": 0, "gamma": 0.9, "horizon": 3}
    steps, _ = sample_updates("npg", "short", settings)
    advantages = solve_mdp(SHORT_EPISODE_MDP, LOGITS, make_logit_jacobian(), 0.9).advantages
    assert_converges(
        compute_log_odds_change(steps), np.subtract(*advantages.T), max_relative_margin=0.03
    )


def test_only_undamped_step_is_invariant_to_parameterisation():
    def compute_relative_difference(damping):
        settings = NPG_SETTINGS | {"update.damping": damping}
        one_hot, mixed = (
            compute_log_odds_change(sample_updates("npg", "short", settings, x)[0], x)
            for x in (None, MIXED_FEATURES)
        )
        return np.abs(mixed - one_hot).max() / np.abs(one_hot).max()

    assert compute_relative_difference(0) < 1e-3
    assert compute_relative_difference(0.1) > 0.1
