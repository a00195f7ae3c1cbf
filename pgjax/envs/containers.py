"""The names of the entries in an observation or an `info`, whichever containers hold them."""

import dataclasses
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.types import PyTree


def canonicalize_containers(
    tree: PyTree, sequence_types: tuple[type, ...] = (tuple, list)
) -> PyTree:
    """Mappings as dicts and lists as tuples, so equal contents have equal structure and order.

    A dataclass that is not a pytree also becomes a dict.
    """
    if dataclasses.is_dataclass(tree) and _is_opaque_instance(tree):
        tree = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, Mapping):
        return {name: canonicalize_containers(x, sequence_types) for name, x in tree.items()}
    if type(tree) in sequence_types:
        return tuple(canonicalize_containers(x, sequence_types) for x in tree)
    return tree


def get_named_leaves(tree: PyTree, array_types: tuple[type, ...] = ()) -> list[tuple[str, PyTree]]:
    """Each leaf with its dotted name, in `jax.tree.leaves` order. A bare leaf has an empty one."""
    pairs = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, array_types))
    return [(jax.tree_util.keystr(path, simple=True, separator="."), x) for path, x in pairs]


def get_named_children(container: PyTree) -> dict[str, PyTree]:
    """The direct children of `container`, by key, field name or index."""
    pairs = jax.tree.leaves_with_path(container, is_leaf=lambda x: x is not container)
    return {jax.tree_util.keystr(path, simple=True): x for path, x in pairs}


def is_positional(paths: Iterable[str]) -> bool:
    """Whether the dotted `paths` have only indices, and no names."""
    return not any(path.strip("0123456789.") for path in paths)


def flatten_info(info: PyTree) -> dict[str, Array]:
    """The entries of one JAX environment's `info` that are one number, as float32 scalars."""
    return {
        name: jnp.asarray(x, jnp.float32).reshape(())
        for name, x in get_named_leaves(canonicalize_containers(info))
        if _is_number(x)
    }


def _is_number(value: PyTree) -> bool:
    if not hasattr(value, "dtype"):
        return isinstance(value, int | float)
    return value.size == 1 and (value.dtype == bool or jnp.issubdtype(value.dtype, jnp.number))


def _is_opaque_instance(value: object) -> bool:
    return not isinstance(value, type) and jax.tree_util.all_leaves([value])
