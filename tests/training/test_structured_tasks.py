"""Action masks, privileged observations, logged info and non-finite steps, end to end."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter, MultiDiscrete, Regulator, State
from gymnax.environments import environment, spaces
from support import SMALL, run_updates

import pgjax
from pgjax.networks.encoder import read_action_mask
from pgjax.training.collectors import collect_trajectory
from pgjax.training.evaluation import run_evaluation

KEY = jax.random.key(0)


class MaskedChoice(environment.Environment):
    """Three steps. An illegal action costs 1,000, and a legal one earns its index + `secret`."""

    ends_at_horizon = True

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=3)

    def reset_env(self, key, params):
        state = State(0, jax.random.uniform(key, (7,)))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        obs = self.get_obs(state)
        is_legal = obs["action_mask"][action]
        reward = jnp.where(is_legal, action + obs["secret"], -1000)
        state = State(state.time + 1, jax.random.uniform(key, (7,)))
        info = {"is_legal": is_legal, "counts": {"Time": state.time}}
        return self.get_obs(state), state, reward, False, info

    def get_obs(self, state, params=None, key=None):
        mask = state.x[:6] >= jnp.sort(state.x[:6])[3]
        secret = 100 * state.x[6] - 50
        return {"action_mask": mask, "secret": secret, "time": jnp.float32(state.time)}

    def action_space(self, params):
        return spaces.Discrete(6)

    def observation_space(self, params):
        number = spaces.Box(-50, 50, ())
        mask = spaces.Box(0, 1, (6,), bool)
        return spaces.Dict({"action_mask": mask, "secret": number, "time": number})


PRIVILEGED = {"policy.obs_key": "time", "critic.obs_key": "[secret, time]"}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    settings = {"algo": "trpo", "env": MaskedChoice, "log.info": "[is_legal, counts.Time]"}
    settings |= SMALL | PRIVILEGED | {"rollout_length": 64, "update.max_kl": 0.05}
    directory = tmp_path_factory.mktemp("masked")
    pgjax.train(settings, seeds=2, steps=4000, out=directory)
    return pgjax.train(settings, seeds=2, steps=8000, out=directory, resume=True)


def test_no_illegal_action_is_taken_and_info_is_logged(result):
    expected = {"is_legal": 1, "is_legal_sum": 3, "counts.Time": 3, "counts.Time_sum": 6}
    for name, value in expected.items():
        np.testing.assert_allclose(result.metrics[f"train_{name}"].dropna(), value, rtol=1e-5)
        np.testing.assert_allclose(result.summary[f"eval_{name}"], value, rtol=1e-5)
    assert pgjax.score(result)["eval_is_legal_sum"].tolist() == [3, 3]
    assert result.metrics["train_is_legal"].notna().sum() > 20


def test_privileged_critic_explains_what_the_policy_cannot_see(result):
    final = result.metrics.groupby("run").last()
    assert (final["explained_variance"] > 0.3).all()  # the time alone explains under 0.05
    assert result.agent().build_policy().encoder.shape == (1,)


def test_saved_and_exported_policies_apply_the_mask(result, tmp_path):
    act, keys = pgjax.load(result.path).policy(0), jax.random.split(KEY, 200)
    obs = {"action_mask": np.array([1, 1, 0, 1, 0, 0], bool), "time": 0.0}  # `secret` is unused
    actions = jax.jit(jax.vmap(lambda key: act(key, obs)))(keys)
    assert set(actions.tolist()) <= {0, 1, 3} and (actions == 3).mean() > 0.7
    file = pgjax.export(result, tmp_path / "policy.bin", greedy=True)
    exported = jax.export.deserialize(bytearray(file.read_bytes()))
    leaves = (np.float32([0, 0, 1, 0, 0, 0]), np.float32(0), np.float32(0))
    assert exported.call(KEY, leaves) == 2


def test_report_plots_the_logged_info(result, tmp_path):
    pgjax.report(result, out=tmp_path / "report")
    assert "Logged info" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize(("algo", "network"), [("ppo", "gru"), ("reinforce", "mlp")])
def test_mask_applies_to_the_update_of_other_algorithms_and_networks(algo, network):
    settings = {"policy": network, "policy.hidden": [8], "num_envs": 4, "rollout_length": 16}
    agent = pgjax.make_agent(algo, MaskedChoice, settings)
    state, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEY, 2)
    assert state.failure_code == 0 and (metrics["train_return"] > -150).all()
    np.testing.assert_allclose(metrics["entropy"][0], np.log(3), rtol=1e-5)


def test_padded_and_flat_masks_of_an_uneven_action_are_equal():
    spec = pgjax.envs.spaces.ActionSpec.from_space(MultiDiscrete([3, 2]))
    for mask in (np.array([[1, 0, 1], [0, 1, 0]]), np.array([1, 0, 1, 0, 1])):
        mask_spec = pgjax.envs.spaces.ObservationSpec((mask.shape,), ((),), ("action_mask",))
        assert read_action_mask([mask], mask_spec, spec).tolist() == [1, 0, 1, 0, 1]


class WrongMask(MaskedChoice):
    def action_space(self, params):
        return spaces.Discrete(4)


class Unbounded(Regulator):
    def action_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (WrongMask, {}, "mask_actions needs 4 entries in action_mask"),
        (MaskedChoice, {"critic.obs_key": "secrets"}, "critic.obs_key names 'secrets'"),
        (MaskedChoice, {"log.info": "is_success"}, "it has counts.Time, is_legal"),
        (MaskedChoice, {"distribution": "beta"}, "distribution does not apply"),
        (Unbounded, {"distribution": "beta"}, "beta needs finite action bounds"),
        (Regulator, {"distribution": "beta", "noise.floor": 0}, "noise.floor does not apply"),
    ],
)
def test_invalid_setting_is_refused_by_name(env, settings, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent("npg", env, settings)


class Laplace(pgjax.ActionDistribution):
    def sample(self, key, parameters):
        location, log_scale = parameters
        return location + jnp.exp(log_scale) * jax.random.laplace(key, location.shape)

    def log_prob(self, parameters, action):
        location, log_scale = parameters
        return -(jnp.abs(action - location) * jnp.exp(-log_scale) + log_scale + jnp.log(2)).sum(-1)


@pytest.mark.parametrize(
    "settings",
    [
        {"distribution": "tanh_gaussian", "noise.state_dependent": True},
        {"distribution": "beta"},
        {"distribution": Laplace},
    ],
)
def test_npg_learns_with_each_distribution(settings):
    settings = SMALL | settings | {"num_envs": 16, "update.max_kl": 0.05}
    agent = pgjax.make_agent("npg", Regulator, settings)
    _, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEY, 40)
    returns = metrics["train_return"]
    assert np.nanmean(returns[:3]) < -10 and np.nanmean(returns[-3:]) > -2


class NanSimulator(gymnasium.Env):
    """As `Counter`, but the observation after step 4 is NaN."""

    observation_space = gymnasium.spaces.Box(0, 1000, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, "f"), {}

    def step(self, action):
        self.time += 1
        return np.full(2, np.nan if self.time >= 4 else self.time, "f"), 1.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "settings"), [(Counter, {"env.nan_at": 4}), (NanSimulator, {"horizon": 5})]
)
def test_end_episode_truncates_at_a_non_finite_step(env, settings):
    settings = SMALL | settings | {"non_finite": "end_episode", "stagger_resets": False}
    agent = pgjax.make_agent("npg", env, settings)

    @jax.jit
    def collect(agent):
        state = pgjax.init(agent, KEY)
        return collect_trajectory(agent, KEY, state.policy, state.rollout_state)[1]

    trajectory = collect(agent)
    assert trajectory.obs[:8, 0, 0].tolist() == [0, 1, 2, 3] * 2
    assert trajectory.final_obs[:4, 0, 0].tolist() == [1, 2, 3, 3]
    assert trajectory.reward[:4, 0].tolist() == [1, 1, 1, 0]
    assert trajectory.truncated[:4, 0].tolist() == [0, 0, 0, 1] and not trajectory.terminated.any()


def test_non_finite_steps_are_counted_and_their_episodes_have_no_return():
    """Half the episodes end after 2 steps, and the others diverge at step 4."""
    settings = SMALL | {"algo": "a2c", "env": Counter, "env.nan_at": 4, "env.shortest": 2}
    settings |= {"non_finite": "end_episode", "eval.episodes": 200, "eval.every": 10_000}
    result = pgjax.train(settings | {"log.every": 10_000}, steps=6000)
    assert result.summary[["status", "eval_return"]].values.tolist() == [["ok", 2]]
    (row,) = result.metrics.itertuples()
    assert row.train_return == 2 and abs(row.eval_non_finite - 0.5) < 0.15
    assert abs(row.non_finite_steps - 6000 / 6) < 100
    with pytest.raises(pgjax.SettingError, match="non_finite end_episode needs an advantage"):
        pgjax.make_agent("reinforce", Counter, {"non_finite": "end_episode"})


def test_info_entry_that_never_appears_is_nan():
    settings = {"log.info": "is_sucess", "horizon": 3, "eval.episodes": 1, "policy.hidden": []}
    agent = pgjax.make_agent("npg", NanSimulator, settings)
    totals = jax.jit(run_evaluation)(agent, KEY, agent.build_policy().init(KEY))
    assert np.isnan(totals["is_sucess"]).all() and totals["return"] == 3


class LogNormal(pgjax.ActionDistribution):
    def sample(self, key, parameters):
        return jnp.exp(parameters[0] + jax.random.normal(key, parameters[0].shape))

    def log_prob(self, parameters, action):
        return (-((jnp.log(action) - parameters[0]) ** 2) / 2 - jnp.log(action)).sum(-1)


def test_padding_of_complete_episodes_stays_within_a_distributions_support():
    settings = {"distribution": LogNormal, "policy.hidden": [], "rollout_length": 16}
    agent = pgjax.make_agent("reinforce", Regulator, settings)
    state, metrics = jax.jit(run_updates, static_argnums=2)(agent, KEY, 1)
    assert state.failure_code == 0 and metrics["gradient_norm"] > 0
