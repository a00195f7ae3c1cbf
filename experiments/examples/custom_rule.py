"""A new update rule: PPO with an adaptive KL penalty in place of the clip (Schulman et al., 2017).

Run this file, or from its directory:
pgjax train update=custom_rule:KLPenalty update.target_kl=0.02
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

import pgjax

type RuleState = tuple[Array, optax.OptState]  # beta, and Adam's state


class KLPenalty(pgjax.UpdateRule):
    """Adam on mean(ratio A) - beta KL(old, new), with beta adapted to reach a target KL."""

    target_kl: float = pgjax.setting(0.01, "target for the mean KL of one update", above=0)
    learning_rate: float = pgjax.setting(3e-3, "Adam's learning rate", above=0)
    epochs: int = pgjax.setting(8, "full-batch Adam steps in each update", least=1)

    def init(self, params: Array) -> RuleState:
        return jnp.float32(1), optax.adam(self.learning_rate).init(params)

    def __call__(
        self,
        key: Array,
        policy: pgjax.Policy,
        params: Array,
        state: RuleState,
        batch: pgjax.Batch,
        progress: Array,
    ) -> pgjax.UpdateResult:
        beta, opt_state = state
        old, optimiser = policy(params, batch.inputs), optax.adam(self.learning_rate)

        def compute_loss(params: Array) -> Array:
            new = policy(params, batch.inputs)
            ratio = jnp.exp(new.log_prob(batch.actions) - old.log_prob(batch.actions))
            return batch.mean(beta * old.kl(new) - ratio * batch.advantages)

        def take_step(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
            params, opt_state = carry
            updates, opt_state = optimiser.update(jax.grad(compute_loss)(params), opt_state)
            return optax.apply_updates(params, updates), opt_state

        params, opt_state = jax.lax.fori_loop(0, self.epochs, take_step, (params, opt_state))
        kl_ratio = batch.mean(old.kl(policy(params, batch.inputs))) / self.target_kl
        factor = jnp.where(kl_ratio > 1.5, 2, jnp.where(kl_ratio < 1 / 1.5, 0.5, 1))
        next_beta = jnp.clip(factor * beta, 1e-3, 1e3)
        return pgjax.UpdateResult(params, (next_beta, opt_state), {"beta": beta})


if __name__ == "__main__":
    agent = pgjax.make_agent("npg", "CartPole-v1", {"update": KLPenalty})
    result = pgjax.train(agent, seeds=2, steps=50_000, sweep={"update.target_kl": [0.003, 0.03]})
    print(result.summary[["seed", "update.target_kl", "eval_return"]])
    print(result.metrics.groupby("update.target_kl")[["kl", "beta"]].median())
