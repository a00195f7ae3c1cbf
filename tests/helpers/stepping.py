"""Stepping an `Environment` without a policy."""

import jax
import jax.numpy as jnp
import numpy as np


def run_steps(env, length, count=2, sample=0, horizon=2**30):
    """The `TimeStep`s `[length, count]` for a constant policy sample, with resets at `horizon`."""
    dtype = jnp.int32 if env.action_spec.is_discrete else jnp.float32

    @jax.jit
    def run(env, key):
        action = env.action_spec.decode(jnp.full((count, env.action_spec.size), sample, dtype))
        inputs, cache = env.prepare_steps(jax.random.split(key, (length, count)))

        def step(carry, inputs):
            state, cache, episode_step = carry
            force_reset = episode_step + 1 >= horizon
            time_step, cache = env.step(inputs, cache, state, action, force_reset)
            done = time_step.terminated | time_step.truncated | force_reset
            return (time_step.state, cache, jnp.where(done, 0, episode_step + 1)), time_step

        initial = (env.reset(key, count)[1], cache, jnp.zeros(count, jnp.int32))
        (state, *_), time_steps = jax.lax.scan(step, initial, inputs)
        env.close(state)
        return time_steps._replace(state=None)

    time_steps = jax.tree.map(np.asarray, run(env, jax.random.key(0)))
    jax.effects_barrier()
    return time_steps
