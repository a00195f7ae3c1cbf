"""Every accepted setting has an effect."""

import jax
import pytest
from environments import Regulator
from jax.interpreters.partial_eval import dce_jaxpr
from support import ROOT

import pgjax
from pgjax.config.applicability import find_ineffective_settings
from pgjax.config.parsing import read_config
from pgjax.config.resolve import resolve_config
from pgjax.config.sweep import build_sweep_plan
from pgjax.training.evaluation import run_evaluation

KEY = jax.random.key(0)
BASE = {"env": Regulator, "policy.hidden": [2], "num_envs": 2, "rollout_length": 8}
# Between them, these have every built-in component and every choice that enables a setting.
CHOICES = [
    {"algo": "trpo", "distribution": "tanh_gaussian", "reward": "novelty", "policy": "gru"},
    {"algo": "npg", "update": "npg_fixed", "update.solver": "direct", "critic.lstd": False},
    {"algo": "npg", "update.solver": "kfac_cg", "update.adaptive_damping": True},
    {"algo": "ppo", "distribution": "beta", "normalise_obs": False, "advantage.baseline": "none"},
    {"algo": "reinforce", "advantage.baseline": "critic", "update": "npg"},
    {"algo": "reinforce", "advantage": "episode_return", "advantage.discounted": False},
]


def run_everything(agent):
    state, _ = pgjax.train_step(agent, pgjax.init(agent, KEY))
    return state.policy, state.critic, run_evaluation(agent, KEY, state.policy)


@pytest.mark.parametrize("choices", CHOICES)
def test_every_accepted_number_reaches_the_result(choices):
    config = resolve_config(BASE | choices)
    jaxpr = jax.make_jaxpr(run_everything)(config.agent).jaxpr
    _, is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    paths = (path for path, _ in jax.tree.leaves_with_path(config.agent))
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
    unused = {name for name, flag in zip(names, is_used, strict=True) if not flag}
    # `steps` also ends the run, which is outside the train step.
    assert unused & config.values.keys() <= {"steps", *find_ineffective_settings(config.agent)}


def trace_train_step(settings):
    agent = resolve_config(settings).agent
    jaxpr = jax.make_jaxpr(lambda agent: pgjax.train_step(agent, pgjax.init(agent, KEY)))(agent)
    return str(dce_jaxpr(jaxpr.jaxpr, [True] * len(jaxpr.jaxpr.outvars))[0])


def test_every_switch_of_a_departure_from_the_standard_algorithm_changes_the_program():
    switches = {
        "critic.lstd": False,
        "critic.clip_outliers": False,
        "critic.normalise": False,
        "stagger_resets": False,
        "advantage.zero_until_signal": False,
        "normaliser": "standard",
    }
    base = BASE | {"algo": "a2c"}
    programs = [trace_train_step(base | {name: value}) for name, value in switches.items()]
    assert len({trace_train_step(base), *programs}) == len(switches) + 1


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("reinforce", {"advantage.baseline": "critic", "critic.ridge": 1}),
        ("reinforce", {"advantage.baseline": "critic", "critic.solved": 0}),
        ("reinforce", {"advantage.baseline": "critic", "critic.lstd": False}),
        ("reinforce", {"time_limit": "end"}),
        ("reinforce", {"stagger_resets": False}),
        ("reinforce", {"advantage.discounted": False, "gamma": 0.5}),
        ("npg", {"critic.lstd": False, "critic.ridge": 1}),
        ("npg", {"critic.solved": 0, "critic.ridge": 1}),
        ("npg", {"normalise_obs": False, "obs_clip": 5}),
        ("npg", {"update.entropy_schedule": "linear"}),
        ("npg", {"policy.hidden": [], "critic.hidden": [], "policy.activation": "relu"}),
    ],
)
def test_setting_without_effect_is_refused(algo, settings):
    message = f"{list(settings)[-1]} (has no effect|does not apply)"
    with pytest.raises(pgjax.SettingError, match=message):
        pgjax.make_agent(algo, Regulator, settings)
    with pytest.raises(pgjax.SettingError, match=message):
        build_sweep_plan({"algo": algo, "env": Regulator} | settings)


def test_setting_that_affects_some_points_of_a_sweep_is_accepted():
    settings = {"update.entropy_schedule": "linear", "sweep.update.entropy_bonus": [0, 0.01]}
    assert len(build_sweep_plan(settings).points) == 2


def test_standard_ppo_config_turns_off_every_departure():
    agent = resolve_config(read_config(ROOT / "experiments/studies/standard_ppo.yaml")).agent
    critic = agent.critic
    assert agent.algo == "ppo" and not agent.obs_clip and agent.normaliser == "standard"
    assert not (critic.lstd or critic.normalise or critic.clip_outliers)
    assert not (agent.stagger_resets or agent.advantage.zero_until_signal)
    assert (critic.epochs, critic.minibatches) == (agent.update.epochs, agent.update.minibatches)
