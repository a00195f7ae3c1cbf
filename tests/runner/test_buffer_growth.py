import jax
import numpy as np
import pytest
from environments import Counter

import pgjax
from pgjax.runner.memory import estimate_memory
from pgjax.training.collectors import collect_trajectory
from pgjax.training.episode_capacity import fit_episode_capacity, has_overflowed

SETTINGS = {
    "algo": "reinforce",
    "env": Counter,
    "env.max_steps_in_episode": 10**9,
    "policy.hidden": [],
    "num_envs": 2,
    "rollout_length": 16,
    "eval.episodes": 1,
}


def test_planned_memory_of_a_task_without_a_time_limit_is_that_of_a_short_horizon():
    unlimited, limited = (
        sum(estimate_memory(pgjax.make_agent("reinforce", "gymnasium/Blackjack-v1", settings)))
        for settings in ({}, {"horizon": 128})
    )
    assert unlimited == pytest.approx(limited, rel=0.01)


def test_episodes_that_outgrow_the_buffer_are_complete_and_resume_exactly(tmp_path):
    lengths = {"env.shortest": 3, "env.longest": 400, "log.every": 1, "eval.every": 10**6}
    settings = SETTINGS | lengths | {"rollout_length": 1, "seeds": 3}
    metrics = pgjax.train(settings, steps=3000, out=tmp_path / "whole").metrics
    for _, rows in metrics.dropna(subset="train_return").groupby("run"):
        # Each reward is 1, so the returns sum to the steps only if no episode was cut short.
        step_counts = np.diff(rows["steps"], prepend=0)
        assert {800} <= set(step_counts) <= {6, 403, 800} and (rows["episodes"] == 2).all()
        assert (2 * rows["train_return"] == step_counts).all()

    pgjax.train(settings, steps=1000, out=tmp_path / "resumed")
    resumed = pgjax.train(settings, steps=3000, out=tmp_path / "resumed", resume=True).metrics
    assert resumed["kl"].dropna().tolist() == metrics["kl"].dropna().tolist()


def test_collection_of_endless_episodes_stops_at_the_budget():
    endless = {"env.shortest": 10**9, "env.longest": 10**9, "steps": 10_000}
    agent = fit_episode_capacity(pgjax.make_agent(settings=SETTINGS | endless), batch_length=0)

    @jax.jit
    def collect(key):
        state = pgjax.init(agent, key)
        return collect_trajectory(agent, key, state.policy, state.rollout_state)[0]

    rollout_state = collect(jax.random.key(0))
    assert rollout_state.episode_step.tolist() == [5024, 5024]  # whole segments of 32 steps
    assert has_overflowed(agent, rollout_state)
    assert not has_overflowed(fit_episode_capacity(agent, 5024), rollout_state)
