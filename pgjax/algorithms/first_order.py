"""Update rules that pass a gradient to an optax optimiser: the vanilla gradient and PPO."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgjax.algorithms.batch import Batch
from pgjax.algorithms.update_rule import PolicyGradient, UpdateResult
from pgjax.component import setting
from pgjax.networks.policy import Policy
from pgjax.numerics.losses import clipped_loss
from pgjax.types import OptState, PRNGKey, Scalar, UpdateState


class VanillaPolicyGradient(PolicyGradient, kind="gradient"):
    """One optimiser step on the REINFORCE loss."""

    learning_rate: float = setting(1e-3, "the optimiser's learning rate", above=0)
    optimiser: Literal["adam", "rmsprop", "sgd"] = setting(
        "adam", "the optax optimiser, with its default hyperparameters"
    )
    max_grad_norm: float = setting(0.0, "clips the gradient's norm; 0 disables clipping", least=0)

    def init(self, params: Array) -> OptState:
        return self._make_optimiser(1.0).init(params)

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> UpdateResult:
        gradient = jax.grad(self.loss)(params, policy, batch)
        params, state = self.apply_gradient(params, state, gradient, progress)
        return UpdateResult(params, state, {"gradient_norm": jnp.linalg.norm(gradient)})

    def apply_gradient(
        self, params: Array, opt_state: OptState, gradient: Array, progress: Array
    ) -> tuple[Array, OptState]:
        """The parameters and the optimiser's state after one step on the loss's `gradient`."""
        updates, opt_state = self._make_optimiser(self.decay(progress)).update(gradient, opt_state)
        return optax.apply_updates(params, updates), opt_state

    def _make_optimiser(self, decay: Scalar) -> optax.GradientTransformation:
        # Checkpoints store the optimiser's state by its position in this chain.
        max_norm = jnp.where(self.max_grad_norm > 0, self.max_grad_norm, jnp.inf)
        optimiser = getattr(optax, self.optimiser)(self.learning_rate * decay)
        return optax.chain(optax.clip_by_global_norm(max_norm), optimiser)


class PPO(VanillaPolicyGradient, kind="ppo"):
    """Several epochs of minibatch steps on the clipped surrogate loss."""

    clip: float = setting(0.2, "clips the probability ratio to 1 +- clip", above=0)
    epochs: int = setting(4, "passes over each batch", least=1, most=1000)
    minibatches: int = setting(4, "optimiser steps in each pass", least=1, most=10_000)

    def __call__(
        self,
        key: PRNGKey,
        policy: Policy,
        params: Array,
        state: UpdateState,
        batch: Batch,
        progress: Array,
    ) -> UpdateResult:
        old_log_probs = policy(params, batch.inputs).log_prob(batch.actions)

        def compute_loss(params: Array, minibatch: Batch) -> Array:
            new = policy(params, minibatch.inputs)
            log_ratios = new.log_prob(minibatch.actions) - minibatch.extras
            loss = clipped_loss(log_ratios, minibatch.advantages, self.clip, minibatch.weights)
            return loss - self.compute_entropy_bonus(new.entropy(), minibatch)

        def take_step(
            carry: tuple[Array, OptState], minibatch: Batch, _: Array
        ) -> tuple[Array, OptState]:
            params, opt_state = carry
            gradient = jax.grad(compute_loss)(params, minibatch)
            return self.apply_gradient(params, opt_state, gradient, progress)

        params, state = batch._replace(extras=old_log_probs).fold_minibatches(
            key, self.epochs, self.minibatches, take_step, (params, state)
        )
        log_ratios = policy(params, batch.inputs).log_prob(batch.actions) - old_log_probs
        is_clipped = jnp.abs(jnp.expm1(log_ratios)) > self.clip
        metrics = {"clip_fraction": batch.mean(is_clipped.astype(jnp.float32))}
        return UpdateResult(params, state, metrics)
