"""`Component`: a frozen dataclass and pytree whose fields are its settings."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax

from pgjax.types import Annotation, SettingValue


@dataclasses.dataclass(frozen=True)
class FieldMetadata:
    """What `setting` or `derived_field` declares about a field."""

    help: str = ""
    minimum: float | None = None
    exclusive_minimum: float | None = None
    maximum: float | None = None
    static: bool | None = None
    only_if: tuple[str, object] | None = None
    is_derived: bool = False

    def is_applicable(self, get_field: Callable[[str], object]) -> bool:
        """Whether `only_if` holds, given a function from a sibling field's name to its value."""
        if self.only_if is None:
            return True
        name, expected = self.only_if
        value = get_field(name)
        if isinstance(expected, type):
            return issubclass(value if isinstance(value, type) else type(value), expected)
        return value == expected


class FieldSpec(NamedTuple):
    annotation: Annotation
    metadata: FieldMetadata

    @property
    def component_type(self) -> type[Component] | None:
        """The component class in an annotation such as `Critic` or `Critic | None`."""
        options = typing.get_args(self.annotation) or (self.annotation,)
        return next((t for t in options if isinstance(t, type) and issubclass(t, Component)), None)

    @property
    def is_static(self) -> bool:
        if self.metadata.static is not None:
            return self.metadata.static
        return self.annotation is not float and self.component_type is None


def setting[Value](
    default: Value,
    help: str = "",
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    static: bool | None = None,
    only_if: tuple[str, object] | None = None,
) -> Value:
    """Declare a component's field, with its documentation and bounds.

    Args:
        default: the value unless the algorithm or the user sets another.
        help: the description that `pgjax list` prints.
        least: the inclusive minimum of a number, or of each number in a tuple.
        above: the exclusive minimum.
        most: the inclusive maximum.
        static: whether a new value needs a new compilation. By default only floats do not.
        only_if: `(field, value)`; the setting exists only while that other field has that value,
            or is a component of that class.

    Returns:
        A dataclass field, which type checkers treat as `default`.
    """
    metadata = FieldMetadata(help, least, above, most, static, only_if)
    return dataclasses.field(default=default, metadata={FieldMetadata: metadata})


def derived_field(*, static: bool, default: SettingValue = dataclasses.MISSING) -> SettingValue:
    """Declare a field that pgjax fills in, and that is not a setting."""
    metadata = FieldMetadata(static=static, is_derived=True)
    return dataclasses.field(default=default, metadata={FieldMetadata: metadata})


_registered_classes: list[type[Component]] = []


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(derived_field,))
class Component:
    """The base class of everything that has settings. A subclass is a frozen dataclass and pytree.

    Float fields and other components are pytree children, so a sweep over them compiles once.
    Integers, booleans, `Literal` choices and tuples are static.

    Attributes:
        kind: the name that selects the class in a setting: a short name, or `module:Class`.
    """

    kind: ClassVar[str]
    __hash__: ClassVar[Any]  # else mypy infers that the classes themselves are unhashable
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, repr="__repr__" not in vars(cls))  # type: ignore[call-overload]
        # Run directories store the kind, so a built-in one must not depend on the module's path.
        module = "pgjax" if cls.__module__.startswith("pgjax.") else cls.__module__
        cls.kind = kind or f"{module}:{cls.__qualname__}"
        for other in _registered_classes:
            if other.kind == kind and other.__module__.startswith("pgjax."):
                raise TypeError(f"kind={kind!r} is already used by pgjax.{other.__qualname__}")
        _registered_classes.append(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten_component, _unflatten_component)

    def get_static_names(self) -> tuple[str, ...]:
        """The fields that belong to the pytree's structure, and are not its children."""
        return _get_declared_static_names(type(self))


@functools.cache
def get_field_specs(cls: type[Component]) -> dict[str, FieldSpec]:
    """The specification of each field whose name has no leading underscore."""
    annotations = typing.get_type_hints(cls)
    return {
        field.name: FieldSpec(
            annotations[field.name], field.metadata.get(FieldMetadata, FieldMetadata())
        )
        for field in dataclasses.fields(cls)
        if not field.name.startswith("_")
    }


def get_registered_kinds(base: type[Component]) -> dict[str, type[Component]]:
    """`base` and its subclasses by kind. A class that is defined again replaces the old one."""
    return {cls.kind: cls for cls in _registered_classes if issubclass(cls, base)}


@functools.cache
def _get_declared_static_names(cls: type[Component]) -> tuple[str, ...]:
    return tuple(name for name, spec in get_field_specs(cls).items() if spec.is_static)


@functools.cache
def _get_child_names(cls: type[Component], static_names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in get_field_specs(cls) if name not in static_names)


class _StaticData(NamedTuple):
    cls: type[Component]  # two classes with equal fields must not share a compilation
    names: tuple[str, ...]
    values: tuple[object, ...]


def _flatten_component(component: Component) -> tuple[list[tuple[object, object]], _StaticData]:
    cls, static_names = type(component), component.get_static_names()
    children: list[tuple[object, object]] = [
        (jax.tree_util.GetAttrKey(name), getattr(component, name))
        for name in _get_child_names(cls, static_names)
    ]
    static_values = tuple(getattr(component, name) for name in static_names)
    return children, _StaticData(cls, static_names, static_values)


def _unflatten_component(static: _StaticData, children: Iterable[object]) -> Component:
    names = static.names + _get_child_names(static.cls, static.names)
    return static.cls(**dict(zip(names, (*static.values, *children), strict=True)))
