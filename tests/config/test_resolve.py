import jax
import numpy as np
import pytest
from support import SMALL

import pgjax
from pgjax.algorithms.presets import PRESETS
from pgjax.config.resolve import get_overrides, resolve_config
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.settings import to_serializable


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"update.max_lk": 1}, r"update.max_lk is not a setting; did you mean update.max_kl\?"),
        ({"max_kl": 1}, r"did you mean update.max_kl\?"),
        ({"env.gravty": 1}, r"did you mean env.gravity\?"),
        ({"update.learning_rate": 1}, "update.learning_rate does not apply"),
        ({"noise.floor": 1}, "noise.floor does not apply"),
        ({"algo": "reinforce", "critic.epochs": 2}, "critic.epochs does not apply"),
        ({"update.solver": "direct", "update.cg_iters": 3}, "update.cg_iters does not apply"),
        ({"update.solver": "direct", "policy.hidden": [99, 99]}, "up to 8,192 parameters"),
        ({"algo": "npgg"}, "did you mean 'npg'"),
        ({"policy": "mpl"}, "did you mean 'mlp'"),
        ({"policy": "cnn"}, "needs a grid"),
        ({"policy.activation": "rleu"}, "did you mean 'relu'"),
        ({"update": "environments:Counter"}, "must be a subclass of pgjax.UpdateRule"),
        ({"gamma": 1.5}, "gamma must be at most 1"),
        ({"gamma": True}, "gamma must be a number"),
        ({"gamma": float("nan")}, "gamma must be finite"),
        ({"update.max_kl": 1e-60}, "update.max_kl must be above 0"),
        ({"num_envs": 2.5}, "num_envs must be an integer"),
        ({"policy.hidden": [8, 0]}, "policy.hidden must be at least 1"),
        ({"num_envs": 2**20, "rollout_length": 2**20}, "below 2\\^30"),
        ({"seeds": 4}, "seeds belongs to pgjax.train"),
    ],
)
def test_invalid_setting_error_names_the_setting(settings, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent(settings=settings)


@pytest.mark.parametrize("algo", PRESETS)
def test_serialised_settings_resolve_to_the_same_agent(algo):
    agent = pgjax.make_agent(algo.upper(), "pendulum-v1", {"env.g": np.float32(3), "gamma": 1})
    settings = to_serializable(ResolvedConfig.from_agent(agent).get_settings())
    rebuilt = pgjax.make_agent(settings=settings)
    assert jax.tree.structure(rebuilt) == jax.tree.structure(agent)
    assert all(map(np.array_equal, *map(jax.tree.leaves, (agent, rebuilt)), strict=True))
    assert type(agent.gamma) is float


def test_components_with_equal_fields_have_different_tree_structures():
    a, b = (pgjax.make_agent(settings={"advantage": k}) for k in ("reward_to_go", "episode_return"))
    assert jax.tree.structure(a) != jax.tree.structure(b)


def test_agents_with_different_explicit_settings_can_be_stacked():
    overrides = [{"gamma": 0.5}, {"update.damping": 2.0, "rollout_length": 128}]
    a, b = (pgjax.make_agent(settings=settings) for settings in overrides)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), a, b)
    assert stacked.gamma.tolist() == [0.5, b.gamma]
    assert stacked.update.damping.tolist() == [a.update.damping, 2.0]
    assert hash(jax.tree.structure(a)) == hash(jax.tree.structure(b))


def test_legacy_keys_are_accepted_and_x64_is_rejected():
    agent = pgjax.make_agent(settings=SMALL)
    state = jax.eval_shape(pgjax.init, agent, jax.random.PRNGKey(0))
    assert jax.eval_shape(pgjax.train_step, agent, state)[0].key.shape == (2,)
    with jax.enable_x64(True), pytest.raises(pgjax.InputError, match="x64"):
        pgjax.make_agent()


@pytest.mark.parametrize(
    ("algo", "rule", "is_tuned"),
    [
        ("npg", "npg", True),
        ("ppo", "trpo", True),
        ("npg", "npg_fixed", False),
        ("npg", "ppo", False),
    ],
)
def test_locomotion_defaults_follow_the_update_rule(algo, rule, is_tuned):
    agent = pgjax.make_agent(algo, "gymnasium/Hopper-v5", {"update": rule})
    actual = agent.update.schedule, agent.num_envs, agent.noise.initial, agent.advantage.lam
    assert actual == (("exponential", 8, 0.52, 0.95) if is_tuned else ("constant", 16, 0.6, 0.9))


def test_many_actions_get_short_rollouts_of_the_same_batch_size():
    agents = [pgjax.make_agent("npg", f"gymnasium/{name}-v5") for name in ("Walker2d", "Ant")]
    assert [(agent.num_envs, agent.rollout_length) for agent in agents] == [(8, 128), (16, 64)]


@pytest.mark.parametrize(
    "overrides",
    [
        {"env": "gymnasium/Hopper-v5", "update": "npg_fixed", "num_envs": 8},
        {"env": "CartPole-v1", "env.max_steps_in_episode": 1000, "gamma": 0.99},
    ],
)
def test_overrides_keep_a_value_whose_default_another_override_changes(overrides):
    config = resolve_config(overrides)
    assert resolve_config(get_overrides(config, ())).get_settings() == config.get_settings()
