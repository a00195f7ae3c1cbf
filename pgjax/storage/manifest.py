"""The manifest: a run directory's description of its sweep."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable
from typing import Any, Self, TypedDict

import jax
import numpy as np

from pgjax.config.run_grid import RunGrid
from pgjax.config.settings import to_serializable
from pgjax.config.sweep import SweepPlan
from pgjax.config.validation import parse_literal
from pgjax.envs.base import Environment
from pgjax.envs.containers import canonicalize_containers
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.storage.provenance import Invocation
from pgjax.types import PyTree, Settings

FORMAT_VERSION = 2


class EarlierBudget(TypedDict):
    """A budget that a resume replaced. Schedules depend on it, so a reproduction repeats it."""

    steps: list[float]  # of each point
    updates: list[int]  # each run's count of attempted updates when it was replaced


class StoredSpaces(TypedDict):
    """An environment's spaces, with which a saved policy acts without its environment."""

    observation_shapes: PyTree
    observation_categories: PyTree
    observation_paths: PyTree
    action_structure: PyTree
    action_shapes: PyTree
    action_options: PyTree
    action_low: list[str]  # text, as JSON has no infinity
    action_high: list[str]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`."""

    invocations: list[Invocation]
    options: Settings  # of `RunOptions`
    seeds: list[int]
    sweep: Settings
    points: list[Settings]  # each point's resolved settings
    spaces: list[StoredSpaces]  # of each point
    run_groups: list[list[int]]  # the runs that are trained and saved together
    run_ids: list[int]  # what identifies each run in the records, when a resume renumbers the runs
    earlier_budgets: list[EarlierBudget] = dataclasses.field(default_factory=list)
    explicit_names: list[str] | None = None  # the settings that the user gave, if they are known
    # By `env`, the swept parameters' defaults, which a point omits where they are not swept.
    env_defaults: dict[str, Settings] = dataclasses.field(default_factory=dict)

    @property
    def grid(self) -> RunGrid:
        return RunGrid(len(self.points), tuple(self.seeds))

    @property
    def budgets(self) -> np.ndarray:
        """Each run's budget of environment steps."""
        return self.grid.repeat_for_runs([point["steps"] for point in self.points])

    @functools.cached_property
    def run_positions(self) -> dict[int, tuple[int, int]]:
        """Each run's group, and its index within the group."""
        groups = enumerate(self.run_groups)
        return {run: (group, index) for group, runs in groups for index, run in enumerate(runs)}

    @classmethod
    def from_plan(cls, plan: SweepPlan, run_groups: list[list[int]]) -> Self:
        return cls(
            invocations=[],
            options=to_serializable(plan.options.get_settings()),
            seeds=list(plan.options.seeds),
            sweep=plan.sweep,
            points=plan.points,
            spaces=[serialize_spaces(config.env) for config in plan.configs],
            run_groups=run_groups,
            run_ids=list(range(plan.grid.run_count)),
            explicit_names=sorted(plan.explicit_names),
            env_defaults=_find_env_defaults(plan),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raises `KeyError`, `IndexError`, `TypeError` or `ValueError` if `stored` is invalid."""
        manifest = cls(
            invocations=list(stored["calls"]),
            options=dict(stored["options"]),
            seeds=list(stored["seeds"]),
            sweep=dict(stored["sweep"]),
            points=[stored["shared"] | point for point in stored["points"]],
            spaces=[stored["spaces"][index] for index in stored["space_of"]],
            run_groups=stored["waves"],
            run_ids=list(stored.get("run_ids") or range(sum(map(len, stored["waves"])))),
            earlier_budgets=list(stored.get("earlier_budgets", ())),
            explicit_names=stored.get("explicit"),
            env_defaults={k: dict(x) for k, x in dict(stored.get("env_defaults", {})).items()},
        )
        manifest._validate()
        return manifest

    def _validate(self) -> None:
        runs, point_count = sorted(itertools.chain(*self.run_groups)), len(self.points)
        _check_types("a run group", self.run_groups, list)
        _check_types("a run or a seed", [*runs, *self.run_ids, *self.seeds], int)
        _check_types("a setting's name", self.explicit_names or (), str)
        if not (runs and all(self.run_groups)) or runs != list(range(self.grid.run_count)):
            raise ValueError("its run groups do not match its runs")
        if sorted(self.run_ids) != runs:
            raise ValueError("its run ids do not match its runs")
        if len(self.spaces) != point_count:
            raise ValueError("its spaces do not match its points")
        _check_types("algo or env", [p[name] for p in self.points for name in ("algo", "env")], str)
        _check_types("steps", [point["steps"] for point in self.points], int, float)
        for invocation in self.invocations:
            _check_types("versions", [invocation["versions"]], dict)
            texts = [invocation["time"], invocation["git_commit"] or "", *invocation["devices"]]
            _check_types("a time, commit or device", texts, str)
        for budget in self.earlier_budgets:
            _check_types("an earlier budget", [*budget["steps"], *budget["updates"]], int, float)
            if (len(budget["steps"]), len(budget["updates"])) != (point_count, len(runs)):
                raise ValueError("an earlier budget does not match its runs")

    def to_json(self) -> dict[str, Any]:
        """The stored keys. Settings and spaces that the points share are stored once."""
        shared = {
            name: value
            for name, value in self.points[0].items()
            if all(name in point and point[name] == value for point in self.points)
        }
        space_texts = list(map(json.dumps, self.spaces))
        space_indices = {text: index for index, text in enumerate(dict.fromkeys(space_texts))}
        return {
            "format": FORMAT_VERSION,
            "calls": self.invocations,
            "options": self.options,
            "seeds": self.seeds,
            "sweep": self.sweep,
            "shared": shared,
            "points": [{k: v for k, v in p.items() if k not in shared} for p in self.points],
            "spaces": list(map(json.loads, space_indices)),
            "space_of": [space_indices[text] for text in space_texts],
            "waves": self.run_groups,
            "run_ids": None if self.run_ids == sorted(self.run_ids) else self.run_ids,
            "earlier_budgets": self.earlier_budgets,
            "explicit": self.explicit_names,
            "env_defaults": self.env_defaults,
        }


def _find_env_defaults(plan: SweepPlan) -> dict[str, Settings]:
    defaults: dict[str, Settings] = {}
    if names := [name for name in plan.sweep if name.startswith("env.")]:
        for config, point in zip(plan.configs, plan.points, strict=True):
            changed = config.env.get_settings(())
            values = {name: point[name] for name in names if name in point and name not in changed}
            defaults.setdefault(point["env"], {}).update(values)
    return defaults


def _check_types(description: str, values: Iterable[object], *types: type) -> None:
    for value in values:
        if type(value) not in types:
            raise TypeError(f"{description} is {value!r:.40}")


def serialize_spaces(env: Environment) -> StoredSpaces:
    action_spec = env.action_spec
    return StoredSpaces(
        observation_shapes=env.observation_spec.shapes,
        observation_categories=env.observation_spec.categories,
        observation_paths=env.observation_spec.paths,
        action_structure=action_spec.structure.unflatten([0] * len(action_spec.shapes)),
        action_shapes=action_spec.shapes,
        action_options=action_spec.category_counts,
        action_low=list(map(str, np.asarray(action_spec.low))),
        action_high=list(map(str, np.asarray(action_spec.high))),
    )


def deserialize_spaces(spaces: StoredSpaces) -> Environment:
    """An environment that has these spaces, and cannot be stepped."""
    return Environment(
        source=None,
        arguments=(),
        parameter_names=(),
        ends_at_horizon=False,
        observation_spec=ObservationSpec(
            shapes=parse_literal(spaces["observation_shapes"]),
            categories=parse_literal(spaces["observation_categories"]),
            paths=tuple(spaces["observation_paths"]),
        ),
        action_spec=ActionSpec(
            structure=jax.tree.structure(canonicalize_containers(spaces["action_structure"])),
            shapes=parse_literal(spaces["action_shapes"]),
            category_counts=parse_literal(spaces["action_options"]),
            low=np.array(spaces["action_low"], np.float32),
            high=np.array(spaces["action_high"], np.float32),
        ),
    )
