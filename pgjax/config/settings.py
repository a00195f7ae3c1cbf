"""Flat settings dictionaries: flattening, merging and serialising them."""

import inspect
from collections.abc import Mapping
from typing import Self

from pgjax.component import Component, get_field_specs
from pgjax.envs.gymnax_params import get_wrapped_env
from pgjax.errors import InputError, SettingError, get_location
from pgjax.training.agent import Agent
from pgjax.types import Settings, SettingValue

_SECTION_NAMES = {"sweep", "env"} | {
    name for name, spec in get_field_specs(Agent).items() if spec.component_type
}


class SettingKey(str):
    """A setting's name, with the `file:line: ` where it was written, for error messages."""

    location: str

    def __new__(cls, name: str, location: str = "") -> Self:
        self = super().__new__(cls, name)
        self.location = location
        return self


def find_setting_key(settings: Settings, name: str) -> str:
    """The key of `settings` that equals `name`, which may have a location; else `name`."""
    return next(key for key in settings if key == name) if name in settings else name


def flatten_settings(settings: Mapping[str, SettingValue] | None, prefix: str = "") -> Settings:
    """Nested mappings as dotted names in lower case. `policy.kind` is the same as `policy`."""
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must map names to values, not be {settings!r}")
    flattened: Settings = {}
    for key, value in (settings or {}).items():
        name = SettingKey(f"{prefix}{key}".strip().lower().removesuffix(".kind"), get_location(key))
        entries: Settings = {name: value}
        if isinstance(value, Mapping):
            if not value and name not in _SECTION_NAMES:  # no later check would see the name
                raise SettingError(name, "is an empty mapping; give it a value, or remove it")
            entries = flatten_settings(value, f"{name}.")
        for entry_name in entries:
            if entry_name in flattened:
                raise SettingError(entry_name, "is given twice")
        flattened |= entries
    return flattened


def merge_settings(*layers: Settings) -> Settings:
    """Later layers take precedence. Setting a name also removes an earlier layer's sweep of it."""
    merged: Settings = {}
    for layer in layers:
        replaced = {*layer, *(f"sweep.{name}" for name in layer)}
        merged = {name: value for name, value in merged.items() if name not in replaced} | layer
    return merged


def to_serializable(value: SettingValue) -> SettingValue:
    """Checked settings in the types of JSON and YAML. A class or an object becomes its name."""
    if isinstance(value, Mapping):
        return {str(name): to_serializable(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_serializable, value))
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, type):
        if issubclass(value, Component):
            return value.kind
        return f"{value.__module__}:{value.__qualname__}"
    if inspect.isfunction(value):  # a lambda or a nested function cannot be imported
        name = value.__qualname__
        return f"<function {name}>" if "<" in name else f"{value.__module__}:{name}"
    # Its scalar attributes, and any environment that it wraps, distinguish it within its class.
    wrapped = get_wrapped_env(value)
    attributes = [
        f" {name}={to_serializable(member)}"
        for name, member in getattr(value, "__dict__", {}).items()
        if (wrapped is not None and member is wrapped)
        or (isinstance(member, str | int | float) and not name.startswith("_"))
    ]
    return f"<{type(value).__name__} object{''.join(attributes)}>"


def format_list(value: SettingValue) -> SettingValue:
    """A list as the text that a user would type, such as `[64,64]`. Other values are unchanged."""
    if isinstance(value, list | tuple):
        return f"[{','.join(str(format_list(member)) for member in value)}]"
    return value


def format_value(value: SettingValue) -> str:
    """Any setting's value as the text that a user would type; `-` for None."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "-"}[value]
    return f"{value:.12g}" if isinstance(value, float) else str(format_list(value))
