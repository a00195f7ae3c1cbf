"""The rollout: a scan over the steps of N environments, for training and for evaluation."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.algorithms.batch import Trajectory
from pgjax.envs.non_finite import discard_non_finite, zero_non_finite
from pgjax.networks.policy import PolicyState
from pgjax.numerics.distributions import Distribution
from pgjax.ops.packed_scan import scan_environments
from pgjax.training.agent import Agent
from pgjax.types import EnvState, Observation, PRNGKey, PyTree

# A loop over complete episodes checks for their end after each rollout of this length.
SEGMENT_LENGTH = 32


class RolloutState(NamedTuple):
    """The running episode of each of N environments.

    Attributes:
        obs: the observations to act on, `[N, ...]`.
        env_state: the environments' state.
        hidden_state: the policy's, `[N, memory_size]`.
        episode_step: `[N]`, the number of steps so far.
        max_episode_steps: `[N]`, the length at which the episode is truncated.
        episode_return: `[N]`, the undiscounted return so far.
        episode_info: as in `Trajectory`, each `[N]`.
    """

    obs: Observation
    env_state: EnvState
    hidden_state: Array
    episode_step: Array
    max_episode_steps: Array
    episode_return: Array
    episode_info: dict[str, Array]


def init_rollout_state(
    agent: Agent, key: PRNGKey, count: int, stagger: bool = False
) -> RolloutState:
    """`count` new episodes. With `stagger`, their limits are spaced evenly up to the horizon.

    Otherwise episodes of a fixed length stay synchronised, and a batch has one phase of the task.
    """
    obs, env_state = agent.build_env().reset(key, count)
    horizon = jnp.asarray(agent.horizon, jnp.int32)
    max_episode_steps = jnp.full(count, horizon)
    if stagger:
        offsets = jnp.arange(count, dtype=jnp.float32) / count * horizon.astype(jnp.float32)
        max_episode_steps -= offsets.astype(jnp.int32)
    return RolloutState(
        obs=zero_non_finite(obs) if agent.non_finite == "end_episode" else obs,
        env_state=env_state,
        hidden_state=jnp.zeros((count, agent.policy.memory_size), jnp.float32),
        episode_step=jnp.zeros(count, jnp.int32),
        max_episode_steps=max_episode_steps,
        episode_return=jnp.zeros(count, jnp.float32),
        episode_info=_start_episode_info(agent.log.info, count),
    )


def run_rollout(
    agent: Agent,
    key: PRNGKey,
    policy_state: PolicyState,
    state: RolloutState,
    length: int,
    greedy: bool = False,
) -> tuple[RolloutState, Trajectory]:
    """Act for `length` steps in N environments. The trajectory is `[length, N]`."""
    policy, env = agent.build_policy(), agent.build_env()
    params = policy.model.unflatten(policy_state.params)
    start_info = _start_episode_info(agent.log.info, len(state.episode_step))

    def apply_policy(state: RolloutState) -> tuple[Distribution, Array]:
        normaliser, is_start = policy_state.normaliser, state.episode_step == 0
        return policy.apply_step(params, normaliser, state.obs, is_start, state.hidden_state)

    def step(
        carry: tuple[RolloutState, PyTree], inputs: tuple[PyTree, PyTree]
    ) -> tuple[tuple[RolloutState, PyTree], Trajectory]:
        (state, env_cache), (env_inputs, noise) = carry, inputs
        distribution, hidden_state = apply_policy(state)
        action = distribution.mode() if greedy else distribution.sample(noise)
        force_reset = state.episode_step + 1 >= state.max_episode_steps
        time_step, env_cache = env.step(
            env_inputs, env_cache, state.env_state, policy.head.decode(action), force_reset
        )
        is_non_finite = None
        if env.resets_non_finite:
            time_step, is_non_finite = discard_non_finite(time_step, state.obs)

        is_time_limit = time_step.truncated | (state.episode_step + 1 >= agent.horizon)
        terminated = time_step.terminated
        if agent.time_limit == "end":
            terminated |= is_time_limit
        is_complete, truncated = terminated | is_time_limit, is_time_limit | force_reset
        if is_non_finite is not None:  # a truncation, whatever `time_limit` says
            terminated, is_complete = terminated & ~is_non_finite, is_complete & ~is_non_finite
            truncated |= is_non_finite
        done = terminated | truncated
        info, episode_info = _accumulate_info(state.episode_info, time_step.info)
        episode_return = state.episode_return + time_step.reward
        transition = Trajectory(
            obs=state.obs,
            action=action,
            reward=time_step.reward,
            terminated=terminated,
            truncated=truncated,
            final_obs=time_step.get_bootstrap_obs(state.obs),
            episode_step=state.episode_step,
            episode_return=episode_return,
            is_episode_complete=is_complete,
            valid=None,  # type: ignore[arg-type]  # a constant, which is added after the scan
            info=info,
            episode_info=episode_info,
            is_non_finite=is_non_finite,
        )
        if time_step.training_reward is not None:
            transition = transition._replace(reward=time_step.training_reward)
        if time_step.is_life_lost is not None:
            transition = transition._replace(terminated=terminated | time_step.is_life_lost)
        next_state = RolloutState(
            obs=time_step.obs,
            env_state=time_step.state,
            hidden_state=hidden_state,
            episode_step=jnp.where(done, 0, state.episode_step + 1),
            max_episode_steps=jnp.where(done, agent.horizon, state.max_episode_steps),
            episode_return=jnp.where(done, 0, episode_return),
            episode_info={
                name: jnp.where(done, start_info[name], x) for name, x in episode_info.items()
            },
        )
        return (next_state, env_cache), transition

    # One large draw before the loop is several times cheaper than a small one at every step.
    env_count = len(state.episode_step)
    keys = jax.random.split(key, (length + 1, env_count))
    distribution_shape, _ = jax.eval_shape(apply_policy, state)
    noise = distribution_shape.sample_noise(keys[0, 0], length)
    env_inputs, env_cache = env.prepare_steps(keys[1:])
    (state, _), trajectory = scan_environments(
        step, (state, env_cache), (env_inputs, noise), env_count
    )
    return state, trajectory._replace(valid=jnp.ones_like(trajectory.done))


def list_episode_info_names(info_keys: Iterable[str]) -> list[str]:
    """The keys of `Trajectory.episode_info`."""
    return [key + suffix for key in info_keys for suffix in ("", "_sum")]


def _start_episode_info(info_keys: Sequence[str], count: int) -> dict[str, Array]:
    """An entry that never appears, as a misspelt one, has a last value of NaN and not 0."""
    names = list_episode_info_names(info_keys)
    return {
        name: jnp.full(count, jnp.nan if name in info_keys else 0, jnp.float32) for name in names
    }


def _accumulate_info(
    episode_info: dict[str, Array], step_info: dict[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """`Trajectory.info` and `Trajectory.episode_info`. In `step_info`, an absent entry is NaN."""
    info, totals = {}, {}
    for name, x in step_info.items():
        info[name] = jnp.where(jnp.isnan(x), 0, x)
        totals[name] = jnp.where(jnp.isnan(x), episode_info[name], x)
        totals[f"{name}_sum"] = episode_info[f"{name}_sum"] + info[name]
    return info, totals
