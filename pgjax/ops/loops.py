"""Loops with a data-dependent exit, which stay cheap under `vmap` and on an accelerator."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from pgjax.ops.platforms import select_by_platform

ACCELERATOR_UNROLL = 4  # of loops over time; more would save few kernels and lengthen compiling
# Up to these limits, an iteration costs an accelerator little more than checking for the exit.
_MAX_UNCHECKED_ITERATIONS = 16
_MAX_UNCHECKED_ELEMENTS = 2**22


@custom_vmap
def any_across_runs(predicate: Array) -> Array:
    """Whether any element of `predicate` is true, also along the axes that `vmap` adds.

    The scalar result is not batched. So a `cond` on it stays a branch under `vmap`, and a
    `while_loop` does not select between copies of its carry. The guarded code must leave the
    results of a run unchanged where that run's own predicate is false.
    """
    return predicate.any()


@any_across_runs.def_vmap
def _reduce_batched_predicate(_size: int, _batched: object, predicate: Array) -> tuple[Array, bool]:
    return any_across_runs(predicate), False


@custom_vmap
def _is_small(arrays: list[Array]) -> Array:
    """A compile-time constant, which also counts the axes that `vmap` adds."""
    return jnp.array(sum(x.size for x in arrays) <= _MAX_UNCHECKED_ELEMENTS)


@_is_small.def_vmap
def _measure_batched_arrays(
    _size: int, _batched: object, arrays: list[Array]
) -> tuple[Array, bool]:
    return _is_small(arrays), False


def iterate_while_active[State](
    is_active: Callable[[State], Array],
    step: Callable[[State], State],
    state: State,
    max_iterations: int | Array,
) -> State:
    """Apply `step` to `state` until no run `is_active`.

    On an accelerator, a short loop over small arrays runs all its iterations if `max_iterations`
    is a Python integer, so that the host does not wait to read a predicate.

    Args:
        is_active: false from the iteration at which a run has its result.
        step: must leave the result of a run that is not active unchanged.
        max_iterations: the number of iterations after which `is_active` is false at the latest.
    """

    def is_any_active(state: State) -> Array:
        return any_across_runs(is_active(state))

    def exit_early() -> State:
        return jax.lax.while_loop(is_any_active, step, state)

    def skip_checks_if_small() -> State:
        operands = [*jax.tree.leaves(state), *jax.make_jaxpr(step)(state).consts]
        is_small = _is_small(jax.lax.stop_gradient(operands))
        return jax.lax.while_loop(
            lambda carry: (carry[0] < max_iterations) & (is_small | is_any_active(carry[1])),
            lambda carry: (carry[0] + 1, step(carry[1])),
            (0, state),
        )[1]

    if not isinstance(max_iterations, int) or max_iterations > _MAX_UNCHECKED_ITERATIONS:
        return exit_early()
    step = jax.jit(step, inline=True)  # both platforms' loops share one trace
    return select_by_platform(cpu=exit_early, accelerator=skip_checks_if_small)
