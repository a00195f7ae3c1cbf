"""Compares the steps of sb3-contrib's TRPO and `pgjax.npg_step` on one batch and equal weights.

`python experiments/benchmarks/direction.py BASELINE_PYTHON` fails unless the steps' cosine
similarity exceeds 0.999.
"""

import sys

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from measure import run_worker

import pgjax

DAMPING, CG_ITERS = 0.1, 100  # both solves converge, so their stopping rules do not matter


def compute_step_cosine(env: str, python: str) -> float:
    reference = run_worker(
        "sb3_direction", {"env": env, "damping": DAMPING, "cg_iters": CG_ITERS}, python
    )[1]
    reference = jax.tree.map(jnp.array, reference, is_leaf=lambda x: isinstance(x, list))
    params, is_continuous = reference["weights"], "log_std" in reference["weights"]
    actions = reference["actions"] if is_continuous else reference["actions"][:, 0].astype(int)

    def compute_policy(params: dict[str, jax.Array]) -> pgjax.Distribution:
        x = reference["obs"]
        for layer in ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2"):
            x = jnp.tanh(x @ params[f"{layer}.weight"].T + params[f"{layer}.bias"])
        x = x @ params["action_net.weight"].T + params["action_net.bias"]
        if is_continuous:
            return pgjax.Gaussian(x, jnp.broadcast_to(params["log_std"], x.shape))
        return pgjax.Categorical(x)

    def compute_objective(params: dict[str, jax.Array]) -> jax.Array:
        return -pgjax.reinforce_loss(
            compute_policy(params).log_prob(actions), reference["advantages"]
        )

    step, _ = pgjax.npg_step(
        jax.grad(compute_objective)(params),
        pgjax.fisher_vector_product(compute_policy, params),
        damping=DAMPING,
        solve=lambda matvec, b: pgjax.conjugate_gradient(matvec, b, CG_ITERS),
    )
    a, b = ravel_pytree(step)[0], ravel_pytree(reference["step"])[0]
    return float(a @ b / jnp.linalg.norm(a) / jnp.linalg.norm(b))


if __name__ == "__main__":
    cosines = {env: compute_step_cosine(env, sys.argv[1]) for env in ("CartPole-v1", "Pendulum-v1")}
    for env, value in cosines.items():
        print(f"{env}: the cosine between the two steps is {value:.6f}")
    sys.exit(not all(value > 0.999 for value in cosines.values()))
