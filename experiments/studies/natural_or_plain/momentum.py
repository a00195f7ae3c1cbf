"""A custom update rule: the natural gradient of an exponential moving average of gradients."""

import jax
import jax.numpy as jnp
from jax import Array

import pgjax


class MomentumNPG(pgjax.PolicyGradient):
    """m = momentum m + (1 - momentum) g, then NPG's step with m in place of g."""

    momentum: float = pgjax.setting(0.5, "decay rate of the moving average", least=0, most=1)
    max_kl: float = pgjax.setting(0.01, "limit on the predicted KL", above=0)
    damping: float = pgjax.setting(0.3, "added to the Fisher matrix's diagonal", least=0)
    fisher_fraction: float = pgjax.setting(
        0.125, "fraction of the batch in the Fisher matrix", above=0, most=1, static=True
    )

    def init(self, params: Array) -> Array:
        return jnp.zeros_like(params)

    def __call__(
        self,
        key: Array,
        policy: pgjax.Policy,
        params: Array,
        state: Array,
        batch: pgjax.Batch,
        progress: Array,
    ) -> pgjax.UpdateResult:
        gradient = -jax.grad(self.loss)(params, policy, batch)
        mean_gradient = self.momentum * state + (1 - self.momentum) * gradient
        sample = batch.sample(key, self.fisher_fraction)
        fisher = pgjax.fisher_vector_product(
            lambda params: policy(params, sample.inputs), params, sample.weights
        )
        max_kl = self.max_kl * self.decay(progress)
        step, info = pgjax.npg_step(mean_gradient, fisher, max_kl=max_kl, damping=self.damping)
        return pgjax.UpdateResult(params + step, mean_gradient, info._asdict())
