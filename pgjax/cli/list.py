"""The Markdown that `pgjax list` prints. The manual's settings page is a copy of it."""

import dataclasses
import typing
from collections.abc import Iterator, Sequence
from typing import Literal

from pgjax.algorithms.presets import PRESETS
from pgjax.cli.startup import import_gymnax, preload_gymnax
from pgjax.component import Component, FieldSpec, get_field_specs, get_registered_kinds
from pgjax.config.parsing import parse_arguments
from pgjax.config.resolve import check_unknown_settings, resolve_config
from pgjax.config.run_options import OPTION_FIELDS, RunOptions
from pgjax.config.settings import format_value, to_serializable
from pgjax.envs.registry import LOADERS
from pgjax.errors import match_name
from pgjax.training.agent import Agent


def format_listing(arguments: Sequence[str]) -> str:
    """The sections that `arguments` name (by default all), or the values that they resolve to."""
    if any("=" in argument for argument in arguments):
        return _format_resolved_settings(arguments)
    sections = {
        "algorithms": _list_algorithms,
        "environments": _list_environments,
        "settings": _list_settings,
    }
    names = [match_name(argument, sections, "list") for argument in arguments] or list(sections)
    return "\n\n".join(f"## {name.title()}\n\n" + "\n".join(sections[name]()) for name in names)


def _format_resolved_settings(arguments: Sequence[str]) -> str:
    overrides = parse_arguments(arguments)
    preload_gymnax([overrides.get("env", "CartPole-v1")])
    config = resolve_config(overrides)
    check_unknown_settings(overrides, config.setting_names)
    env_names = {name for name in config.setting_names if name.startswith("env.")}
    settings = to_serializable(config.get_settings(required_names={"horizon", *env_names}))
    lines = [f"{name}={format_value(value)}" for name, value in settings.items()]
    lines += [f"{name}=(constructor argument)" for name in sorted(env_names - set(settings))]
    return "\n".join(lines)


def _list_algorithms() -> Iterator[str]:
    yield "| `algo` | Its components, and the defaults that it overrides |\n|---|---|"
    for algo, preset in PRESETS.items():
        settings = " ".join(f"`{name}={format_value(value)}`" for name, value in preset.items())
        yield f"| `{algo}` | {settings} |"


def _list_environments() -> Iterator[str]:
    yield from (f"- {name}" for name in import_gymnax().registered_envs)
    yield "- my_module:MyEnv"
    yield from (f"- {prefix}<id>" for prefix in LOADERS)


def _list_settings() -> Iterator[str]:
    yield "A sweep over settings marked * needs no further compilation."
    yield "\n### The run\n"
    yield from _format_settings_table({"": Agent})
    for name, spec in get_field_specs(Agent).items():
        if spec.component_type and not spec.metadata.is_derived:
            yield from _format_component_section(name, spec.component_type)
    yield "\n### The invocation\n"
    yield from _format_settings_table({"": RunOptions})


def _format_component_section(name: str, base: type[Component]) -> Iterator[str]:
    # By module, as the order of registration depends on what was imported first.
    kinds = sorted(get_registered_kinds(base).items(), key=lambda item: item[1].__module__)
    short_kinds = {kind: cls for kind, cls in kinds if ":" not in kind}
    classes = short_kinds or {"": base}
    yield f"\n### `{name}`\n"
    for kind, cls in classes.items():
        summary = (cls.__doc__ or "").partition("\n")[0]
        yield f"- `{name}={kind}`: {summary}" if kind else summary
    yield ""
    yield from _format_settings_table(classes, prefix=f"{name}.")
    specs = {
        field: spec for cls in classes.values() for field, spec in get_field_specs(cls).items()
    }
    for field, spec in specs.items():
        if spec.component_type:
            yield from _format_component_section(f"{name}.{field}", spec.component_type)


def _format_settings_table(classes: dict[str, type[Component]], prefix: str = "") -> Iterator[str]:
    """One row for each distinct setting. A row names its kinds unless all of `classes` have it."""
    kinds_by_row: dict[str, list[str]] = {}
    for kind, cls in classes.items():
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        for name, spec in get_field_specs(cls).items():
            if spec.metadata.is_derived or spec.component_type:
                continue
            if cls is RunOptions:
                label = next(f"`{key}`" for key, field in OPTION_FIELDS.items() if field == name)
            else:
                label = f"`{prefix}{name}`" if spec.is_static else f"`{prefix}{name}` *"
            row = f"{label} | {format_value(defaults[name]) or '-'} | {_describe_field(spec)}"
            kinds_by_row.setdefault(row, []).append(kind)
    if kinds_by_row:
        yield "| Setting | Default | Meaning |\n|---|---|---|"
    for row, kinds in kinds_by_row.items():
        suffix = f" ({', '.join(kinds)})" if len(kinds) < len(classes) else ""
        yield f"| {row}{suffix} |"


def _describe_field(spec: FieldSpec) -> str:
    """The field's help text, after its choices if it has any."""
    annotation = spec.annotation
    if typing.get_origin(annotation) is tuple:
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) is not Literal:
        return spec.metadata.help
    choices = ", ".join(f"`{choice}`" for choice in typing.get_args(annotation))
    return f"{choices}: {spec.metadata.help}"
