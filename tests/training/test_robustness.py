"""Training under the default settings, with outliers, drift, constant features and odd units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces
from gymnax.environments.classic_control import cartpole

import pgjax
from pgjax.training.state import FAILURE_CAUSES

pytestmark = pytest.mark.usefixtures("optimised")
SEEDS = range(3)


@struct.dataclass
class Params(cartpole.EnvParams):
    constant: float = 9.8  # a feature that does not affect the dynamics
    obs_scale: float = 1.0
    reward_scale: float = 1.0
    outlier: float = 0.0  # if not 0, replaces about two observations in each batch
    spike: float = 0.0  # is added to about two rewards in each batch


class NoisyCartPole(cartpole.CartPole):
    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        obs, state = super().reset_env(key, params)
        return params.obs_scale * jnp.append(obs, params.constant), state

    def step_env(self, key, state, action, params):
        obs, state, reward, terminated, info = super().step_env(key, state, action, params)
        is_hit = jax.random.uniform(key) < 1e-3
        obs = params.obs_scale * jnp.append(obs, params.constant)
        obs = jnp.where(is_hit & (params.outlier != 0), params.outlier, obs)
        return obs, state, params.reward_scale * reward + is_hit * params.spike, terminated, info

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (5,))


jitted_init, jitted_step = jax.jit(pgjax.init), jax.jit(pgjax.train_step)
jitted_evaluate = jax.jit(pgjax.evaluate)


def make_agent(**params):
    return pgjax.make_agent("npg", NoisyCartPole, {f"env.{k}": x for k, x in params.items()})


def train(agent, state, update_count):
    for _ in range(update_count):
        state, _ = jitted_step(agent, state)
    return state


def train_from_start(agent, update_count):
    return [train(agent, jitted_init(agent, jax.random.key(s)), update_count) for s in SEEDS]


def compute_returns(agent, states):
    assert not any(state.failure_code for state in states)
    return np.array([jitted_evaluate(agent, jax.random.key(9), s.policy).mean() for s in states])


@pytest.fixture(scope="module")
def solved_states():
    return train_from_start(make_agent(), 30)


@pytest.mark.parametrize("outlier", [1e3, -1e6, 1e20, 3e38])
@pytest.mark.parametrize("update_count", [1, 10])
def test_observation_outliers_leave_the_return_unchanged(solved_states, outlier, update_count):
    states = [train(make_agent(outlier=outlier), state, update_count) for state in solved_states]
    assert compute_returns(make_agent(), states).min() > 480


@pytest.mark.parametrize("spike", [-1e6, 1e12, -1e30])
def test_return_recovers_within_ten_updates_of_a_reward_spike(solved_states, spike):
    agent, spike_agent = make_agent(), make_agent(spike=spike)
    states = [train(agent, train(spike_agent, state, 1), 10) for state in solved_states]
    assert compute_returns(agent, states).min() > 480
    assert all(state.critic.return_statistics.std < 100 for state in states)


def test_reward_spike_during_learning_does_not_delay_it():
    agent, spike_agent = make_agent(), make_agent(spike=-1e6)
    states = [train(agent, train(spike_agent, s, 1), 12) for s in train_from_start(agent, 10)]
    assert compute_returns(agent, states).min() > 480


@pytest.mark.parametrize("period", [1, 10])
def test_critic_fits_large_rewards_that_recur(solved_states, period):
    state, agent, spike_agent = solved_states[0], make_agent(), make_agent(spike=1e6)
    for _ in range(20):
        state = train(agent, train(spike_agent, state, 1), period - 1)
    assert state.critic.return_statistics.std > 1e4


@pytest.mark.parametrize("constant", [9.8 * 1.0001, 0.0])
def test_feature_that_was_constant_has_no_influence(solved_states, constant):
    expected = compute_returns(make_agent(), solved_states)
    assert (compute_returns(make_agent(constant=constant), solved_states) == expected).all()


def test_feature_that_starts_to_vary_enters_gradually(solved_states):
    agent = make_agent(constant=20.0)
    for update_count in (1, 5):
        states = [train(agent, state, update_count) for state in solved_states]
        assert compute_returns(agent, states).min() > 480
    assert all(state.policy.normaliser.scale[4] > 0 for state in states)


@pytest.mark.parametrize("name", ["obs_scale", "reward_scale"])
@pytest.mark.parametrize("scale", [1e-22, 1e22])
def test_task_in_extreme_units_is_learned(name, scale):
    agent = make_agent(**{name: scale})
    assert (
        compute_returns(agent, train_from_start(agent, 30)).min()
        > 450 * agent.env.params.reward_scale
    )


def test_overflow_in_the_statistics_fails_the_run_with_a_finite_state():
    state = train(
        make_agent(constant=3e38), jitted_init(make_agent(constant=3e38), jax.random.key(0)), 2
    )
    state = train(make_agent(constant=-3e38), state, 2)
    assert FAILURE_CAUSES[state.failure_code] == "observation statistics"
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((state.policy, state.critic)))


def test_swimmer_is_learned_although_its_position_drifts():
    result = pgjax.train({"env": "Swimmer-misc", "eval.every": 10**6}, seeds=12, steps=300_000)
    assert result.summary["eval_return"].mean() >= 300
