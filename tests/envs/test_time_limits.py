import sys

import jax
import jax.numpy as jnp
import pytest
from environments import Counter, CounterParams, Match, State
from flax import struct
from gymnax.environments import environment
from stepping import run_steps

import pgjax
from pgjax.config.sweep import build_sweep_plan


@struct.dataclass
class InheritingParams(environment.EnvParams):
    episode_limit: int = 50


class Corridor(Counter):
    default_params = InheritingParams()

    def reset_env(self, key, params):
        return jnp.zeros(2), State(0, 0)

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.x + action)
        return self.get_obs(state), state, 1.0 * action, state.time >= params.episode_limit, {}


class NonTerminatingBandit(Corridor):
    def step_env(self, key, state, action, params):
        return jnp.zeros(2), state.replace(time=state.time + 1), 1.0 * action, False, {}


def test_inherited_time_limit_is_rejected_by_name():
    with pytest.raises(pgjax.InputError, match="inherits gymnax's max_steps_in_episode=1"):
        pgjax.make_agent("npg", Corridor)


@pytest.mark.parametrize("limit", [1, 50])
def test_setting_replaces_an_inherited_time_limit_and_is_saved(limit):
    plan = build_sweep_plan({"env": Corridor, "env.max_steps_in_episode": limit})
    assert plan.get_agent(0).horizon == limit
    assert plan.points[0]["env.max_steps_in_episode"] == limit
    assert plan.get_settings()["env.max_steps_in_episode"] == limit


@pytest.mark.parametrize("env", [Match, NonTerminatingBandit])
def test_bandit_may_inherit_its_time_limit(env):
    assert pgjax.make_agent("npg", env).horizon == 1


@pytest.mark.parametrize("limit", [float("inf"), 1e9, sys.maxsize])
def test_evaluation_ends_under_a_huge_time_limit(limit):
    class EndlessEnv(Counter):
        default_params = CounterParams(limit, shortest=2**30, longest=2**30)

    agent = pgjax.make_agent("npg", EndlessEnv, {"eval.episodes": 1, "policy.hidden": []})
    assert agent.horizon == 100_000
    if limit == float("inf"):
        evaluate = jax.jit(lambda key: pgjax.evaluate(agent, key, pgjax.init(agent, key).policy))
        assert evaluate(jax.random.key(0)).tolist() == [100_000]


@pytest.mark.parametrize(
    ("env_id", "settings", "length"),
    [
        ("UmbrellaChain-bsuite", {"env.chain_length": 150}, 150),
        ("MemoryChain-bsuite", {"env.memory_length": 1200}, 1201),
        ("Catch-bsuite", {"env.rows": 1100}, 1099),
    ],
)
def test_horizon_follows_the_length_of_a_chain(env_id, settings, length):
    plan = build_sweep_plan({"env": env_id} | settings)
    agent = plan.get_agent(0)
    assert agent.horizon == length and "env.max_steps_in_episode" not in plan.get_settings()
    assert run_steps(agent.env, length, count=1).terminated[-1].all()


@pytest.mark.parametrize(
    ("env_id", "setting"),
    [
        ("CartPole-v1", "env.max_steps_in_episode"),
        ("gymnasium/CartPole-v1", "env.max_episode_steps"),
    ],
)
def test_horizon_above_the_time_limit_gets_advice_that_works(env_id, setting):
    with pytest.raises(pgjax.InputError, match=f"raise {setting} instead"):
        pgjax.make_agent("npg", env_id, {"horizon": 600})
    assert pgjax.make_agent("npg", env_id, {"horizon": 600, setting: 600}).horizon == 600
