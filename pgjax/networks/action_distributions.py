"""The choices of the setting `distribution`, for continuous actions."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.component import Component, setting
from pgjax.numerics.bounded_distributions import Beta, TanhGaussian
from pgjax.numerics.distributions import Distribution, Gaussian
from pgjax.numerics.sampled_distribution import DistributionParameters, SampledDistribution
from pgjax.types import PRNGKey

_SOFTPLUS_OFFSET = math.log(math.e - 1)  # so that outputs of 0 give Beta(2, 2)


class Noise(Component):
    """Continuous actions' standard deviation: floor + initial exp(s), with s learned from 0."""

    initial: float = setting(
        0.6, "initial standard deviation above the floor, in half action ranges", above=0
    )
    floor: float = setting(
        0.1, "minimum standard deviation, which keeps the Fisher matrix finite", least=0
    )
    state_dependent: bool = setting(False, "the network outputs s, instead of learning a constant")

    def compute_log_std(self, s: Array) -> Array:
        return jnp.log(self.floor + self.initial * jnp.exp(s))


class ActionDistribution(Component):
    """A family of distributions over continuous actions, whose [-1, 1] spans the action bounds.

    A subclass implements `sample` and `log_prob`. Its Fisher matrix, entropy and KL divergence
    are then estimated from samples.

    Attributes:
        parameter_count: the number of parameters for each of the action's D entries. They are
            the network's outputs, which are 0 before training.
        uses_noise: whether the last parameter is the log standard deviation that `noise` defines.
        needs_bounds: whether the action space must be bounded on both sides.
    """

    parameter_count: ClassVar[int] = 2
    uses_noise: ClassVar[bool] = False
    needs_bounds: ClassVar[bool] = False

    def sample(self, key: PRNGKey, parameters: DistributionParameters) -> Array:
        """Draw one action for each state.

        Args:
            key: for all the draws.
            parameters: `parameter_count` arrays `[..., D]`.

        Returns:
            Actions `[..., D]`.
        """
        raise NotImplementedError

    def log_prob(self, parameters: DistributionParameters, action: Array) -> Array:
        """Compute the log-density, which must be differentiable in `parameters`.

        Args:
            parameters: `parameter_count` arrays `[..., D]`.
            action: `[..., D]`.

        Returns:
            log p(action), `[...]`.
        """
        raise NotImplementedError

    def transform(self, sample: Array) -> Array:
        """The fixed map from samples `[..., D]` to actions in [-1, 1]; by default the identity."""
        return sample

    def __call__(self, parameters: DistributionParameters) -> Distribution:
        """The distributions `[...]`. Override this to supply closed forms."""
        return SampledDistribution(self, parameters)


class GaussianActions(ActionDistribution, kind="gaussian"):
    """A diagonal Gaussian, whose samples are clipped to the bounds."""

    uses_noise: ClassVar[bool] = True

    def __call__(self, parameters: DistributionParameters) -> Distribution:
        return Gaussian(*parameters)


class TanhGaussianActions(ActionDistribution, kind="tanh_gaussian"):
    """The tanh of a diagonal Gaussian."""

    uses_noise: ClassVar[bool] = True
    needs_bounds: ClassVar[bool] = True

    def transform(self, sample: Array) -> Array:
        return jnp.tanh(sample)

    def __call__(self, parameters: DistributionParameters) -> Distribution:
        return TanhGaussian(*parameters)


class BetaActions(ActionDistribution, kind="beta"):
    """Independent Beta distributions over the action bounds, with both shapes above 1."""

    needs_bounds: ClassVar[bool] = True

    def transform(self, sample: Array) -> Array:
        return 2 * sample - 1

    def __call__(self, parameters: DistributionParameters) -> Distribution:
        return Beta(*(1 + jax.nn.softplus(x + _SOFTPLUS_OFFSET) for x in parameters))
