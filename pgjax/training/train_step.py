"""`init` and `train_step`: all of training, as two pure functions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.advantages import RewardSignal
from pgjax.algorithms.batch import Batch, Trajectory
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.policy import Policy, PolicyState
from pgjax.numerics.step_counter import count_to_float, increment_count
from pgjax.training.agent import Agent
from pgjax.training.collectors import collect_trajectory
from pgjax.training.estimation import estimate_advantages
from pgjax.training.normalisation import limit_normaliser_change
from pgjax.training.rollout import init_rollout_state
from pgjax.training.state import TrainState, rollback_if_non_finite
from pgjax.types import Metrics, PRNGKey


class UpdateKeys(NamedTuple):
    rollout: PRNGKey
    update: PRNGKey
    critic: PRNGKey
    evaluation: PRNGKey


def init(agent: Agent, key: PRNGKey) -> TrainState:
    """Create the state of one run.

    Args:
        agent: from `make_agent`.
        key: the source of all the run's random numbers, such as `jax.random.key(seed)`.

    Returns:
        The state before the first update.
    """
    policy_key, critic_key, env_key = jax.random.split(jax.random.fold_in(key, 0), 3)
    policy = agent.build_policy()
    policy_state, critic_state = policy.init(policy_key), None
    if agent.critic:
        critic_state = agent.critic.init(agent.build_critic_model(), critic_key, agent.num_envs)
        if (encoder := agent.build_critic_encoder()).indices != policy.encoder.indices:
            critic_state = critic_state._replace(normaliser=Normaliser.create(encoder.shape[-1]))
    update_state = agent.update.create_state(policy, policy_state.params)
    return TrainState(
        key=key,
        update_count=jnp.zeros((), jnp.int32),
        steps=jnp.zeros(2, jnp.int32),
        policy=policy_state,
        update_state=jax.tree.map(jnp.asarray, update_state),
        critic=critic_state,
        rollout_state=init_rollout_state(agent, env_key, agent.num_envs, agent.stagger_resets),
        signal=RewardSignal(jnp.zeros(2, jnp.float32), jnp.array(False)),
        failure_code=jnp.zeros((), jnp.int32),
    )


def train_step(agent: Agent, state: TrainState) -> tuple[TrainState, Metrics]:
    """Collect a batch, estimate its advantages, update the policy and fit the critic.

    The function is pure, so it composes with `jit`, `vmap`, `scan` and `shard_map`.

    Args:
        agent: from `make_agent`.
        state: of one run, from `init` or the previous step.

    Returns:
        The next state, and the update's scalar metrics. If the update has a non-finite value,
            the state is the old one with its `failure_code` set.
    """
    keys, policy, old_params = derive_update_keys(state), agent.build_policy(), state.policy.params
    progress = jnp.minimum(count_to_float(state.steps) / agent.steps, 1)

    with jax.named_scope("stage_collect"):
        rollout_state, trajectory = collect_trajectory(
            agent, keys.rollout, state.policy, state.rollout_state
        )

    with jax.named_scope("stage_estimate"):
        estimates = estimate_advantages(agent, policy, state, trajectory, progress)
        batch, critic_state = estimates.batch, estimates.critic

    with jax.named_scope("stage_update"):
        update = agent.update.apply_schedules(progress)
        params, update_state, update_metrics = update(
            keys.update, policy, old_params, state.update_state, batch, progress
        )
        metrics = _compute_metrics(policy, old_params, params, batch, trajectory)

    with jax.named_scope("stage_fit"):
        hidden_state = state.rollout_state.hidden_state
        normaliser = limit_normaliser_change(
            agent, policy, params, estimates.normaliser, trajectory, hidden_state
        )
        if agent.critic and critic_state:
            model = agent.build_critic_model()
            critic_state = agent.critic.fit(
                model, keys.critic, critic_state, estimates.critic_batch
            )

    next_state = state._replace(
        update_count=state.update_count + 1,
        steps=increment_count(state.steps, trajectory.valid.sum()),
        policy=PolicyState(params, normaliser),
        update_state=update_state,
        critic=critic_state,
        rollout_state=rollout_state,
        signal=estimates.signal,
    )
    next_state = rollback_if_non_finite(
        state, next_state, trajectory.obs, estimates.rewards, estimates.advantages
    )
    return next_state, metrics | update_metrics | estimates.metrics


def derive_update_keys(state: TrainState) -> UpdateKeys:
    """The keys of the update that follows `state`."""
    stream_ids = 4 * state.update_count.astype(jnp.uint32) + jnp.arange(1, 5, dtype=jnp.uint32)
    return UpdateKeys(*jax.vmap(jax.random.fold_in, (None, 0))(state.key, stream_ids))


def _compute_metrics(
    policy: Policy, old_params: Array, params: Array, batch: Batch, trajectory: Trajectory
) -> Metrics:
    """The metrics of every algorithm. The means over episodes are NaN if no episode ended."""
    old = policy(old_params, batch.inputs)
    is_complete = trajectory.is_episode_complete
    episode_count = is_complete.sum().astype(jnp.float32)
    totals = {"return": trajectory.episode_return} | trajectory.episode_info
    metrics = {
        **{
            f"train_{k}": jnp.where(is_complete, x, 0).sum() / episode_count
            for k, x in totals.items()
        },
        "episodes": episode_count,
        "entropy": batch.mean(old.entropy()),
        "kl": batch.mean(old.kl(policy(params, batch.inputs))),
    }
    if trajectory.is_non_finite is not None:
        metrics["non_finite_steps"] = (trajectory.is_non_finite & trajectory.valid).sum()
    return metrics
