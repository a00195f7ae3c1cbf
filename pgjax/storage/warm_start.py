"""The setting `init_from`: the learned arrays of a saved run, as the start of a new one."""

import functools
import json
import logging
from collections.abc import Iterable

from pgjax.config.settings import format_value, to_serializable
from pgjax.config.sweep import SweepPlan
from pgjax.envs.containers import is_positional
from pgjax.errors import SettingError
from pgjax.storage.checkpoints import DiskCheckpointStore, read_run_status
from pgjax.storage.manifest import serialize_spaces
from pgjax.storage.migrations import add_missing_settings, migrate_state
from pgjax.storage.run_directory import parse_directory, read_manifest
from pgjax.storage.schema import StateDict
from pgjax.types import Settings

# Optimiser states, counters and running episodes start anew.
_LEARNED_KEYS = ("policy.", "critic.params", "critic.moments.", "critic.obs.")
# With another value of one of these, the saved parameters would define another function.
_NETWORK_SETTINGS = (
    *("policy", "distribution", "noise.state_dependent", "normalise_obs"),
    *("critic.hidden", "critic.obs_key"),
)
_SPACE_DESCRIPTIONS = {
    "observation_shapes": "observation shapes",
    "observation_categories": "observation categories",
    "observation_paths": "observation entries",
    "action_shapes": "action shapes",
    "action_options": "action counts",
}

_logger = logging.getLogger("pgjax")


class WarmStart:
    """The source of each of `plan`'s runs. Only arrays are read, and nothing is imported."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan, path = plan, parse_directory(plan.options.init_from)
        self._manifest, self._store = read_manifest(path), DiskCheckpointStore(path)
        self._seed_indices = {seed: index for index, seed in enumerate(self._manifest.seeds)}
        self._points = list(map(self._select_point, range(len(plan.points))))
        self._restore_group = functools.lru_cache(2)(self._store.restore)

    def check_runs(self, runs: Iterable[int]) -> None:
        """Raise `InputError` unless each run's source has a checkpoint and the same networks."""
        for point, source in enumerate(self._points):
            self._check_spaces(point, source)
            self._check_settings(point, source)
        status = read_run_status(self._store, self._manifest)
        sources = sorted(set(map(self._select_run, runs)))
        for source in sources:
            if not status.steps[source]:
                raise self._create_error(f"has no trained policy for its run {source}")
        if count := (~status.is_finished(self._manifest.budgets))[sources].sum():
            _logger.warning("pgjax: init_from takes %d runs that failed or are unfinished", count)

    def read_state(self, run: int, template: StateDict) -> StateDict:
        """The source's learned arrays `[1, ...]` that one run's shapes in `template` have."""
        group, index = self._manifest.run_positions[self._select_run(run)]
        saved = {key: x[index : index + 1] for key, x in (self._restore_group(group) or {}).items()}
        state = migrate_state(saved, self._plan.get_agent(run))
        state = {k: x for k, x in state.items() if k in template and k.startswith(_LEARNED_KEYS)}
        for key, x in state.items():
            if x.shape[1:] != (shape := template[key].shape):
                raise self._create_error(f"has {key} of shape {x.shape[1:]}, expected {shape}")
        return state

    def _select_point(self, point: int) -> int:
        sources, index = self._manifest.points, self._plan.options.init_from_point
        if len(sources) == 1 and index < 0:
            return 0
        if 0 <= index < len(sources):
            return index
        if index < 0 and (key := self._format_swept_values(point)) in self._points_by_values:
            return self._points_by_values[key]
        problem = f"no point {index}" if index >= 0 else f"no point with {key}"
        raise self._create_error(f"has {problem}; set init_from.point from 0 to {len(sources) - 1}")

    @functools.cached_property
    def _points_by_values(self) -> dict[str, int]:
        return {self._join_values(x): index for index, x in enumerate(self._manifest.points)}

    def _format_swept_values(self, point: int) -> str:
        config = self._plan.configs[point]
        return self._join_values(to_serializable(config.get_settings(self._manifest.sweep)))

    def _join_values(self, settings: Settings) -> str:
        return " ".join(f"{k}={format_value(settings.get(k))}" for k in self._manifest.sweep)

    def _select_run(self, run: int) -> int:
        """The source with the same seed; consecutive other seeds take the sources in turn."""
        grid, seed = self._plan.grid, self._plan.grid.get_seed(run)
        runs = self._manifest.grid.get_runs(self._points[grid.get_point(run)])
        return runs[self._seed_indices.get(seed, (seed - self._manifest.seeds[0]) % len(runs))]

    def _check_spaces(self, point: int, source: int) -> None:
        old = dict(self._manifest.spaces[source])
        new = json.loads(json.dumps(serialize_spaces(self._plan.configs[point].env)))
        if is_positional(self._manifest.spaces[source]["observation_paths"]):
            old["observation_paths"] = new["observation_paths"]
        for key, description in _SPACE_DESCRIPTIONS.items():
            if old[key] != new[key]:
                shapes = f"{format_value(old[key])}, and this task has {format_value(new[key])}"
                raise self._create_error(f"has the {description} {shapes}")

    def _check_settings(self, point: int, source: int) -> None:
        new = self._plan.points[point]
        old = add_missing_settings(self._manifest.points[source], new)
        explicit_names = self._plan.configs[point].explicit_names
        for name in (name for name in new if name in old and old[name] != new[name]):
            # The learned standard deviation is a multiple of the setting, which a user may raise.
            is_noise = name.startswith("noise.") and name not in explicit_names
            if is_noise or f"{name}.".startswith(tuple(f"{x}." for x in _NETWORK_SETTINGS)):
                values = f"{format_value(old[name])}, and this run has {format_value(new[name])}"
                raise self._create_error(f"has {name}={values}")

    def _create_error(self, problem: str) -> SettingError:
        return SettingError("init_from", f"names {self._plan.options.init_from}, which {problem}")
