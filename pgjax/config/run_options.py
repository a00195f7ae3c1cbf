"""The settings of a whole invocation of `train`, as opposed to those of one agent."""

import importlib.util
import re
from pathlib import Path
from typing import Literal, Self

from pgjax.component import Component, FieldMetadata, get_field_specs, setting
from pgjax.config.settings import find_setting_key
from pgjax.config.validation import convert_value, parse_list
from pgjax.errors import SettingError, format_install_hint
from pgjax.types import Settings, SettingValue

MAX_RUNS = 2**18
MAX_POINTS = 2**14
SEED_BOUNDS = FieldMetadata(minimum=0, maximum=2**32 - 1)


class RunOptions(Component):
    """`OPTION_FIELDS` has each field's setting: `log_every` is `log.every`."""

    seeds: tuple[int, ...] = setting((0,), "a count (0 to n-1), a list [3,7] or a range 100..131")
    log_every: int = setting(
        0, "environment steps between rows of metrics; 0 gives 50 rows", least=0, most=2**30
    )
    eval_every: int = setting(
        0, "environment steps between evaluations; 0 gives 4. Each run ends with one", least=0
    )
    checkpoint_every: float = setting(60.0, "seconds between checkpoints", least=0)
    search_samples: int = setting(
        16, "number of samples from the random ranges", least=1, most=MAX_POINTS
    )
    search_seed: int = setting(0, "seed of the samples from the random ranges", least=0)
    memory: float = setting(
        0.0, "memory limit in GB for each device; 0 uses 80% of the free memory", least=0
    )
    devices_per_run: int = setting(1, "local devices that divide one run's environments", least=1)
    init_from: str = setting(
        "", "a run directory whose policies, critics and normalisers start the new runs"
    )
    init_from_point: int = setting(
        -1, "the index of its point; -1 takes the one with the new point's swept values", least=-1
    )
    track: tuple[Literal["tensorboard", "wandb"], ...] = setting((), "trackers to log to")

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        for name in ("seed", "sweep.seed"):
            if name in settings:
                listed = ",".join(map(str, parse_list(settings[name])))
                problem = f"is not a setting; did you mean seeds=[{listed}]?"
                raise SettingError(find_setting_key(settings, name), problem)
        specs = get_field_specs(cls)
        values = {
            field: convert_value(find_setting_key(settings, name), settings[name], *specs[field])
            for name, field in OPTION_FIELDS.items()
            if name in settings and name != "seeds"
        }
        for tracker in values.get("track", ()):
            if not importlib.util.find_spec(tracker):
                problem = f"needs the {tracker} extra; {format_install_hint(tracker)}"
                raise SettingError(find_setting_key(settings, "track"), problem)
        seeds = _parse_seeds(find_setting_key(settings, "seeds"), settings.get("seeds", 1))
        if "init_from_point" in values and "init_from" not in values:
            raise SettingError(find_setting_key(settings, "init_from.point"), "needs init_from")
        if "init_from" in values:  # so that `runs/a/` and `runs/a` are one setting
            values["init_from"] = Path(values["init_from"]).as_posix()
        return cls(seeds=seeds, **values)

    def get_settings(self) -> Settings:
        settings: Settings = {name: getattr(self, field) for name, field in OPTION_FIELDS.items()}
        if not self.init_from:
            del settings["init_from"], settings["init_from.point"]
        is_count = self.seeds == tuple(range(len(self.seeds)))
        return settings | {"seeds": len(self.seeds) if is_count else self.seeds}


OPTION_FIELDS = {
    re.sub(r"_(every|samples|seed|point)$", r".\1", field): field
    for field in get_field_specs(RunOptions)
}


def _parse_seeds(name: str, value: SettingValue) -> tuple[int, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) and ".." in value:
        first, last = (convert_value(name, end, int, SEED_BOUNDS) for end in value.split("..", 1))
        value = range(first, last + 1)
    if not (isinstance(value, list | tuple | range) or str(value).strip().startswith("[")):
        if "," in str(value):
            problem = f"is a count, or a list in brackets such as [3,7], not {value!r}"
            raise SettingError(name, problem)
        bounds = FieldMetadata(minimum=1, maximum=MAX_RUNS)
        return tuple(range(convert_value(name, value, int, bounds)))
    if not 0 < len(value if isinstance(value, range) else parse_list(value)) <= MAX_RUNS:
        raise SettingError(name, f"must list from 1 to {MAX_RUNS:,} seeds")
    seeds = tuple(convert_value(name, seed, int, SEED_BOUNDS) for seed in parse_list(value))
    if len(set(seeds)) < len(seeds):
        raise SettingError(name, "lists a seed twice")
    return seeds
