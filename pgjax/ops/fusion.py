"""Transformations of an environment's step that keep its bits, and leave it fewer kernels.

A grid environment's step has many small scatters and concatenations, from `x.at[i].set(y)` and
`jnp.roll`. XLA gives each a kernel of its own, and often a copy, while selects fuse with their
consumers. On a CPU each random draw is a loop of kernels, so those of all steps are made at once.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, primitives

from pgjax.types import PyTree

_MAX_RESULT_SIZE = 4096  # a select computes every element of the result
_MAX_EARLY_DRAW_SIZE = 16  # an early draw is stored for every step
_COMBINERS: dict[object, Callable[[Array, Array], Array]] = {
    primitives.scatter_p: lambda old, new: new,
    primitives.scatter_add_p: jnp.add,
}


type Draws = list[Array | None]  # the bits of each random draw in order; None if not yet drawn


def precompute_draws(jaxpr: Jaxpr, key: Array) -> Draws:
    """The draws of `jaxpr` that depend only on its first argument, which is `key`."""
    draws: Draws = []

    def derive_keys(jaxpr: Jaxpr, arguments: Sequence[PyTree]) -> list[PyTree]:
        """Evaluate the equations that lead from the key to a draw. Any other value is None."""
        values = dict(zip(jaxpr.invars, arguments, strict=False))
        for equation in jaxpr.eqns:
            operands = [v.val if isinstance(v, Literal) else values.get(v) for v in equation.invars]
            is_known = all(x is not None for x in operands) and any(map(_is_key, equation.invars))
            results = []
            if equation.primitive is primitives.jit_p:
                results = derive_keys(equation.params["jaxpr"].jaxpr, operands)
            elif equation.primitive is primitives.random_bits_p:
                is_small = math.prod(equation.params["shape"]) <= _MAX_EARLY_DRAW_SIZE
                draws.append(_bind(equation, operands)[0] if is_known and is_small else None)
            elif is_known and all(map(_is_key, equation.outvars)):
                results = _bind(equation, operands)
            values.update(zip(equation.outvars, results, strict=False))
        return [None if isinstance(v, Literal) else values.get(v) for v in jaxpr.outvars]

    derive_keys(jaxpr, [key])
    return draws


def make_fusible[Result](
    function: Callable[..., Result], draws: Sequence[Array | None] = ()
) -> Callable[..., Result]:
    """`function` of pytrees of arrays, with its small scatters and concatenations replaced.

    It does not repeat `draws`, which are from `precompute_draws` for the key that it is given.
    """

    def transformed(*arguments: object) -> Result:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _evaluate(jaxpr, jax.tree.leaves(arguments), iter(draws))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return transformed


def _evaluate(
    closed: ClosedJaxpr, arguments: Sequence[Array], draws: Iterator[Array | None]
) -> list[Array]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read_values(variables: Sequence[Var | Literal]) -> list[Array]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read_values(equation.invars)
        if primitive is primitives.jit_p:
            results = _evaluate(equation.params["jaxpr"], operands, draws)
        elif primitive is primitives.random_bits_p and (bits := next(draws, None)) is not None:
            results = [bits]
        elif _is_small_scatter(equation):
            results = [_select_update(equation, *operands)]
        elif _is_small_concatenation(equation):
            results = [_select_operand(*operands, axis=equation.params["dimension"])]
        else:
            results = _bind(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return read_values(jaxpr.outvars)


def _bind(equation: JaxprEqn, operands: Sequence[PyTree]) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def _is_key(variable: Var | Literal) -> bool:
    return jnp.issubdtype(getattr(variable.aval, "dtype", bool), jax.dtypes.prng_key)


def _is_small_scatter(equation: JaxprEqn) -> bool:
    """Whether it is a scatter that has one index for some axes, and covers the others whole."""
    if equation.primitive not in _COMBINERS:
        return False
    shape, index_shape, update_shape = (getattr(v.aval, "shape", ()) for v in equation.invars)
    axes = equation.params["dimension_numbers"].scatter_dims_to_operand_dims
    return (
        math.prod(shape) <= _MAX_RESULT_SIZE
        and len(index_shape) == 1
        and sorted(axes) == list(equation.params["dimension_numbers"].inserted_window_dims)
        and update_shape == tuple(size for axis, size in enumerate(shape) if axis not in axes)
    )


def _select_update(equation: JaxprEqn, x: Array, indices: Array, update: Array) -> Array:
    axes = equation.params["dimension_numbers"].scatter_dims_to_operand_dims
    is_updated = jnp.ones(x.shape, bool)
    for position, axis in enumerate(axes):
        index = indices[position].astype(jnp.int32)
        if equation.params["mode"] == jax.lax.GatherScatterMode.CLIP:
            index = jnp.clip(index, 0, x.shape[axis] - 1)
        is_updated &= jax.lax.broadcasted_iota(jnp.int32, x.shape, axis) == index
    combined = _COMBINERS[equation.primitive](x, jnp.expand_dims(update, axes))
    return jnp.where(is_updated, combined, x)


def _is_small_concatenation(equation: JaxprEqn) -> bool:
    """Whether it joins two numeric grids. Joining vectors costs less than selecting them."""
    if equation.primitive is not primitives.concatenate_p or len(equation.invars) != 2:
        return False
    result: PyTree = equation.outvars[0].aval
    is_numeric = not jnp.issubdtype(result.dtype, jax.dtypes.extended)
    return is_numeric and result.ndim >= 2 and result.size <= _MAX_RESULT_SIZE


def _select_operand(first: Array, second: Array, *, axis: int) -> Array:
    def pad_axis(x: Array, before: int, after: int) -> Array:
        return jnp.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)])

    boundary = first.shape[axis]
    first, second = pad_axis(first, 0, second.shape[axis]), pad_axis(second, boundary, 0)
    return jnp.where(
        jax.lax.broadcasted_iota(jnp.int32, first.shape, axis) < boundary, first, second
    )
