"""A torso and a linear head, as a pure function of one flat parameter vector.

With one vector, an optimiser step or a CG iteration is a few array operations for any network.
"""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from pgjax.networks.torsos import Network
from pgjax.ops.env_sharding import merge_step_axes, split_step_axes
from pgjax.ops.loops import ACCELERATOR_UNROLL
from pgjax.ops.platforms import select_by_platform
from pgjax.ops.products import matmul
from pgjax.types import Params, PRNGKey, PyTree, TreeStructure


class NetworkInputs(NamedTuple):
    """R independent sequences of L steps. For a feedforward network, each step is a row: L = 1.

    Attributes:
        obs: normalised observations `[R, L, ...]`.
        is_episode_start: `[R, L]`.
        hidden_state: `[R, memory_size]`, before each sequence's first step.
        action_mask: `[R, L, category count]`, true for the legal actions; or None.
    """

    obs: Array
    is_episode_start: Array
    hidden_state: Array
    action_mask: Array | None = None


class ModelParams(NamedTuple):
    """The parts of the flat vector, in order. Checkpoints depend on this order."""

    torso: Params  # flax variables
    kernel: Array  # [F, output size], or [F, 1] if the network scores actions
    bias: Array  # [output size], or [1]
    head: Array  # the head's parameters that do not depend on the state


class _Torso(nn.Module):
    network: Network
    unroll: int = 1  # of the loop over time

    @nn.compact
    def __call__(self, inputs: NetworkInputs) -> Array:
        row_count, length = inputs.is_episode_start.shape
        x = self.network.features(inputs.obs.reshape(row_count * length, *inputs.obs.shape[2:]))
        if not self.network.memory_size:
            return x.reshape(row_count, length, *x.shape[1:])
        x = x.reshape(row_count, length, -1)

        def step(_: nn.Module, state: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
            features, is_episode_start = current
            state = self.network.recur(jnp.where(is_episode_start[:, None], 0, state), features)
            return state, state

        scan_over_time = nn.scan(
            step,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
            unroll=self.unroll,
        )
        return scan_over_time(self, inputs.hidden_state, (x, inputs.is_episode_start))[1]


class Model:
    """`network` on observations of shape `obs_shape`, with `output_size` linear outputs.

    All parameters but the torso's start at zero, so the first outputs do not depend on the input.
    """

    def __init__(
        self, network: Network, obs_shape: tuple[int, ...], output_size: int, head_size: int = 0
    ) -> None:
        self.network, self.obs_shape = network, obs_shape
        self.output_size, self.head_size = output_size, head_size
        torso = _trace_torso(jax.tree.structure(network), obs_shape)
        self.feature_shape = torso.feature_shape
        self.feature_count, width = math.prod(torso.feature_shape), output_size
        if network.scores_actions:
            self.feature_count, width = torso.feature_shape[-1], 1
        self.activation_count = torso.activation_count + 4 * network.memory_size + output_size
        head_shapes = [(self.feature_count, width), (width,), (head_size,)]
        structs: list[PyTree] = [jax.ShapeDtypeStruct(x, jnp.float32) for x in head_shapes]
        self._shapes = ModelParams(torso.variables, *structs)
        self.parameter_count = sum(math.prod(x.shape) for x in jax.tree.leaves(self._shapes))

    def init(self, key: PRNGKey) -> Array:
        """The flat parameters `[parameter_count]`."""
        torso = _Torso(self.network).init(key, make_example_inputs(self.network, self.obs_shape))
        return self.flatten(jax.tree.map(jnp.zeros_like, self._shapes)._replace(torso=torso))

    def unflatten(self, params: Array) -> ModelParams:
        leaves, structure = jax.tree.flatten(self._shapes)
        chunks = jnp.split(params, np.cumsum([math.prod(x.shape) for x in leaves])[:-1])
        return jax.tree.unflatten(
            structure, [chunk.reshape(x.shape) for chunk, x in zip(chunks, leaves, strict=True)]
        )

    def flatten(self, params: ModelParams) -> Array:
        return ravel_pytree(params)[0].astype(jnp.float32)

    def compute_features(self, params: ModelParams, inputs: NetworkInputs) -> Array:
        """The head's inputs `[R, L, F]`. For a recurrent network, they are the hidden states."""

        def apply_torso(unroll: int) -> Array:
            features: PyTree = _Torso(self.network, unroll).apply(params.torso, inputs)
            return features.astype(jnp.float32).reshape(*features.shape[:2], -1)

        if inputs.is_episode_start.shape[1] == 1:
            return apply_torso(unroll=1)
        return select_by_platform(
            cpu=lambda: apply_torso(unroll=1), accelerator=lambda: apply_torso(ACCELERATOR_UNROLL)
        )

    def apply_head(self, params: ModelParams, features: Array) -> Array:
        """The outputs `[..., output size]` for features `[..., F]`."""
        outputs = matmul(features.reshape(-1, self.feature_count), params.kernel) + params.bias
        return outputs.reshape(*features.shape[:-1], -1)

    def apply(self, params: ModelParams, inputs: NetworkInputs) -> Array:
        """The outputs `[R, L, output size]`."""
        return self.apply_head(params, self.compute_features(params, inputs))


def to_sequences(x: Array, network: Network) -> Array:
    """`[T, N, ...]` to `[R, L, ...]`."""
    return x.swapaxes(0, 1) if network.memory_size else merge_step_axes(x)[:, None]


def to_time_major(x: Array, network: Network, step_count: int) -> Array:
    """`[R, L, ...]` to `[step_count, N, ...]`."""
    return x.swapaxes(0, 1) if network.memory_size else split_step_axes(x[:, 0], step_count)


def make_network_inputs(
    obs: Array,
    is_episode_start: Array,
    hidden_state: Array,
    network: Network,
    action_mask: Array | None = None,
) -> NetworkInputs:
    """From arrays `[T, N, ...]`, and the hidden state `[N, memory_size]` before them."""
    if not network.memory_size:
        hidden_state = jnp.zeros((is_episode_start.size, 0), jnp.float32)
    obs, is_episode_start, action_mask = jax.tree.map(
        lambda x: to_sequences(x, network), (obs, is_episode_start, action_mask)
    )
    return NetworkInputs(obs, is_episode_start, hidden_state, action_mask)


def make_example_inputs(network: Network, obs_shape: tuple[int, ...]) -> NetworkInputs:
    """One row of one step, for tracing."""
    return NetworkInputs(
        obs=jnp.zeros((1, 1, *obs_shape), jnp.float32),
        is_episode_start=jnp.ones((1, 1), bool),
        hidden_state=jnp.zeros((1, network.memory_size), jnp.float32),
    )


class _TorsoShapes(NamedTuple):
    variables: Params
    feature_shape: tuple[int, ...]
    activation_count: int  # the outputs of all layers, for one step


@functools.cache
def _trace_torso(structure: TreeStructure, obs_shape: tuple[int, ...]) -> _TorsoShapes:
    def init_and_apply(leaves: list[Array]) -> PyTree:
        torso = _Torso(network := structure.unflatten(leaves))
        inputs = make_example_inputs(network, obs_shape)
        variables = torso.init(jax.random.key(0), inputs)
        return variables, *torso.apply(variables, inputs, capture_intermediates=True)

    variables, features, activations = jax.eval_shape(init_and_apply, [1.0] * structure.num_leaves)
    activation_count = sum(x.size for x in jax.tree.leaves(activations))
    return _TorsoShapes(variables, features.shape[2:], activation_count)
