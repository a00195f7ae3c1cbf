"""The distinct points of several results. Equal points are one point, with each seed once."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgjax.storage.migrations import get_point_key
from pgjax.storage.result import Result
from pgjax.types import Settings


class PooledRuns(NamedTuple):
    """The result of `pool_runs`.

    Attributes:
        points: for each distinct point, the first `result` that has it, and its `point` there.
        settings: of each distinct point.
        runs: `index` (into `points`), `result`, `run`, `seed`, `status` and `eval_return`.
        repeat_count: the number of runs that were left out, as their point has their seed.
    """

    points: pd.DataFrame
    settings: list[Settings]
    runs: pd.DataFrame
    repeat_count: int


def pool_runs(results: Sequence[Result]) -> PooledRuns:
    """Of the runs with one point and seed, the first that has ended is kept; else the first."""
    indices: dict[object, int] = {}
    first_members, all_settings, tables = [], [], []
    env_defaults: dict[str, Settings] = collections.defaultdict(dict)
    for env, defaults in (x for result in results for x in result.manifest.env_defaults.items()):
        env_defaults[env] |= defaults
    for result_index, result in enumerate(results):
        point_indices = []
        for point, stored in enumerate(result.points):
            settings = env_defaults[stored["env"]] | stored
            key = _get_pooling_key(settings | get_start_settings(result)) or (result_index, point)
            if key not in indices:
                indices[key] = len(indices)
                first_members.append((result_index, point))
                all_settings.append(settings)
            point_indices.append(indices[key])
        summary = result.summary
        runs = summary[["run", "seed", "status", "eval_return"]]
        tables.append(
            runs.assign(index=np.take(point_indices, summary["point"]), result=result_index)
        )
    runs = pd.concat(tables, ignore_index=True)
    by_preference = runs.sort_values("status", key=lambda x: x == "unfinished", kind="stable")
    kept = by_preference.drop_duplicates(["index", "seed"]).sort_index().reset_index(drop=True)
    points = pd.DataFrame(first_members, columns=["result", "point"])
    return PooledRuns(points, all_settings, kept, len(runs) - len(kept))


def get_start_settings(result: Result) -> Settings:
    """`init_from` and its point, if the result's runs were warm-started."""
    return {name: x for name, x in result.manifest.options.items() if name.startswith("init_from")}


def _get_pooling_key(settings: Settings) -> str | None:
    """None if a value is the description of a Python object, which does not determine it."""
    if any(isinstance(x, str) and x.startswith("<") for x in settings.values()):
        return None
    return get_point_key(settings)
