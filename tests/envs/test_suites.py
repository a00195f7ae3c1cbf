"""The adapter's steps equal those of each suite's own environments, and the suites train."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
import pytest
from brax import envs as brax_envs
from jumanji import wrappers as jumanji_wrappers
from jumanji.environments import Snake
from mujoco_playground import registry, wrapper
from PIL import Image
from stepping import run_steps
from support import SMALL, read_checkpoint_bytes, run_updates

import pgjax

START_KEYS = jax.random.split(jax.random.key(0), 2)  # those of `run_steps`
SMALL_SNAKE = {"env.num_rows": 4, "env.num_cols": 4}
RIGHT = 1  # in Snake


def make_env(source, settings=None):
    return pgjax.make_agent("npg", source, settings).env


def run_jumanji(env, action, length):
    """The time steps `[length, 2]` of Jumanji's own `env`, which never resets."""

    def run(key):
        return jax.lax.scan(
            lambda state, _: env.step(state, action), env.reset(key)[0], None, length
        )[1]

    return jax.jit(jax.vmap(run, out_axes=1))(START_KEYS)


class FallingEnv(brax_envs.Env):
    """Its observation counts steps, and it terminates at step `length`."""

    action_size, observation_size, backend = 1, 1, "none"

    def __init__(self, length=100):
        self.length = length

    def reset(self, rng):
        zero = jnp.float32(0)
        return brax_envs.State(None, jnp.zeros(1), zero, zero, {"height": zero})

    def step(self, state, action):
        obs = state.obs + 1
        done = jnp.float32(obs[0] >= self.length)
        return state.replace(obs=obs, reward=action[0], done=done, metrics={"height": -obs[0]})


@pytest.mark.parametrize(
    ("source", "settings", "counts", "terminated", "truncated"),
    [
        (FallingEnv, {"env.length": 2}, [1, 2, 1], [0, 1, 0], [0, 0, 0]),
        (FallingEnv(), {"env.episode_length": 2}, [1, 2, 1], [0, 0, 0], [0, 1, 0]),
        (FallingEnv(2), {"env.episode_length": 2}, [1, 2, 1], [0, 1, 0], [0, 1, 0]),
        (brax_envs.training.wrap(FallingEnv(), 4, 2), {}, [2, 4, 2], [0, 0, 0], [0, 1, 0]),
        (wrapper.wrap_for_brax_training(FallingEnv(), 2), {}, [1, 2, 1], [0, 0, 0], [0, 1, 0]),
    ],
)
def test_brax_episode_ends_keep_their_cause_and_final_observation(
    source, settings, counts, terminated, truncated
):
    steps = run_steps(make_env(source, settings).select_info(["height"]), 3, sample=0.5)
    assert steps.final_obs[:, 0, 0].tolist() == counts == (-steps.info["height"][:, 0]).tolist()
    assert steps.obs[:, 0, 0].tolist() == [counts[0], 0, counts[0]]
    assert steps.terminated[:, 0].tolist() == terminated
    assert steps.truncated[:, 0].tolist() == truncated
    assert (steps.reward == 0.5 * counts[0]).all()  # summed over repeated actions


def test_brax_id_passes_constructor_arguments_and_matches_brax():
    env = make_env("Brax/FAST", {"env.obs_mode": "dict_state", "env.episode_length": 3})
    steps = run_steps(env, 3, sample=1)
    native = brax_envs.create("fast", 3, auto_reset=False, obs_mode="dict_state")
    state = native.reset(jax.random.PRNGKey(0))
    for index in range(3):
        state = native.step(state, jnp.ones(1))
        np.testing.assert_allclose(steps.final_obs["state"][index, 0], state.obs["state"], 1e-6)
        np.testing.assert_allclose(steps.reward[index, 0], state.reward, 1e-6)
        assert steps.truncated[index, 0] == state.info["truncation"] == (index == 2)
    assert env.source == "brax/fast"


def test_only_the_critic_reads_a_privileged_state_by_default():
    settings = {"env.obs_mode": "dict_state", "env.asymmetric_obs": True}
    agent = pgjax.make_agent("npg", "brax/fast", settings)
    assert (agent.policy.obs_key, agent.critic.obs_key) == (("state",), ("privileged_state",))


@pytest.mark.parametrize(("limit", "expected"), [(999, (0.995, 0.9)), (1000, (0.99, 0.97))])
def test_defaults_for_long_episodes_with_one_continuous_action(limit, expected):
    agent = pgjax.make_agent("npg", FallingEnv, {"env.episode_length": limit})
    assert (agent.gamma, agent.advantage.lam) == expected


def test_jumanji_time_limit_is_a_truncation_unless_the_episode_terminates():
    unlimited = run_jumanji(Snake(4, 4), RIGHT, 4)
    lengths = np.argmax(unlimited.last(), axis=0) + 1  # at which each snake hits the wall
    limit = int(lengths.min())
    assert lengths.max() > limit
    env = make_env("jumanji/Snake-v1", SMALL_SNAKE | {"env.time_limit": limit})
    steps = run_steps(env, limit, sample=RIGHT)
    np.testing.assert_array_equal(steps.terminated, unlimited.last()[:limit])
    np.testing.assert_array_equal(steps.final_obs.grid, unlimited.observation.grid[:limit])
    assert steps.truncated[-1].all() and not steps.truncated[:-1].any()
    assert (steps.obs.step_count[-1] == 0).all()


def test_jumanji_object_is_not_modified_and_truncates_at_its_limit():
    native = Snake(4, 4, time_limit=1)
    steps = run_steps(make_env(native), 1, sample=RIGHT)
    assert steps.truncated.all() and not steps.terminated.any()
    assert native.time_limit == 1


def test_joint_mask_gives_one_flat_action():
    env = make_env("jumanji/Minesweeper-v0")
    assert env.action_spec.category_counts == (100,)
    steps = run_steps(env, 1, sample=27)
    expected = run_jumanji(jumanji.make("Minesweeper-v0"), jnp.array([2, 7]), 1).observation
    np.testing.assert_array_equal(steps.final_obs.board, expected.board)
    np.testing.assert_array_equal(
        steps.final_obs.action_mask, expected.action_mask.reshape(1, 2, -1)
    )


def test_jumanji_spaces_follow_masks_and_discrete_entries():
    assert make_env("jumanji/MultiCVRP-v0").action_spec.category_counts == (21, 21)
    for name, expected in [("TSP-v1", {"position": ((0, 20),)}), ("Snake-v1", {})]:
        spec = make_env(f"jumanji/{name}").observation_spec
        assert {k: v for k, v in zip(spec.paths, spec.categories, strict=True) if v} == expected


def test_multi_agent_reward_is_summed_and_extras_are_info():
    env = make_env("jumanji/LevelBasedForaging-v0", {"env.penalty": 1.0})
    steps = run_steps(env.select_info(["percent_eaten"]), 1, sample=5)
    native = jumanji.make("LevelBasedForaging-v0", penalty=1.0)
    expected = run_jumanji(native, jnp.array([5, 5]), 1)
    np.testing.assert_allclose(steps.reward, expected.reward.sum(-1))
    np.testing.assert_allclose(steps.info["percent_eaten"], expected.extras["percent_eaten"])


def test_jumanji_learns_resumes_exports_and_renders(cwd):
    settings = SMALL | {"env": "jumanji/Snake-v1", "env.num_rows": 3, "env.num_cols": 3}
    settings |= {"env.time_limit": 20, "policy": "mlp", "num_envs": 16, "seeds": 2}
    settings |= {"log.every": 5120, "eval.every": 5120}
    pgjax.train(settings, steps=5120, out="resumed")
    result = pgjax.train(settings, steps=20_480, out="resumed", resume=True)
    pgjax.train(settings, steps=20_480, out="uninterrupted")
    assert read_checkpoint_bytes("resumed") == read_checkpoint_bytes("uninterrupted")
    assert (result.summary["eval_return"] > 3).all()

    key, loaded = jax.random.key(0), pgjax.load("resumed")
    obs = jax.jit(Snake(3, 3).reset)(key)[1].observation
    act = jax.jit(loaded.policy())
    exported = jax.export.deserialize(pgjax.export(loaded, "policy").read_bytes())
    assert exported.call(key, tuple(map(jnp.float32, obs))) == act(key, obs)
    for legal_action in range(4):
        masked_obs = obs._replace(action_mask=jnp.arange(4) == legal_action)
        assert act(key, masked_obs) == legal_action
    with Image.open(pgjax.save_gif(result, "snake.gif", settings={"horizon": 3})) as image:
        assert image.size == (400, 400) and image.n_frames > 1


def test_playground_learns():
    """With `train_step` alone, since `train` would compile the physics again for evaluation."""
    settings = SMALL | {"env.episode_length": 25, "num_envs": 16, "rollout_length": 50}
    agent = pgjax.make_agent("npg", "playground/CartpoleBalance", settings)
    _, metrics = jax.jit(run_updates, static_argnums=2)(agent, jax.random.key(0), 30)
    returns = metrics["train_return"]
    assert returns[:3].mean() < 23.5 and returns[-3:].mean() > 24.5  # a step's reward is at most 1


def test_playground_settings_come_from_its_config():
    env = make_env("playground/CartpoleBalance", {"env.episode_length": 10, "env.action_repeat": 4})
    assert env.time_limit == 3
    assert (
        env.frame_milliseconds == 4 * 1000 * registry.get_default_config("CartpoleBalance").ctrl_dt
    )


def test_navix_keeps_its_own_time_limit_and_matches_navix():
    navix = pytest.importorskip("navix")
    assert make_env("navix/Navix-Empty-8x8-v0").time_limit == 256
    native = navix.make("Navix-Empty-5x5-v0", max_steps=2)
    env = make_env(native)
    steps = run_steps(env, 3, sample=2)
    expected = jax.jit(lambda key: native.step(native.step(native.reset(key), 2), 2))(START_KEYS[0])
    np.testing.assert_array_equal(steps.final_obs[1, 0], expected.observation)
    assert steps.truncated[:, 0].tolist() == [0, 1, 0] and not steps.terminated.any()
    assert make_env(env.source) is env


def test_craftax_object_matches_craftax_and_truncates():
    craftax_env = pytest.importorskip("craftax.craftax_env")
    native = craftax_env.make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
    env = make_env(native, {"env.max_timesteps": 1})
    obs, state = jax.jit(env.sample_start)(START_KEYS[0])
    step = jax.jit(env.step_unbatched)(START_KEYS[0], state, jnp.int32(0))[0]
    np.testing.assert_array_equal(obs, native.get_obs(state.inner.env_state))
    assert step.truncated and not step.terminated
    assert step.state.inner.env_state.timestep == 1  # Craftax's own reset would give 0


class ScaledEnv(brax_envs.Wrapper):
    pass


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("jumanji/Game2048", {}, "unknown jumanji environment .* 'Game2048-v1'"),
        ("playground/CartPoleBalanse", {}, "did you mean 'CartpoleBalance'"),
        ("jumanji/Snake-v1", {"env.time_limit": 0}, "env.time_limit must be an integer from 1"),
        ("jumanji/Snake-v1", {"env.num_row": 4}, "did you mean env.num_rows"),
        ("brax/fast", {"env.asymmetric_obs": True}, "cannot construct brax/fast: ValueError"),
        (jumanji_wrappers.AutoResetWrapper(Snake()), {}, "remove Jumanji's AutoResetWrapper"),
        (ScaledEnv(brax_envs.create("fast")), {}, "ScaledEnv wraps AutoResetWrapper; remove"),
    ],
)
def test_invalid_input_is_rejected(source, settings, message):
    with pytest.raises(pgjax.InputError, match=message):
        make_env(source, settings)


def test_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "navix", None)
    with pytest.raises(pgjax.InputError, match=r'pip install "\.\[navix\]"'):
        make_env("navix/Navix-Empty-5x5-v0")


def test_registry_imports_no_suite():
    packages = {"envelope", "brax", "mujoco", "jumanji", "craftax", "navix"}
    program = f"import sys, pgjax.envs.registry; print({packages} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
