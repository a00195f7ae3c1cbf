"""Converting a value that a user typed or passed to a setting's type, and checking its bounds."""

import numbers
import re
import typing
from typing import Literal

import numpy as np

from pgjax.component import FieldMetadata
from pgjax.errors import SettingError, find_closest_name
from pgjax.types import Annotation, SettingValue

MAX_TUPLE_LENGTH = 64
_MAX_NUMBER_LENGTH = 400  # in characters; Python refuses to convert thousands of digits
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class SampledValue(float):
    """A sample from a random range. An integer setting rounds it, and does not reject it."""


def convert_value(
    name: str, value: object, annotation: Annotation, metadata: FieldMetadata | None = None
) -> SettingValue:
    """`value`, which may be text, in `annotation`'s type and within `metadata`'s bounds."""
    if isinstance(value, str):
        value = value.strip()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if _is_oversized_number(value):
        raise SettingError(name, f"has more than {_MAX_NUMBER_LENGTH} digits")
    if value is None or (isinstance(value, str) and not value):
        raise SettingError(name, "has no value")
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        if len(members := parse_list(value)) > MAX_TUPLE_LENGTH:
            raise SettingError(name, f"has more than {MAX_TUPLE_LENGTH} entries")
        return tuple(convert_value(name, member, arguments[0], metadata) for member in members)
    if origin is Literal:
        choices = {str(choice).lower(): choice for choice in arguments}
        if str(value).lower() not in choices:
            suggestion = f"did you mean {find_closest_name(str(value), choices)!r}?"
            raise SettingError(name, f"is one of {', '.join(choices)}, not {value!r}; {suggestion}")
        return choices[str(value).lower()]
    if annotation is bool:
        if str(value).lower() not in _BOOLEANS:
            raise SettingError(name, f"must be true or false, not {value!r}")
        return _BOOLEANS[str(value).lower()]
    if annotation in (int, float):
        number = _parse_number(name, value, is_integer=annotation is int)
        _check_bounds(name, number, metadata or FieldMetadata())
        return number
    return str(value) if annotation is str else parse_literal(value)


def parse_list(value: object) -> list[SettingValue]:
    """The members of a list, or of text such as `3,7`. Any other value is the only member."""
    if isinstance(value, str):
        inner = value.strip().removeprefix("[").removesuffix("]").strip()
        return list(inner.split(",")) if inner else []
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def parse_literal(value: object) -> SettingValue:
    """A hashable value for a setting with no declared type. Text is read as a YAML scalar."""
    if isinstance(value, list | tuple):
        return tuple(map(parse_literal, value))
    if not isinstance(value, str) or _is_oversized_number(value):
        return value
    if re.fullmatch(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        return int(value) if re.fullmatch(r"[-+]?[\d_]+", value) else float(value)
    return {"true": True, "false": False, "null": None}.get(value.lower(), value)


def _is_oversized_number(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) >= 10**_MAX_NUMBER_LENGTH
    is_long_text = isinstance(value, str) and len(value) > _MAX_NUMBER_LENGTH
    return is_long_text and bool(re.fullmatch(r"[-+\d_.eE]+", str(value)))


def _parse_number(name: str, value: object, is_integer: bool) -> float | int:
    is_count = is_integer or name == "steps"  # a float only so that its sweep compiles once
    if is_count and isinstance(value, str) and re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", value):
        remedy = f"write {value.replace('.', '')} or {value.partition('.')[0]}"
        raise SettingError(name, f"is {value!r}, which is ambiguous; {remedy}")
    if isinstance(value, str) and re.match(r"[-+]?(\d+,\d|0\d)", value):
        remedy = "write a decimal point as '.', and no comma within a number"
        raise SettingError(name, f"is {value!r}; {remedy}")
    number = parse_literal(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise SettingError(name, f"must be a number, not {value!r}")
    if not abs(number) <= float(np.finfo(np.float32).max):  # type: ignore[operator]
        raise SettingError(name, f"must be finite in float32, not {value!r}")
    if is_integer and isinstance(number, SampledValue):
        return round(number)
    if is_integer and not float(number).is_integer():
        raise SettingError(name, f"must be an integer, not {value!r}")
    return int(float(number)) if is_integer else float(number)


def _check_bounds(name: str, number: float, bounds: FieldMetadata) -> None:
    if bounds.minimum is not None and number < bounds.minimum:
        raise SettingError(name, f"must be at least {bounds.minimum:g}, not {number:g}")
    if bounds.exclusive_minimum is not None and np.float32(number) <= bounds.exclusive_minimum:
        raise SettingError(name, f"must be above {bounds.exclusive_minimum:g}, not {number:g}")
    if bounds.maximum is not None and number > bounds.maximum:
        raise SettingError(name, f"must be at most {bounds.maximum:,}, not {number:g}")
