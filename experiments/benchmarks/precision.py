"""Final returns with the accelerator code's half-precision storage, and in full float32.

Usage: `python experiments/benchmarks/precision.py [SEED_COUNT]`. It runs that code on any device.
"""

import math
import sys

import jax
from measure import Table
from scores import FIRST_TEST_SEED

import pgjax
from pgjax.ops.platforms import target_platform

WORKLOADS = [
    ("npg", "CartPole-v1", 30_000),  # before every seed has reached 500
    ("npg", "Acrobot-v1", 150_000),
    ("trpo", "Pendulum-v1", 150_000),
    ("ppo", "Pendulum-v1", 150_000),
]
PRECISIONS = {"Half precision": None, "float32": "highest"}


def train_and_evaluate(agent: pgjax.Agent, seed: jax.Array) -> jax.Array:
    train_key, evaluation_key = jax.random.split(jax.random.key(seed))
    update_count = math.ceil(agent.steps / (agent.num_envs * agent.rollout_length))
    state = jax.lax.fori_loop(
        0, update_count, lambda _, s: pgjax.train_step(agent, s)[0], pgjax.init(agent, train_key)
    )
    return pgjax.evaluate(agent, evaluation_key, state.policy).mean()


if __name__ == "__main__":
    seeds = FIRST_TEST_SEED + jax.numpy.arange(int(sys.argv[1]) if sys.argv[1:] else 16)
    table = Table(f"IQM return and 95% interval over {len(seeds)} seeds")
    for algo, env, steps in WORKLOADS:
        agent = pgjax.make_agent(algo, env, {"steps": steps})
        row = {"Task": env, "Algorithm": algo, "Steps": f"{steps:,}"}
        for name, precision in PRECISIONS.items():
            with target_platform("gpu"), jax.default_matmul_precision(precision):
                returns = jax.jit(jax.vmap(lambda s, a=agent: train_and_evaluate(a, s)))(seeds)
            row[name] = "{:.1f} [{:.1f}, {:.1f}]".format(*pgjax.iqm_interval(returns))
        table.add_row(row)
