import jax
import numpy as np
import pytest
from environments import Counter
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper
from stepping import run_steps
from support import SMALL

import pgjax
from pgjax.training.collectors import collect_trajectory

KEY = jax.random.key(0)


class DoubledRewardEnv(Counter):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest = super().step(key, state, action, params)
        return obs, state, 2 * reward, *rest


class FiniteHorizonEnv(Counter):
    ends_at_horizon = True


class FiveValueEnv:
    """Like a Brax or navix wrapper: it has no params, and one flag for both types of ending."""

    inner = Counter()
    action_space, observation_space = inner.action_space, inner.observation_space

    def reset(self, key, params):
        return self.inner.reset(key)

    def step(self, key, state, action, params):
        obs, state, reward, terminated, truncated, _ = self.inner.step(key, state, action)
        return obs, state, reward, terminated | truncated, {}


class NoAutoResetEnv(FiveValueEnv):
    def step(self, key, state, action, params):
        obs, state, reward, _, info = self.inner.step_env(
            key, state, action, self.inner.default_params
        )
        return obs, state, reward, state.time >= 5, info


@jax.jit
def collect_first_trajectory(agent):
    state = pgjax.init(agent, KEY)
    return collect_trajectory(agent, KEY, state.policy, state.rollout_state)[1]


@pytest.mark.parametrize(
    ("env", "reward", "is_terminal"),
    [
        (DoubledRewardEnv(), 2, False),
        (LogWrapper(FlattenObservationWrapper(DoubledRewardEnv())), 2, False),
        (LegacyStepAPIWrapper(Counter()), 1, False),
        (FiniteHorizonEnv(), 1, True),
        (FiveValueEnv(), 1, True),
        (NoAutoResetEnv(), 1, True),
    ],
)
def test_rollout_applies_overrides_and_wrappers(env, reward, is_terminal):
    agent = pgjax.make_agent("npg", env, SMALL)
    trajectory = jax.tree.map(np.asarray, collect_first_trajectory(agent))
    assert (trajectory.reward == reward).all()
    assert (trajectory.episode_step == trajectory.obs[..., 0]).all()
    is_last = trajectory.episode_step == 4
    assert is_last.any() and trajectory.done[is_last].all()
    assert (trajectory.terminated[is_last] == is_terminal).all()
    assert is_terminal or (trajectory.final_obs[is_last][:, 0] == 5).all()


class InfoEnv(Counter):
    def step_env(self, key, state, action, params):
        obs, state, reward, terminated, _ = super().step_env(key, state, action, params)
        info = {"isLast": state.time == 5, "terms": {"time": state.time}, "vector": obs}
        return obs, state, reward, terminated, info


@pytest.mark.parametrize("source", [InfoEnv(), LogWrapper(InfoEnv())])
def test_step_returns_the_selected_info_of_the_ending_step(source):
    env = pgjax.make_agent("npg", source).env
    assert run_steps(env, 1).info == {}
    info = run_steps(env.select_info(["terms.time", "isLast"]), 6).info
    assert {name: (x.dtype, x[:, 0].tolist()) for name, x in info.items()} == {
        "terms.time": (np.float32, [1, 2, 3, 4, 5, 1]),
        "isLast": (np.float32, [0, 0, 0, 0, 1, 0]),
    }


@pytest.mark.parametrize("key", ["islast", "vector"])
def test_unknown_info_key_error_lists_the_available_keys(key):
    with pytest.raises(pgjax.InputError, match=rf"'{key}'; it has isLast, terms\.time$"):
        pgjax.make_agent("npg", InfoEnv).env.select_info([key])
