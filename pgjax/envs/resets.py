"""Start states for the episodes that begin during a rollout.

Every start state is an independent draw that is used at most once, so the start distribution is
exact. Under `vmap`, a per-run branch would compute a reset for every environment at every step.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, jaxprs_in_params

from pgjax.ops.env_sharding import constrain_sharding
from pgjax.ops.loops import any_across_runs
from pgjax.types import EnvState, Observation

_MAX_CHEAP_SIZE = 1024  # numbers in the observation and the state
_MAX_CHEAP_OPERATIONS = 16_384

type Start = tuple[Observation, EnvState]
type ResetFunction = Callable[[Array], Start]  # of one key


class ResetPool(NamedTuple):
    """A cache of a run's next start states, for resets that are expensive or large.

    Start state i is `reset(fold_in(key, i))`. So the results do not depend on when the pool is
    refilled, nor on the other runs under `vmap`.
    """

    key: Array
    starts: Start  # [N, ...]
    first_index: Array  # the position of `starts[0]` in the sequence
    next_index: Array  # the position of the first unused start state

    @classmethod
    def create(cls, reset: ResetFunction, key: Array, count: int) -> Self:
        """An empty pool for `count` environments."""
        shapes = jax.eval_shape(reset, key)
        starts = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)
        return cls(key, starts, jnp.int32(-count), jnp.int32(0))

    def take(self, reset: ResetFunction, needs_reset: Array) -> tuple[Start, Self]:
        """Start states `[N, ...]`, unused where `needs_reset` `[N]`, and the pool without them."""
        count = len(needs_reset)

        def refill() -> tuple[Start, Array]:
            indices = self.next_index + jnp.arange(count)
            starts = jax.vmap(lambda index: reset(jax.random.fold_in(self.key, index)))(indices)
            return constrain_sharding(starts), self.next_index  # so no state crosses devices

        ends = self.next_index + jnp.cumsum(constrain_sharding(needs_reset))
        is_exhausted = any_across_runs(ends[-1] > self.first_index + count)
        starts, first_index = jax.lax.cond(
            is_exhausted, refill, lambda: (self.starts, self.first_index)
        )
        positions = ends - 1 - first_index
        taken = jax.tree.map(lambda x: x.at[positions].get(mode="clip"), starts)
        return taken, type(self)(self.key, starts, first_index, ends[-1])


def is_reset_cheap(jaxpr: Jaxpr) -> bool:
    """Whether the reset that `jaxpr` computes can be drawn in advance for every step."""
    size = sum(math.prod(getattr(v.aval, "shape", ())) for v in jaxpr.outvars)
    return size <= _MAX_CHEAP_SIZE and count_operations(jaxpr) <= _MAX_CHEAP_OPERATIONS


def count_operations(jaxpr: Jaxpr) -> float:
    """The array elements that `jaxpr` computes; infinite with a `while_loop` or a callback."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.effects or equation.primitive.name in ("while", "pure_callback"):
            return math.inf
        inner = sum(map(count_operations, jaxprs_in_params(equation.params)))
        outputs = sum(math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)
        total += inner * equation.params.get("length", 1) if inner else outputs
    return total
