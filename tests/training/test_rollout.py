import dataclasses

import jax
import numpy as np
import pytest
from environments import Counter, Regulator
from scipy.stats import norm
from support import SMALL

import pgjax
from pgjax.training.collectors import collect_trajectory

KEY = jax.random.key(0)


@jax.jit
def collect_first_trajectory(agent):
    state = pgjax.init(agent, KEY)
    return collect_trajectory(agent, KEY, state.policy, state.rollout_state)[1]


def collect_counter_trajectory(algo="npg", **settings):
    overrides = {name.replace("env_", "env."): value for name, value in settings.items()}
    batch_shape = {"num_envs": 4, "rollout_length": 16}
    return jax.tree.map(
        np.asarray,
        collect_first_trajectory(pgjax.make_agent(algo, Counter, batch_shape | overrides)),
    )


@pytest.mark.parametrize(("length", "terminated", "truncated"), [(9, 0, 1), (3, 1, 0), (5, 1, 1)])
def test_termination_and_truncation_are_recorded_separately(length, terminated, truncated):
    trajectory = collect_counter_trajectory(env_shortest=length, env_longest=length)
    end_index = min(length, 5) - 1
    assert not trajectory.done[:end_index, 0].any()
    assert (trajectory.terminated[end_index, 0], trajectory.truncated[end_index, 0]) == (
        terminated,
        truncated,
    )
    assert (trajectory.final_obs[end_index, 0, 0], trajectory.obs[end_index + 1, 0, 0]) == (
        end_index + 1,
        0,
    )
    assert (trajectory.episode_step == trajectory.obs[..., 0]).all()


def test_time_limit_end_marks_horizon_as_terminal():
    trajectory = collect_counter_trajectory(time_limit="end")
    assert (trajectory.terminated == (trajectory.episode_step == 4)).all()
    assert (
        trajectory.truncated & ~trajectory.terminated
    ).any()  # a staggered reset is not terminal


def test_first_episodes_are_staggered_and_not_reported():
    trajectory = collect_counter_trajectory(env_max_steps_in_episode=8)
    assert trajectory.done.argmax(axis=0).tolist() == [7, 5, 3, 1]
    assert set(trajectory.episode_return[trajectory.is_episode_complete]) == {8}


def test_shorter_horizon_truncates_episodes():
    trajectory = collect_counter_trajectory(horizon=3)
    assert trajectory.obs[..., 0].max() == 2
    assert set(trajectory.episode_return[trajectory.is_episode_complete]) == {3}


def test_reinforce_collects_complete_episodes_longer_than_rollout_length():
    lengths = {"env_shortest": 3, "env_longest": 70, "env_max_steps_in_episode": 100}
    trajectory = collect_counter_trajectory("reinforce", num_envs=16, **lengths)
    valid_step_counts = trajectory.valid.sum(axis=0)
    assert (valid_step_counts >= 16).all()
    assert trajectory.terminated[valid_step_counts - 1, np.arange(16)].all()
    assert set(trajectory.episode_return[trajectory.is_episode_complete]) == {3, 70}
    assert (
        trajectory.episode_return[trajectory.is_episode_complete].sum() == valid_step_counts.sum()
    )


def test_reinforce_collects_complete_episodes_after_horizon_is_replaced():
    lengths = {"env.shortest": 200, "env.longest": 200, "env.max_steps_in_episode": 500}
    settings = {"num_envs": 2, "rollout_length": 16, "policy.hidden": [], "horizon": 20}
    agent = pgjax.make_agent("reinforce", Counter, settings | lengths)
    trajectory = jax.device_get(collect_first_trajectory(dataclasses.replace(agent, horizon=500)))
    assert trajectory.valid.sum(axis=0).tolist() == [200, 200]
    assert trajectory.episode_return[trajectory.is_episode_complete].tolist() == [200, 200]


def test_env_receives_clipped_actions_and_trajectory_stores_unclipped():
    large_std_settings = {"noise.initial": 3.0, "noise.floor": 0}
    trajectory = collect_first_trajectory(
        pgjax.make_agent("npg", Regulator, SMALL | large_std_settings)
    )
    assert np.abs(trajectory.action).max() > 3
    assert norm.fit(trajectory.action)[1] == pytest.approx(3, rel=0.3)
    controls = 2 * (trajectory.final_obs - trajectory.obs)
    np.testing.assert_allclose(controls, np.clip(trajectory.action, -1, 1), atol=1e-5)
