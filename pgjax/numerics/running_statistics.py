"""Weighted and running means and deviations. With no absolute epsilon, they are scale-invariant."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.numerics.step_counter import StepCount, count_to_float, increment_count
from pgjax.ops.env_sharding import env_sharding, merge_step_axes
from pgjax.ops.reductions import sum_together

# A standard deviation below this fraction of the mean is float32 rounding error.
_RELATIVE_TOLERANCE = 1e-6
_TINY = 1e-37


def weighted_mean(x: Array, weights: Array) -> Array:
    """sum(w x) / sum(w) over the axes of `weights`, which lead those of `x`; 0 if all w are 0."""
    total = weights.sum()
    expanded = weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
    return (expanded * x).sum(tuple(range(weights.ndim))) / jnp.where(total > 0, total, 1)


def normalise_weights(weights: Array) -> Array:
    """w / sum(w), for non-negative weights; zeros if all are 0."""
    return weights / jnp.maximum(weights.sum(), jnp.finfo(weights.dtype).tiny)


def move_samples_last(x: Array, batch_ndim: int) -> Array:
    """`[*batch, ...]` to `[..., B]`. A CPU reduces a long last axis several times faster.

    In a train step, a `batch` of two or more axes starts with `[T, N]`.
    """
    if env_sharding.value and batch_ndim > 1:
        x, batch_ndim = merge_step_axes(x), batch_ndim - 1
    return jnp.moveaxis(x.reshape(-1, *x.shape[batch_ndim:]), 0, -1)


def compute_mean_and_std(x: Array, weights: Array) -> tuple[Array, Array]:
    """Over the axes of `weights`. They are exact for constant x, and no sum or square overflows."""
    x, weights = (move_samples_last(y, weights.ndim) for y in (x, weights / weights.size))
    deviations = jnp.where(weights > 0, x - x[..., :1], 0)
    terms = weights * deviations, weights * jnp.abs(deviations), weights
    offset, unit, total = (x[..., None] for x in sum_together(*terms))
    total, unit = jnp.maximum(total, _TINY), jnp.maximum(unit, _TINY)
    centred = jnp.where(weights > 0, deviations - offset / total, 0)
    variance = (weights * (centred / unit) ** 2).sum(-1, keepdims=True) / total
    return (x[..., :1] + offset / total)[..., 0], (unit * jnp.sqrt(variance))[..., 0]


def _is_varying(mean: Array, std: Array) -> Array:
    return std > _RELATIVE_TOLERANCE * jnp.abs(mean)


def standardise_samples(x: Array, weights: Array) -> Array:
    """(x - mean) / std, or zeros if x is constant; `weights` has the shape of `x`."""
    mean, std = compute_mean_and_std(x, weights)
    return jnp.where(_is_varying(mean, std), (x - mean) / std, 0)


def scale_by_max_abs(x: Array, weights: Array) -> Array:
    """x / max|x|, with the maximum over the samples of positive weight. Zeros stay zero."""
    max_abs = jnp.where(weights > 0, jnp.abs(x), 0).max()
    return x / jnp.where(max_abs > 0, max_abs, 1)


def compute_explained_variance(estimates: Array, targets: Array, mask: Array) -> Array:
    """1 - Var(targets - estimates) / Var(targets) where `mask`; 0 if the targets are constant."""
    weights = mask.astype(targets.dtype)
    both = jnp.stack([targets, targets - estimates], -1)
    (mean, _), (std, residual_std) = compute_mean_and_std(both, weights)
    return jnp.where(_is_varying(mean, std), 1 - (residual_std / std) ** 2, 0)


class RunningStatistics(NamedTuple):
    """The mean and standard deviation of all samples so far.

    Attributes:
        sample_count: the number of samples, in the form that `decode_count` reads.
        mean: `[...]`.
        std: `[...]`.
    """

    sample_count: StepCount
    mean: Array
    std: Array

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        """The statistics of no samples, each of which would have `shape`."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros(2, jnp.int32), zeros, zeros)

    @property
    def is_varying(self) -> Array:
        """Whether the samples differ by more than rounding errors."""
        return _is_varying(self.mean, self.std)

    @property
    def divisor(self) -> Array:
        """`std`, but at least the rounding error, and 1 for a quantity that has always been 0."""
        std = jnp.maximum(self.std, _RELATIVE_TOLERANCE * jnp.abs(self.mean))
        return jnp.where(std > 0, std, 1)

    def update(self, x: Array, mask: Array) -> Self:
        """Merge in a batch of samples.

        With f the batch's fraction of all samples and d the difference between the two means:
        mean += f d, and std^2 = (1 - f) std^2 + f (batch std)^2 + f (1 - f) d^2.

        Args:
            x: samples `[*batch, ...]`.
            mask: `[*batch]`, true for the samples to use.

        Returns:
            The new statistics.
        """
        mean, std = compute_mean_and_std(x, mask.astype(x.dtype))
        sample_count = increment_count(self.sample_count, mask.sum())
        total = jnp.maximum(count_to_float(sample_count), 1)
        fraction = mask.sum().astype(x.dtype) / total
        old_fraction = count_to_float(self.sample_count) / total
        delta = mean - self.mean
        unit = jnp.maximum(jnp.maximum(self.std, std), jnp.maximum(jnp.abs(delta), _TINY))
        old_square, square, delta_square = ((x / unit) ** 2 for x in (self.std, std, delta))
        variance = old_fraction * old_square + fraction * (square + old_fraction * delta_square)
        new = type(self)(sample_count, self.mean + fraction * delta, unit * jnp.sqrt(variance))
        # Otherwise XLA compiles these operations again into each kernel that reads the result.
        return jax.lax.optimization_barrier(new)
