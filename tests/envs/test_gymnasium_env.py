import dataclasses
import os

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformReward
from stepping import run_steps
from support import SMALL

import pgjax
from pgjax.envs.simulator_pool import POOL
from pgjax.training.collectors import collect_trajectory
from pgjax.training.rollout import run_rollout

KEY = jax.random.key(0)


class StepCounterEnv(gymnasium.Env):
    """Observes its time step, returns the action as the reward, and terminates at `length`."""

    action_space = gymnasium.spaces.Discrete(2, start=3)
    observation_space = gymnasium.spaces.Dict(time=gymnasium.spaces.Box(0, 99, (1,), np.float64))

    def __init__(self, length=99):
        self.length = length

    def reset(self, seed=None, options=None):
        self.time = 0
        return {"time": np.zeros(1)}, {"terms": {"time": 0}}

    def step(self, action):
        self.time += 1
        is_last = self.time >= self.length
        info = {"terms": {"time": self.time}} | ({"is_success": True} if is_last else {})
        return {"time": np.full(1, float(self.time))}, action, is_last, False, info


gymnasium.register("StepCounter-v0", StepCounterEnv, max_episode_steps=8)


@jax.jit
def collect_first_trajectory(agent):
    state = pgjax.init(agent, KEY)
    return collect_trajectory(agent, KEY, state.policy, state.rollout_state)[1]


@pytest.mark.parametrize(("length", "terminates"), [(99, False), (6, True)])
def test_trajectory_has_no_autoreset_steps(length, terminates):
    agent = pgjax.make_agent("npg", "gymnasium/stepcounter-v0", SMALL | {"env.length": length})
    trajectory = jax.tree.map(np.asarray, collect_first_trajectory(agent))
    episode_step, is_complete = trajectory.episode_step, trajectory.is_episode_complete
    assert (trajectory.obs["time"][..., 0] == episode_step).all()
    assert (trajectory.final_obs["time"][..., 0] == episode_step + 1).all()
    assert (trajectory.reward == trajectory.action[..., 0] + 3).all()
    assert (is_complete == (episode_step == min(length, 8) - 1)).all()
    assert (trajectory.terminated == (is_complete & terminates)).all()


def test_sweep_is_seeded_resumes_and_releases_its_envs(tmp_path):
    settings = SMALL | {"env": "gymnasium/CartPole-v1", "eval.episodes": 2, "seeds": 2}
    active_count = len(POOL._active)
    swept = pgjax.train(settings, steps=256, sweep={"gamma": [0.9, 0.99]}, out=tmp_path).metrics
    single = pgjax.train(settings | {"seeds": [1]}, steps=256).metrics
    assert single["kl"].tolist() == swept.query("run == 3")["kl"].tolist()
    assert single["kl"].tolist() != swept.query("run == 2")["kl"].tolist()
    resumed = pgjax.train(tmp_path / "config.yaml", steps=512, out=tmp_path, resume=True).summary
    assert (resumed["steps"] == 512).all() and (resumed["eval_return"] > 5).all()
    jax.effects_barrier()
    assert len(POOL._active) == active_count


def test_exception_in_a_simulator_is_reported_in_one_line(monkeypatch):
    def raise_error(env, action):
        raise ValueError("the cart left its track")

    settings = SMALL | {"env": "gymnasium/CartPole-v1", "eval.episodes": 2}
    pgjax.make_agent(settings=settings)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)  # so that it steps in this process
    monkeypatch.setattr(CartPoleEnv, "step", raise_error)
    with pytest.raises(
        pgjax.InputError, match=r"^the environment failed with ValueError: the cart"
    ):
        pgjax.train(settings, steps=256)


def test_atari_has_uint8_frames_and_unclipped_rewards():
    settings = {"num_envs": 1, "rollout_length": 300, "policy.channels": [2, 2, 2]}
    settings |= {"policy.hidden": [], "critic.hidden": [], "env.max_num_frames_per_episode": 1000}
    agent = pgjax.make_agent("npg", "gymnasium/ALE/SpaceInvaders-v5", settings)
    trajectory = collect_first_trajectory(agent)
    assert (trajectory.obs.dtype, trajectory.obs.shape[2:]) == (np.uint8, (4, 84, 84))
    assert trajectory.reward.max() >= 5
    last_step = int(trajectory.done[:, 0].argmax())
    assert trajectory.truncated[last_step, 0] and 200 < last_step < 251
    assert (trajectory.final_obs[last_step, 0, :3] == trajectory.obs[last_step, 0, 1:]).all()
    assert (trajectory.final_obs[last_step] != trajectory.obs[last_step + 1]).any()


def test_info_is_that_of_the_ending_step_and_nan_where_absent(platform):
    env = pgjax.make_agent("npg", "gymnasium/StepCounter-v0", {"env.length": 2}).env
    info = run_steps(env.select_info(["terms.time", "is_success"]), 3).info
    np.testing.assert_array_equal(info["terms.time"], [[1, 1], [2, 2], [1, 1]])
    np.testing.assert_array_equal(info["is_success"][:, 0], [np.nan, 1, np.nan])


class ActionChecker(gymnasium.Env):
    """Its reward, an array of one number, is 1 for an action within its space."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, np.array([self.action_space.contains(action)]), False, False, {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "extreme_samples"),
    [
        (spaces.Box(0, 3, (2,), np.int8), (0, 3)),
        (spaces.Box(0, 1, (2,), bool), (0, 1)),
        (spaces.Box(-0.1, 0.1, (2,), np.float64), (-9, 9)),
        (spaces.Box(-0.3, 0.7, (), np.float16), (-9, 9)),
        (spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiBinary(2)]), (0, 1)),
        (spaces.Dict([("b", spaces.Box(5, 6, (1, 2))), ("a", spaces.Box(0, 0.1, (3,)))]), (-9, 9)),
    ],
)
def test_actions_are_members_of_the_action_space(space, extreme_samples):
    env = pgjax.make_agent("npg", lambda: ActionChecker(space)).env
    samples = np.array(extreme_samples)[:, None]
    assert run_steps(env, 1, sample=samples).reward.tolist() == [[1, 1]]


def test_atari_lives_and_reward_clipping_change_only_the_training_signal():
    settings = {"num_envs": 1, "policy": "mlp", "policy.hidden": [], "critic.hidden": []}
    settings |= {"env.img_height": 8, "env.img_width": 8, "eval.episodes": 1}
    options = {"env.episodic_life": True, "env.reward_clipping": True}

    @jax.jit
    def play(agent):
        state = pgjax.init(agent, KEY)
        trajectory = run_rollout(agent, KEY, state.policy, state.rollout_state, 900)[1]
        return trajectory, pgjax.evaluate(agent, KEY, state.policy)

    (plain, plain_score), (changed, score) = (
        jax.device_get(play(pgjax.make_agent("npg", "gymnasium/ALE/SpaceInvaders-v5", overrides)))
        for overrides in (settings, settings | options)
    )
    assert score == plain_score and (changed.episode_return == plain.episode_return).all()
    assert (changed.is_episode_complete == plain.is_episode_complete).all()
    assert plain.reward.max() > 1 and (changed.reward == np.minimum(plain.reward, 1)).all()
    game_length = plain.done.argmax() + 1
    assert game_length > 1 and changed.terminated[:game_length].sum() == 3


def test_non_finite_step_resets_only_its_own_environment():
    def make_env():
        env = StepCounterEnv()
        return TransformReward(env, lambda reward: np.nan if reward == 4 else reward)

    env = dataclasses.replace(pgjax.make_agent("npg", make_env).env, resets_non_finite=True)
    assert run_steps(env, 1, sample=np.array([[0], [1]])).obs["time"].tolist() == [[[1], [0]]]
