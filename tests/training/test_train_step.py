import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter, Regulator
from support import SMALL, run_updates, stack_trees, to_leaf_bytes

import pgjax
from pgjax.numerics.step_counter import encode_count
from pgjax.training.state import FAILURE_CAUSES

KEY = jax.random.key(0)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_train_step_lowers_for_accelerators_with_highest_precision_fisher_product(platform):
    agent = pgjax.make_agent("trpo", "Breakout-MinAtar", SMALL)
    state = jax.eval_shape(pgjax.init, agent, KEY)
    step = jax.jit(lambda agent, state: pgjax.train_step(agent, state))
    module = jax.export.export(step, platforms=[platform])(agent, state).mlir_module()
    assert "callback" not in module
    assert len(re.findall(r"stablehlo.convolution.*HIGHEST", module)) >= 3  # primal, JVP and VJP


class ProbeUpdateRule(pgjax.UpdateRule):
    """Sets a fixed policy of gain 1, and logs the actions' maximum deviation from their means."""

    def __call__(self, key, policy, params, state, batch, progress):
        distribution = policy(params, batch.inputs)
        max_deviation = jnp.abs(batch.actions - distribution.mean).max()
        metrics = {
            "max_deviation": max_deviation,
            "std_of_means": distribution.mean.std(),
            "obs_mean": batch.inputs.obs.mean(),
        }
        return jnp.ones_like(params).at[-1].set(0), state, metrics


def test_batch_is_on_policy_while_obs_statistics_change():
    probe_settings = {
        "noise.initial": 1e-6,
        "noise.floor": 0,
        "update": ProbeUpdateRule,
        "policy.hidden": [],
        "normaliser": "standard",  # the robust one would hardly move a deterministic policy
    }
    drift_settings = {"env.drift": 1.0, "env.max_steps_in_episode": 1000, "env.obs_offset": 50.0}
    agent = pgjax.make_agent("npg", Regulator, SMALL | probe_settings | drift_settings)
    _, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEY, 4)
    assert (metrics["std_of_means"][1:] > 0.1).all() and (metrics["obs_mean"][1:] > 1).all()
    assert (metrics["max_deviation"] < 1e-4).all()

    unnormalised_agent = dataclasses.replace(agent, normalise_obs=False)
    _, metrics = jax.jit(run_updates, static_argnums=2)(unnormalised_agent, KEY, 4)
    assert (metrics["obs_mean"] > 50).all()


class ScheduleProbeRule(pgjax.PolicyGradient):
    def __call__(self, key, policy, params, state, batch, progress):
        return params, state, {"bonus": self.entropy_bonus, "decay": self.decay(progress)}


@pytest.mark.parametrize(
    ("schedule", "bonuses"),
    [
        ("linear", [6, 4, 2, 0, 0]),
        ("cosine", [6, 4.5, 1.5, 0, 0]),
        ("exponential", 6 * 0.1 ** np.array([0, 1 / 3, 2 / 3, 1, 1])),
    ],
)
def test_entropy_schedule_is_independent_of_step_size_schedule(schedule, bonuses):
    rule = {"update": ScheduleProbeRule(entropy_bonus=6.0, entropy_schedule=schedule)}
    agent = pgjax.make_agent("npg", Counter, SMALL | rule | {"steps": 3 * 4 * 16})
    _, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEY, 5)
    np.testing.assert_allclose(metrics["bonus"], bonuses, atol=1e-5)
    assert (metrics["decay"] == 1).all()


@pytest.fixture(scope="module")
def counter_env_states():
    """Three runs of four updates: constant rewards, a NaN at step 20, and terminating episodes."""
    base_settings = SMALL | {"env.max_steps_in_episode": 100}
    variants = [{}, {"env.nan_at": 20, "env.shortest": 3}, {"env.shortest": 3}]
    agents = stack_trees(
        [pgjax.make_agent("npg", Counter, base_settings | variant) for variant in variants]
    )
    step = jax.jit(jax.vmap(pgjax.train_step))
    states = [jax.jit(jax.vmap(pgjax.init, (0, None)))(agents, KEY)]
    metrics = []
    for _ in range(4):
        state, step_metrics = step(agents, states[-1])
        states.append(state)
        metrics.append(step_metrics)
    return states, stack_trees(metrics), lambda state: step(agents, state)[0]


def test_non_finite_run_keeps_last_finite_state_and_other_runs_continue(counter_env_states):
    states, _, _ = counter_env_states
    last_finite, final = (jax.tree.map(lambda x: x[1], state) for state in (states[1], states[-1]))
    assert FAILURE_CAUSES[final.failure_code] == "reward"
    without_failure = final._replace(failure_code=last_finite.failure_code)
    assert to_leaf_bytes(without_failure) == to_leaf_bytes(last_finite)
    assert states[-1].update_count.tolist() == [4, 1, 4]


def test_train_step_skips_update_while_rewards_are_constant(counter_env_states):
    states, metrics, _ = counter_env_states
    has_changed = (states[-1].policy.params != states[0].policy.params).any(axis=1)
    assert has_changed.tolist() == [False, True, True]
    assert metrics["skipped_zero_gradient"][:, 0].all()


def test_train_return_is_nan_until_an_episode_completes(counter_env_states):
    _, metrics, _ = counter_env_states
    assert np.isnan(metrics["train_return"][:, 0]).all()  # staggered episodes did end
    assert metrics["train_return"][0, 2] == 3


def test_step_count_exceeds_int32(counter_env_states):
    states, _, step = counter_env_states
    initial_steps = np.array([2**31 - 1, 0, 2**40])
    next_state = step(states[0]._replace(steps=jnp.array(encode_count(initial_steps))))
    assert (pgjax.decode_count(next_state.steps) - initial_steps == 64).all()
