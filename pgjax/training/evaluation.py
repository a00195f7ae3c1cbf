"""Using a policy without training it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.networks.policy import PolicyState
from pgjax.ops.loops import any_across_runs
from pgjax.training.agent import Agent
from pgjax.training.rollout import SEGMENT_LENGTH, RolloutState, init_rollout_state, run_rollout
from pgjax.types import Action, Observation, PRNGKey


class _EvaluationState(NamedTuple):
    segment_index: Array
    rollout_state: RolloutState
    totals: dict[str, Array]  # [N] of each environment's first episode
    is_running: Array  # [N] the environment's first episode has not ended


def evaluate(agent: Agent, key: PRNGKey, policy_state: PolicyState) -> Array:
    """Run one complete episode in each of `agent.eval.episodes` new environments.

    Args:
        agent: gives the environment, the network and `eval.greedy`.
        key: for the start states and the actions.
        policy_state: such as `TrainState.policy`.

    Returns:
        The undiscounted returns `[eval.episodes]`. With `non_finite=end_episode`, an episode that
            ended that way has no return, so it is NaN.
    """
    return run_evaluation(agent, key, policy_state)["return"]


def run_evaluation(agent: Agent, key: PRNGKey, policy_state: PolicyState) -> dict[str, Array]:
    """As `evaluate`, but with each episode's `return` and its `Trajectory.episode_info`.

    With `non_finite=end_episode`, the entry `non_finite` is 1 for an episode that ended that way.
    """
    count = agent.eval.episodes

    def run_segment(state: _EvaluationState) -> _EvaluationState:
        segment_key = jax.random.fold_in(key, state.segment_index)
        rollout_state, segment = run_rollout(
            agent, segment_key, policy_state, state.rollout_state, SEGMENT_LENGTH, agent.eval.greedy
        )
        is_end = segment.is_episode_complete
        totals = {"return": segment.episode_return} | segment.episode_info
        if (is_non_finite := segment.is_non_finite) is not None:
            is_end |= is_non_finite
            totals = {name: jnp.where(is_non_finite, jnp.nan, x) for name, x in totals.items()}
            totals["non_finite"] = is_non_finite.astype(jnp.float32)
        ends = jnp.argmax(is_end, axis=0), jnp.arange(count)
        return _EvaluationState(
            segment_index=state.segment_index + 1,
            rollout_state=rollout_state,
            totals={
                k: jnp.where(state.is_running, x[ends], state.totals[k]) for k, x in totals.items()
            },
            is_running=state.is_running & ~is_end.any(axis=0),
        )

    rollout_state = init_rollout_state(agent, jax.random.fold_in(key, 0), count)
    totals = {"return": rollout_state.episode_return} | rollout_state.episode_info
    if agent.non_finite == "end_episode":
        totals["non_finite"] = jnp.zeros(count, jnp.float32)
    initial = _EvaluationState(
        segment_index=jnp.int32(1),
        rollout_state=rollout_state,
        totals=totals,
        is_running=jnp.ones(count, bool),
    )
    final = jax.lax.while_loop(
        lambda state: any_across_runs(state.is_running), run_segment, initial
    )
    agent.env.close(final.rollout_state.env_state)
    return final.totals


def average_episodes(totals: dict[str, Array]) -> dict[str, Array]:
    """The columns `eval_NAME` of `run_evaluation`'s results: means over the finite episodes."""
    is_finite = totals["non_finite"] == 0 if "non_finite" in totals else None
    return {
        f"eval_{name}": x.mean(where=None if name == "non_finite" else is_finite)
        for name, x in totals.items()
    }


def actor(agent: Agent, policy_state: PolicyState, greedy: bool = False) -> Callable[..., Any]:
    """Make the pure function that chooses an action, with normalisation and bounds included.

    Args:
        agent: gives the network and the environment's spaces.
        policy_state: such as `TrainState.policy`.
        greedy: take the most probable action instead of sampling.

    Returns:
        `act(key, obs) -> action`, for one observation as the environment returns it. For a
            recurrent policy, `act(key, obs, memory) -> (action, memory)`; omit the hidden state
            `memory`, or pass zeros, at an episode's start.
    """
    policy, memory_size = agent.build_policy(), agent.policy.memory_size
    spec = agent.env.observation_spec
    unused_indices = set(range(len(spec.paths))) - {*policy.encoder.indices, *policy.mask_indices}

    def act(key: PRNGKey, obs: Observation, memory: Array | None = None) -> Action:
        hidden_state = jnp.zeros(memory_size, jnp.float32) if memory is None else memory
        batched_obs = [x[None] for x in spec.check_observation(obs, unused_indices)]
        distribution, hidden_state = policy.apply_step(
            policy.model.unflatten(policy_state.params),
            policy_state.normaliser,
            batched_obs,
            jnp.zeros(1, bool),
            hidden_state[None],
        )
        noise = jax.tree.map(lambda x: x[0], distribution.sample_noise(key, 1))
        sample = distribution.mode() if greedy else distribution.sample(noise)
        action = policy.head.decode(sample[0])
        return (action, hidden_state[0]) if memory_size else action

    return act
