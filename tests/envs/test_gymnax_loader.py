import dataclasses
import itertools

import gymnax
import jax
import pytest
from environments import Counter
from gymnax.wrappers.purerl import LogWrapper
from jax.interpreters.partial_eval import dce_jaxpr

import pgjax
from pgjax.algorithms.presets import PRESETS
from pgjax.config.settings import flatten_settings
from pgjax.config.sweep import build_sweep_plan

KEY = jax.random.key(0)
# MNISTBandit downloads its data set.
ENV_IDS = [env_id for env_id in gymnax.registered_envs if env_id != "MNISTBandit-bsuite"]


def get_leaf_types(tree):
    return [(x.shape, x.dtype, x.weak_type) for x in jax.tree.leaves(tree)]


@pytest.mark.parametrize(("env_id", "algo"), list(zip(ENV_IDS, itertools.cycle(PRESETS))))
def test_train_step_preserves_state_types_in_every_builtin_env(env_id, algo):
    agent = pgjax.make_agent(algo, env_id.upper())
    state = jax.eval_shape(pgjax.init, agent, KEY)
    next_state = jax.eval_shape(pgjax.train_step, agent, state)[0]
    assert get_leaf_types(next_state) == get_leaf_types(state)
    assert (agent.policy.kind == "cnn") == (len(agent.env.observation_spec.shapes[0]) == 3)


def find_time_dependent_outputs(env_id):
    """Which of `obs` and `terminated` gymnax's `step_env` computes from `state.time`."""
    env, params = gymnax.make(env_id)

    def step(time_offset):
        _, state = env.reset(KEY, params)
        state = state.replace(time=state.time + time_offset)
        action = env.action_space(params).sample(KEY)
        obs, _, _, terminated, _ = env.step_env(KEY, state, action, params)
        return obs, terminated

    jaxpr = jax.make_jaxpr(step)(0).jaxpr
    output_masks = {"obs": [True, False], "terminated": [False, True]}
    return {name for name, mask in output_masks.items() if dce_jaxpr(jaxpr, mask)[1][0]}


def test_time_limit_is_terminal_by_default_in_finite_horizon_tasks():
    """Such a task observes its time step, and gymnax reports no termination at its last one."""
    expected = {env_id for env_id in ENV_IDS if find_time_dependent_outputs(env_id) == {"obs"}}
    expected.add("Freeway-MinAtar")  # the game ends on a timer, which is not observed
    expected.discard("Snake-misc")  # a false positive: its whole state enters a `custom_vmap`
    actual = {env_id for env_id in ENV_IDS if pgjax.make_agent(env=env_id).time_limit == "end"}
    assert actual == expected
    assert pgjax.make_agent(env="DiscountingChain-bsuite").gamma == 1


def test_env_settings_set_params_and_constructor_arguments():
    params = pgjax.make_agent(settings={"env.masspole": "0.5", "env.LENGTH": 2}).env.params
    assert (params.total_mass, params.polemass_length) == (1.5, 1.0)
    assert pgjax.make_agent(settings={"env.max_steps_in_episode": 7}).horizon == 7
    a, b = (pgjax.make_agent(env="Catch-bsuite", settings={"env.rows": "6"}) for _ in range(2))
    assert a.env.observation_spec.shapes == ((6, 5),)
    assert jax.tree.structure(a) == jax.tree.structure(b)


def test_saved_settings_omit_derived_values():
    saved = build_sweep_plan({"sweep.env.length": [0.5, 1.0]}).get_settings()
    plan = build_sweep_plan(flatten_settings(saved) | {"env.max_steps_in_episode": 1000})
    agents = [config.agent for config in plan.configs]
    assert [agent.env.params.polemass_length for agent in agents] == [0.05, 0.1]
    assert agents[0].horizon == 1000
    assert build_sweep_plan({"env.total_mass": 3}).get_settings()["env.total_mass"] == 3


class CaseCollidingEnv(Counter):
    def __init__(self, M=1.0, m=1.0):
        self.M, self.m = M, m


@dataclasses.dataclass
class UnhashableEnv(Counter):
    size: int = 1


class UnresolvedAnnotationEnv(Counter):
    def __init__(self, drag: float = 1, layout: OnlyForTypeCheckers = None):  # noqa: F821
        self.drag = drag


def test_constructor_may_have_unresolved_annotations():
    assert pgjax.make_agent("npg", UnresolvedAnnotationEnv, {"env.drag": 0.5}).env.env.drag == 0.5


def test_env_settings_set_the_arguments_of_a_registered_factory(request):
    gymnax.register("Factory-v0", lambda mass: CaseCollidingEnv(M=mass))
    request.addfinalizer(lambda: gymnax.registered_envs.remove("Factory-v0"))
    assert pgjax.make_agent("npg", "factory-v0", {"env.mass": 2}).env.env.M == 2


def test_factory_arguments_ignore_case_and_combine_with_parameters(request):
    gymnax.register("Factory-v1", lambda maxMass: CaseCollidingEnv(M=maxMass))
    request.addfinalizer(lambda: gymnax.registered_envs.remove("Factory-v1"))
    env = pgjax.make_agent("npg", "Factory-v1", {"env.maxMass": "2.5", "env.longest": 7}).env
    assert (env.env.M, env.params.longest) == (2.5, 7)
    with pytest.raises(pgjax.InputError, match=r"env\.longst is not a setting"):
        pgjax.make_agent("npg", "Factory-v1", {"env.maxMass": 2, "env.longst": 7})


def test_instances_of_one_class_have_distinct_point_names():
    envs = [LogWrapper(CaseCollidingEnv(0)), LogWrapper(CaseCollidingEnv(0.5))]
    points = build_sweep_plan({"sweep.env": envs}).points
    assert "M=0 " in points[0]["env"] and "M=0.5" in points[1]["env"]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (CaseCollidingEnv, {"env.M": 5}, "could be M or m"),
        (UnhashableEnv, {}, "eq=False"),
        ("CartPole-v1", {"horizon": 501}, "own limit of 500"),
    ],
)
def test_invalid_env_configuration_is_rejected(env, settings, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent("npg", env, settings)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("CartPol-v1", "did you mean 'CartPole-v1'"),
        ("Hopper-v5", "did you mean 'gymnasium/Hopper-v5'"),
        ("lunarlander", "did you mean 'gymnasium/LunarLander-v3'"),
        ("ALE/Pong-v5", "did you mean 'gymnasium/ALE/Pong-v5'"),
        ("no_such_module:Env", "cannot import no_such_module"),
        ("environments:Nothing", "has no 'Nothing'"),
        ("environments.py:Counter", "cannot import"),
        ("os:getcwd", "not an environment"),
        ("environments:State", "not an environment"),
    ],
)
def test_invalid_env_source_is_rejected(source, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent("npg", source)
