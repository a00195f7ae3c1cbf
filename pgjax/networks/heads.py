"""Action heads, which turn a model's linear outputs into an action distribution."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.envs.spaces import ActionSpec
from pgjax.networks.action_distributions import ActionDistribution, Noise
from pgjax.numerics.distributions import Distribution, MultiCategorical
from pgjax.numerics.product_distribution import CategoricalProduct
from pgjax.types import Action

_MASKED_LOGIT = -1e9  # has probability 0, and its product with 0 is not NaN
_MAX_PADDING_RATIO = 4


class ActionHead(Protocol):
    spec: ActionSpec

    def get_sizes(self) -> tuple[int, int]:
        """The number of linear outputs, and of parameters that do not depend on the state."""
        ...

    def __call__(self, outputs: Array, head_params: Array, mask: Array | None) -> Distribution:
        """The distributions `[...]` for `outputs` and `mask`, each `[..., output size]`."""
        ...

    def decode(self, sample: Array) -> Action:
        """The environment's actions for the distributions' samples `[..., action size]`."""
        ...


@dataclasses.dataclass
class CategoricalHead:
    """One categorical distribution for each entry of a discrete action."""

    spec: ActionSpec

    def get_sizes(self) -> tuple[int, int]:
        return sum(self.spec.category_counts), 0

    def __call__(self, outputs: Array, head_params: Array, mask: Array | None) -> Distribution:
        factors, start = [], 0
        for counts in _group_counts(self.spec.category_counts):
            columns = slice(start, start := start + sum(counts))
            logits = _pad_rows(outputs[..., columns], counts, _MASKED_LOGIT)
            if mask is not None:
                is_legal = _pad_rows(mask[..., columns], counts, False)
                # An entry with no legal category, as in a terminal state, is left unmasked.
                is_legal |= ~is_legal.any(-1, keepdims=True)
                logits = jnp.where(is_legal, logits, _MASKED_LOGIT)
            factors.append(MultiCategorical(logits))
        return factors[0] if len(factors) == 1 else CategoricalProduct(tuple(factors))

    def decode(self, sample: Array) -> Action:
        return self.spec.decode(sample)


@dataclasses.dataclass
class ContinuousHead:
    """The setting `distribution`, with the standard deviation from `noise` if it takes one."""

    spec: ActionSpec
    distribution: ActionDistribution
    noise: Noise | None

    def get_sizes(self) -> tuple[int, int]:
        shared_count = 1 if self.noise and not self.noise.state_dependent else 0
        output_count = self.distribution.parameter_count - shared_count
        return output_count * self.spec.size, shared_count * self.spec.size

    def __call__(self, outputs: Array, head_params: Array, mask: Array | None) -> Distribution:
        parameters = list(jnp.split(outputs, outputs.shape[-1] // self.spec.size, axis=-1))
        if self.noise:
            raw = parameters.pop() if self.noise.state_dependent else head_params
            shape = (*outputs.shape[:-1], self.spec.size)
            parameters.append(jnp.broadcast_to(self.noise.compute_log_std(raw), shape))
        return self.distribution(tuple(parameters))

    def decode(self, sample: Array) -> Action:
        return self.spec.decode(self.distribution.transform(sample))


def _group_counts(counts: Sequence[int]) -> list[list[int]]:
    """Adjacent entries, in groups that are cheap to pad to their largest count."""
    groups: list[list[int]] = [[]]
    largest = total = 0
    for count in counts:
        largest, total = max(largest, count), total + count
        if largest * (len(groups[-1]) + 1) > _MAX_PADDING_RATIO * total:
            groups.append([])
            largest = total = count
        groups[-1].append(count)
    return groups


def _pad_rows(x: Array, counts: Sequence[int], padding: float | bool) -> Array:
    """`[..., sum(counts)]` to `[..., len(counts), max(counts)]`."""
    is_category = np.arange(max(counts)) < np.array(counts)[:, None]
    if is_category.all():
        return x.reshape(*x.shape[:-1], *is_category.shape)
    columns = is_category.cumsum().reshape(is_category.shape) - 1
    return jnp.where(is_category, x[..., columns], padding)
