"""Reading what earlier releases wrote. The rest of the package sees only the current format.

Format 1 differs from format 2 in these ways:

- A checkpoint is an orbax directory `state-N/`, and not the file `state-N.npz`.
- A built-in class without a short kind is named by its module's path.
- The settings in `ADDED_SETTINGS` may be missing.
- There is no `wall_time`.
- Running statistics have a variance, and the observation normaliser has only those.
- `feedback.*`, the statistics of each step's outcome, stand in place of `signal.*`.
- The policy's last layer has unused outputs that pad an uneven discrete action.
- The spaces have no `observation_paths`, so a policy matches observation entries by position.
"""

import dataclasses
import functools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.config.parsing import read_config
from pgjax.config.resolve import StoredDefaults
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.settings import to_serializable
from pgjax.config.sweep import merge_point_settings
from pgjax.envs.base import Environment
from pgjax.envs.containers import is_positional
from pgjax.networks.normaliser import Normaliser
from pgjax.networks.policy import PolicyState
from pgjax.numerics.running_statistics import RunningStatistics
from pgjax.storage.manifest import Manifest, StoredSpaces, deserialize_spaces
from pgjax.storage.schema import POLICY_PATH, ROLLOUT_KEY_PREFIX, StateDict, to_state_dict
from pgjax.training.agent import Agent
from pgjax.training.rollout import init_rollout_state
from pgjax.types import PRNGKey, Settings, SettingValue
from pgjax.version import __version__

_RENAMED_CLASSES = {
    "pgjax.parts.critic:Critic": "pgjax:Critic",
    "pgjax.parts.policy:Noise": "pgjax:Noise",
    "pgjax.training.agent:Evaluation": "pgjax:EvaluationConfig",
}
# Each value is the one that older runs had.
ADDED_SETTINGS = {
    "advantage.zero_until_signal": True,
    "critic.clip_outliers": False,
    "critic.lstd": True,
    "critic.obs_key": [],
    "distribution": "gaussian",
    "log.info": [],
    "mask_actions": False,
    "noise.state_dependent": False,
    "non_finite": "fail",
    "normaliser": "standard",
    "obs_clip": 10.0,
    "policy.obs_key": [],
    "stagger_resets": True,
    "update.adaptive_damping": False,
    "update.entropy_schedule": "constant",
}
_CHANGED_DEFAULTS = (
    "gamma",
    "num_envs",
    "rollout_length",
    "advantage.lam",
    *("noise.initial", "noise.floor"),
    *("critic.hidden", "critic.epochs", "critic.learning_rate", "critic.ridge"),
    *("update.max_kl", "update.schedule", "update.damping", "update.fisher_fraction"),
)


def migrate_manifest(manifest: Manifest) -> Manifest:
    """`manifest` with the current class names and keys."""
    points = [_rename_classes(point) for point in manifest.points]
    sweep, spaces = _rename_classes(manifest.sweep), list(map(_add_paths, manifest.spaces))
    return dataclasses.replace(manifest, points=points, sweep=sweep, spaces=spaces)


def add_missing_settings(stored: Settings, current: Settings) -> Settings:
    """A stored point, with the value it was trained with for each newer setting in `current`."""
    return {name: value for name, value in ADDED_SETTINGS.items() if name in current} | stored


def get_point_key(point: Settings) -> str:
    """Text that is equal for equal points, in whichever format each was stored."""
    entries = sorted(point.items())
    return repr([(name, x) for name, x in entries if ADDED_SETTINGS.get(name, ...) != x])


def add_wall_time(status: StateDict) -> StateDict:
    """The arrays of a checkpoint or of a record's status, with NaN for an unknown `wall_time`."""
    return {"wall_time": np.full(len(status["updates"]), np.nan)} | status


def get_stored_defaults(manifest: Manifest) -> StoredDefaults | None:
    """If an earlier release began the run directory, its values for the changed defaults."""
    if manifest.invocations[0]["versions"].get("pgjax-rl") == __version__:
        return None

    @functools.cache
    def read_defaults(algo: str, source: str) -> Settings:
        points = [x for x in manifest.points if (x["algo"], x["env"]) == (algo, source)]
        shared = merge_point_settings(points, {}, manifest.sweep)
        names = (*ADDED_SETTINGS, *_CHANGED_DEFAULTS)
        stored = ADDED_SETTINGS | {name: shared[name] for name in names if name in shared}
        return stored if points else {}

    def get_defaults(algo: str, env: Environment) -> Settings:
        return read_defaults(algo, to_serializable(env.get_settings(()))["env"])

    return get_defaults


def restore_encoding(config: ResolvedConfig, stored: StoredSpaces) -> ResolvedConfig:
    """`config`, with the stored encoding if format 1 matched its entries differently."""
    old, new = deserialize_spaces(stored).observation_spec, config.env.observation_spec
    is_by_position = is_positional(old.paths) and not is_positional(new.paths)
    if not is_by_position or old.shapes != new.shapes or old.categories == new.categories:
        return config
    return dataclasses.replace(config, env=dataclasses.replace(config.env, observation_spec=old))


def migrate_state(state: StateDict, agent: Agent) -> StateDict:
    """A checkpoint's arrays `[runs, ...]` in the current format. `agent` is that of its runs."""
    if not _is_format_1(state):
        return state
    state = add_wall_time(_remove_padding_outputs(state, agent))
    for prefix in ("policy.moments", "critic.moments"):
        if f"{prefix}.variance" in state:
            state[f"{prefix}.std"] = np.sqrt(state.pop(f"{prefix}.variance"))
    del state["feedback.count"]
    state["signal.first_outcome"] = state.pop("feedback.mean")
    state["signal.is_found"] = state.pop("feedback.variance").any(-1)
    if "critic.params" in state:
        state["critic.spike_count"] = np.zeros(len(state["critic.params"]), np.float32)
    count, mean, std = (state[f"policy.moments.{key}"] for key in ("count", "mean", "std"))
    statistics = RunningStatistics(count, mean, std)
    initial = PolicyState(jnp.zeros(0), Normaliser.create(mean.shape[-1]))
    added = {
        key: np.stack([x] * len(mean)) for key, x in to_state_dict(initial, POLICY_PATH).items()
    }
    return (
        added | state | {"policy.shift": mean, "policy.scale": np.asarray(1 / statistics.divisor)}
    )


def restart_incompatible_episodes(state: StateDict, agent: Agent) -> StateDict:
    """`state`, with new episodes if format 1 stepped its environment through another adapter."""
    if not (_is_format_1(state) and agent.env.capabilities.has_serialisable_state):
        return state

    def start_episodes(key: PRNGKey) -> StateDict:
        episodes = init_rollout_state(agent, key, agent.num_envs, agent.stagger_resets)
        return to_state_dict(episodes, "train_state.rollout_state")

    keys = jax.random.wrap_key_data(state["key"])
    if jax.eval_shape(start_episodes, keys[0]).keys() <= state.keys():
        return state
    kept = {key: x for key, x in state.items() if not key.startswith(ROLLOUT_KEY_PREFIX)}
    return kept | jax.device_get(jax.jit(jax.vmap(start_episodes))(keys))


def load_config_file(path: Path) -> Settings:
    """A YAML file's settings. It may be the `config.yaml` of a run directory of any format."""
    return _rename_classes(read_config(path))


def read_orbax_checkpoint(directory: Path) -> StateDict:
    """A format 1 checkpoint: one zarr array for each key, in an OCDBT key-value store."""
    import tensorstore

    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{directory.absolute()}/"}}
    entries = json.loads((directory / "_METADATA").read_bytes())["tree_metadata"].values()
    arrays = {}
    for key in (entry["key_metadata"][0]["key"] for entry in entries):
        spec = {"driver": "zarr", "kvstore": store | {"path": f"{key}/"}}
        arrays[key] = np.asarray(tensorstore.open(spec, read=True).result().read().result())
    return arrays


def _is_format_1(state: StateDict) -> bool:
    return "policy.moments.variance" in state


def _remove_padding_outputs(state: StateDict, agent: Agent) -> StateDict:
    """The last layer had the largest category count's outputs for every entry of the action."""
    counts = np.array(agent.env.action_spec.category_counts)
    if len(set(counts)) < 2:
        return dict(state)
    is_output = (np.arange(counts.max()) < counts[:, None]).ravel()
    is_head_kept = np.tile(is_output, agent.build_policy().model.feature_count + 1)
    size = state["policy.params"].shape[-1]
    is_kept = np.concatenate([np.ones(max(size - len(is_head_kept), 0), bool), is_head_kept])
    return {
        key: x[..., is_kept]
        if key.startswith(("policy.params", "update")) and x.shape[1:][-1:] == is_kept.shape
        else x
        for key, x in state.items()
    }


def _add_paths(spaces: StoredSpaces) -> StoredSpaces:
    leaf_count = len(spaces["observation_shapes"])
    paths = [""] if leaf_count == 1 else list(map(str, range(leaf_count)))
    return spaces | {"observation_paths": spaces.get("observation_paths", paths)}


def _rename_classes(value: SettingValue) -> SettingValue:
    if isinstance(value, dict):
        return {name: _rename_classes(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_rename_classes, value))
    return _RENAMED_CLASSES.get(value, value) if isinstance(value, str) else value
