"""Invariants that hold for every preset, and the returns that the default settings reach."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Regulator
from scipy.stats import trim_mean
from support import SMALL, stack_trees, to_leaf_bytes

import pgjax
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.storage.schema import from_state_dict, to_state_dict

# With these values, halving any numeric setting changes the parameters within a few updates.
SENSITIVE_SETTINGS = {
    "steps": 1000,
    "obs_clip": 2,
    "horizon": 8,
    "update.backtracks": 2,
    "update.cg_iters": 2,
    "update.cg_tolerance": 0.5,
    "update.clip": 1e-3,
    "update.damping": 1e-3,
    "update.entropy_bonus": 0.1,
    "update.learning_rate": 30.0,
    "update.max_grad_norm": 1e-3,
    "update.max_kl": 1.0,
    "update.optimiser": "sgd",
    "update.schedule": "linear",
    "update.shrink": 0.3,
}


def get_settings(agent):
    return ResolvedConfig.from_agent(agent).get_settings()


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("reinforce", Regulator),
        ("npg", "Pendulum-v1"),
        ("trpo", Regulator),
        ("a2c", "CartPole-v1"),
        ("ppo", "Pendulum-v1"),
    ],
)
def test_train_step_traces_once_uses_every_dynamic_setting_and_resumes_exactly(algo, env):
    names = get_settings(pgjax.make_agent(algo, env))
    base_settings = {
        name: value for name, value in (SMALL | SENSITIVE_SETTINGS).items() if name in names
    }
    agent = pgjax.make_agent(algo, env, base_settings)
    halved_agents = {
        name: pgjax.make_agent(algo, env, base_settings | {name: type(value)(value / 2)})
        for name, value in get_settings(agent).items()
        if type(value) in (int, float) and value / 2 >= (1 if type(value) is int else 1e-9)
    }
    structure = jax.tree.structure(agent)
    dynamic_variants = {
        k: v for k, v in halved_agents.items() if jax.tree.structure(v) == structure
    }
    assert {"gamma", "steps", "update.entropy_bonus"} <= set(dynamic_variants)
    agents = stack_trees([agent, *dynamic_variants.values()] * 4)
    keys = jax.vmap(jax.random.key)(np.arange(4).repeat(1 + len(dynamic_variants)))

    chex.clear_trace_counter()
    step = jax.jit(jax.vmap(chex.assert_max_traces(pgjax.train_step, n=1)))
    states = [jax.jit(jax.vmap(pgjax.init))(agents, keys)]
    for _ in range(4):
        state, metrics = step(agents, states[-1])
        states.append(state)
    assert not state.failure_code.any()
    assert {"train_return", "entropy", "kl"} <= set(metrics)

    params = np.asarray(state.policy.params).reshape(4, 1 + len(dynamic_variants), -1)
    for index, name in enumerate(dynamic_variants, 1):
        assert (params[:, index] != params[:, 0]).any(), f"{name} has no effect"

    stored = jax.tree.map(np.array, to_state_dict(states[3], "train_state"))
    restored = from_state_dict(jax.device_put(stored), states[3], "train_state")
    assert to_leaf_bytes(step(agents, restored)[0]) == to_leaf_bytes(state)


def compute_final_iqm(result):
    return trim_mean(result.summary["eval_return"], 0.25)


def test_npg_solves_cartpole_and_does_not_regress(optimised):
    agent = pgjax.make_agent("npg", "CartPole-v1")
    assert compute_final_iqm(pgjax.train(agent, seeds=16, steps=100_000)) >= 495
    assert compute_final_iqm(pgjax.train(agent, seeds=4, steps=1_000_000)) >= 495


def test_reinforce_solves_cartpole(optimised):
    assert compute_final_iqm(pgjax.train({"algo": "reinforce"}, seeds=8, steps=500_000)) >= 475


class MeasuredTRPO(pgjax.TRPO):
    """Logs the KL between the parameters that it receives and returns, by the Gaussian formula."""

    def __call__(self, key, policy, params, state, batch, progress):
        new_params, state, metrics = super().__call__(key, policy, params, state, batch, progress)
        old, new = policy(params, batch.inputs), policy(new_params, batch.inputs)
        squared_error = jnp.exp(2 * old.log_std) + (old.mean - new.mean) ** 2
        kl = new.log_std - old.log_std + squared_error / (2 * jnp.exp(2 * new.log_std)) - 0.5
        return new_params, state, metrics | {"measured_kl": kl.sum(-1).mean()}


def test_trpo_measured_kl_never_exceeds_max_kl():
    settings = SMALL | {"algo": "trpo", "env": "Pendulum-v1", "update.damping": 1e-3}
    settings |= {"update": MeasuredTRPO, "log.every": 64}  # one row for each update
    metrics = pgjax.train(
        settings, seeds=4, steps=20_000, sweep={"update.max_kl": [0.01, 1]}
    ).metrics
    max_kl = metrics["update.max_kl"]
    assert len(metrics) == 2 * 4 * math.ceil(20_000 / 64)
    assert (metrics["measured_kl"] <= max_kl + 1e-6).all()  # the formulas round differently
    assert (metrics["kl_max"] <= max_kl.astype("float32")).all()
    np.testing.assert_allclose(metrics["kl"], metrics["measured_kl"], atol=1e-6)
    assert (metrics["step_fraction"] < 1).any()  # the line search did backtrack
    assert (metrics["kl"] > max_kl / 10).any()


def test_npg_solves_regulator_at_any_scale_and_does_not_regress(optimised):
    rescalings = [
        {},
        {"env.obs_scale": 1e-6},
        {"env.obs_scale": 1e4, "env.obs_offset": 1e6},
        {"env.reward_scale": 1e-6},
        {"env.reward_scale": 1e6},
        {"env.reward_offset": 100.0},
        {"env.action_scale": 1e3, "env.action_offset": -5e3},
    ]
    for overrides in rescalings:
        settings = {"env": Regulator, "policy.hidden": [16], "critic.hidden": [16]} | overrides
        metrics = pgjax.train(settings, seeds=2, steps=500_000).metrics
        offset = 20 * overrides.get("env.reward_offset", 0)
        cost = (offset - metrics["train_return"]) / overrides.get("env.reward_scale", 1)
        # The cost is 6.7 for zero actions, over 20 for the initial policy, and 0.04 at the optimum.
        assert cost[metrics["steps"].between(60_000, 80_000)].mean() < 0.6, overrides
        assert cost[metrics["steps"] > 400_000].mean() < 0.3, overrides
