import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter, State
from support import SMALL, to_leaf_bytes

import pgjax
from pgjax.envs.resets import ResetPool
from pgjax.training.collectors import collect_trajectory

KEYS = jax.random.split(jax.random.key(0), 8)


def draw_start(key):
    return {"x": jax.random.uniform(key), "key": key}


def take_starts(key, needs_reset):
    """The start values `[T, N]` from a pool, and whether each step refilled it."""

    def step(pool, needs_reset):
        starts, next_pool = pool.take(draw_start, needs_reset)
        return next_pool, (starts["x"], next_pool.first_index != pool.first_index)

    pool = ResetPool.create(draw_start, key, needs_reset.shape[1])
    return jax.lax.scan(step, pool, needs_reset)[1]


@pytest.mark.parametrize("probability", [0.02, 0.5, 1.0])
def test_reset_pool_yields_each_start_state_once_independently_of_other_runs(probability):
    needs_reset = np.random.default_rng(0).random((8, 200, 16)) < probability
    values, is_refilled = jax.jit(jax.vmap(take_starts))(KEYS, needs_reset)
    sequence = jax.vmap(lambda index: draw_start(jax.random.fold_in(KEYS[3], index))["x"])
    used = values[3][needs_reset[3]]
    assert to_leaf_bytes(used) == to_leaf_bytes(sequence(np.arange(len(used))))
    # A reset at every step would be 200 refills; the minimum is one for every 16 episodes.
    assert is_refilled.sum(axis=1).max() <= min(200, 2 * 200 * probability + 1)


class LoopingResetEnv(Counter):
    """Its reset has a `while_loop`, whose cost is unknown at trace time."""

    def reset_env(self, key, params):
        obs, state = super().reset_env(key, params)
        return obs, state.replace(time=jax.lax.while_loop(lambda t: t > 0, lambda t: t - 1, 3))


class LargeStateEnv(Counter):
    def reset_env(self, key, params):
        obs, state = super().reset_env(key, params)
        return obs, State(state.time, jnp.full(5000, state.x))

    def step_env(self, key, state, action, params):
        obs, inner, *rest = super().step_env(key, State(state.time, state.x[0]), action, params)
        return obs, state.replace(time=inner.time), *rest


@pytest.mark.parametrize(
    ("env", "is_cheap"), [(Counter, True), (LoopingResetEnv, False), (LargeStateEnv, False)]
)
def test_start_distribution_is_not_biased_towards_short_episodes(platform, env, is_cheap):
    """A pool that reused its entries would repeat the start states of short episodes."""
    settings = {"env.shortest": 1, "env.longest": 12, "env.max_steps_in_episode": 1000}
    agent = pgjax.make_agent("npg", env, SMALL | settings | {"rollout_length": 400})
    assert agent.env.has_cheap_reset == is_cheap

    def collect_first_trajectory(key):
        state = pgjax.init(agent, key)
        return collect_trajectory(agent, key, state.policy, state.rollout_state)[1]

    trajectory = jax.tree.map(np.asarray, jax.jit(jax.vmap(collect_first_trajectory))(KEYS))
    assert (trajectory.episode_step == trajectory.obs[..., 0]).all()
    lengths = trajectory.obs[..., 1][trajectory.episode_step == 0]
    assert abs((lengths == 1).mean() - 0.5) < 4 * 0.5 / np.sqrt(len(lengths))


def test_expensive_resets_are_not_computed_at_every_step_under_vmap():
    calls = []

    class ResetCountingEnv(Counter):
        def reset_env(self, key, params):
            jax.debug.callback(lambda: calls.append(None))  # called once for each batch of resets
            return super().reset_env(key, params)

    settings = {"env.shortest": 20, "env.longest": 30, "env.max_steps_in_episode": 1000}
    agent = pgjax.make_agent("npg", ResetCountingEnv, SMALL | settings | {"rollout_length": 200})
    states = jax.jit(jax.vmap(lambda key: pgjax.init(agent, key)))(KEYS)
    jax.effects_barrier()
    calls.clear()
    jax.jit(jax.vmap(lambda s: collect_trajectory(agent, s.key, s.policy, s.rollout_state)))(states)
    jax.effects_barrier()
    assert 200 // 30 <= len(calls) <= 20
