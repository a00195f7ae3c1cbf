"""Selection, at lowering, between the CPU and accelerator implementations of an operation."""

import functools
from collections.abc import Callable

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import mlir

# Inside `with target_platform(name):`, only that platform's implementations are traced, which
# shortens tracing for a caller that knows its device. The value is part of `jax.jit`'s cache key.
target_platform = jax.make_user_context(None)


def select_by_platform[Result](
    *, cpu: Callable[[], Result], accelerator: Callable[[], Result]
) -> Result:
    """The result of the function for the platform that the computation is lowered for.

    The two functions are equivalent, and their results have equal shapes and dtypes.
    """
    if target_platform.value is None:
        return jax.lax.platform_dependent(cpu=cpu, default=accelerator)
    return cpu() if target_platform.value == "cpu" else accelerator()


def is_size_within(size: object, limit: int) -> bool:
    """Whether `size` is at most `limit`. A symbolic size, as `jax.export` allows, is not."""
    return isinstance(size, int) and size <= limit


def register_lowerings(
    primitive: Primitive, *, cpu: Callable[..., Array], accelerator: Callable[..., Array]
) -> None:
    """Implement `primitive` by two JAX functions of its operands and parameters."""

    def apply(default: Callable[..., Array], *operands: Array, **parameters: object) -> Array:
        implementations = {None: default, "cpu": cpu}
        return implementations.get(target_platform.value, accelerator)(*operands, **parameters)

    for platform, default in {"cpu": cpu, None: accelerator}.items():
        rule = mlir.lower_fun(functools.partial(apply, default), multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=platform)
    primitive.def_impl(functools.partial(apply, cpu))  # the CPU's is valid on any device
