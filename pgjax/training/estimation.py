"""From a trajectory to the batches that the update rule and the critic train on."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.advantages import RewardSignal, Values
from pgjax.algorithms.batch import Batch, Trajectory
from pgjax.algorithms.critic import CriticState
from pgjax.networks.model import make_network_inputs, to_sequences, to_time_major
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.policy import Policy
from pgjax.numerics.running_statistics import compute_explained_variance
from pgjax.training.agent import Agent
from pgjax.training.normalisation import NormaliserChange, propose_normaliser, record_advantages
from pgjax.training.state import TrainState
from pgjax.types import Metrics


class CriticEstimates(NamedTuple):
    """The critic's part of `Estimates`."""

    state: CriticState  # with the refitted head
    values: Values
    obs: Array  # [T, N, ...] normalised
    returns: Array  # [T, N] its targets
    hidden_state: Array  # after the batch
    normaliser: NormaliserChange | None  # None if it shares the policy's


class Estimates(NamedTuple):
    """The batches, and the state that changed in building them."""

    batch: Batch
    critic_batch: Batch
    rewards: Array  # [T, N] after shaping
    advantages: Array  # [T, N]
    metrics: Metrics
    normaliser: NormaliserChange
    signal: RewardSignal
    critic: CriticState | None  # its `hidden_state` is that after the batch


def estimate_advantages(
    agent: Agent, policy: Policy, state: TrainState, trajectory: Trajectory, progress: Array
) -> Estimates:
    """Normalise the observations, shape the rewards, predict the values and compute advantages."""
    is_first_update, is_episode_start = state.update_count == 0, trajectory.episode_step == 0
    normaliser = propose_normaliser(agent, policy.encoder, state.policy.normaliser, trajectory)
    inputs = policy.make_inputs(
        normaliser.current, trajectory.obs, is_episode_start, state.rollout_state.hidden_state
    )
    obs = to_time_major(inputs.obs, agent.policy, len(is_episode_start))
    trajectory = trajectory._replace(reward=agent.reward(trajectory, obs, progress))

    critic = state.critic and _apply_critic(agent, state, normaliser.current, trajectory)
    values = critic.values if critic else Values(*jnp.zeros((2, *trajectory.reward.shape)))
    advantages, returns = agent.advantage(trajectory, values, agent.gamma)

    signal = state.signal.update(trajectory, is_first_update)
    has_signal = signal.is_found | (not agent.advantage.zero_until_signal)

    # Dividing by a constant, and not by the number of valid steps, keeps the sums unbiased.
    weights = trajectory.valid.astype(jnp.float32) * (len(obs) / agent.rollout_length)
    actions = trajectory.action
    if not agent.advantage.bootstraps:  # the padding's 0 may be outside a distribution's support
        actions = jnp.where(trajectory.valid[..., None], actions, actions[0])
    columns = (actions, jnp.where(has_signal, advantages, 0), returns, weights)
    batch = critic_batch = Batch(inputs, *(to_sequences(x, agent.policy) for x in columns))

    critic_state, metrics = None, {}
    if critic and state.critic:
        explained = compute_explained_variance(values.now, returns, trajectory.valid)
        metrics["explained_variance"] = explained
        critic_batch = batch._replace(
            inputs=make_network_inputs(
                critic.obs, is_episode_start, state.critic.hidden_state, agent.policy
            ),
            returns=to_sequences(critic.returns, agent.policy),
        )
        critic_state = critic.state._replace(hidden_state=critic.hidden_state)
        if critic.normaliser:
            change = record_advantages(agent, critic.normaliser, trajectory, advantages)
            critic_state = critic_state._replace(normaliser=change.target)
    return Estimates(
        batch=batch,
        critic_batch=critic_batch,
        rewards=trajectory.reward,
        advantages=advantages,
        metrics=metrics,
        normaliser=record_advantages(agent, normaliser, trajectory, advantages),
        signal=signal,
        critic=critic_state,
    )


def _apply_critic(
    agent: Agent, train_state: TrainState, policy_normaliser: Normaliser, trajectory: Trajectory
) -> CriticEstimates:
    critic, state = agent.critic, train_state.critic
    assert critic and state
    model, encoder = agent.build_critic_model(), agent.build_critic_encoder()
    change = state.normaliser and propose_normaliser(agent, encoder, state.normaliser, trajectory)
    normalise = functools.partial(
        encoder.normalise, change.current if change else policy_normaliser
    )
    prediction = critic.predict(model, state, trajectory, normalise)
    # The advantages use the true rewards, with values that lag a new kind of spike.
    rewards, state = critic.clip_rewards(state, trajectory)
    trajectory = trajectory._replace(reward=rewards)
    values = prediction.values
    if critic.lstd and agent.advantage.bootstraps:
        values, state = critic.refit_head(model, state, trajectory, prediction, agent.gamma)
    return CriticEstimates(
        state=state,
        values=values,
        obs=normalise(trajectory.obs),
        returns=agent.advantage(trajectory, values, agent.gamma)[1],
        hidden_state=prediction.features[-1, :, : model.network.memory_size],
        normaliser=change,
    )
