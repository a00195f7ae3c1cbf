"""From a suite's id, class or object and its `env.*` settings to a `SuiteEnv`."""

import contextlib
import ctypes.util
import functools
import importlib
import importlib.util
import inspect
import io
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple, cast

from pgjax.envs.base import Environment, OverrideReader
from pgjax.envs.parameters import get_argument_types
from pgjax.envs.suites.adapter import make_suite_env
from pgjax.envs.suites.task import NativeEnv, SuiteModule, Target
from pgjax.errors import (
    InputError,
    SettingError,
    format_exception_summary,
    format_install_hint,
    match_name,
)

type _Items = tuple[tuple[str, object], ...]

# Each is a number of steps in the suites that have it.
_STEP_COUNT_SETTINGS = (
    "action_repeat", "episode_length", "max_steps", "max_timesteps", "time_limit",
)  # fmt: skip


class Suite(NamedTuple):
    """How to recognise a suite without importing it."""

    name: str  # of its prefix, its extra and its module in this package
    base_module: str
    base_classes: tuple[str, ...]  # in `base_module`, of all its environments

    @property
    def package(self) -> str:
        return self.base_module.partition(".")[0]


SUITES = (
    Suite("playground", "mujoco_playground", ("MjxEnv",)),
    Suite("brax", "brax.envs", ("Env",)),
    Suite("jumanji", "jumanji", ("Environment",)),
    Suite(
        "craftax",
        "craftax.environment_base.environment_bases",
        ("EnvironmentAutoReset", "EnvironmentNoAutoReset"),
    ),
    Suite("navix", "navix.environments", ("Environment",)),
)


class IdentityKey:
    """Makes an object hashable, as `jit` and the caches need. Navix's environments are not."""

    def __init__(self, env: NativeEnv) -> None:
        self._env = env  # `to_serializable` describes the environment in this attribute

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and other._env is self._env

    def __hash__(self) -> int:
        return id(self._env)

    @staticmethod
    def wrap(target: Target) -> Target:
        try:
            hash(target)
        except TypeError:
            return IdentityKey(target)
        return target

    @staticmethod
    def unwrap(target: Target) -> Target:
        return target._env if isinstance(target, IdentityKey) else target


def find_suite(target: object) -> Suite | None:
    """The suite of an environment class or object, if it has one."""
    target = IdentityKey.unwrap(target)
    cls = target if inspect.isclass(target) else type(target)
    for suite in SUITES:
        module = sys.modules.get(suite.base_module)
        if module and any(issubclass(cls, getattr(module, name)) for name in suite.base_classes):
            return suite
    return None


def load_suite_id(suite: Suite, name: str, read_overrides: OverrideReader) -> Environment:
    """`name` is an id without the suite's prefix."""
    env_id = match_name(name, _import_suite(suite).list_ids(), f"{suite.name} environment")
    return load_suite_env(suite, f"{suite.name}/{env_id}", env_id, read_overrides)


def load_suite_env(
    suite: Suite, source: object, target: Target, read_overrides: OverrideReader
) -> Environment:
    """`target` is the id, class or object that the setting `env=source` names."""
    name = source if isinstance(source, str) else getattr(target, "__name__", None)
    name = name or type(IdentityKey.unwrap(target)).__name__
    source, target = IdentityKey.wrap(source), IdentityKey.wrap(target)
    argument_types, arguments = {}, {}
    if inspect.isclass(target):
        argument_types = get_argument_types(getattr(target, "create", target))
        arguments = read_overrides(argument_types)
        target = _construct_env(name, cast(type, target), tuple(sorted(arguments.items())))
    with _report_construction_errors(name):
        types = _import_suite(suite).get_setting_types(IdentityKey.unwrap(target))
    settings = read_overrides({k: v for k, v in types.items() if k not in argument_types})
    for key, value in (arguments | settings).items():
        if key in _STEP_COUNT_SETTINGS and not (isinstance(value, int) and 1 <= value <= 2**30):
            raise SettingError(f"env.{key}", f"must be an integer from 1 to 2^30, not {value!r}")
    items = (tuple(sorted(values.items())) for values in (arguments, settings))
    return _make_adapter(suite, name, source, target, *items, tuple(argument_types | types))


@functools.lru_cache(256)
def _construct_env(name: str, cls: type, arguments: _Items) -> Target:
    with _report_construction_errors(name):
        return IdentityKey.wrap(
            getattr(cls, "create", cls)(**dict(arguments))
        )  # Navix has `create`


@functools.lru_cache(256)  # two equal tasks are unequal objects, and would compile twice
def _make_adapter(
    suite: Suite,
    name: str,
    source: object,
    target: Target,
    arguments: _Items,
    settings: _Items,
    parameter_names: tuple[str, ...],
) -> Environment:
    with _report_construction_errors(name):
        task = _import_suite(suite).make_task(IdentityKey.unwrap(target), dict(settings))
    return make_suite_env(
        name, task, source=source, arguments=arguments + settings, parameter_names=parameter_names
    )


def _import_suite(suite: Suite) -> SuiteModule:
    hint = format_install_hint(suite.name)
    if not all(map(importlib.util.find_spec, (suite.package, "envelope"))):
        raise InputError(f"{suite.name} environments need the {suite.name} extra; {hint}")
    if suite.name in ("playground", "brax"):
        _select_headless_renderer()
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # MJX prints that it cannot import Warp
            return cast(SuiteModule, importlib.import_module(f"{__package__}.{suite.name}"))
    except Exception as error:  # a dependency is missing, or has an incompatible version
        cause = format_exception_summary(error)
        raise InputError(f"cannot import {suite.package} ({cause}); {hint}") from error


def _select_headless_renderer() -> None:
    """MuJoCo chooses its OpenGL back end at import, and its default needs a display."""
    is_decided = "mujoco" in sys.modules or any(
        map(os.environ.get, ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"))
    )
    if sys.platform == "linux" and not is_decided and ctypes.util.find_library("EGL"):
        os.environ["MUJOCO_GL"] = "egl"


@contextlib.contextmanager
def _report_construction_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot construct {name}: {format_exception_summary(error)}") from error
