"""The accelerator implementations, run on the test device, against the CPU implementations."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter
from jax.experimental import io_callback
from support import SMALL, run_updates, to_leaf_bytes

import pgjax
from pgjax.ops.platforms import target_platform
from pgjax.training.collectors import collect_trajectory

KEYS = jax.random.split(jax.random.key(0), 3)


def train_for_platform(platform, agent, update_count):
    with target_platform(platform):
        return jax.jit(jax.vmap(lambda key: run_updates(agent, key, update_count)))(KEYS)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "npg", "env": "CartPole-v1", "horizon": 14},
        {"algo": "trpo", "env": "Pendulum-v1", "policy": "gru", "policy.memory": 4, "horizon": 6},
        {"algo": "reinforce", "env": "CartPole-v1", "advantage.baseline": "critic", "horizon": 40},
        {"algo": "ppo", "env": "Breakout-MinAtar", "policy.channels": [2], "horizon": 14},
    ],
    ids=lambda settings: settings["algo"],
)
def test_cpu_and_accelerator_updates_agree_within_rounding(settings, full_precision):
    agent = pgjax.make_agent(settings=SMALL | settings)
    expected, actual = (train_for_platform(platform, agent, 2)[1] for platform in ("cpu", "gpu"))
    assert (expected["kl"] > 0).any()
    for name in expected.keys() - {"cg_residual"}:  # it ends anywhere below the tolerance
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-2, atol=1e-5, err_msg=name)


def test_half_precision_changes_update_by_less_than_5_percent():
    agent = pgjax.make_agent("npg", "CartPole-v1")
    with target_platform("gpu"):
        state = jax.jit(run_updates, static_argnums=2)(agent, KEYS[0], 3)[0]
        rounded = jax.jit(pgjax.train_step)(agent, state)[0]
        with jax.default_matmul_precision("highest"):
            exact = jax.jit(pgjax.train_step)(agent, state)[0]
    actual, expected = (x.policy.params - state.policy.params for x in (rounded, exact))
    assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(("name", "has_convolution"), [("cpu", False), ("cuda", True)])
def test_exported_policy_uses_operations_of_target_platform(name, has_convolution):
    agent = pgjax.make_agent("npg", "Breakout-MinAtar", SMALL)
    policy_state = jax.eval_shape(agent.build_policy().init, KEYS[0])
    act = jax.jit(lambda policy_state, obs: pgjax.actor(agent, policy_state)(KEYS[0], obs))
    exported = jax.export.export(act, platforms=[name])(policy_state, np.zeros((10, 10, 4), "f"))
    assert ("stablehlo.convolution" in exported.mlir_module()) == has_convolution


def test_policy_exports_with_symbolic_batch_size():
    agent = pgjax.make_agent(settings=SMALL)
    act = jax.vmap(pgjax.actor(agent, agent.build_policy().init(KEYS[0]), greedy=True), (None, 0))
    obs = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), np.float32)
    exported = jax.export.export(jax.jit(act), platforms=["cpu", "cuda"])(KEYS[0], obs)
    assert exported.call(KEYS[0], np.ones((5, 4), np.float32)).tolist() == [0] * 5


class HalfPrecisionNetwork(pgjax.Network):
    def features(self, obs):
        return nn.Dense(16, dtype=jnp.bfloat16)(obs)


def test_network_may_return_half_precision_features(platform):
    agent = pgjax.make_agent("npg", "Pendulum-v1", SMALL | {"policy": HalfPrecisionNetwork})
    state, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEYS[0], 1)
    assert state.failure_code == 0 and metrics["kl"] > 0


def test_env_may_use_io_callback_under_vmap():
    callback_times = []

    class LoggingCounter(Counter):
        def step_env(self, key, state, action, params):
            io_callback(callback_times.append, None, state.time)
            return super().step_env(key, state, action, params)

    agent = pgjax.make_agent("npg", LoggingCounter, SMALL)
    state = jax.jit(pgjax.init)(agent, KEYS[0])
    jax.jit(
        jax.vmap(lambda key: collect_trajectory(agent, key, state.policy, state.rollout_state))
    )(KEYS)
    jax.effects_barrier()
    assert len(callback_times) == len(KEYS) * agent.num_envs * agent.rollout_length


def test_complete_episodes_are_independent_of_other_vmapped_runs():
    lengths = {"env.shortest": 20, "env.longest": 90, "env.max_steps_in_episode": 100}
    agent = pgjax.make_agent("reinforce", Counter, {"num_envs": 1, "rollout_length": 16} | lengths)

    def collect_batch(key):
        state = pgjax.init(agent, key)
        return collect_trajectory(agent, key, state.policy, state.rollout_state)

    keys = jax.random.split(KEYS[0], 8)
    batched = jax.jit(jax.vmap(collect_batch))(keys)
    assert set(batched[1].valid.sum(axis=(1, 2)).tolist()) == {20, 90}
    assert to_leaf_bytes(batched) == to_leaf_bytes(
        jax.jit(lambda: jax.lax.map(collect_batch, keys))()
    )
