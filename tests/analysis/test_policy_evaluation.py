import numpy as np

import pgjax
from pgjax.analysis import policy_evaluation
from pgjax.training.evaluation import run_evaluation

# CartPole never terminates with these, so its return is the episode's length.
NO_TERMINATION = {"env.theta_threshold_radians": 1e9, "env.x_threshold": 1e9}


def test_episodes_are_new_reproducible_and_independent_of_other_runs(trained_result):
    result, settings = trained_result, {"env.theta_threshold_radians": 0.06}
    returns = pgjax.score(result, settings=settings)["eval_return"]
    assert pgjax.score(result, [2], settings)["eval_return"].to_dict() == {2: returns[2]}
    assert (pgjax.score(result, None, settings, seed=1)["eval_return"] != returns).any()
    assert (pgjax.score(result)["eval_return"] != result.summary["eval_return"]).any()


def test_horizon_follows_the_time_limit_and_each_key_compiles_once(trained_result, monkeypatch):
    trace_count = 0

    def evaluate_and_count(*arguments):
        nonlocal trace_count
        trace_count += 1
        return run_evaluation(*arguments)

    monkeypatch.setattr(policy_evaluation, "run_evaluation", evaluate_and_count)
    policy_evaluation._build_batch_evaluator.cache_clear()
    cases = [({}, 40), ({"env.max_steps_in_episode": 70}, 70), ({"horizon": 9}, 9)]
    for overrides, episode_length in cases:
        settings = NO_TERMINATION | overrides
        scores = pgjax.score(trained_result, settings=settings)
        assert (scores["eval_return"] == episode_length).all() and (scores["eval_std"] == 0).all()
        pgjax.score(trained_result, settings=settings | {"env.gravity": 20}, seed=1)
    assert trace_count == 3  # REINFORCE's horizon is static; points, runs and floats are not


def test_batched_scores_equal_sequential_scores(trained_result, monkeypatch):
    expected = pgjax.score(trained_result)["eval_return"]
    monkeypatch.setattr(policy_evaluation, "_get_max_batch_size", lambda agent: 3)
    np.testing.assert_allclose(pgjax.score(trained_result)["eval_return"], expected, atol=0.2)


def test_score_accepts_a_gymnasium_environment(trained_result):
    settings = {"env": "gymnasium/CartPole-v1", "env.max_episode_steps": 6, "eval.episodes": 2}
    assert pgjax.score(trained_result, [0], settings)["eval_return"].tolist() == [6]
