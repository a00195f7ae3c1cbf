"""MuJoCo Playground's environments. The functions are those of `SuiteModule`."""

from collections.abc import Iterable

from flax.traverse_util import flatten_dict
from mujoco_playground import registry

from pgjax.envs.parameters import infer_type
from pgjax.envs.suites.physics import EPISODE_SETTING_TYPES, make_physics_task
from pgjax.envs.suites.task import Target, Task
from pgjax.types import Annotation, Settings

_WARP_SETTINGS = ("impl", "naconmax", "naccdmax", "njmax", "vision", "vision_config")


def list_ids() -> Iterable[str]:
    return registry.ALL_ENVS


def get_setting_types(target: Target) -> dict[str, Annotation]:
    if not isinstance(target, str):
        return EPISODE_SETTING_TYPES
    return {name: infer_type(None, value) for name, value in _get_defaults(target).items()}


def make_task(target: Target, settings: Settings) -> Task:
    if isinstance(target, str):
        defaults = _get_defaults(target)
        overrides = {
            name: list(value) if isinstance(defaults[name], list) else value
            for name, value in settings.items()
        }
        # The default implementation is Warp. This one runs on every device.
        target = registry.load(target, config_overrides=overrides | {"impl": "jax"})
        settings = defaults | settings
    return make_physics_task(target, settings)


def _get_defaults(env_id: str) -> Settings:
    """The entries of the environment's config, by dotted name."""
    config = registry.get_default_config(env_id).to_dict()
    return flatten_dict({k: v for k, v in config.items() if k not in _WARP_SETTINGS}, sep=".")
