"""A centre and a scale that outliers hardly affect, and that need no sort."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.numerics.running_statistics import move_samples_last
from pgjax.ops.reductions import sum_together

# Enough of a batch's steps for a scale. A prime stride is unlikely to match a task's period.
SPACED_STEPS = slice(None, None, 17)
_MAX_FLOAT = float(np.finfo(np.float32).max)
# The earlier scale counts as this many samples, so a few spikes cannot set the scale by themselves.
_PRIOR_COUNT = 64


def pick_typical_sample(x: Array, mask: Array) -> Array:
    """The median of three distant samples of `x`, `[*batch, ...]`, whose padding comes late."""
    a, b, c = x[jnp.unravel_index(np.arange(3) * (mask.sum() // 6 + 1), mask.shape)]
    return jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))


def estimate_scale(x: Array, mask: Array, centre: Array, prior_scale: Array) -> Array:
    """The geometric mean of the non-zero |x - centre|, or `prior_scale` if that is larger.

    An outlier enters by its logarithm, so a rare spike of any size changes the result little,
    while a change in most samples changes it greatly. With no information, it is infinite.

    Args:
        x: samples `[*batch, ...]`.
        mask: `[*batch]`, true for the samples to use.
        centre: `[...]`, a typical value.
        prior_scale: `[...]`, the scale of earlier batches; 0 if it is unknown.
    """
    distances = jnp.minimum(jnp.abs(move_samples_last(x - centre, mask.ndim)), _MAX_FLOAT)
    is_used = (distances > 0) & move_samples_last(mask, mask.ndim)
    log_sum, count = sum_together(
        jnp.where(is_used, jnp.log(distances), 0), is_used.astype(x.dtype)
    )
    log_sum += jnp.where(prior_scale > 0, _PRIOR_COUNT * jnp.log(prior_scale), 0)
    count += jnp.where(prior_scale > 0, _PRIOR_COUNT, 0)
    return jnp.where(count > 0, jnp.maximum(jnp.exp(log_sum / count), prior_scale), jnp.inf)
