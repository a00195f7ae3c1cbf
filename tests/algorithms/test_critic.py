import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter
from support import SMALL

import pgjax
from pgjax.networks.model import make_network_inputs, to_sequences
from pgjax.training.collectors import collect_trajectory

KEY = jax.random.key(0)


def init_critic_and_collect(agent):
    state = pgjax.init(agent, KEY)
    _, trajectory = collect_trajectory(agent, KEY, state.policy, state.rollout_state)
    return agent.build_critic_model(), state.critic, trajectory


def test_next_values_use_observation_before_reset(platform, full_precision):
    @jax.jit
    def compute_next_values(agent):
        model, state, trajectory = init_critic_and_collect(agent)
        state = state._replace(params=jax.random.normal(KEY, state.params.shape))
        values = agent.critic.predict(model, state, trajectory, lambda obs: obs / 5).values
        final_inputs = pgjax.NetworkInputs(
            trajectory.final_obs.reshape(-1, 1, 2) / 5, jnp.ones((64, 1), bool), jnp.zeros((64, 0))
        )
        expected = model.apply(model.unflatten(state.params), final_inputs).reshape(16, 4)
        return values.next, expected, trajectory.terminated, trajectory.truncated

    agent = pgjax.make_agent("npg", Counter, SMALL | {"env.shortest": 2, "env.longest": 6})
    actual, expected, terminated, truncated = compute_next_values(agent)
    assert terminated.any() and truncated.sum(axis=0).max() > 1
    np.testing.assert_allclose(actual[~terminated], expected[~terminated], atol=1e-5)


@pytest.mark.parametrize("lstd_feature_count", [256, 0])
def test_refit_head_finds_linear_values_in_one_batch(lstd_feature_count):
    """With gamma = 1 the value is the length minus the time, which is linear in the observation."""

    @jax.jit
    def refit_and_predict(agent):
        model, state, trajectory = init_critic_and_collect(agent)
        prediction = agent.critic.predict(model, state, trajectory, lambda obs: obs)
        values, state = agent.critic.refit_head(model, state, trajectory, prediction, gamma=1.0)
        predicted = agent.critic.predict(model, state, trajectory, lambda obs: obs).values
        return values.now, predicted.now, trajectory.obs[..., 1] - trajectory.obs[..., 0]

    settings = {"critic.hidden": [], "critic.solved": lstd_feature_count}
    settings |= {"critic.ridge": 1e-6} if lstd_feature_count else {}
    settings |= {"env.shortest": 2, "env.longest": 4}
    values, predicted, exact = refit_and_predict(pgjax.make_agent("npg", Counter, SMALL | settings))
    np.testing.assert_allclose(predicted, values, atol=1e-4)
    if lstd_feature_count:
        np.testing.assert_allclose(values, exact, atol=1e-3)
    else:
        assert values.std() < 1e-6 and 1 < values.mean() < 4


def test_fit_reaches_large_returns_only_with_normalisation():
    @jax.jit
    def compute_fit_error(agent):
        model, state, trajectory = init_critic_and_collect(agent)
        obs = trajectory.obs[..., :1].repeat(2, -1) / 2 - 1
        returns = 1e4 * (5 + trajectory.obs[..., 0])
        is_episode_start = trajectory.episode_step == 0
        inputs = make_network_inputs(obs, is_episode_start, state.hidden_state, agent.policy)
        columns = (trajectory.action, returns, returns, 1.0 * trajectory.valid)
        batch = pgjax.Batch(inputs, *(to_sequences(x, agent.policy) for x in columns))
        state = agent.critic.fit(model, KEY, state, batch)
        outputs = model.apply(model.unflatten(state.params), inputs).reshape(16, 4)
        statistics = state.return_statistics
        return jnp.abs(statistics.mean + statistics.divisor * outputs - returns).mean()

    settings = SMALL | {"critic.epochs": 300, "critic.minibatches": 3}
    normalised_error, unnormalised_error = (
        compute_fit_error(pgjax.make_agent("npg", Counter, settings | {"critic.normalise": flag}))
        for flag in (True, False)
    )
    assert normalised_error < 2e3 and unnormalised_error > 5e4
