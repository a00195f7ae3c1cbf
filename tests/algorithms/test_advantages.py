import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgjax import GAE, Advantage, EpisodeReturn, RewardToGo, Trajectory, Values

UNPROCESSED_SETTINGS = {"baseline": "none", "scale": "none", "weight": "none"}
REWARDS = [1, 2, 4, 8, 16]


def make_trajectory(rewards=REWARDS, terminated=(2, 4), truncated=()):
    """One environment's steps, with episode ends at the given indices, then two of padding."""
    time = np.arange(len(rewards) + 2)
    is_terminated, is_truncated = np.isin(time, terminated), np.isin(time, truncated)
    episode_steps = [0]
    for done in (is_terminated | is_truncated)[:-1]:
        episode_steps.append(0 if done else episode_steps[-1] + 1)
    columns = {
        "reward": np.array([*rewards, 1e6, 1e6]),
        "terminated": is_terminated,
        "truncated": is_truncated,
        "episode_step": np.array(episode_steps),
        "valid": time < len(rewards),
    }
    empty_fields = dict.fromkeys(Trajectory._fields)
    return Trajectory(**empty_fields | {name: x[:, None] for name, x in columns.items()})


@jax.jit
def apply_estimator(estimator, trajectory, values, gamma):
    return estimator(trajectory, values, gamma)


def estimate_advantages(estimator, trajectory=None, gamma=0.5, current_values=0.0, next_values=0.0):
    """Advantages and returns of the valid steps."""
    trajectory = trajectory or make_trajectory()
    valid_count = trajectory.valid.sum()
    values = Values(
        *(
            np.pad(np.full(valid_count, x, float), (0, 2))[:, None]
            for x in (current_values, next_values)
        )
    )
    return [
        np.asarray(x)[:valid_count, 0]
        for x in apply_estimator(estimator, trajectory, values, gamma)
    ]


@pytest.mark.parametrize(
    ("estimator_class", "discounted", "expected"),
    [
        (RewardToGo, True, [3, 4, 4, 16, 16]),
        (RewardToGo, False, [7, 6, 4, 24, 16]),
        (EpisodeReturn, True, [3, 3, 3, 16, 16]),
        (EpisodeReturn, False, [7, 7, 7, 24, 24]),
    ],
)
def test_monte_carlo_returns_ignore_critic_values(estimator_class, discounted, expected):
    trajectory = make_trajectory(terminated=[4], truncated=[2])
    actual = estimate_advantages(
        estimator_class(**UNPROCESSED_SETTINGS, discounted=discounted),
        trajectory,
        current_values=9,
        next_values=9,
    )
    assert_array_equal(actual, [expected, expected])


@pytest.mark.parametrize(
    ("lam", "expected"),
    [(0.0, [11, 17, 4, 33, 16]), (0.5, [8.625, 10.5, 4, 24.5, 16]), (1.0, [3, 4, 4, 16, 16])],
)
def test_gae_lambda_interpolates_between_td_targets_and_reward_to_go(lam, expected):
    current_values, next_values = np.array([10, 20, 30, 40, 50]), [20, 30, 99, 50, 99]
    estimator = GAE(**UNPROCESSED_SETTINGS | {"baseline": "critic"}, lam=lam)
    advantages, returns = estimate_advantages(
        estimator, current_values=current_values, next_values=next_values
    )
    assert_allclose(returns, expected)
    assert_allclose(advantages, expected - current_values)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [([4], [0], 5.5), ([0, 4], [], 1), ([0, 4], [0], 1)]
)
def test_gae_bootstraps_truncation_from_final_observation(terminated, truncated, target):
    trajectory = make_trajectory([1, 1e9, 0, 0, 0], terminated, truncated)
    estimator = GAE(**UNPROCESSED_SETTINGS | {"baseline": "critic"}, lam=0.9)
    _, returns = estimate_advantages(
        estimator, trajectory, 0.9, current_values=[2, 100, 0, 0, 0], next_values=[5, 0, 0, 0, 0]
    )
    assert returns[0] == pytest.approx(target)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("none", [2.9701, 1.99, 1, 1.99, 1]),
        ("gamma_t", [2.9701, 1.9701, 0.9801, 1.99, 0.99]),
        ("gamma_remaining", [2.9701, 1.99, 1, 1.99, 1] * 0.99 ** np.array([3, 2, 1, 2, 1])),
    ],
)
def test_weights_reset_each_episode_and_do_not_affect_returns(weight, expected):
    estimator = RewardToGo(**UNPROCESSED_SETTINGS | {"weight": weight}, discounted=True)
    advantages, returns = estimate_advantages(estimator, make_trajectory([1] * 5), 0.99)
    assert_allclose(advantages, expected, rtol=1e-6)
    assert_allclose(returns, [2.9701, 1.99, 1, 1.99, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("baseline", "baseline_values"), [("none", 0), ("mean", 8.6), ("critic", [1, 2, 3, 4, 5])]
)
def test_baseline_is_subtracted_before_weighting(baseline, baseline_values):
    estimator = RewardToGo(baseline=baseline, scale="none", weight="gamma_t", discounted=True)
    advantages, returns = estimate_advantages(estimator, current_values=[1, 2, 3, 4, 5])
    assert_allclose(advantages, (returns - baseline_values) * [1, 0.5, 0.25, 1, 0.5], rtol=1e-6)


@pytest.mark.parametrize("reward_scale", [1, 1e-9, 1e9, -1])
@pytest.mark.parametrize("scale", ["standardise", "largest"])
def test_scaling_removes_reward_scale_and_preserves_sign(scale, reward_scale):
    returns = np.sign(reward_scale) * np.array([3, 4, 4, 16, 16])
    expected = returns / 16 if scale == "largest" else (returns - returns.mean()) / returns.std()
    estimator = RewardToGo(**UNPROCESSED_SETTINGS | {"scale": scale}, discounted=True)
    advantages, _ = estimate_advantages(
        estimator, make_trajectory(reward_scale * np.array(REWARDS, float))
    )
    assert_allclose(advantages, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("scale", "rewards"),
    [
        ("standardise", [0.1] * 5),
        ("standardise", [7]),
        ("standardise", [0] * 5),
        ("largest", [0] * 5),
    ],
)
def test_scaling_degenerate_returns_gives_zeros(scale, rewards):
    estimator = RewardToGo(**UNPROCESSED_SETTINGS | {"scale": scale}, discounted=True)
    advantages, _ = estimate_advantages(estimator, make_trajectory(rewards, terminated=range(5)))
    assert_array_equal(advantages, 0)


@pytest.mark.parametrize("scale", ["standardise", "largest"])
def test_equal_returns_with_mean_baseline_give_zero_advantages(scale):
    estimator = EpisodeReturn(baseline="mean", scale=scale, weight="gamma_t", discounted=True)
    for reward in np.random.default_rng(0).normal(size=20):
        advantages, _ = estimate_advantages(estimator, make_trajectory([reward, 0, 0, reward, 0]))
        assert_array_equal(advantages, 0)


def test_subclass_with_only_returns_inherits_baseline_scale_and_weight():
    class ImmediateReward(Advantage):
        def returns(self, trajectory, values, gamma):
            return trajectory.reward

    advantages, _ = estimate_advantages(
        ImmediateReward(baseline="critic", scale="largest", weight="gamma_t"), current_values=2
    )
    assert_allclose(advantages, np.array([-1, 0, 0.5, 6, 7]) / 7)
