"""What tracing cannot show about a gymnax environment, found by running its first step."""

import contextlib

import jax
import numpy as np

from pgjax.envs.gymnax_env import GymnaxEnv
from pgjax.envs.gymnax_params import EnvParams, raise_time_limit
from pgjax.envs.spaces import ActionSpec
from pgjax.envs.step_conventions import StepConvention, StepOutput
from pgjax.types import Action, PRNGKey, PyTree

_START_COUNT = _ACTION_COUNT = 8


def detect_step_convention(adapter: GymnaxEnv) -> StepConvention:
    """The convention of an environment that has its own `step`."""
    output = _run_first_steps.eval_shape(adapter, adapter.params)
    obs_types = _get_types(output.obs)
    has_final_obs = _get_types(output.final_obs) == obs_types and _has_equal_units(adapter)
    can_raise_limit = False
    if adapter.time_limit is not None:
        with contextlib.suppress(TypeError, ValueError, IndexError):  # the limit may set a shape
            raised = _run_first_steps.eval_shape(adapter, raise_time_limit(adapter.params))
            can_raise_limit = _get_types(raised.obs) == obs_types
    hides_time_limit = output.truncated is None and not can_raise_limit
    return StepConvention(has_final_obs, can_raise_limit, hides_time_limit)


def is_bandit(adapter: GymnaxEnv) -> bool:
    """Whether one step ends the episode below its time limit, or actions change only rewards."""
    output = _run_first_steps(adapter, raise_time_limit(adapter.params))
    changes_state = any(map(_varies_with_action, jax.tree.leaves(output.state)))
    return bool(output.done.all()) or (_varies_with_action(output.reward) and not changes_state)


def _has_equal_units(adapter: GymnaxEnv) -> bool:
    """Whether the final observation equals `obs` within an episode. Zeros are no evidence.

    A wrapper that transforms `obs` often forwards `info` unchanged.
    """
    output = _run_first_steps(adapter, adapter.params)
    is_running = ~np.asarray(output.done)
    obs, final_obs = (
        np.concatenate([np.asarray(x, float)[is_running].ravel() for x in jax.tree.leaves(tree)])
        for tree in (output.obs, output.final_obs)
    )
    return bool(obs.any()) and np.allclose(obs, final_obs, atol=0, equal_nan=True)


@jax.jit
def _run_first_steps(adapter: GymnaxEnv, step_params: EnvParams) -> StepOutput:
    """Random actions in several start states. Each leaf is `[start states, actions, ...]`."""

    def run_first_step(key: PRNGKey, action_key: PRNGKey) -> StepOutput:
        reset_key, step_key = jax.random.split(key)
        state = adapter.sample_start(reset_key)[1]
        action = _sample_action(adapter.action_spec, action_key)
        return adapter.call_step(step_key, state, action, step_params)._replace(info={})

    keys = jax.random.split(jax.random.key(0), (_START_COUNT, 1 + _ACTION_COUNT))
    return jax.vmap(jax.vmap(run_first_step, (None, 0)))(keys[:, 0], keys[:, 1:])


def _sample_action(spec: ActionSpec, key: PRNGKey) -> Action:
    if spec.is_discrete:
        return spec.decode(jax.random.randint(key, (spec.size,), 0, np.array(spec.category_counts)))
    return spec.decode(jax.random.uniform(key, (spec.size,), minval=-1))


def _varies_with_action(x: jax.Array) -> bool:
    return bool((x != x[:, :1]).any())


def _get_types(tree: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(x.shape, x.dtype) for x in leaves]
