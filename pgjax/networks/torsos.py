"""Network torsos. The policy and the critic each add their own linear head to one."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from pgjax.component import Component, setting
from pgjax.ops.activations import tanh
from pgjax.ops.convolution import convolve
from pgjax.ops.products import matmul

MAX_WIDTH = 65_536
_KERNEL_INIT = nn.initializers.lecun_uniform()  # compiles far faster than a truncated normal


class Network(Component):
    """A torso. A subclass creates flax layers inline in `features`, as in an `nn.compact` method.

    Attributes:
        takes_grid: whether `features` takes images, and not flat vectors.
        scores_actions: whether `features` gives `[B, action count, F]`, a vector for each discrete
            action. One output layer then maps each vector to its logit, and the critic is an MLP.
    """

    hidden: tuple[int, ...] = setting(
        (64, 64), "widths of the dense layers; [] gives a linear policy", least=1, most=MAX_WIDTH
    )
    obs_key: tuple[str, ...] = setting(
        (), "the observation's entries that the policy reads; [] gives all but an action mask"
    )
    takes_grid: ClassVar[bool] = False
    scores_actions: ClassVar[bool] = False

    @property
    def memory_size(self) -> int:
        """The size of the recurrent hidden state. Above 0, the head reads that state."""
        return 0

    def features(self, obs: Array) -> Array:
        """Compute each row's features from that row alone.

        Args:
            obs: normalised, `[B, D]`; or `[B, height, width, channels]` if `takes_grid`.

        Returns:
            Features `[B, F]`.
        """
        raise NotImplementedError

    def recur(self, memory: Array, features: Array) -> Array:
        """Advance the hidden state by one step, if `memory_size` is above 0.

        Args:
            memory: the hidden state `[B, memory_size]`, which is zero at an episode's start.
            features: this step's output of `features`, `[B, F]`.

        Returns:
            The next hidden state `[B, memory_size]`.
        """
        raise NotImplementedError


def _make_dense(width: int, use_bias: bool = True, is_input_bounded: bool = False) -> nn.Dense:
    # float16 has the 11 significant bits of a GPU's default float32 product, but not its range.
    storage_dtype = jnp.float16 if is_input_bounded else jnp.float32

    def multiply(x: Array, kernel: Array, *_: object, **__: object) -> Array:
        return matmul(x, kernel, storage_dtype)

    return nn.Dense(width, use_bias, kernel_init=_KERNEL_INIT, dot_general=multiply)


class MLP(Network, kind="mlp"):
    """Dense layers on the flattened observation."""

    activation: Literal["tanh", "relu", "leaky_relu", "silu"] = setting(
        "tanh", "activation function after each layer, also in the critic"
    )

    def features(self, obs: Array) -> Array:
        is_tanh = self.activation == "tanh"
        activate = tanh if is_tanh else getattr(nn, self.activation)
        for index, width in enumerate(self.hidden):
            obs = activate(_make_dense(width, is_input_bounded=is_tanh and index > 0)(obs))
        return obs


class CNN(MLP, kind="cnn"):
    """Convolutions, then dense layers, for grids and images."""

    channels: tuple[int, ...] = setting(
        (16,), "output channels of each convolution", least=1, most=MAX_WIDTH
    )
    takes_grid: ClassVar[bool] = True

    def features(self, obs: Array) -> Array:
        for channel_count in self.channels:
            kernel_size, stride = _choose_kernel_and_stride(min(obs.shape[1:3]))
            convolution = nn.Conv(
                channel_count,
                (kernel_size, kernel_size),
                stride,
                "VALID",
                kernel_init=_KERNEL_INIT,
                conv_general_dilated=convolve,
            )
            obs = getattr(nn, self.activation)(convolution(obs))
        return super().features(obs.reshape(len(obs), -1))


def _choose_kernel_and_stride(side_length: int) -> tuple[int, int]:
    """Strides downsample a large image; a small grid keeps its resolution."""
    if side_length >= 64:
        return 8, 4
    if side_length >= 16:
        return 4, 2
    return min(3, side_length), 1


class GRU(MLP, kind="gru"):
    """Dense layers, then a gated recurrent unit, for partially observable tasks."""

    memory: int = setting(32, "size of the recurrent hidden state", least=1, most=MAX_WIDTH)

    @property
    def memory_size(self) -> int:
        return self.memory

    def features(self, obs: Array) -> Array:
        # Projecting the inputs of all steps at once leaves one product inside the time loop.
        return _make_dense(3 * self.memory)(super().features(obs))

    def recur(self, memory: Array, features: Array) -> Array:
        x_reset, x_update, x_candidate = jnp.split(features, 3, axis=-1)
        projected = _make_dense(3 * self.memory, use_bias=False)(memory)
        h_reset, h_update, h_candidate = jnp.split(projected, 3, axis=-1)
        update_gate = nn.sigmoid(x_update + h_update + 1)  # the offset favours keeping the state
        candidate = jnp.tanh(x_candidate + nn.sigmoid(x_reset + h_reset) * h_candidate)
        return update_gate * memory + (1 - update_gate) * candidate
