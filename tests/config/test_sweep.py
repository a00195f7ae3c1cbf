import dataclasses

import jax
import numpy as np
import pytest

import pgjax
from pgjax.config.resolve import get_overrides
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.sweep import build_sweep_plan


def sweep_to_a2c(agent):
    """The agent that `pgjax.train(agent, sweep={"algo": ["a2c"]})` trains."""
    config = ResolvedConfig.from_agent(agent)
    overrides = get_overrides(config, config.explicit_names)
    return build_sweep_plan(overrides | {"sweep.algo": ["a2c"]}).get_agent(0)


def test_sweep_keeps_explicit_settings_and_resolves_defaults_again():
    agent = pgjax.make_agent("npg", settings={"rollout_length": 128})
    agent = dataclasses.replace(agent, gamma=0.5)
    a2c = sweep_to_a2c(agent)
    assert (a2c.rollout_length, a2c.gamma, a2c.update.kind) == (128, 0.5, "gradient")
    assert a2c.critic == pgjax.make_agent("a2c").critic != agent.critic


@pytest.mark.parametrize(("settings", "expected"), [({"rollout_length": 128}, 128), ({}, 32)])
def test_tree_map_preserves_which_settings_are_explicit(settings, expected):
    agent = jax.tree.map(lambda x: x, pgjax.make_agent("npg", settings=settings))
    assert agent.rollout_length == 128  # also the default of NPG; that of A2C is 32
    assert sweep_to_a2c(agent).rollout_length == expected


def test_setting_applies_only_to_the_algorithms_that_have_it():
    sweep = {"sweep.algo": ["ppo", "npg"], "sweep.update.max_kl": [0.1, 0.2]}
    points = build_sweep_plan(sweep | {"update.clip": 0.5}).points
    actual = [(p["algo"], p.get("update.clip"), p.get("update.max_kl")) for p in points]
    assert actual == [("ppo", 0.5, None), ("npg", None, 0.1), ("npg", None, 0.2)]
    with pytest.raises(pgjax.InputError, match=r"update\.alpha does not apply"):
        build_sweep_plan(sweep | {"update.alpha": 0.5})


def sample_update_rules(overrides):
    ranges = {"sweep.update.damping": "log:1e-4:1", "sweep.update.cg_iters": "linear:1:9"}
    plan = build_sweep_plan(ranges | {"search.samples": 200} | overrides)
    return [config.agent.update for config in plan.configs]


def test_random_search_is_seeded_and_uses_the_scale_of_its_range():
    rules = sample_update_rules({})
    damping = np.array([rule.damping for rule in rules])
    assert damping.min() >= 1e-4 and damping.max() <= 1 and 0.4 < (damping < 0.01).mean() < 0.6
    assert {rule.cg_iters for rule in rules} == set(range(1, 10))
    assert sample_update_rules({})[0].damping == damping[0]
    assert sample_update_rules({"search.seed": 1})[0].damping != damping[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": "1e9"}, "seeds must be at most"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": "7..3"}, "must list from 1"),
        ({"seeds": "0..4e9"}, "must list from 1"),
        ({"seeds": "3.."}, "has no value"),
        ({"seeds": 2**18, "sweep.gamma": [0, 1]}, "exceeds the limit"),
        (
            {f"sweep.{n}": range(1, 999) for n in ("horizon", "num_envs", "steps")},
            "exceeds the limit",
        ),
        ({"sweep.seeds": [1, 2]}, "cannot be swept"),
        ({"sweep.gamma": []}, "no values"),
        ({"sweep.gamma": "log:0:1"}, "above 0 for log"),
        ({"sweep.gama": [1]}, "did you mean gamma"),
    ],
)
def test_invalid_seeds_and_sweeps_are_rejected(settings, message):
    with pytest.raises(pgjax.InputError, match=message):
        build_sweep_plan(settings)
