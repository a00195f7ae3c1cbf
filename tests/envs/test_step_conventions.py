"""Every convention of `step` must give the transitions of the environment that it wraps."""

import random

import jax
import numpy as np
import pytest
from environments import Counter
from stepping import run_steps

import pgjax
from pgjax.training.rollout import run_rollout

# From (terminated, truncated) to the flags that `step` returns, and its entries in `info`.
CONVENTIONS = {
    "six values": lambda a, b: ((a, b), {}),
    "terminated": lambda a, b: ((a | b,), {"terminated": a, "truncated": b}),
    "truncation": lambda a, b: ((a | b,), {"truncation": 1.0 * (b & ~a)}),
    "TimeLimit.truncated": lambda a, b: ((a | b,), {"TimeLimit.truncated": b & ~a}),
    "discount": lambda a, b: ((a | b,), {"discount": 1.0 - a}),
    "gymnax 0.0 discount": lambda a, b: ((a | b,), {"discount": 1.0 - (a | b)}),
    "done alone": lambda a, b: ((1.0 * (a | b),), {}),
}
TIME_LIMIT = 5


class ConventionWrapper:
    """Scales the observations of episodes that terminate after 3 steps or are truncated after 5."""

    inner = Counter()
    params = inner.default_params.replace(shortest=3, max_steps_in_episode=TIME_LIMIT)
    action_space, observation_space = inner.action_space, inner.observation_space

    def __init__(self, convention, has_params, final_obs, scale):
        self.convention, self.final_obs, self.scale = convention, final_obs, scale
        self.default_params = self.params if has_params else None

    def reset(self, key, params):
        obs, state = self.inner.reset(key, params or self.params)
        return self.scale * obs, state

    def step(self, key, state, action, params):
        obs, state, reward, *flags, info = self.inner.step(
            key, state, action, params or self.params
        )
        flags, entries = CONVENTIONS[self.convention](*flags)
        raw = info["final_observation"]
        if self.final_obs != "absent":
            choices = {"scaled": self.scale * raw, "forwarded": raw, "reshaped": raw[None]}
            entries["final_observation"] = choices[self.final_obs]
        return self.scale * obs, state, reward, *flags, entries


@pytest.mark.parametrize("has_params", [True, False])
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_time_limit_is_bootstrapped_in_the_units_of_the_observation(convention, has_params):
    rng = random.Random(f"{convention} {has_params}")
    final_obs, scale = rng.choice(["absent", "scaled", "forwarded", "reshaped"]), rng.choice([2, 8])
    check_transitions(ConventionWrapper(convention, has_params, final_obs, scale))


@pytest.mark.parametrize(("has_params", "final_obs"), [(True, "forwarded"), (False, "scaled")])
def test_final_observation_is_used_only_if_the_wrapper_transforms_it(has_params, final_obs):
    check_transitions(ConventionWrapper("six values", has_params, final_obs, scale=0.25))


def check_transitions(wrapper):
    env = pgjax.make_agent("npg", wrapper).env
    steps = run_steps(env, 12, count=4, horizon=TIME_LIMIT)
    previous_obs, steps = steps.obs[:-1], jax.tree.map(lambda x: x[1:], steps)
    time, length = np.moveaxis(previous_obs / wrapper.scale, -1, 0)
    is_terminal, is_time_limit = time + 1 == length, time + 1 == TIME_LIMIT
    assert is_terminal.any() and is_time_limit.any()
    assert (steps.terminated == is_terminal).all() and (steps.truncated == is_time_limit).all()
    assert (steps.obs[is_terminal | is_time_limit][:, 0] == 0).all()

    bootstrap_obs = jax.vmap(type(steps).get_bootstrap_obs)(steps, previous_obs) / wrapper.scale
    is_exact = wrapper.default_params is not None or wrapper.final_obs == "scaled"
    expected_time = np.where(is_time_limit & (not is_exact), time, time + 1)
    assert (bootstrap_obs == np.stack([expected_time, length], -1))[~is_terminal].all()


def test_termination_at_the_time_limit_of_a_five_value_step_is_terminal():
    wrapper = ConventionWrapper("done alone", True, "absent", scale=1)
    env = pgjax.make_agent("npg", wrapper, {"env.shortest": 5, "env.longest": 5}).env
    assert run_steps(env, 5, horizon=TIME_LIMIT).terminated[4].all()


def test_rollout_substitutes_the_previous_observation_for_an_unknown_final_one():
    wrapper = ConventionWrapper("truncation", False, "absent", scale=1)
    agent = pgjax.make_agent("npg", wrapper, {"policy.hidden": [], "critic.hidden": []})

    @jax.jit
    def collect(key):
        state = pgjax.init(agent, key)
        return run_rollout(agent, key, state.policy, state.rollout_state, TIME_LIMIT)[1]

    trajectory = collect(jax.random.key(0))
    assert set(np.asarray(trajectory.final_obs[..., 0])[trajectory.truncated]) == {TIME_LIMIT - 1}
