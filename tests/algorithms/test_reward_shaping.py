import jax.numpy as jnp

import pgjax


def test_novelty_adds_annealed_bonus_to_rewards():
    reward = pgjax.make_agent(settings={"reward": "novelty", "reward.bonus": 2}).reward
    trajectory = pgjax.Trajectory(*[jnp.ones((1, 2))] * 10)
    obs = jnp.array([[[0.0, 0.0], [1.0, 3.0]]])
    shaped_rewards = [reward(trajectory, obs, progress).tolist() for progress in (0, 0.25, 0.9)]
    assert shaped_rewards == [[[1, 11]], [[1, 6]], [[1, 1]]]
