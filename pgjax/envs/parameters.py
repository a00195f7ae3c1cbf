"""The types of the constructor arguments and dataclass fields that `env.<name>` can set."""

import dataclasses
import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any

from pgjax.types import Annotation


def get_argument_types(constructor: Callable[..., object]) -> dict[str, Annotation]:
    """The type of each named argument of `constructor`."""
    # An annotation may refer to a name that is imported only for type checkers.
    signature = inspect.signature(constructor, annotation_format=Format.FORWARDREF)
    return {
        name: infer_type(parameter.annotation, parameter.default)
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def get_field_types(params: object) -> dict[str, Annotation]:
    """The type of each field of `params`; none if it is not a dataclass."""
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return {field.name: infer_type(field.type, getattr(params, field.name)) for field in fields}


def infer_type(annotation: Annotation, default: object) -> Annotation:
    """`float` if either argument says so, since `gravity: float = 10` and `dt: int = 0.1` occur."""
    if annotation in (float, "float") or type(default) is float:
        return float
    return type(default) if type(default) in (int, bool, str) else Any
