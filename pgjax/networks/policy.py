"""The policy: a pure function from parameters and observations to action distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.networks.encoder import Encoder, read_action_mask
from pgjax.networks.heads import ActionHead
from pgjax.networks.model import Model, ModelParams, NetworkInputs, make_network_inputs
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.torsos import Network
from pgjax.numerics.distributions import Distribution
from pgjax.types import Observation, PRNGKey


class PolicyState(NamedTuple):
    """Everything that a policy learns.

    Attributes:
        params: the flat parameter vector `[P]`.
        normaliser: maps observations to the network's inputs.
    """

    params: Array
    normaliser: Normaliser


class Policy:
    """A torso and an action head for an environment's spaces. It holds no learned values."""

    def __init__(
        self,
        network: Network,
        head: ActionHead,
        encoder: Encoder,
        mask_indices: tuple[int, ...] = (),
    ) -> None:
        self.network, self.head, self.encoder = network, head, encoder
        self.mask_indices = mask_indices  # of the observation's leaves that are the action mask
        self.model = Model(network, encoder.shape, *head.get_sizes())

    def init(self, key: PRNGKey) -> PolicyState:
        """The state before training, whose action distribution is the same for any observation."""
        return PolicyState(self.model.init(key), Normaliser.create(self.encoder.shape[-1]))

    def __call__(self, params: Array, inputs: NetworkInputs) -> Distribution:
        """Compute the action distributions for a batch.

        Args:
            params: the flat parameter vector `[P]`.
            inputs: R sequences of L steps, such as `batch.inputs`.

        Returns:
            Distributions with batch shape `[R, L]`.
        """
        model_params = self.model.unflatten(params)
        outputs = self.model.apply(model_params, inputs)
        return self.head(outputs, model_params.head, inputs.action_mask)

    def compute_outputs(self, params: Array, inputs: NetworkInputs) -> Array:
        """The network's outputs followed by the state-independent parameters, `[R, L, K]`."""
        model_params = self.model.unflatten(params)
        outputs = self.model.apply(model_params, inputs)
        head = jnp.broadcast_to(model_params.head, (*outputs.shape[:-1], self.model.head_size))
        return jnp.concatenate([outputs, head], axis=-1)

    def make_distribution(self, outputs: Array, action_mask: Array | None) -> Distribution:
        """The distributions `[R, L]` for the result of `compute_outputs`."""
        outputs, head_params = jnp.split(outputs, [self.model.output_size], axis=-1)
        return self.head(outputs, head_params, action_mask)

    def make_inputs(
        self, normaliser: Normaliser, obs: Observation, is_episode_start: Array, hidden_state: Array
    ) -> NetworkInputs:
        """From a trajectory's observations and flags `[T, N]`, and the hidden state before it."""
        normalised, mask = self.encoder.normalise(normaliser, obs), self._read_mask(obs)
        return make_network_inputs(normalised, is_episode_start, hidden_state, self.network, mask)

    def apply_step(
        self,
        params: ModelParams,
        normaliser: Normaliser,
        obs: Observation,
        is_episode_start: Array,
        hidden_state: Array,
    ) -> tuple[Distribution, Array]:
        """Compute the action distributions for one step of N environments.

        Args:
            params: `model.unflatten(flat parameters)`, which a loop over steps computes once.
            normaliser: from the `PolicyState`.
            obs: as the environments return them, `[N, ...]`.
            is_episode_start: `[N]`.
            hidden_state: `[N, memory_size]`.

        Returns:
            Distributions with batch shape `[N]`, and the next hidden state.
        """
        normalised = self.encoder.normalise(normaliser, obs)
        inputs = NetworkInputs(normalised[:, None], is_episode_start[:, None], hidden_state)
        features = self.model.compute_features(params, inputs)[:, 0]
        outputs = self.model.apply_head(params, features)
        distribution = self.head(outputs, params.head, self._read_mask(obs))
        return distribution, features[:, : hidden_state.shape[-1]]

    def _read_mask(self, obs: Observation) -> Array | None:
        if not self.mask_indices:
            return None
        leaves, spec = jax.tree.leaves(obs), self.encoder.observation_spec.select(self.mask_indices)
        return read_action_mask(
            [leaves[index] for index in self.mask_indices], spec, self.head.spec
        )
