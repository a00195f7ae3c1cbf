"""`Simulators` for Atari games: ALE's vector environment, which has its own threads."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from gymnasium.vector import VectorEnv

from pgjax.envs.simulators import Arrays

LIFE_LOST_KEY = "is_life_lost"  # an `info` entry that is added to ALE's


@dataclasses.dataclass(frozen=True, eq=False)
class AtariFactory:
    """Constructs one game's `AtariSimulators`."""

    make_vector_env: Callable[[int], VectorEnv]  # it resets in the step that ends a game
    obs_shapes: tuple[tuple[int, ...], ...]
    obs_dtypes: tuple[np.dtype, ...]

    def create(self, count: int) -> AtariSimulators:
        return AtariSimulators(self.make_vector_env(count))


class AtariSimulators:
    """Episodes are whole games, and rewards are scores."""

    def __init__(self, env: VectorEnv) -> None:
        self._env, self._lives = env, np.zeros(env.num_envs)

    def reset(self, seed: int) -> Arrays:
        obs, info = self._env.reset(seed=seed)
        self._lives = info["lives"]
        return [obs]

    def step(
        self, actions: np.ndarray, force_reset: np.ndarray, info_keys: Sequence[str]
    ) -> Arrays:
        batch = actions.reshape(self._env.action_space.shape or ()).copy()
        obs, reward, terminated, truncated, info = self._env.step(batch)
        done, final_obs = terminated | truncated, obs.copy()
        if done.any():
            final_obs[done] = info["final_obs"][done]
        entries = info | {LIFE_LOST_KEY: (info["lives"] < self._lives) & ~done}
        absent = np.full(len(done), np.nan)
        columns = [reward, terminated, truncated, *(entries.get(key, absent) for key in info_keys)]
        if (reset_mask := (force_reset > 0) & ~done).any():
            obs, info = self._env.reset(options={"reset_mask": reset_mask})
        self._lives = info["lives"]
        return [obs, final_obs, np.stack(columns, -1, dtype=np.float32)]

    def close(self) -> None:
        self._env.close()
