"""Collected experience: time-major for advantage estimators, and by sequence for update rules."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.networks.model import NetworkInputs
from pgjax.numerics.minibatches import sample_minibatch_indices, sample_row_indices
from pgjax.numerics.running_statistics import weighted_mean
from pgjax.ops.env_sharding import assign_rows_to_devices, env_sharding, take_local_rows
from pgjax.ops.platforms import select_by_platform
from pgjax.types import Observation, PRNGKey, PyTree


class Trajectory(NamedTuple):
    """T steps of N environments. Every array's shape starts with `[T, N]`.

    Attributes:
        obs: the observation before the step, as the environment returned it.
        action: as sampled: flat, and not clipped to the bounds.
        reward: float32.
        terminated: the step reached a terminal state.
        truncated: the episode was stopped, although the task would continue.
        final_obs: the observation after the step, before any reset.
        episode_step: the number of earlier steps in the episode.
        episode_return: the episode's undiscounted return up to and including this step.
        is_episode_complete: a full-length episode ended here, so its return is reported.
        valid: false for the padding after complete episodes.
        info: the step's value of each entry in the setting `log.info`; 0 where it is absent.
        episode_info: for each such NAME, its latest value in the episode, and its sum as NAME_sum.
        is_non_finite: with `non_finite=end_episode`, the steps that ended an episode that way.
    """

    obs: Observation
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Observation
    episode_step: Array
    episode_return: Array
    is_episode_complete: Array
    valid: Array
    info: dict[str, Array] = {}  # noqa: RUF012 (never mutated)
    episode_info: dict[str, Array] = {}  # noqa: RUF012
    is_non_finite: Array | None = None

    @property
    def done(self) -> Array:
        """True at each episode's last step."""
        return self.terminated | self.truncated


class Batch(NamedTuple):
    """R independent rows, each a sequence of L steps. L is 1 unless the policy is recurrent.

    Attributes:
        inputs: the policy's inputs.
        actions: `[R, L, action size]`.
        advantages: `[R, L]`.
        returns: `[R, L]`, the critic's targets.
        weights: `[R, L]`, 0 for padding. mean(weights * x) is an unbiased sum over episodes.
        extras: any arrays `[R, ...]` that a rule adds, to have their rows in its minibatches.
    """

    inputs: NetworkInputs
    actions: Array
    advantages: Array
    returns: Array
    weights: Array
    extras: PyTree = None

    def mean(self, x: Array) -> Array:
        """The mean of `x`, `[R, L]`, over the steps that are not padding."""
        return weighted_mean(x, self.weights)

    def take(self, indices: Array) -> Self:
        """The rows at `indices`. An index of R or more gives a row of weight 0."""
        rows = jax.tree.map(lambda x: jnp.take(x, indices, axis=0, mode="clip"), self)
        is_row = indices[:, None] < len(self.weights)
        return rows._replace(weights=jnp.where(is_row, rows.weights, 0))

    def sample(self, key: PRNGKey, fraction: float) -> Self:
        """A stratified random `fraction` of the rows, and at least one row."""
        row_count = len(self.weights)
        size = count_sampled_rows(row_count, fraction)
        if size == row_count:
            return self
        return self._take_stratified(sample_row_indices(key, row_count, size))[0]

    def fold_minibatches[Carry](
        self,
        key: PRNGKey,
        epochs: int,
        count: int,
        step: Callable[[Carry, Self, Array], Carry],
        carry: Carry,
    ) -> Carry:
        """Scan over stratified random minibatches.

        Args:
            key: chooses the minibatches.
            epochs: the number of passes over the batch.
            count: the number of minibatches in each pass.
            step: maps the carry, a minibatch and its row indices to the next carry.
            carry: the initial carry.

        Returns:
            The final carry.
        """
        row_count = len(self.weights)
        all_indices = sample_minibatch_indices(key, row_count, epochs, min(count, row_count))

        def process_minibatch(carry: Carry, indices: Array) -> tuple[Carry, None]:
            return step(carry, *self._take_stratified(indices)), None

        def scan_minibatches(unroll: int) -> Carry:
            return jax.lax.scan(process_minibatch, carry, all_indices, unroll=unroll)[0]

        # A pair of steps shares the kernels that update counters and copy the carry.
        return select_by_platform(
            cpu=lambda: scan_minibatches(unroll=1), accelerator=lambda: scan_minibatches(unroll=2)
        )

    def _take_stratified(self, indices: Array) -> tuple[Self, Array]:
        """`take`, and the indices of its rows. On several devices, no row leaves its device."""
        sharding, row_count = env_sharding.value, len(self.weights)
        if sharding is None or row_count % sharding.env_count:
            return self.take(indices), indices
        local_indices = assign_rows_to_devices(indices, row_count, sharding)
        rows = jax.tree.map(lambda x: take_local_rows(x, local_indices), self)
        shard_size = row_count // sharding.device_count
        is_row = (local_indices < shard_size).ravel()
        # The padding must not change mean(weights * x).
        weights = jnp.where(is_row[:, None], rows.weights * (is_row.size / len(indices)), 0)
        offsets = shard_size * jnp.arange(sharding.device_count)[:, None]
        positions = (jnp.minimum(local_indices, shard_size - 1) + offsets).ravel()
        return rows._replace(weights=weights), positions


def count_sampled_rows(row_count: int, fraction: float) -> int:
    """The number of rows that `Batch.sample` takes."""
    return max(1, round(fraction * row_count))
