"""Figures over training: learning curves and diagnostics."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from pgjax.analysis.comparison import ResultSource, SweepComparison
from pgjax.analysis.labels import Labels
from pgjax.analysis.plot_style import (
    COLOURS,
    MAX_PANELS,
    CaptionedFigure,
    LineStyle,
    Panels,
    UserAxes,
    assign_line_styles,
    escape_mathtext,
    use_plot_style,
)
from pgjax.analysis.statistics import iqm_interval
from pgjax.errors import InputError, match_name

_X_LABELS = {"steps": "Environment steps", "wall_time": "Training time (s)"}
_RETURN_LABELS = {"train_return": "Training return", "eval_return": "Evaluation return"}
_DIAGNOSTIC_LABELS = {
    "kl": "KL per update",
    "cg_residual": "CG residual",
    "rejected": "Rejected steps",
    "entropy": "Entropy",
    "explained_variance": "Explained variance",
    "step_fraction": "Line-search fraction",
    "clip_fraction": "Clipped fraction",
    "gradient_norm": "Gradient norm",
}
_LOG_SCALE_METRICS = ("kl", "cg_residual", "gradient_norm")
_MIN_LOG_SCALE_VALUE = 1e-9  # a collapsed policy's values would extend the axis without bound
_MAX_CURVE_LENGTH = 200
_MAX_KL_MARKERS = 500  # for each point


@use_plot_style()
def plot_curves(
    *results: ResultSource,
    metric: str = "train_return",
    task: str | None = None,
    x: str = "steps",
    ax: UserAxes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot a metric over training, as the IQM over seeds with its 95% interval.

    Args:
        *results: results, or paths of run directories.
        metric: a column of `Result.metrics`.
        task: the only task to plot. By default, each of the first 12 has a panel.
        x: `steps` or `wall_time`.
        ax: your own axes to draw on, one for each panel.
        labels: from a default text (a line's label, a task, or a setting's name or value) to the
            text to show; or a list with a text for each line.

    Returns:
        A matplotlib figure with a `caption`. A panel has a line for each of up to 8 points.
    """
    comparison, x = SweepComparison.from_results(results, labels), match_name(x, _X_LABELS, "x")
    if x == "wall_time" and not has_wall_time(comparison):
        raise InputError("no run has a wall_time; a run directory of format 1 records none")
    logged_metrics = {
        name for result in comparison.results for name in result.metrics.select_dtypes(np.float32)
    }
    metric = match_name(metric, logged_metrics | set(_RETURN_LABELS), "metric")
    tasks = comparison.tasks[:MAX_PANELS] if task is None else [comparison.resolve_task(task)]
    labels_by_task = {name: comparison.select_plot_points(name) for name in tasks}
    all_labels = pd.concat(list(labels_by_task.values()))
    has_shared_legend = all_labels.nunique() <= len(COLOURS)

    panels = Panels(len(tasks), ax, max_columns=3 if has_shared_legend else 1)
    all_lines: dict[str, Line2D] = {}
    for ax, (title, texts) in zip(panels.axes, labels_by_task.items(), strict=True):
        styles = assign_line_styles(comparison, (all_labels if has_shared_legend else texts).index)
        lines = _draw_curves(ax, comparison, texts, styles, metric, x)
        ax.set_title(escape_mathtext(comparison.labels.format_task(title), 32))
        ax.set_ylabel(escape_mathtext(_RETURN_LABELS.get(metric, metric)))
        if not has_shared_legend:
            names = list(map(escape_mathtext, lines))
            ax.legend(lines.values(), names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
        all_lines |= lines
    if has_shared_legend:
        panels.add_legend(all_lines)
    caption = _format_caption(comparison, all_labels.index)
    if x == "wall_time":
        caption += (
            " Time excludes compiling and evaluating. Runs that train together on a device are "
            "each charged the whole time."
        )
        tables = (comparison.get_metrics(i).reindex(columns=["run", x]) for i in all_labels.index)
        if count := sum((t.groupby("run")[x].count() == 0).sum() for t in tables):
            caption += f" Runs left out, as they recorded no time: {count:,}."
    if task is None and len(tasks) < len(comparison.tasks):
        caption += f" These are the first {len(tasks)} of {len(comparison.tasks)} tasks."
    return panels.set_caption(caption)


def has_wall_time(comparison: SweepComparison) -> bool:
    return any(result.metrics.filter(["wall_time"]).count().any() for result in comparison.results)


@use_plot_style()
def plot_diagnostics(
    *results: ResultSource,
    task: str | None = None,
    ax: UserAxes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot actual against predicted KL, and the update's and the critic's metrics over steps.

    Args:
        *results: results, or paths of run directories.
        task: the task to plot. It is required if there are several.
        ax: your own axes to draw on, one for each panel.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`, and a panel for each diagnostic that was logged.
    """
    comparison = SweepComparison.from_results(results, labels)
    texts = comparison.select_plot_points(comparison.resolve_task(task))
    tables = [comparison.get_metrics(index) for index in texts.index]
    logged_metrics = {name for table in tables for name in table.dropna(axis=1, how="all")}
    metrics = [name for name in _DIAGNOSTIC_LABELS if name in logged_metrics] or ["kl"]
    has_kl_panel = "predicted_kl" in logged_metrics
    if has_kl_panel and metrics[5:] == ["gradient_norm"]:
        metrics.pop()  # it would be the only panel in a third row

    panels = Panels(len(metrics) + int(has_kl_panel), ax, height=1.9)
    axes, styles = list(panels.axes), assign_line_styles(comparison, texts.index)
    caption = _format_caption(comparison, texts.index)
    if has_kl_panel:
        colours = [styles[label].colour for label in comparison.points["label"][texts.index]]
        _draw_kl_scatter(axes.pop(0), tables, colours)
        caption += " Dots are single runs' log rows; on the diagonal the KL model is exact."
    if "rejected" in logged_metrics:
        caption += " Rejected steps are the mean fraction of updates that took no step."
    for ax, metric in zip(axes, metrics, strict=True):
        lines = _draw_curves(ax, comparison, texts, styles, metric, "steps")
        _configure_diagnostic_axis(ax, metric)
    panels.add_legend(lines)
    return panels.set_caption(caption)


def _draw_curves(
    ax: Axes,
    comparison: SweepComparison,
    texts: pd.Series,
    styles: dict[str, LineStyle],
    metric: str,
    x: str,
) -> dict[str, Line2D]:
    """The lines of the points in `texts`, by their texts."""
    lines = {}
    for index, text in texts.items():
        curves = _interpolate_runs(comparison, index, metric, x)
        lines[text] = _draw_curve(ax, *curves, metric, styles[comparison.points["label"][index]])
        lines[text].set_label(escape_mathtext(text))
    ax.set_xlabel(_X_LABELS[x])
    ax.update_datalim([(0, 0)], updatey=False)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=x == "steps"))
    if x == "steps":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _draw_curve(
    ax: Axes, steps: np.ndarray, run_values: np.ndarray, metric: str, style: LineStyle
) -> Line2D:
    colour, line_style = style
    if metric == "rejected":  # rare events, which an IQM would trim
        values = pd.DataFrame(run_values).mean().to_numpy()
    else:
        values, low, high = np.reshape(list(map(iqm_interval, run_values.T)), (-1, 3)).T
        low = np.maximum(low, run_values[np.isfinite(run_values)].min(initial=np.inf))  # not -inf
        ax.fill_between(steps, low, high, color=colour, alpha=0.16, linewidth=0)
    marker = "o" if len(steps) < 8 else ""
    return ax.plot(steps, values, color=colour, linestyle=line_style, marker=marker)[0]


def _interpolate_runs(
    comparison: SweepComparison, index: int, metric: str, x: str
) -> tuple[np.ndarray, np.ndarray]:
    """Common values of the column `x` `[T]`, and each run's `metric` at them `[runs, T]`.

    After an unfinished run's end its value is NaN. A failed run's return is -inf, as it is ranked.
    """
    rows = comparison.get_metrics(index).reindex(columns=["run", x, metric])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if rows.empty:
        return np.zeros(0), np.zeros((0, 0))
    runs, offsets = np.unique(rows["run"], return_index=True)
    run_steps, run_values = (np.split(rows[name].to_numpy(), offsets[1:]) for name in (x, metric))
    last_steps = np.array([steps[-1] for steps in run_steps])
    statuses = comparison.get_runs(index)["status"]
    is_finished = statuses[runs].to_numpy() == "ok"
    end = last_steps[is_finished].min() if is_finished.any() else last_steps.max()
    if x == "wall_time" and is_finished.any():  # a run that has finished keeps its last value
        end = np.median(last_steps[is_finished])
    start = min(max(steps[0] for steps in run_steps), end)
    longest_steps = max(run_steps, key=len)
    stride = len(longest_steps) // _MAX_CURVE_LENGTH + 1
    common_steps = np.unique([*longest_steps[::stride].clip(start, end), end])
    interpolate = functools.partial(np.interp, common_steps, left=np.nan)
    values = np.full((len(statuses), len(common_steps)), np.nan)
    curves = np.array(list(map(interpolate, run_steps, run_values, strict=True)))
    curves[(common_steps > last_steps[:, None]) & ~is_finished[:, None]] = np.nan
    values[statuses.index.get_indexer(runs)] = curves
    if metric in _RETURN_LABELS:
        values[np.isnan(values) & (statuses == "failed").to_numpy()[:, None]] = -np.inf
    return common_steps, values


def _configure_diagnostic_axis(ax: Axes, metric: str) -> None:
    """Set the label, scale and limits of the y axis, after its curves are drawn."""
    ax.set_ylabel(_DIAGNOSTIC_LABELS[metric])
    values = np.concatenate([line.get_ydata() for line in ax.lines])
    positive = values[values > _MIN_LOG_SCALE_VALUE]
    if metric in _LOG_SCALE_METRICS and positive.size and positive.max() > 10 * positive.min():
        ax.set_yscale("log", nonpositive="clip")
        ax.set_ylim(positive.min() / 3, positive.max() * 3)
        ax.minorticks_off()
    elif metric == "explained_variance" and ax.get_ylim()[0] < -1 and positive.size:
        ax.set_ylim(-1, 1.05)  # it has no lower bound, and one outlier would compress the rest
    elif metric == "rejected":
        top = max(ax.get_ylim()[1], 0.05)
        ax.set_ylim(-0.04 * top, top)
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_kl_scatter(ax: Axes, tables: list[pd.DataFrame], colours: list[str]) -> None:
    for colour, table in zip(colours, tables, strict=True):
        pairs = table.reindex(columns=["predicted_kl", "kl"])
        pairs = pairs[np.isfinite(pairs).all(axis=1) & (pairs["predicted_kl"] > 0)]
        pairs = pairs.sample(min(len(pairs), _MAX_KL_MARKERS), random_state=0)
        predicted, actual = pairs.clip(_MIN_LOG_SCALE_VALUE).to_numpy().T
        ax.plot(predicted, actual, "o", color=colour, markersize=2, markeredgewidth=0, alpha=0.5)
    values = np.concatenate([line.get_xydata() for line in ax.lines])
    limits = (values.min() / 3, values.max() * 3) if values.size else (1e-4, 1)
    ax.plot(limits, limits, "--", color="black", linewidth=0.6)
    ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    ax.set(xlabel="Predicted KL", ylabel="Actual KL")
    ax.minorticks_off()


def _format_caption(comparison: SweepComparison, indices: pd.Index) -> str:
    plotted = comparison.points.loc[indices]
    point_count = comparison.points["task"].isin(plotted["task"]).sum()
    caption = (
        "Lines are the interquartile mean over seeds, and bands its pointwise 95% bootstrap "
        f"interval. {comparison.format_run_counts(indices)}"
    )
    if plotted[["failed", "unfinished"]].any(axis=None):
        caption += " Such runs are included up to their last logged step."
    if plotted["failed"].any():
        caption += " After that, a failed run counts as the worst return."
    if len(plotted) < point_count:
        caption += (
            f" Shown are {len(plotted)} of {point_count:,} points; # is the rank on these same "
            "seeds."
        )
    return caption
