"""Brax's environments. The functions are those of `SuiteModule`."""

import functools
import warnings
from collections.abc import Iterable

from brax.envs import get_environment
from envelope.adapters.brax_envelope import BraxEnvelope

from pgjax.envs.parameters import get_argument_types
from pgjax.envs.suites.physics import EPISODE_SETTING_TYPES, make_physics_task
from pgjax.envs.suites.task import NativeEnv, Target, Task
from pgjax.types import Annotation, Settings


def list_ids() -> Iterable[str]:
    return BraxEnvelope.registered_names()


def get_setting_types(target: Target) -> dict[str, Annotation]:
    if isinstance(target, str):
        return get_argument_types(type(_construct_env(target))) | EPISODE_SETTING_TYPES
    return EPISODE_SETTING_TYPES


def make_task(target: Target, settings: Settings) -> Task:
    if isinstance(target, str):
        arguments = {k: v for k, v in settings.items() if k not in EPISODE_SETTING_TYPES}
        target = _construct_env(target, **arguments)
    return make_physics_task(target, settings)


@functools.lru_cache(256)  # only an instance reveals the class of an id
def _construct_env(env_id: str, **arguments: object) -> NativeEnv:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, piplines", UserWarning)  # at every load
        return get_environment(env_id, **arguments)
