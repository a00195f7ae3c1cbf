"""A self-contained HTML report, with its figures and table as separate files for a paper."""

import base64
import importlib.resources
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from pgjax.analysis.comparison import MAX_LINES, ResultSource, SweepComparison, compare
from pgjax.analysis.labels import Labels
from pgjax.analysis.latex import format_latex
from pgjax.analysis.methods import (
    MethodScores,
    ScoreRanges,
    build_methods_table,
    format_methods_table,
)
from pgjax.analysis.output_files import REPORT_DIRECTORY, REPORT_PAGE, write_report_files
from pgjax.analysis.plot_curves import has_wall_time, plot_curves, plot_diagnostics
from pgjax.analysis.plot_improvement import plot_improvement
from pgjax.analysis.plot_methods import plot_aggregate, plot_profiles
from pgjax.analysis.plot_style import CaptionedFigure
from pgjax.analysis.plot_sweeps import (
    get_varied_settings,
    plot_heatmap,
    plot_sensitivity,
    select_heatmap_axes,
)
from pgjax.analysis.tables import build_settings_tables, format_interval, format_table
from pgjax.errors import InputError
from pgjax.storage.csv_tables import format_csv
from pgjax.storage.run_directory import parse_directory

_MAX_TOP_RANK, _MAX_ROWS, _MAX_COLUMNS, _MAX_TASKS = 12, 1000, 12, 6
_PIXELS_PER_INCH = 132  # of a figure in the page
_METHODS_CAPTION = (
    "Final evaluation return: the interquartile mean (IQM) over seeds, with its 95% bootstrap "
    "interval. The last column is the IQM of the normalised scores on all tasks, with a stratified "
    "bootstrap interval. "
)


class _TaskSummary(NamedTuple):
    task: str
    point_count: int  # with a final return
    best_label: str = ""
    best_return: str = ""
    tied_count: int = 0  # points with the best IQM
    unfinished_count: int = 0  # of runs
    not_significant_count: int = 0  # other points that are not significantly worse than the best


class _EmbeddedFigure(NamedTuple):
    section: str
    name: str
    caption: str
    pixel_width: int
    png_base64: str


def report(
    *results: ResultSource,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    labels: Labels | None = None,
    score_ranges: ScoreRanges | None = None,
) -> Path:
    """Write `report.html`, and its figures and tables in `report/`.

    Args:
        *results: results, or paths of run directories, to compare.
        out: the output directory. By default, the first run directory.
        force: also replace files that an earlier report did not write, or that were edited since.
        labels: the texts to show, as in `plot_curves`.
        score_ranges: as in `compare_methods`.

    Returns:
        The path of `report.html`.
    """
    comparison = SweepComparison.from_results(results, labels)
    output_directory = comparison.results[0].path if out is None else parse_directory(out)
    if output_directory is None:
        raise InputError("this result has no run directory to write in: pass out=")

    table = compare(comparison)
    top_table = format_table(comparison, table[table["rank"] <= _MAX_TOP_RANK].head(_MAX_ROWS))
    table_caption = _format_table_caption(comparison, len(top_table))
    label_count = list(top_table).index("seeds")
    contents = {
        "table.csv": format_csv(table).encode(),
        "table.tex": format_latex(top_table, table_caption, label_count).encode(),
    }
    methods, methods_table, methods_caption = _find_methods(comparison, score_ranges), None, ""
    if methods:
        estimates = build_methods_table(methods)
        methods_table, methods_caption = (
            format_methods_table(estimates),
            _METHODS_CAPTION + methods.format_caption(),
        )
        columns = [f"{task} {statistic}" for task, statistic in estimates.columns]
        contents["methods.csv"] = format_csv(
            estimates.set_axis(columns, axis=1).reset_index()
        ).encode()
        contents["methods.tex"] = format_latex(methods_table, methods_caption, 1).encode()
    figures = []
    for section, name, figure in _generate_figures(comparison, methods):
        contents[f"{name}.png"] = png = figure.to_bytes("png")
        figure.set_layout_engine("none")  # the PDF reuses the layout of the PNG
        contents[f"{name}.pdf"] = figure.to_bytes("pdf", metadata={"CreationDate": None})
        pixel_width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
        png_base64 = base64.b64encode(png).decode()
        figures.append(_EmbeddedFigure(section, name, figure.caption, pixel_width, png_base64))

    differing_settings, shared_settings = build_settings_tables(comparison)
    page = _load_template().render(
        comparison=comparison,
        summaries=[_summarise_task(comparison, task) for task in comparison.tasks[:_MAX_TASKS]],
        methods_table=methods_table,
        methods_caption=methods_caption,
        top_table=top_table,
        table_caption=table_caption,
        long_table=format_table(comparison, table.head(_MAX_ROWS)),
        failed_runs=_collect_failed_runs(comparison),
        figures=figures,
        figure_directory=REPORT_DIRECTORY,
        differing_settings=differing_settings,
        shared_settings=shared_settings,
        max_rows=_MAX_ROWS,
        max_columns=_MAX_COLUMNS,
        max_tasks=_MAX_TASKS,
    )
    contents[REPORT_PAGE] = page.encode(errors="replace")
    write_report_files(output_directory, contents, force)
    return output_directory / REPORT_PAGE


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["thousands"] = "{:,}".format
    file = importlib.resources.files("pgjax.analysis") / "report.html.j2"
    return environment.from_string(file.read_text(encoding="utf-8"))


def _find_methods(comparison: SweepComparison, ranges: ScoreRanges | None) -> MethodScores | None:
    """The scores, if a few methods are compared on several tasks."""
    if ranges or (len(comparison.tasks) > 1 and comparison.points["label"].nunique() <= MAX_LINES):
        methods = MethodScores(comparison, ranges)
        return methods if methods.scores else None
    return None


def _generate_figures(
    comparison: SweepComparison, methods: MethodScores | None
) -> Iterator[tuple[str, str, CaptionedFigure]]:
    """Each figure, after its section's title and its file's stem."""
    points = comparison.points
    tasks, envs = map(_assign_file_suffixes, (comparison.tasks, list(points["env"].unique())))
    finished = points[points["iqm"].notna()]
    if methods:
        for name, plot in {"aggregate": plot_aggregate, "profiles": plot_profiles}.items():
            yield "Across tasks", name, plot(comparison, score_ranges=methods.given_ranges)
    for metric in ("train_return", "eval_return"):
        if any(result.metrics[metric].notna().any() for result in comparison.results):
            yield "Learning curves", metric, plot_curves(comparison, metric=metric)
    if has_wall_time(comparison):
        yield "Learning curves", "wall_time", plot_curves(comparison, x="wall_time")
    info_names = dict.fromkeys(name for result in comparison.results for name in result.info_names)
    for metric, suffix in _assign_file_suffixes([f"eval_{name}" for name in info_names]).items():
        if any(metric in result.metrics for result in comparison.results):
            yield "Logged info", f"info{suffix}", plot_curves(comparison, metric=metric)
    for task, suffix in tasks.items():
        if (finished["task"] == task).sum() > 1:
            figure = plot_improvement(comparison, task=task)
            yield "Probability of improvement", f"improvement{suffix}", figure
    for env, suffix in envs.items():
        if (finished["env"] == env).any() and not get_varied_settings(comparison, env).empty:
            yield "Sensitivity", f"sensitivity{suffix}", plot_sensitivity(comparison, env=env)
            if select_heatmap_axes(comparison, env):
                yield "Sensitivity", f"heatmap{suffix}", plot_heatmap(comparison, env=env)
    for task, suffix in tasks.items():
        indices = comparison.select_plot_points(task).index
        if any(len(comparison.get_metrics(index)) for index in indices):
            figure = plot_diagnostics(comparison, task=task)
            yield (
                f"Diagnostics: {comparison.labels.format_task(task)}",
                f"diagnostics{suffix}",
                figure,
            )


def _assign_file_suffixes(names: list[str]) -> dict[str, str]:
    """Suffixes for the first `_MAX_TASKS` names. They are numbers, so no user text is in a path."""
    if len(names) == 1:
        return {names[0]: ""}
    return {name: f"-{number}" for number, name in enumerate(names[:_MAX_TASKS], 1)}


def _summarise_task(comparison: SweepComparison, task: str) -> _TaskSummary:
    points, title = comparison.get_ranked_points(task), comparison.labels.format_task(task)
    ranked = points.dropna(subset="iqm")
    if ranked.empty:
        return _TaskSummary(title, point_count=0)
    best_point, (best_index, *other_indices) = ranked.iloc[0], ranked.index
    return _TaskSummary(
        title,
        point_count=len(ranked),
        best_label=best_point["label"],
        best_return=format_interval(*best_point[["iqm", "low", "high"]]),
        tied_count=(ranked["iqm"] == best_point["iqm"]).sum(),
        unfinished_count=points["unfinished"].sum(),
        not_significant_count=sum(
            comparison.compute_improvement_probability(best_index, index).low <= 0.5
            for index in other_indices
        ),
    )


def _format_table_caption(comparison: SweepComparison, row_count: int) -> str:
    """The caption of the table in both the page and `table.tex`."""
    tasks, point_count = comparison.tasks, len(comparison.points)
    caption = "Final evaluation return"
    if len(tasks) == 1:
        caption += f" on {comparison.labels.format_task(tasks[0])}"
    caption += (
        ": the interquartile mean (IQM) over seeds, with its 95% bootstrap "
        f"interval. {comparison.format_run_counts()}"
    )
    if point_count > len(tasks):
        caption += (
            " The best point is selected on these same seeds, so its estimates are optimistic; "
            "confirm it on new seeds."
        )
    if comparison.points["failed"].any():
        caption += " A failed run counts as the worst return, \N{MINUS SIGN}\N{INFINITY}."
    if row_count < point_count:
        caption += f" These are the top {row_count} of {point_count:,} points."
    return caption


def _collect_failed_runs(comparison: SweepComparison) -> pd.DataFrame:
    """The failed runs' rows of each result's `summary`."""
    tables = []
    for name, result in zip(comparison.names, comparison.results, strict=True):
        runs = result.summary[result.summary["status"] == "failed"]
        if len(comparison.results) > 1:
            runs = runs.assign(folder=name)
        tables.append(runs.drop(columns=["eval_return", "status"]).astype(object))
    return pd.concat(tables).fillna("-")
