"""From settings and a sweep to the points to train: a grid, and samples from random ranges."""

import dataclasses
import itertools
import math
import re

import numpy as np

from pgjax.component import Component
from pgjax.config.applicability import check_settings_have_effect
from pgjax.config.resolve import StoredDefaults, check_unknown_settings, resolve_config
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.run_grid import RunGrid
from pgjax.config.run_options import MAX_POINTS, MAX_RUNS, OPTION_FIELDS, RunOptions
from pgjax.config.settings import SettingKey, find_setting_key, to_serializable
from pgjax.config.validation import SampledValue, convert_value, parse_list
from pgjax.errors import InputError, SettingError, get_location
from pgjax.training.agent import Agent
from pgjax.types import Settings, SettingValue

_RANGE_PATTERN = re.compile(r"\s*(log|linear):([^:]*):([^:]*)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """Everything that one invocation trains."""

    options: RunOptions
    configs: list[ResolvedConfig]  # one for each point
    points: list[Settings]  # each config's settings, serialisable
    sweep: Settings  # from a name to its list of values, or to its range as text
    explicit_names: frozenset[str]  # the settings that the user gave, other than swept ones

    @property
    def grid(self) -> RunGrid:
        return RunGrid(len(self.points), self.options.seeds)

    def get_agent(self, run: int) -> Agent:
        return self.configs[self.grid.get_point(run)].agent

    def get_settings(self) -> Settings:
        """Settings that reproduce this plan."""
        options = to_serializable(self.options.get_settings())
        return merge_point_settings(self.points, options, self.sweep)


def merge_point_settings(points: list[Settings], options: Settings, sweep: Settings) -> Settings:
    """The settings on which `points` agree, with `options` and any `sweep`."""
    merged: Settings = {}
    for point in points:
        merged |= point
    settings = {
        name: value
        for name, value in merged.items()
        if name not in sweep and all(point.get(name, value) == value for point in points)
    }
    return settings | options | ({"sweep": sweep} if sweep else {})


def build_sweep_plan(
    settings: Settings, stored_defaults: StoredDefaults | None = None
) -> SweepPlan:
    """Every combination of the listed values, each with every sample from the random ranges.

    Swept settings are those named `sweep.<setting>`. A setting applies to the points that have it.
    Points that resolve to the same settings are trained once. `stored_defaults` are as in
    `resolve_config`; with them, the settings are an existing run's, and need not have an effect.
    """
    options = RunOptions.from_settings(settings)
    if "sweep" in settings:
        raise SettingError(find_setting_key(settings, "sweep"), "must map settings to their values")
    sweep: Settings = {
        SettingKey(name.removeprefix("sweep."), get_location(name)): values
        for name, values in settings.items()
        if name.startswith("sweep.")
    }
    overrides = {name: value for name, value in settings.items() if not name.startswith("sweep.")}
    ranges = {
        name: values.strip()
        for name, values in sweep.items()
        if isinstance(values, str) and _RANGE_PATTERN.fullmatch(values)
    }
    lists = {name: _parse_swept_values(name, sweep[name]) for name in sweep if name not in ranges}
    point_count = math.prod(map(len, lists.values())) * (options.search_samples if ranges else 1)
    if point_count > MAX_POINTS or point_count * len(options.seeds) > MAX_RUNS:
        raise InputError(
            f"{point_count:,} points x {len(options.seeds):,} seeds exceeds the limit of "
            f"{MAX_POINTS:,} points and {MAX_RUNS:,} runs; split the sweep"
        )

    # The sweep's keys replace those of `overrides`, so that errors give the sweep's location.
    fixed = {name: value for name, value in overrides.items() if name not in sweep}
    samples = _sample_ranges(ranges, options)
    unique_points: dict[str, tuple[ResolvedConfig, Settings]] = {}
    known_names = set(OPTION_FIELDS)
    resolved_values: dict[str, dict[int, SettingValue]] = {name: {} for name in lists}
    for indices in itertools.product(*(range(len(values)) for values in lists.values())):
        selected = {name: lists[name][index] for name, index in zip(lists, indices, strict=True)}
        for sample in samples:
            config = resolve_config(fixed | selected | sample, stored_defaults)
            known_names |= config.setting_names
            point = to_serializable(config.get_settings(required_names=sweep))
            unique_points.setdefault(repr(point), (config, point))
            for name, index in zip(lists, indices, strict=True):
                if name in point:
                    resolved_values[name][index] = point[name]
    check_unknown_settings([*overrides, *sweep], known_names)
    for name, values in resolved_values.items():
        if len(set(map(repr, values.values()))) < len(values):
            problem = "is swept over the same value twice (write a decimal point as '.')"
            raise SettingError(name, problem)
    swept = {name: ranges.get(name) or list(resolved_values[name].values()) for name in sweep}
    configs, points = zip(*unique_points.values(), strict=True)
    if stored_defaults is None:
        check_settings_have_effect([config.agent for config in configs], fixed | sweep)
    explicit_names = frozenset(map(str, fixed))
    return SweepPlan(options, list(configs), list(points), to_serializable(swept), explicit_names)


def _parse_swept_values(name: str, values: SettingValue) -> list[SettingValue]:
    if name in OPTION_FIELDS:
        raise SettingError(name, "cannot be swept; it has one value for the whole invocation")
    if hasattr(values, "__len__") and not isinstance(values, str) and len(values) > MAX_POINTS:
        raise SettingError(name, f"is swept over more than {MAX_POINTS:,} values")
    members = parse_list(values.tolist() if hasattr(values, "tolist") else values)
    if not members:
        raise SettingError(name, "is swept over no values")
    if any(isinstance(member, Component) for member in members):
        problem = "is swept over instances; sweep their classes and their fields instead"
        raise SettingError(name, problem)
    return members


def _sample_ranges(ranges: dict[str, str], options: RunOptions) -> list[Settings]:
    """Each name has its own random stream, so its samples do not depend on the other ranges."""
    samples: list[Settings] = [{} for _ in range(options.search_samples if ranges else 1)]
    for name, text in ranges.items():
        _parse_swept_values(name, [text])
        scale, *bounds = text.lower().split(":")
        low, high = (convert_value(name, bound, float) for bound in bounds)
        if not low < high or (scale == "log" and low <= 0):
            problem = f"has the range {text}; it needs low < high, both above 0 for log"
            raise SettingError(name, problem)
        generator = np.random.default_rng([options.search_seed, *name.encode()])
        digit_count = 3 + max(0, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))))
        for sample, u in zip(samples, generator.random(len(samples)).tolist(), strict=True):
            value = low * (high / low) ** u if scale == "log" else low + (high - low) * u
            sample[name] = SampledValue(min(max(float(f"{value:.{digit_count}g}"), low), high))
    return samples
