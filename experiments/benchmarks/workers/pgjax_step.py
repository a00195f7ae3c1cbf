"""pgjax through a bare `train_step`, under a user's own jit, scan and vmap."""

import math
import time

import jax
import job

import pgjax

settings = job.read_settings()
keys = jax.random.split(jax.random.key(0), settings["seeds"])
agent = pgjax.make_agent(settings=job.get_agent_settings(settings))
update_count = math.ceil(int(agent.steps) / (agent.num_envs * agent.rollout_length))


def train_seed(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    state = pgjax.init(agent, key)
    state = jax.lax.scan(lambda s, _: pgjax.train_step(agent, s), state, length=update_count)[0]
    return state.steps, pgjax.evaluate(agent, key, state.policy).mean()


def train_all_seeds(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(
        train_seed, keys, batch_size=None if jax.default_backend() == "cpu" else len(keys)
    )


start_time = time.perf_counter()
compiled = jax.jit(train_all_seeds).lower(keys).compile()
compiled_time = time.perf_counter()
(steps, returns), seconds = job.time_call(lambda: [x.tolist() for x in compiled(keys)])
steps_per_second = int(pgjax.decode_count(steps).sum()) / seconds
job.print_result(
    compile_seconds=compiled_time - start_time, steps_per_second=steps_per_second, returns=returns
)
