"""The settings of one invocation, from its config files, its overrides and a resumed directory."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pgjax.config.run_options import OPTION_FIELDS
from pgjax.config.settings import merge_settings
from pgjax.config.sweep import SweepPlan, build_sweep_plan
from pgjax.errors import InputError
from pgjax.importing import restrict_imports
from pgjax.storage.growth import GROWING_OPTIONS, MUTABLE_ON_RESUME
from pgjax.storage.manifest import EarlierBudget
from pgjax.storage.migrations import (
    add_missing_settings,
    get_stored_defaults,
    load_config_file,
    restore_encoding,
)
from pgjax.storage.run_directory import (
    find_run_directory,
    has_manifest,
    read_manifest,
    read_stored_settings,
)
from pgjax.storage.warm_start import WarmStart
from pgjax.types import Settings

_RESUME_OPTIONS = {*MUTABLE_ON_RESUME, "log.every", "eval.every"}  # these define no experiment


@dataclasses.dataclass(frozen=True)
class TrainingRequest:
    """What to train, and who wrote it.

    Attributes:
        settings: all settings, merged.
        user_settings: those that no run directory gave.
        source_directories: the run directories that gave the others.
        resumed_directory: the run directory to continue, if any.
    """

    settings: Settings
    user_settings: Settings
    source_directories: list[Path]
    resumed_directory: Path | None

    @classmethod
    def read(
        cls, files: Sequence[Path], overrides: Settings, resumed_directory: Path | None
    ) -> Self:
        """A resume that names no experiment has the settings of `resumed_directory`."""
        if resumed_directory and not files:
            stored = _read_resumed_settings(resumed_directory, set(overrides) - _RESUME_OPTIONS)
            if stored is not None:
                settings = merge_settings(stored, overrides)
                return cls(settings, overrides, [resumed_directory], resumed_directory)
        layers = [(load_config_file(file), find_run_directory(file)) for file in files]
        return cls(
            merge_settings(*(layer for layer, _ in layers), overrides),
            merge_settings(*(layer for layer, directory in layers if not directory), overrides),
            [directory for _, directory in layers if directory],
            resumed_directory,
        )

    def build_plan(self) -> SweepPlan:
        """The settings of an existing run directory keep the defaults that it was trained with."""
        directories = filter(None, [self.resumed_directory, *self.source_directories])
        manifest = next(map(read_manifest, filter(has_manifest, directories)), None)
        stored_defaults = get_stored_defaults(manifest) if manifest else None
        with restrict_imports(self.source_directories, self.user_settings.values()):
            plan = build_sweep_plan(self.settings, stored_defaults)
        if not (self.resumed_directory and has_manifest(self.resumed_directory) and manifest):
            if plan.options.init_from:
                WarmStart(plan).check_runs(range(plan.grid.run_count))
            return plan
        spaces = {x["env"]: y for x, y in zip(manifest.points, manifest.spaces, strict=True)}
        configs = [
            restore_encoding(config, spaces[point["env"]]) if point["env"] in spaces else config
            for config, point in zip(plan.configs, plan.points, strict=True)
        ]
        explicit_names = plan.explicit_names & set(self.user_settings)
        return dataclasses.replace(plan, configs=configs, explicit_names=explicit_names)

    def find_earlier_budgets(self, plan: SweepPlan) -> list[EarlierBudget]:
        """If `plan` has exactly the runs of a source directory, the budgets that reproduce them."""
        for manifest in map(read_manifest, filter(has_manifest, self.source_directories)):
            points = map(add_missing_settings, manifest.points, plan.points, strict=True)
            if manifest.grid == plan.grid and list(points) == plan.points:
                return manifest.earlier_budgets
        return []


def _read_resumed_settings(directory: Path, names: set[str]) -> Settings | None:
    """The directory's settings, if the overrides `names` at most add to its seeds and its sweep."""
    swept_names = {name for name in names if name.startswith("sweep.")}
    if names - swept_names - set(GROWING_OPTIONS) or (names and not has_manifest(directory)):
        return None
    if not has_manifest(directory):
        raise InputError(
            f"there is nothing to resume in {directory}: it has no manifest.json. "
            "To start a run there, also give a config file, algo or env"
        )
    if not swept_names:
        return read_stored_settings(directory)
    if (explicit_names := read_manifest(directory).explicit_names) is None:
        return None
    # A new point has its own defaults, and not those that the stored points resolved to.
    return {
        name: value
        for name, value in read_stored_settings(directory).items()
        if name in (*explicit_names, *OPTION_FIELDS, "algo", "env") or name.startswith("sweep.")
    }
