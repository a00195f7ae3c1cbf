"""NPG as it is usually written in JAX: the baseline that pgjax is measured against.

One jit over vmapped seeds, gymnax's own `step`, 10 CG iterations that differentiate the KL twice
on the whole batch, and a critic fitted for 5 epochs of 4 minibatches. It shares no code with pgjax.
"""

import math
import time
from typing import Any

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import job
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

type PyTree = Any

GAMMA, LAMBDA, MAX_KL, DAMPING, CG_ITERS, EPOCHS, MINIBATCHES = 0.99, 0.9, 0.01, 0.1, 10, 5, 4
settings = job.read_settings()
N, T = settings["num_envs"], settings["rollout_length"]
UPDATE_COUNT = math.ceil(int(settings["steps"]) / (N * T))
env, env_params = gymnax.make(settings["env"])
space = env.action_space(env_params)
IS_DISCRETE = hasattr(space, "n")
reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))


class MLP(nn.Module):
    hidden: tuple[int, ...]
    output_size: int
    scale: float

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        x = obs.reshape(len(obs), -1)
        for width in self.hidden:
            x = nn.tanh(nn.Dense(width)(x))
        kernel_init = nn.initializers.variance_scaling(self.scale, "fan_in", "uniform")
        return nn.Dense(self.output_size, kernel_init=kernel_init)(x)


actor = MLP(tuple(settings["policy.hidden"]), space.n if IS_DISCRETE else space.shape[0], 1e-4)
critic = MLP(tuple(settings["critic.hidden"]), 1, 1.0)
adam = optax.adam(3e-3)


def compute_log_prob(policy_params: PyTree, obs: Array, action: Array) -> Array:
    outputs = actor.apply(policy_params["net"], obs)
    if IS_DISCRETE:
        return jnp.take_along_axis(jax.nn.log_softmax(outputs), action[:, None], 1)[:, 0]
    return jax.scipy.stats.norm.logpdf(action, outputs, jnp.exp(policy_params["log_std"])).sum(-1)


def compute_mean_kl(new: PyTree, old: PyTree, old_outputs: Array, obs: Array) -> Array:
    outputs = actor.apply(new["net"], obs)
    if IS_DISCRETE:
        log_p = jax.nn.log_softmax(old_outputs)
        return (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(outputs))).sum(-1).mean()
    squared_error = jnp.exp(2 * old["log_std"]) + (old_outputs - outputs) ** 2
    scaled_error = squared_error * jnp.exp(-2 * new["log_std"])
    return (new["log_std"] - old["log_std"] + scaled_error / 2 - 0.5).sum(-1).mean()


def run_rollout(
    policy_params: PyTree, key: Array, obs: Array, state: PyTree, length: int
) -> PyTree:
    def take_step(carry: PyTree, key: Array) -> PyTree:
        obs, state = carry
        action_key, env_key = jax.random.split(key)
        outputs = actor.apply(policy_params["net"], obs)
        if IS_DISCRETE:
            action = jax.random.categorical(action_key, outputs)
        else:
            noise = jax.random.normal(action_key, outputs.shape)
            action = outputs + jnp.exp(policy_params["log_std"]) * noise
        next_obs, state, reward, terminated, truncated, info = step(
            jax.random.split(env_key, len(obs)), state, action, env_params
        )
        done, final_obs = terminated | truncated, info["final_observation"]
        return (next_obs, state), (obs, action, reward, terminated, done, final_obs)

    return jax.lax.scan(take_step, (obs, state), jax.random.split(key, length))


def train_step(carry: PyTree, key: Array) -> PyTree:
    policy_params, critic_params, opt_state, obs, state = carry
    rollout_key, shuffle_key = jax.random.split(key)
    (obs, state), (batch_obs, action, reward, terminated, done, final_obs) = run_rollout(
        policy_params, rollout_key, obs, state, T
    )
    batch_obs, action, final_obs = (
        x.reshape(N * T, *x.shape[2:]) for x in (batch_obs, action, final_obs)
    )
    values, next_values = (
        critic.apply(critic_params, x).reshape(T, N) for x in (batch_obs, final_obs)
    )

    def accumulate_advantage(
        next_advantage: Array, inputs: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        td_error, is_done = inputs
        advantage = td_error + GAMMA * LAMBDA * (1 - is_done) * next_advantage
        return advantage, advantage

    td_errors = reward + GAMMA * (1 - terminated) * next_values - values
    _, advantages = jax.lax.scan(
        accumulate_advantage, jnp.zeros(N), (td_errors, done), reverse=True
    )
    advantages = advantages.ravel()
    targets = advantages + values.ravel()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    flat_params, unravel = ravel_pytree(policy_params)
    gradient = jax.grad(
        lambda x: (compute_log_prob(unravel(x), batch_obs, action) * advantages).mean()
    )(flat_params)
    old_outputs = actor.apply(policy_params["net"], batch_obs)
    kl_gradient = jax.grad(
        lambda x: compute_mean_kl(unravel(x), policy_params, old_outputs, batch_obs)
    )

    def multiply_fisher(v: Array) -> Array:
        return jax.jvp(kl_gradient, (flat_params,), (v,))[1] + DAMPING * v

    def run_cg_iteration(_: int, carry: PyTree) -> PyTree:
        x, r, p = carry
        fp = multiply_fisher(p)
        step_size = r @ r / (p @ fp + 1e-20)
        next_r = r - step_size * fp
        return x + step_size * p, next_r, next_r + next_r @ next_r / (r @ r + 1e-20) * p

    x = jax.lax.fori_loop(0, CG_ITERS, run_cg_iteration, (0 * gradient, gradient, gradient))[0]
    policy_params = unravel(
        flat_params + jnp.sqrt(2 * MAX_KL / (x @ multiply_fisher(x) + 1e-20)) * x
    )

    def fit_minibatch(carry: PyTree, indices: Array) -> PyTree:
        critic_params, opt_state = carry

        def compute_loss(params: PyTree) -> Array:
            return ((critic.apply(params, batch_obs[indices])[:, 0] - targets[indices]) ** 2).mean()

        updates, opt_state = adam.update(jax.grad(compute_loss)(critic_params), opt_state)
        return (optax.apply_updates(critic_params, updates), opt_state), None

    permutations = jax.vmap(lambda k: jax.random.permutation(k, N * T))(
        jax.random.split(shuffle_key, EPOCHS)
    )
    critic_params, opt_state = jax.lax.scan(
        fit_minibatch, (critic_params, opt_state), permutations.reshape(EPOCHS * MINIBATCHES, -1)
    )[0]
    return (policy_params, critic_params, opt_state, obs, state), None


def train_seed(key: Array) -> Array:
    """The final policy's mean return over 32 episodes."""
    keys = jax.random.split(key, 6)
    obs, state = reset(jax.random.split(keys[0], N), env_params)
    policy_params = {
        "net": actor.init(keys[1], obs),
        "log_std": jnp.zeros(0 if IS_DISCRETE else actor.output_size),
    }
    critic_params = critic.init(keys[2], obs)
    initial_carry = (policy_params, critic_params, adam.init(critic_params), obs, state)
    policy_params = jax.lax.scan(
        train_step, initial_carry, jax.random.split(keys[3], UPDATE_COUNT)
    )[0][0]
    obs, state = reset(jax.random.split(keys[4], 32), env_params)
    _, (_, _, reward, _, done, _) = run_rollout(
        policy_params, keys[5], obs, state, env_params.max_steps_in_episode
    )
    return (reward * (done.cumsum(0) - done == 0)).sum(0).mean()


keys = jax.random.split(jax.random.key(0), settings["seeds"])
start_time = time.perf_counter()
compiled = jax.jit(jax.vmap(train_seed)).lower(keys).compile()
compiled_time = time.perf_counter()
returns, seconds = job.time_call(lambda: compiled(keys).tolist())
steps_per_second = len(keys) * UPDATE_COUNT * N * T / seconds
job.print_result(
    compile_seconds=compiled_time - start_time, steps_per_second=steps_per_second, returns=returns
)
