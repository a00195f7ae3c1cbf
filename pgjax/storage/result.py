"""`Result`: what `train` returns, and what `load` opens a run directory as."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from pgjax.config.resolve import check_unknown_settings, resolve_config
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.settings import flatten_settings, format_list
from pgjax.errors import InputError
from pgjax.importing import restrict_imports
from pgjax.networks.policy import PolicyState
from pgjax.storage.checkpoints import (
    CheckpointStore,
    DiskCheckpointStore,
    read_metric_columns,
    read_run_status,
)
from pgjax.storage.manifest import Manifest, deserialize_spaces
from pgjax.storage.migrations import ADDED_SETTINGS, migrate_state, restore_encoding
from pgjax.storage.run_directory import parse_directory, read_manifest
from pgjax.storage.schema import POLICY_PATH, SIMULATOR_FAILURE_CODE, from_state_dict
from pgjax.training.agent import Agent
from pgjax.training.evaluation import actor
from pgjax.training.rollout import list_episode_info_names
from pgjax.training.state import FAILURE_CAUSES
from pgjax.types import Settings, SettingValue

_LEADING_METRICS = ["train_return", "eval_return", "entropy", "kl"]


class Result:
    """All runs of a sweep. The tables are read on first use.

    Attributes:
        path: the run directory, if there is one.
        manifest: the sweep's description.
        points: each sweep point's resolved settings.
        swept: each swept setting's column in `summary`. It has the setting's own name, but a
            swept `steps` is `steps_budget`.
    """

    def __init__(
        self,
        manifest: Manifest,
        store: CheckpointStore,
        configs: list[ResolvedConfig] | None = None,
    ) -> None:
        self.manifest, self._store, self._configs = manifest, store, configs
        self.path, self.points = store.path, manifest.points
        self.swept = {name: "steps_budget" if name == "steps" else name for name in manifest.sweep}
        self._restore_group = functools.lru_cache(1)(store.restore)

    def __repr__(self) -> str:
        fields = {
            "runs": self.manifest.grid.run_count,
            "points": len(self.points),
            "seeds": len(self.manifest.seeds),
            "swept": list(self.swept),
            "path": self.path and str(self.path),
        }
        return f"Result({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each run. Its `status` is `ok`, `failed` or `unfinished`."""
        status = read_run_status(self._store, self.manifest)
        is_finished = status.is_finished(self.manifest.budgets)
        eval_return = status.eval_return.astype(float)
        cause_by_code = {code: f"non-finite {name}" for code, name in enumerate(FAILURE_CAUSES)}
        cause_by_code |= {0: "", SIMULATOR_FAILURE_CODE: "simulator crash"}
        causes = np.array([cause_by_code[code] for code in status.failure_code], object)
        causes[is_finished & ~np.isfinite(eval_return)] = "non-finite evaluation return"
        has_failed = causes != ""
        failed_update = pd.Series(status.update_count + ~is_finished, dtype="Int64")
        summary = self._describe_runs().assign(
            steps=status.steps,
            eval_return=np.where(is_finished & ~has_failed, eval_return, np.nan),
            status=np.select([has_failed, is_finished], ["failed", "ok"], "unfinished"),
            failed_update=failed_update.where(has_failed),
            cause=[cause or None for cause in causes],
        )
        if columns := [f"eval_{name}" for name in self.info_names]:
            final = self.metrics.reindex(columns=["run", "steps", *columns])
            summary = summary.merge(final, how="left", on=["run", "steps"])
        return summary

    @property
    def info_names(self) -> list[str]:
        """NAME and NAME_sum, for each entry of the setting `log.info` at any point."""
        keys = dict.fromkeys(key for point in self.points for key in point.get("log.info", ()))
        return list_episode_info_names(keys)

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        """One row for each run and logged step count. A metric that was not measured is NaN."""
        frames = [
            pd.DataFrame(columns)
            for group in range(len(self.manifest.run_groups))
            for columns in read_metric_columns(self._store, group)
        ]
        header = pd.DataFrame({name: np.zeros(0, np.float32) for name in _LEADING_METRICS})
        header[["run", "steps"]] = np.zeros((0, 2), np.int64)
        rows = pd.concat([header, *(frame for frame in frames if len(frame))])
        rows["run"] = np.argsort(self.manifest.run_ids)[rows["run"]]
        # An evaluation is stored apart from the training row that has the same step count.
        rows = rows.groupby(["run", "steps"], as_index=False).first()
        return self._describe_runs().merge(rows, on="run")

    def policy(self, run: int = 0, greedy: bool = False) -> Callable[..., Any]:
        """Get a run's policy as a pure function. It does not need the environment.

        Args:
            run: the run's index.
            greedy: take the most probable action instead of sampling.

        Returns:
            `act(key, obs) -> action`, or a recurrent policy's function, as `actor` returns it.
        """
        point = self.get_point(run)
        if self._configs:
            config = self._configs[point]
        else:
            # That environment has no time limit, and a policy does not depend on the horizon.
            env = deserialize_spaces(self.manifest.spaces[point])
            config = self._resolve(point, {"env": env, "horizon": 1})
        return actor(config.agent, self.policy_state(run, config.agent), greedy)

    def agent(self, run: int = 0, settings: Mapping[str, SettingValue] | None = None) -> Agent:
        """Get a run's agent.

        Args:
            run: the run's index.
            settings: overrides of the run's settings.

        Returns:
            The agent, with its environment.
        """
        return self.get_config(run, settings).agent

    def get_config(
        self, run: int, settings: Mapping[str, SettingValue] | None = None
    ) -> ResolvedConfig:
        """The resolved config that `agent` builds its result from."""
        point, overrides = self.get_point(run), flatten_settings(settings)
        if self._configs and not overrides:
            return self._configs[point]
        if self._configs:
            overrides = {"env": self._configs[point].env.source} | overrides
        elif (source := str(self.points[point]["env"])).startswith("<") and "env" not in overrides:
            raise InputError(f"this run's environment was {source}; name it again with env=")
        return self._resolve(point, overrides)

    def policy_state(self, run: int, agent: Agent) -> PolicyState:
        """Read a run's learned parameters and observation statistics.

        Args:
            run: the run's index.
            agent: its network and spaces must match the checkpoint's shapes.

        Returns:
            The state that `evaluate` and `actor` take.
        """
        self.get_point(run)
        group, index = self.manifest.run_positions[run]
        if (saved := self._restore_group(group)) is None:
            raise InputError(f"run {run} has no checkpoint yet")
        saved = migrate_state({key: x[index : index + 1] for key, x in saved.items()}, agent)
        template = jax.eval_shape(agent.build_policy().init, jax.random.key(0))
        state = from_state_dict({key: x[0] for key, x in saved.items()}, template, POLICY_PATH)
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, template):
            raise InputError(f"the policy of run {run} does not match this network and environment")
        return state

    def _resolve(self, point: int, overrides: Settings) -> ResolvedConfig:
        # The keys of `overrides` replace the stored ones, so that errors give their locations.
        stored = {name: x for name, x in self.points[point].items() if name not in overrides}
        with restrict_imports([self.path] if self.path else [], overrides.values()):
            config = resolve_config(stored | overrides, lambda algo, env: ADDED_SETTINGS)
        check_unknown_settings(overrides, config.setting_names)
        return restore_encoding(config, self.manifest.spaces[point])

    def get_point(self, run: int) -> int:
        """The index of the run's point. Raises `InputError` if there is no such run."""
        if run not in self.manifest.run_positions:
            last_run = self.manifest.grid.run_count - 1
            raise InputError(f"there is no run {run!r}; they are 0 to {last_run}")
        return self.manifest.grid.get_point(run)

    def _describe_runs(self) -> pd.DataFrame:
        """The columns that identify each run."""
        grid = self.manifest.grid
        runs = np.arange(grid.run_count)
        seeds = np.array([grid.get_seed(run) for run in range(grid.run_count)])
        swept = pd.DataFrame(
            {
                column: [format_list(point.get(name)) for point in self.points]
                for name, column in self.swept.items()
            },
            index=range(len(self.points)),
        )
        frame = pd.DataFrame({"run": runs, "seed": seeds, "point": grid.get_point(runs)})
        return frame.join(swept, on="point")


def load(path: str | os.PathLike[str]) -> Result:
    """Open a run directory, finished or not. No code in it is ever run.

    Args:
        path: the directory that was passed to `train` as `out`.

    Returns:
        Its tables and policies.
    """
    path = parse_directory(path)
    return Result(read_manifest(path), DiskCheckpointStore(path))
