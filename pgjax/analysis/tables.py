"""Tables of results as text: for the terminal, and for a report's HTML and LaTeX."""

import math
import sys

import numpy as np
import pandas as pd
import rich.box
import rich.console
import rich.table
import rich.text

from pgjax.analysis.comparison import SweepComparison, get_ranked_returns, rank_points
from pgjax.analysis.labels import is_task_setting
from pgjax.analysis.pooling import get_start_settings, pool_runs
from pgjax.analysis.statistics import compute_iqm, iqm_interval
from pgjax.config.settings import format_value
from pgjax.storage.result import Result

_MAX_UNRANKED_POINTS, _MAX_SUMMARY_POINTS, _MAX_EVALUATION_RUNS = 8, 32, 64


def print_summary_table(result: Result) -> None:
    """The output of `pgjax train`: final returns over seeds. Many points are printed by rank."""
    point_count, grid, summary = len(result.points), result.manifest.grid, result.summary
    points = list(range(point_count))
    if point_count > _MAX_UNRANKED_POINTS:
        ranks = rank_points([result], pool_runs([result]))["rank"]
        points = list(ranks.sort_values(kind="stable").index[:_MAX_SUMMARY_POINTS])

    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    statistics = ("seeds", "failed", "steps", "IQM return", "mean", "min", "max")
    info_columns = [f"eval_{name}" for name in result.info_names]
    for name in (*result.swept.values(), *statistics, *info_columns):
        table.add_column(rich.text.Text(name), justify="right")
    for point in points:
        runs = summary.loc[grid.get_runs(point)]
        counts = (len(runs), (runs["status"] == "failed").sum(), runs["steps"].mean())
        returns = get_ranked_returns(runs).agg([compute_iqm, "mean", "min", "max"])
        cells = list(_format_swept_values(result, point).values())
        cells += [f"{count:,.0f}" for count in counts] + [f"{value:.5g}" for value in returns]
        cells += [f"{runs[name].mean():.5g}" for name in info_columns]
        table.add_row(*map(rich.text.Text, cells))
    rich.console.Console(width=None if sys.stdout.isatty() else 1000).print(table)

    if len(points) < point_count:
        print(f"These are the best {len(points)} of {point_count:,} points, ranked on these seeds.")
    for cause, runs in summary[summary["status"] == "failed"].groupby("cause"):
        run, update = runs.iloc[0][["run", "failed_update"]]
        print(f"{len(runs):,} failed on a {cause}; the first is run {run}, at update {update}.")


def print_evaluation_table(result: Result, scores: pd.DataFrame) -> None:
    """The output of `pgjax eval`: the rows of `score` if they are few, then each point's IQM."""
    if len(scores) <= _MAX_EVALUATION_RUNS:
        print(scores.drop(columns="point").to_string(index=False, na_rep="-"), end="\n\n")
    rows = []
    is_finite = np.isfinite(scores["eval_return"])
    statuses = scores["status"].where(is_finite, "failed")  # as after training
    for point, runs in scores.assign(status=statuses).groupby("point"):
        estimate = iqm_interval(get_ranked_returns(runs))
        rows.append(
            {
                **_format_swept_values(result, point),
                "runs": len(runs),
                "failed": (runs["status"] == "failed").sum(),
                "unfinished": (runs["status"] == "unfinished").sum(),
                "IQM": estimate.value,
                "low": estimate.low,
                "high": estimate.high,
            }
        )
    print(pd.DataFrame(rows).to_string(index=False, na_rep="-", float_format="{:.5g}".format))
    print("The IQM over runs, with its 95% interval. A failed run counts as -inf.")
    if (scores["status"] != "ok").any():
        print("Failed and unfinished runs are evaluated at their last valid checkpoint.")
    if non_finite_count := (~is_finite).sum():
        print(f"Runs whose return is not finite: {non_finite_count:,}.")


def format_table(comparison: SweepComparison, table: pd.DataFrame) -> pd.DataFrame:
    """Rows of `compare` as text, without the columns that have no information."""
    labels = comparison.labels
    swept_names = [name for name in comparison.swept if not is_task_setting(name)]
    columns = {"task": table["task"].map(labels.format_task)} if len(comparison.tasks) > 1 else {}
    columns["rank"] = table["rank"].astype(str).where(table["iqm"].notna(), "-")
    for name, values in comparison.swept.loc[table.index, swept_names].items():
        columns[labels.replace_text(name)] = values.map(labels.format_value)
    columns |= {"seeds": table["seeds"], "failed": table["failed"]}
    if comparison.points["unfinished"].any():
        columns["unfinished"] = table["unfinished"]
    columns["IQM return [95% interval]"] = [
        format_interval(*estimate) for estimate in table[["iqm", "low", "high"]].to_numpy()
    ]
    if table["p_best"].notna().any():
        columns["P(best beats it)"] = [
            format_interval(value, low, high, decimal_count=2)
            for value, low, high in table[["p_best", "p_low", "p_high"]].to_numpy()
        ]
    return pd.DataFrame(columns).astype(str)


def format_interval(value: float, low: float, high: float, decimal_count: int | None = None) -> str:
    """`value [low, high]`; by default, the largest number has four significant figures."""
    if math.isnan(value):
        return "-"
    numbers = [x for x in (value, low, high) if not math.isnan(x)]
    exponent = math.floor(math.log10(max(map(abs, filter(math.isfinite, numbers)), default=0) or 1))
    if decimal_count is None:
        decimal_count = max(0, 3 - exponent)
    format_spec = f".{decimal_count}f" if -5 < exponent < 9 else ".3g"
    texts = (format(x, format_spec).replace("inf", "\N{INFINITY}") for x in numbers)
    estimate, *bounds = (text.replace("-", "\N{MINUS SIGN}") for text in texts)
    return f"{estimate} [{', '.join(bounds)}]" if bounds else estimate


def build_settings_tables(comparison: SweepComparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The settings and versions that differ without being swept, and those that all points share.

    The first table has a column for each group of points that agree on its rows.
    """
    provenances = [_get_provenance(result) for result in comparison.results]
    rows = [
        {name: format_value(value) for name, value in settings.items()} | provenances[result]
        for settings, result in zip(comparison.settings, comparison.points["result"], strict=True)
    ]
    table = pd.DataFrame(rows).fillna("-")
    is_varied = table.nunique() > 1
    shared = table.loc[:0, ~is_varied].T.reset_index().set_axis(["setting", "value"], axis=1)

    swept = comparison.swept.map(format_value).assign(env=comparison.points["env"])
    unswept = table.loc[:, is_varied].drop(columns=swept.columns, errors="ignore")
    groups = [] if unswept.empty else unswept.groupby(list(unswept), sort=False)
    columns: dict[str, pd.Series] = {}
    for _, group in groups:
        # A group is named by the swept settings that are constant in it, and vary elsewhere.
        group_swept = swept.loc[group.index]
        constants = group_swept.loc[:, (group_swept.nunique() == 1) & (swept.nunique() > 1)].iloc[0]
        terms = (comparison.labels.format_setting(*x) for x in constants.items() if x[1] != "-")
        title = ", ".join(terms)
        if not title or title in columns:
            title = f"group {len(columns) + 1}"
        columns[title] = group.iloc[0]
    return pd.DataFrame(columns).reset_index(names="setting", allow_duplicates=True), shared


def _format_swept_values(result: Result, point: int) -> dict[str, str]:
    settings = result.points[point]
    return {column: format_value(settings.get(name)) for name, column in result.swept.items()}


def _get_provenance(result: Result) -> dict[str, str]:
    manifest = result.manifest
    provenance = {"seeds": format_value(manifest.options.get("seeds"))}
    provenance |= {name: format_value(x) for name, x in get_start_settings(result).items()}
    if not manifest.invocations:  # a result without a run directory records none
        return provenance | {"git commit": "-", "devices": ""}
    invocation = manifest.invocations[-1]
    return provenance | {
        "git commit": format_value(invocation["git_commit"]),
        "devices": ", ".join(sorted(set(invocation["devices"]))),
        **{f"{name} version": version for name, version in invocation["versions"].items()},
    }
