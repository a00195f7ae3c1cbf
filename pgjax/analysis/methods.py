"""Comparing methods across tasks, by the scores and statistics of Agarwal et al. (2021)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pgjax.analysis.comparison import ResultSource, SweepComparison
from pgjax.analysis.labels import Labels
from pgjax.analysis.statistics import compute_stratified_iqm
from pgjax.analysis.tables import format_interval
from pgjax.errors import InputError

type ScoreRanges = Mapping[str, tuple[float, float]]
AGGREGATE_TASK = "Normalised IQM"


class MethodScores:
    """Each method's normalised scores. A method is the points of several tasks with one label.

    Attributes:
        comparison: the points.
        ranges: for each task, the returns whose scores are 0 and 1.
        given_ranges: those of them that the user gave.
        scores: for each method that has an ended run on every task, an array for each task.
    """

    def __init__(self, comparison: SweepComparison, score_ranges: ScoreRanges | None) -> None:
        self.comparison, points = comparison, comparison.points
        if points.duplicated(["task", "label"]).any():
            label = points["label"][points.duplicated(["task", "label"])].iloc[0]
            raise InputError(f"two points of one task have the label {label!r}")
        titles = pd.Series(map(comparison.labels.format_task, comparison.tasks))
        if titles.duplicated().any():
            raise InputError(f"two tasks have the label {titles[titles.duplicated()].iloc[0]!r}")
        if not isinstance(score_ranges, Mapping | None):
            raise InputError(f"score_ranges must map tasks to (low, high), not be {score_ranges!r}")
        given = {comparison.resolve_task(name): x for name, x in (score_ranges or {}).items()}
        for task, bounds in given.items():
            if np.shape(bounds) != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
                raise InputError(f"the score range of {task} needs low < high, not {bounds!r}")
        self.ranges = {task: given.get(task) or self._find_range(task) for task in comparison.tasks}
        self.given_ranges = given
        self.scores = {
            str(label): [self._normalise_returns(index) for index in members.index]
            for label, members in points.groupby("label", sort=False)
            if (members["unfinished"] < members["seeds"]).sum() == len(comparison.tasks)
        }

    def format_caption(self) -> str:
        """The sentences that define the scores."""
        ranges = "; ".join(
            f"{self.comparison.labels.format_task(task)} {low:.4g} to {high:.4g}"
            for task, (low, high) in self.ranges.items()
        )
        caption = f"Scores from 0 to 1 are these returns: {ranges}."
        if len(self.given_ranges) < len(self.ranges):
            caption += (
                " By default a range is from the lowest first or final return to the highest "
                "final one."
            )
        if omitted_count := self.comparison.points["label"].nunique() - len(self.scores):
            caption += f" Methods that lack a task have no aggregate: {omitted_count:,}."
        return f"{caption} {self.comparison.format_run_counts()}"

    def _find_range(self, task: str) -> tuple[float, float]:
        """The first training returns stand for those of an untrained policy."""
        indices = self.comparison.get_ranked_points(task).index
        final_returns = np.concatenate([self.comparison.returns[index] for index in indices])
        final_returns = final_returns[np.isfinite(final_returns)]
        if not final_returns.size:
            return 0, 1
        tables = map(self.comparison.get_metrics, indices)
        first_returns = [table.groupby("run")["train_return"].first().min() for table in tables]
        low, high = np.nanmin([final_returns.min(), *first_returns]), final_returns.max()
        return float(low if low < high else high - 1), float(high)

    def _normalise_returns(self, index: int) -> np.ndarray:
        low, high = self.ranges[self.comparison.points["task"][index]]
        returns = self.comparison.returns[index]
        return (returns[~np.isnan(returns)] - low) / (high - low)


def compare_methods(
    *results: ResultSource, labels: Labels | None = None, score_ranges: ScoreRanges | None = None
) -> pd.DataFrame:
    """Tabulate each method's final return on each task, and its normalised score across them.

    A method is the points that have one label. A run's score is (return - low) / (high - low).

    Args:
        *results: results, or paths of run directories.
        labels: the texts to show, as in `plot_curves`.
        score_ranges: `(low, high)` by task. By default, low is the lowest first training return
            or final return of the task's runs, and high is their highest final return.

    Returns:
        The rows are methods. The columns are pairs: a task or `Normalised IQM`, then `iqm`, `low`
            or `high`. The last has a stratified bootstrap interval, and weights tasks equally.
    """
    comparison = SweepComparison.from_results(results, labels)
    return build_methods_table(MethodScores(comparison, score_ranges))


def build_methods_table(methods: MethodScores) -> pd.DataFrame:
    """The result of `compare_methods`."""
    comparison, columns = methods.comparison, ["iqm", "low", "high"]
    points = comparison.points.set_index("label")
    tables = [points.loc[points["task"] == task, columns] for task in comparison.tasks]
    estimates = {label: compute_stratified_iqm(scores) for label, scores in methods.scores.items()}
    tables.append(pd.DataFrame(list(estimates.values()), list(estimates), columns, float))
    titles = [*map(comparison.labels.format_task, comparison.tasks), AGGREGATE_TASK]
    table = pd.concat(tables, axis=1, keys=titles)
    return table.reindex(points.index.unique()).rename_axis("method")


def format_methods_table(table: pd.DataFrame) -> pd.DataFrame:
    """The result of `compare_methods` as text, with one column for each task."""
    columns = {"method": list(table.index)}
    for title in table.columns.unique(0):
        decimal_count = 2 if title == AGGREGATE_TASK else None
        columns[title] = [
            format_interval(value, low, high, decimal_count)
            for value, low, high in table[title].to_numpy()
        ]
    return pd.DataFrame(columns)
