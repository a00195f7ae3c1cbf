import importlib.util
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, TransformObservation
from host_environments import RandomWalk, make_walk

import pgjax
from pgjax.config.sweep import build_sweep_plan


def test_missing_ale_error_has_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pgjax.InputError, match=r'pip install "\.\[gymnasium\]"'):
        pgjax.make_agent("npg", "gymnasium/ALE/Breakout-v5")


def test_missing_box2d_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(pgjax.InputError, match=r'swig.*pip install "\.\[box2d\]"'):
        pgjax.make_agent("npg", "gymnasium/LunarLander-v3")


def test_missing_mujoco_error_has_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(pgjax.InputError, match=r'pip install "\.\[mujoco\]"'):
        pgjax.make_agent("npg", "gymnasium/Hopper-v5")


@pytest.mark.parametrize("source", [make_walk, "host_environments:make_walk"])
def test_factory_gives_its_arguments_time_limit_and_name(source):
    plan = build_sweep_plan({"env": source, "env.scale": "3", "env.limit": 7})
    assert plan.get_agent(0).horizon == 7
    assert plan.points[0]["env"] == "host_environments:make_walk"
    assert plan.get_agent(0).env.factory.create(1).envs[0].func(1) == 3


def test_observation_type_comes_from_reset_and_not_from_a_stale_space():
    def make_env():
        return TransformObservation(gymnasium.make("FrozenLake-v1"), lambda x: np.ones(3) / 2, None)

    env = pgjax.make_agent("npg", make_env).env
    assert env.factory.create(1).reset(0)[0].tolist() == [[0.5] * 3]
    assert env.observation_spec.get_encoded_shape(False) == (3,)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RandomWalk(), "not an instance"),
        (lambda: gymnasium.make_vec("CartPole-v1"), "one gymnasium.Env, not a CartPoleVectorEnv"),
        (lambda: NormalizeObservation(gymnasium.make("CartPole-v1")), "remove NormalizeObs"),
        (lambda size: None, "cannot construct .*size"),
        # A run directory could name these, so they are never called.
        ("gymnasium:make", "not an environment"),
        ("numpy:load", "not an environment"),
        ("support:start_process", "not an environment"),
    ],
)
def test_invalid_factory_is_rejected(source, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent("npg", source)
