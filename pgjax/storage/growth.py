"""Resuming with more seeds or points. The runs get the numbers that they have in the new sweep."""

import collections
import dataclasses
import itertools
from pathlib import Path

import numpy as np

from pgjax.config.settings import to_serializable
from pgjax.config.sweep import SweepPlan
from pgjax.config.validation import parse_literal
from pgjax.errors import InputError
from pgjax.storage.budgets import format_finished_hint
from pgjax.storage.manifest import EarlierBudget, Manifest
from pgjax.storage.migrations import add_missing_settings, get_point_key
from pgjax.types import Settings

# The limit on `steps` depends on the runs' progress. The others change results only by rounding.
MUTABLE_ON_RESUME = ("steps", "checkpoint.every", "memory", "devices_per_run", "track")
GROWING_OPTIONS = ("seeds", "search.samples")


def renumber_runs(path: Path, stored: Manifest, plan: SweepPlan, current: Manifest) -> Manifest:
    """`current`, with the run groups and history of `stored`. The new runs have no group yet.

    Its points keep their stored budgets. Raises `InputError` unless `plan` has every stored run.
    """
    _check_unchanged(path, stored.options, current.options)
    point_map = _match_points(path, stored, plan)
    for old, point in zip(stored.spaces, point_map, strict=True):
        categories = current.spaces[point]["observation_categories"]
        if parse_literal(old["observation_categories"]) != categories:
            raise InputError(f"cannot resume {path}: its observations are now encoded differently")
    seed_indices = {seed: index for index, seed in enumerate(current.seeds)}
    if missing_seeds := [seed for seed in stored.seeds if seed not in seed_indices]:
        raise InputError(
            f"cannot resume {path}: seeds was {stored.options['seeds']} and now lacks "
            f"{missing_seeds[0]}; a resume may only add seeds{format_finished_hint(path)}"
        )
    seed_map = [seed_indices[seed] for seed in stored.seeds]
    run_map = np.add.outer(np.multiply(point_map, len(current.seeds)), seed_map).ravel()

    def scatter_values(values: list, indices: np.ndarray | list[int], defaults: list) -> list:
        replacements = dict(zip(indices, values, strict=True))
        return [replacements.get(index, default) for index, default in enumerate(defaults)]

    run_count, budgets = current.grid.run_count, [point["steps"] for point in current.points]
    old_budgets = scatter_values([point["steps"] for point in stored.points], point_map, budgets)
    new_ids = itertools.count(len(run_map))
    run_ids = scatter_values(stored.run_ids, run_map, [None] * run_count)
    return dataclasses.replace(
        current,
        invocations=stored.invocations,
        points=[x | {"steps": steps} for x, steps in zip(current.points, old_budgets, strict=True)],
        run_groups=[run_map[runs].tolist() for runs in stored.run_groups],
        run_ids=[next(new_ids) if run_id is None else run_id for run_id in run_ids],
        explicit_names=_merge_names(stored.explicit_names, current.explicit_names),
        earlier_budgets=[
            EarlierBudget(
                steps=scatter_values(budget["steps"], point_map, budgets),
                updates=scatter_values(budget["updates"], run_map, [0] * run_count),
            )
            for budget in stored.earlier_budgets
        ],
    )


def _match_points(path: Path, stored: Manifest, plan: SweepPlan) -> list[int]:
    """The index in `plan` of each stored point."""
    # A point lists an environment's default parameter only if that is swept.
    points = [to_serializable(config.get_settings(stored.sweep)) for config in plan.configs]
    candidates = collections.defaultdict(list)
    for index, point in enumerate(points):
        candidates[_get_identity(point)].append(index)
    matches: dict[int, int] = {}
    for has_equal_budget in (True, False):  # points of one identity differ in `steps`
        for position, point in enumerate(stored.points):
            indices = candidates[_get_identity(point)]
            usable = [
                i for i in indices if points[i]["steps"] == point["steps"] or not has_equal_budget
            ]
            if usable and position not in matches:
                matches[position] = usable[0]
                indices.remove(usable[0])
    for position, point in enumerate(stored.points):
        if position not in matches:
            closest = max(points, key=lambda x: sum(x.get(k) == v for k, v in point.items()))
            _check_unchanged(path, add_missing_settings(point, closest), closest)
            problem = f"its point with steps={point['steps']} is not in the sweep"
            raise InputError(f"cannot resume {path}: {problem}{format_finished_hint(path)}")
    return [matches[position] for position in range(len(stored.points))]


def _get_identity(point: Settings) -> str:
    return get_point_key(point | {"steps": 0})


def _check_unchanged(path: Path, before: Settings, after: Settings) -> None:
    for name in after | before:
        old, new = before.get(name, "not set"), after.get(name, "not set")
        if old != new and name not in (*MUTABLE_ON_RESUME, *GROWING_OPTIONS):
            raise InputError(
                f"cannot resume {path}: {name} was {old} and is now {new}; a resume may only add "
                f"seeds and sweep points, and change {', '.join(MUTABLE_ON_RESUME)}"
                f"{format_finished_hint(path)}"
            )


def _merge_names(stored: list[str] | None, current: list[str] | None) -> list[str] | None:
    return None if stored is None else sorted({*stored, *(current or ())})
