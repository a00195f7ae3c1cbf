"""The stored form of a run's state and status. A Python name can change while its key does not."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath
from numpy.typing import ArrayLike, NDArray

from pgjax.errors import StorageError
from pgjax.numerics.step_counter import decode_count
from pgjax.types import PyTree

type StateDict = dict[str, PyTree]  # from a stored key to an array, usually `[runs, ...]`
type MetricColumns = dict[str, np.ndarray]  # of equal length: `run`, `steps` and any metrics


def _name_statistics(path: str, key: str) -> dict[str, str]:
    fields = {"sample_count": "count", "mean": "mean", "std": "std"}
    return {f"{path}.{field}": f"{key}.{stored}" for field, stored in fields.items()}


def _name_normaliser(path: str, key: str) -> dict[str, str]:
    return {
        **_name_statistics(f"{path}.statistics", f"{key}.moments"),
        **_name_statistics(f"{path}.drift.early_obs", f"{key}.early_moments"),
        f"{path}.drift.advantage_sums": f"{key}.advantage_sums",
        f"{path}.shift": f"{key}.shift",
        f"{path}.scale": f"{key}.scale",
    }


# From a path in `LoopState` to its key. Below an entry that is a user's or optax's pytree, the rest
# of the path is appended. Three values are stored by position: `params` in the order of
# `ModelParams` and flax's layer names, `sums` and `weights` in the order of `get_metric_names`, and
# `failure` as an index into `FAILURE_CAUSES`.
STORED_KEYS = {
    "train_state.key": "key",
    "train_state.update_count": "updates",
    "train_state.steps": "steps",
    "train_state.policy.params": "policy.params",
    **_name_normaliser("train_state.policy.normaliser", "policy"),
    "train_state.update_state": "update",
    "train_state.critic.params": "critic.params",
    "train_state.critic.opt_state": "critic.optimiser",
    **_name_statistics("train_state.critic.return_statistics", "critic.moments"),
    "train_state.critic.hidden_state": "critic.memory",
    "train_state.critic.spike_count": "critic.spike_count",
    **_name_normaliser("train_state.critic.normaliser", "critic.obs"),
    "train_state.rollout_state.obs": "episodes.obs",
    "train_state.rollout_state.env_state": "episodes.env_state",
    "train_state.rollout_state.hidden_state": "episodes.memory",
    "train_state.rollout_state.episode_step": "episodes.clock",
    "train_state.rollout_state.max_episode_steps": "episodes.deadline",
    "train_state.rollout_state.episode_return": "episodes.score",
    "train_state.rollout_state.episode_info": "episodes.info",
    "train_state.signal.first_outcome": "signal.first_outcome",
    "train_state.signal.is_found": "signal.is_found",
    "train_state.failure_code": "failure",
    "metric_sums": "sums",
    "metric_weights": "weights",
    "steps_since_log": "unlogged",
}
POLICY_PATH = "train_state.policy"
POLICY_KEY_PREFIX, ROLLOUT_KEY_PREFIX = "policy.", "episodes."
EPISODE_STEP_KEY = STORED_KEYS["train_state.rollout_state.episode_step"]
SIMULATOR_FAILURE_CODE = -1  # the host sets it, when a simulator's worker process dies


class RunStatus(NamedTuple):
    """The progress of some runs. Each array is `[runs]`."""

    steps: NDArray[np.int64]
    update_count: np.ndarray
    failure_code: np.ndarray
    last_evaluation_step: NDArray[np.int64]
    eval_return: np.ndarray  # of the last evaluation
    wall_time: np.ndarray  # the seconds of the compiled calls that trained the run

    @classmethod
    def create(cls, run_count: int) -> Self:
        """The status of runs that have not started."""
        steps, update_count, failure_code, last_evaluation_step = np.zeros((4, run_count), np.int64)
        eval_return, wall_time = np.full(run_count, np.nan, np.float32), np.zeros(run_count)
        return cls(steps, update_count, failure_code, last_evaluation_step, eval_return, wall_time)

    @classmethod
    def from_state_dict(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        # Copies, as a view of a CPU buffer would prevent its donation.
        fields = {field: np.array(arrays[key]) for field, key in STATUS_KEYS.items()}
        return cls(**fields | {"steps": decode_count(fields["steps"])})

    def is_finished(self, budgets: np.ndarray) -> NDArray[np.bool]:
        """Whether each run has had its final evaluation."""
        return has_reached_budget(self.last_evaluation_step, budgets)

    def needs_training(self, budgets: np.ndarray) -> NDArray[np.bool]:
        """Whether each run has neither finished nor failed."""
        return (self.failure_code == 0) & ~self.is_finished(budgets)


STATUS_KEYS = {
    "steps": "steps",
    "update_count": "updates",
    "failure_code": "failure",
    "last_evaluation_step": "evaluated",
    "eval_return": "eval_return",
    "wall_time": "wall_time",
}


def has_env_axis(key: str) -> bool:
    """Whether one run's array of this key is `[num_envs, ...]`."""
    return key.startswith(ROLLOUT_KEY_PREFIX) or key == "critic.memory"


def has_reached_budget(evaluation_step: ArrayLike, budget: ArrayLike) -> NDArray[np.bool]:
    """The definition of a finished run: it was evaluated at or after its budget of steps."""
    return np.asarray(evaluation_step) >= np.asarray(budget)


def to_state_dict(tree: PyTree, root: str = "") -> StateDict:
    """Each non-empty leaf by its stored key, with random keys as their integer data.

    `tree` is a `LoopState`, or its subtree at the path `root`.
    """
    return {
        _get_stored_key(root, path): jax.random.key_data(x) if _is_prng_key(x) else x
        for path, x in jax.tree.leaves_with_path(tree)
        if x.size
    }


def from_state_dict[Tree](arrays: StateDict, template: Tree, root: str = "") -> Tree:
    """The inverse of `to_state_dict`, for a tree with the structure and dtypes of `template`."""

    def restore_leaf(path: KeyPath, expected: PyTree) -> Array:
        if not expected.size:
            return jnp.zeros(expected.shape, expected.dtype)
        x = arrays[_get_stored_key(root, path)]
        return jax.random.wrap_key_data(x, dtype=expected.dtype) if _is_prng_key(expected) else x

    return jax.tree.map_with_path(restore_leaf, template)


def check_state_dict(arrays: StateDict, template: StateDict, run_count: int) -> StateDict:
    """A checkpoint's `arrays`, after checking them against one run's shapes in `template`."""
    checked = dict(arrays)
    for key, expected in template.items():
        if key not in arrays:
            raise StorageError(f"cannot resume: the checkpoint has no array {key!r}")
        if arrays[key].shape != (shape := (run_count, *expected.shape)):
            raise StorageError(
                f"cannot resume: checkpoint array {key!r} has shape {arrays[key].shape}, "
                f"expected {shape}"
            )
        if arrays[key].dtype.kind == "V":  # the npy format stores bfloat16 as raw bytes
            checked[key] = arrays[key].view(expected.dtype)
    return checked


def _get_stored_key(root: str, path: KeyPath) -> str:
    name = ".".join(filter(None, [root, jax.tree_util.keystr(path, simple=True, separator=".")]))
    for prefix, key in STORED_KEYS.items():
        if name == prefix or name.startswith(f"{prefix}."):
            return key + name.removeprefix(prefix)
    raise KeyError(f"STORED_KEYS has no entry for the state field {name}")


def _is_prng_key(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
