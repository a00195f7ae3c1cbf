"""Calling the host from compiled code."""

from collections.abc import Callable, Sequence

import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.experimental import io_callback
from jax.experimental.buffer_callback import Buffer, buffer_callback

from pgjax.ops.platforms import select_by_platform


def call_host(
    function: Callable[..., Sequence[np.ndarray]], shapes: list[ShapeDtypeStruct], *arguments: Array
) -> list[Array]:
    """`function`, which has side effects, of NumPy arrays that are valid only during the call.

    `io_callback` converts each array, for about 170 microseconds a call. On a CPU, the host can
    use XLA's buffers directly, for about 10.
    """

    def write_results(_context: object, outputs: list[Buffer], *inputs: Buffer) -> None:
        for output, result in zip(outputs, function(*map(np.asarray, inputs)), strict=True):
            np.asarray(output)[...] = result

    def return_results(*inputs: Array) -> list[np.ndarray]:
        return list(function(*map(np.asarray, inputs)))

    return select_by_platform(
        cpu=lambda: buffer_callback(write_results, shapes, has_side_effect=True)(*arguments),
        accelerator=lambda: io_callback(return_results, shapes, *arguments),
    )
