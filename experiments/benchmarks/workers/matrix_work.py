"""The machine's peak float32 matmul FLOP/s, and each job's FLOPs per environment step."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import job

import pgjax

_TYPICAL_CG_ITERS = 5  # at the default damping and tolerance


def measure_peak_flops() -> float:
    """FLOP/s, for a product that is large enough to saturate the device."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (size, size))  # a GPU is faster on constants
    product = jax.jit(lambda x: x @ x)
    durations = []
    for _ in range(8):
        start_time = time.perf_counter()
        product(x).block_until_ready()
        durations.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(durations) * jax.local_device_count()


def estimate_flops_per_step(settings: dict[str, Any]) -> float:
    """Forward passes per environment step, times one pass's FLOPs. A gradient counts as three."""
    agent = pgjax.make_agent(settings=job.get_agent_settings(settings))
    rule, key = agent.update, jax.random.key(0)
    state = jax.eval_shape(pgjax.init, agent, key)
    obs = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), state.rollout_state.obs)
    act = jax.jit(lambda policy_state: pgjax.actor(agent, policy_state, greedy=True)(key, obs))
    pass_count = 2 + 3 * getattr(rule, "epochs", 1)  # acting, the logged KL, and the gradients
    if hasattr(rule, "cg_iters"):
        product_count = 1 + min(rule.cg_iters, _TYPICAL_CG_ITERS)
        pass_count += rule.fisher_fraction * (1 + 4 * product_count)
    if agent.critic:
        pass_count += 1 + 3 * agent.critic.epochs
    with jax.default_device("cpu"):  # not every back end counts operations
        return pass_count * act.lower(state.policy).cost_analysis()["flops"]


job.print_result(
    peak=measure_peak_flops(),
    per_step=[estimate_flops_per_step(settings) for settings in job.read_settings()["jobs"]],
)
