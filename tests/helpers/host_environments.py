"""Gymnasium environments for worker processes to import. This module must not import JAX."""

import os
import sys
import time

import gymnasium
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward


class RandomWalk(gymnasium.Env):
    """Slow enough to get workers. Its `info` describes the process that it runs in."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(position=spaces.Box(-99, 99, (2,)), coin=spaces.Discrete(2))

    def __init__(self, failure_step=-1):
        self.failure_step = failure_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.normal(size=2), 0
        return {"position": self.position, "coin": 0}, {}

    def step(self, action):
        time.sleep(0.001)
        self.position += action * self.np_random.random()  # in place, as many simulators do
        self.time, coin = self.time + 1, self.np_random.integers(2)
        if self.time == self.failure_step:
            raise ValueError("the walk failed")
        info = {"pid": os.getpid(), "has_jax": "jax" in sys.modules}
        return {"position": self.position, "coin": coin}, 1.0, coin and self.time > 2, False, info


def make_walk(scale: float = 1.0, limit: int = 4):
    return TransformReward(TimeLimit(RandomWalk(), limit), lambda reward: scale * reward)
