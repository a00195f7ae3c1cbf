"""The table from an `env` setting's prefix to its back end."""

import functools
from collections.abc import Callable
from typing import Any

from pgjax.envs.base import Environment, OverrideReader
from pgjax.envs.gymnasium_loader import GYMNASIUM_PREFIX, load_gymnasium_env, load_gymnasium_factory
from pgjax.envs.gymnasium_probe import is_gymnasium_factory
from pgjax.envs.gymnax_loader import load_gymnax_env
from pgjax.envs.suites.loader import SUITES, find_suite, load_suite_env, load_suite_id
from pgjax.importing import import_object

# Each loader takes the name without its prefix, and imports its library only when it is called.
LOADERS: dict[str, Callable[[str, OverrideReader], Environment]] = {
    GYMNASIUM_PREFIX: load_gymnasium_env,
    **{f"{suite.name}/": functools.partial(load_suite_id, suite) for suite in SUITES},
}


def make_env(source: object, read_overrides: OverrideReader) -> Environment:
    """The environment for the setting `env=source`. By default it is a gymnax one."""
    if isinstance(source, Environment):
        return source
    for prefix, load_env in LOADERS.items():
        if isinstance(source, str) and source.strip().lower().startswith(prefix):
            return load_env(source.strip()[len(prefix) :], read_overrides)
    target: Any = (
        import_object(source.strip()) if isinstance(source, str) and ":" in source else source
    )
    if suite := find_suite(target):
        return load_suite_env(suite, source, target, read_overrides)
    if is_gymnasium_factory(target, is_named=isinstance(source, str)):
        return load_gymnasium_factory(source, target, read_overrides)
    return load_gymnax_env(source, read_overrides)
