"""The ranking of sweep points, which every table and figure and `best` share."""

import itertools
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from pgjax.analysis.labels import (
    Labeller,
    Labels,
    get_task_names,
    get_unique_names,
    is_task_setting,
)
from pgjax.analysis.pooling import PooledRuns, get_start_settings, pool_runs
from pgjax.analysis.statistics import (
    MAX_SEEDS_FOR_RANGE,
    Estimate,
    compute_iqm,
    iqm_interval,
    probability_of_improvement,
)
from pgjax.config.resolve import get_overrides
from pgjax.config.settings import format_list, to_serializable
from pgjax.config.sweep import merge_point_settings
from pgjax.errors import InputError, match_name
from pgjax.storage.budgets import format_finished_hint
from pgjax.storage.result import Result, load
from pgjax.types import Settings

type ResultSource = Result | str | os.PathLike[str] | SweepComparison

MAX_LINES = 8  # in one panel
_MIN_SEEDS_FOR_COVERAGE = 5  # the range of four values contains the median only 7 times in 8


def compare(*results: ResultSource) -> pd.DataFrame:
    """Rank the sweep points of one or more results, within each task.

    A task is an environment with its parameters and horizon. Equal points of several results are
    pooled, and a seed counts once. Points rank by the interquartile mean (IQM) of their final
    returns, in which a failed run's return is -inf. Ties go to the smaller fraction of failed runs,
    the IQM's higher lower bound, and the higher mean training return.

    Args:
        *results: results, or paths of run directories.

    Returns:
        One row for each point, best first within each `task`. `iqm`, `low` and `high` describe the
            final returns. `p_best`, with `p_low` and `p_high`, is the probability
            that a run of the task's best point has a higher return than a run of this one.
    """
    comparison = SweepComparison.from_results(results)
    points = comparison.points
    is_best = points["rank"] == 1
    best_indices = {task: index for index, task in points["task"][is_best].items()}
    probabilities = pd.DataFrame(
        [
            comparison.compute_improvement_probability(best_indices[task], index)
            for index, task in points["task"].items()
        ],
        columns=["p_best", "p_low", "p_high"],
    )
    probabilities[is_best] = np.nan
    swept = comparison.swept.infer_objects().rename(columns={"steps": "steps_budget"})
    statistics = points[["seeds", "failed", "unfinished", "iqm", "low", "high"]]
    table = pd.concat([points[["task", "rank", "point"]], swept, statistics, probabilities], axis=1)
    return table.iloc[np.lexsort([points["rank"], pd.factorize(points["task"])[0]])]


def best(*results: ResultSource, task: str | None = None, unfinished: bool = False) -> Settings:
    """Get the settings of the point that `compare` ranks first.

    Args:
        *results: results, or paths of run directories.
        task: a value of `compare`'s `task` column. It is required if there are several.
        unfinished: if some of the task's runs are unfinished, select from the others.

    Returns:
        `algo`, `env`, `steps` and every setting that differs from its default, for `train`.

    Raises:
        InputError: if no run of the task has finished, or without `unfinished` if any has not.
    """
    comparison = SweepComparison.from_results(results)
    ranked = comparison.get_ranked_points(comparison.resolve_task(task))
    if ranked["unfinished"].any() and not unfinished:
        runs = comparison.get_runs(ranked["unfinished"].idxmax())
        path = comparison.results[runs["result"][runs["status"] == "unfinished"].iloc[0]].path
        raise InputError(
            f"{ranked['unfinished'].sum():,} of {ranked['seeds'].sum():,} runs are unfinished; "
            f"resume them, or add --unfinished to rank the others{format_finished_hint(path)}"
        )
    if np.isnan((first := ranked.iloc[0])["iqm"]):
        raise InputError("no run has finished, so no point is the best")
    result = comparison.results[first["result"]]
    config = result.get_config(result.manifest.grid.get_runs(first["point"])[0])
    required = {"algo": config.algo, "env": config.env.source, "steps": config.values["steps"]}
    return to_serializable(required | get_overrides(config, ()) | get_start_settings(result))


def get_ranked_returns(runs: pd.DataFrame) -> pd.Series:
    """The `eval_return` of rows of `summary` or `score`, with -inf for a run that failed."""
    return runs["eval_return"].mask(runs["status"] == "failed", -np.inf)


def rank_points(results: Sequence[Result], pooled: PooledRuns) -> pd.DataFrame:
    """`pooled.points`, in their order, ranked as `compare` describes.

    The added columns are `env`, `task`, the run counts `seeds`, `failed` and `unfinished`, `iqm`,
    and `rank` (from 1 in a task).
    """
    returns = _group_by_point(pooled.runs, get_ranked_returns(pooled.runs))
    statuses = _group_by_point(pooled.runs, pooled.runs["status"])
    points = pooled.points.assign(
        env=[str(point["env"]) for point in pooled.settings],
        task=get_task_names(pooled.settings),
        seeds=list(map(len, statuses)),
        failed=[(status == "failed").sum() for status in statuses],
        unfinished=[(status == "unfinished").sum() for status in statuses],
        iqm=list(map(compute_iqm, returns)),
    )
    points.loc[points["failed"] + points["unfinished"] == points["seeds"], "iqm"] = np.nan
    # The lower bound only breaks ties, and computing it imports SciPy and runs a bootstrap.
    is_tied = points["iqm"].notna() & points.duplicated(["task", "iqm"], keep=False)
    tied_lows = {index: iqm_interval(returns[index]).low for index in points.index[is_tied]}
    sort_keys = pd.DataFrame(
        {
            "has_return": points["iqm"].notna(),
            "iqm": points["iqm"],
            "success_fraction": 1 - points["failed"] / points["seeds"],
            "low": pd.Series(tied_lows, points.index, float),
        }
    )
    if is_tied.any():  # among points that reach a task's maximum return, the fastest is first
        sort_keys["train_return"] = _compute_mean_train_returns(results, pooled.runs)
    order = sort_keys.sort_values(list(sort_keys), ascending=False).index
    return points.assign(rank=points.loc[order].groupby("task").cumcount() + 1)


class SweepComparison:
    """The ranked points of one or more results. A point's `index` is its row in `points`.

    Attributes:
        results: the results.
        names: a unique name for each result.
        labels: formats the texts that tables and figures show.
        runs: `PooledRuns.runs`.
        returns: each point's final returns `[seeds]`, with -inf for a failed run.
        settings: each point's resolved settings.
        swept: each point's swept settings other than `env`; with several results, also `folder`,
            the name of the first result that has it.
        factors: each point's values that its label shows, by their names.
        points: the table of `rank_points`, with `label` and the IQM's bounds `low` and `high`.
        tasks: the names of the tasks. Only returns of one task are comparable.
    """

    def __init__(self, results: Sequence[Result], labels: Labels | None = None) -> None:
        self.results, self.names = results, get_unique_names(results)
        _, self.settings, self.runs, self._repeat_count = pooled = pool_runs(results)
        self.returns = _group_by_point(self.runs, get_ranked_returns(self.runs))
        self.points = points = rank_points(results, pooled)
        self.tasks: list[str] = list(points["task"].unique())

        names = dict.fromkeys(name for result in results for name in result.swept if name != "env")
        self.swept = pd.DataFrame(
            {name: [format_list(point.get(name)) for point in self.settings] for name in names},
            index=points.index,
            dtype=object,
        )
        if len(results) > 1:
            # A name is unique only within an environment, so `a/npg` and `b/npg` can share one.
            result_names = points.groupby("env")["result"].transform(self._get_result_names)
            self.swept.insert(0, "folder", result_names)
        self.factors: dict[int, Settings] = {}
        for _, env_points in points.groupby("env"):
            self.factors |= self._find_factors(env_points)
        self.labels = Labeller(self.settings, labels if isinstance(labels, Mapping) else {})
        points["label"] = self._format_labels(labels)
        points[["low", "high"]] = np.array(list(map(iqm_interval, self.returns)))[:, 1:]

    @classmethod
    def from_results(
        cls, sources: Sequence[ResultSource], labels: Labels | None = None
    ) -> SweepComparison:
        """Load the sources that are paths. A source that is already a comparison is returned."""
        if not sources:
            raise InputError("name at least one run directory")
        results = []
        for source in sources:
            if isinstance(source, SweepComparison):
                return source
            results.append(source if isinstance(source, Result) else load(source))
        return cls(results, labels)

    def resolve_task(self, name: str | None) -> str:
        """The task that `name` matches; for None, the only task."""
        if name is None and len(self.tasks) > 1:
            raise InputError(f"there are several tasks; select one, such as task={self.tasks[0]!r}")
        return self.tasks[0] if name is None else match_name(name, self.tasks, "task")

    def get_ranked_points(self, task: str) -> pd.DataFrame:
        """The task's rows of `points`, best first."""
        return self.points[self.points["task"] == task].sort_values("rank")

    def select_plot_points(self, task: str) -> pd.Series:
        """The labels of at most `MAX_LINES` points, by index.

        Of more points, these are the best of each result and algorithm, then quantiles of the rank.
        """
        ranked = self.get_ranked_points(task)
        if len(ranked) <= MAX_LINES:
            return ranked["label"].sort_index()
        algos = [self.settings[index]["algo"] for index in ranked.index]
        best_indices = ranked.assign(algo=algos).drop_duplicates(["result", "algo"]).index
        last = max(ranked["iqm"].count(), MAX_LINES) - 1
        quantile_indices = ranked.index[[last, last // 2, 1, last // 4, 3 * last // 4]]
        indices = list(dict.fromkeys([*best_indices, *quantile_indices]))[:MAX_LINES]
        selected = ranked[ranked.index.isin(indices)]
        return "#" + selected["rank"].astype(str) + "  " + selected["label"]

    def compute_improvement_probability(self, index: int, other_index: int) -> Estimate:
        """The probability that a run of one point beats a run of the other. A failed run loses."""
        return probability_of_improvement(self.returns[index], self.returns[other_index])

    def get_runs(self, index: int) -> pd.DataFrame:
        """A point's rows of `runs`."""
        return self.runs[self.runs["index"].to_numpy() == index]

    def get_metrics(self, index: int) -> pd.DataFrame:
        """A point's metrics, with `rejected`: the fraction of updates that took no step.

        The column `run` has the run's row in `runs`, in ascending order.
        """
        rows = pd.concat(_select_metrics(self.results, self.get_runs(index)), ignore_index=True)
        return rows.assign(rejected=rows.filter(regex="^skipped_").sum(axis=1, min_count=1))

    def format_run_counts(self, indices: pd.Index | None = None) -> str:
        """A caption's sentences on the runs of these points; by default, of all points."""
        points = self.points if indices is None else self.points.loc[indices]
        min_seeds, max_seeds = points["seeds"].min(), points["seeds"].max()
        seeds = f"{min_seeds:,} to {max_seeds:,}" if max_seeds > min_seeds else f"{min_seeds:,}"
        if max_seeds == 1:
            seeds += ", so the IQM has no interval"
        elif min_seeds <= MAX_SEEDS_FOR_RANGE:
            seeds += f"; with up to {MAX_SEEDS_FOR_RANGE}, a point's interval is only their range"
            if min_seeds < _MIN_SEEDS_FOR_COVERAGE:
                seeds += ", which has less than 95% coverage"
        run_count, failed_count, unfinished_count = points[["seeds", "failed", "unfinished"]].sum()
        text = f"Seeds per point: {seeds}. Failed runs: {failed_count:,} of {run_count:,}."
        if unfinished_count:
            text += f" Unfinished runs: {unfinished_count:,}."
        if self._repeat_count:
            text += f" Runs left out, as they repeat a point's seed: {self._repeat_count:,}."
        return text

    def _get_result_names(self, result_indices: pd.Series) -> pd.Series:
        distinct_indices = result_indices.unique()
        names = get_unique_names([self.results[index] for index in distinct_indices])
        return result_indices.map(dict(zip(distinct_indices, names, strict=True)))

    def _find_factors(self, points: pd.DataFrame) -> dict[int, Settings]:
        """`factors` for one environment. The parts of one sweep need no `folder`."""
        results = {index: self.results[index] for index in points["result"].unique()}
        names = dict.fromkeys(name for result in results.values() for name in result.swept)

        def select_values(index: int, names: Iterable[str]) -> Settings:
            settings = self.settings[index]
            return {x: settings[x] for x in names if x in settings and not is_task_setting(x)}

        factors = {index: select_values(index, names) for index in points.index}
        if len(self.results) == 1:
            return factors
        identities = {(points["task"][index], repr(x)) for index, x in factors.items()}
        is_named_by_sweep = all(factors.values()) and len(identities) == len(points)
        if is_named_by_sweep and _agree_on_fixed_settings(list(results.values()), names):
            return factors
        return {
            index: {"folder": self.swept["folder"][index]} | select_values(index, results[i].swept)
            for index, i in points["result"].items()
        }

    def _format_labels(self, labels: Labels | None) -> list[str]:
        labeller, texts = self.labels, []
        for index, settings in enumerate(self.settings):
            factors = self.factors[index] or {"algo": settings["algo"]}
            terms = itertools.starmap(labeller.format_setting, factors.items())
            texts.append(labeller.replace_text(", ".join(terms)))
        if isinstance(labels, Mapping):  # this records every other text that may be replaced
            for name, values in self.swept.items():
                for value in values.unique():
                    labeller.format_setting(str(name), value)
            for task in self.tasks:
                labeller.format_task(task)
            labeller.check_replacements()
        elif labels is not None:
            defaults = list(dict.fromkeys(texts))
            if isinstance(labels, str) or len(labels) != len(defaults):
                problem = (
                    f"a mapping, or a list of {len(defaults):,} for: {'; '.join(defaults[:8])}"
                )
                raise InputError(f"labels must be {problem}")
            replacements = dict(zip(defaults, labels, strict=True))
            return [str(replacements[text]) for text in texts]
        return texts


def _agree_on_fixed_settings(results: Sequence[Result], swept_names: Container[str]) -> bool:
    """Whether no setting outside `swept_names` has one value in a result and another elsewhere."""
    values: Settings = {}
    for result in results:
        start = {"init_from": get_start_settings(result)}
        for name, value in merge_point_settings(result.points, start, {}).items():
            is_compared = name not in swept_names and not is_task_setting(name)
            if is_compared and values.setdefault(name, value) != value:
                return False
    return True


def _group_by_point(runs: pd.DataFrame, values: pd.Series) -> list[np.ndarray]:
    """`values`, a column of `runs`, as one array `[seeds]` for each point."""
    indices = runs["index"].to_numpy()
    ordered = values.to_numpy()[indices.argsort(kind="stable")]
    return np.split(ordered, np.bincount(indices).cumsum()[:-1])


def _select_metrics(results: Sequence[Result], runs: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The metrics of `runs` in each of their results, with the index of `runs` as `run`."""
    for result, members in runs.groupby("result"):
        metrics, rows = results[result].metrics, pd.Series(members.index, members["run"])
        selected = metrics[metrics["run"].isin(rows.index)]
        yield selected.assign(run=selected["run"].map(rows))


def _compute_mean_train_returns(results: Sequence[Result], runs: pd.DataFrame) -> pd.Series:
    """By the point's index."""
    rows = pd.concat(x[["run", "train_return"]] for x in _select_metrics(results, runs))
    return rows["train_return"].groupby(rows["run"].map(runs["index"]).to_numpy()).mean()
