"""Figures of final returns against the swept settings."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.lines import Line2D

from pgjax.analysis.comparison import MAX_LINES, ResultSource, SweepComparison
from pgjax.analysis.labels import Labeller, Labels, is_task_setting
from pgjax.analysis.plot_style import (
    COLOURS,
    MAX_PANELS,
    CaptionedFigure,
    Panels,
    UserAxes,
    escape_mathtext,
    use_plot_style,
)
from pgjax.config.settings import format_value
from pgjax.errors import InputError, match_name

_MAX_TICKS = 24
_RETURN_LABEL = "Final return (IQM)"


@use_plot_style()
def plot_sensitivity(
    *results: ResultSource,
    env: str | None = None,
    ax: UserAxes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot each point's final return against each swept setting, without averaging over points.

    Args:
        *results: results, or paths of run directories.
        env: the environment to plot. It is required if there are several.
        ax: your own axes to draw on, one for each panel.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`, and a panel for each of up to 12 swept settings.
    """
    comparison = SweepComparison.from_results(results, labels)
    env = _resolve_env(comparison, env)
    swept = get_varied_settings(comparison, env)
    if swept.empty:
        raise InputError(f"no setting is swept on {env}")
    names = [name for name in swept if name != "folder"][:MAX_PANELS] or ["folder"]
    panels = Panels(len(names), ax, height=2.7, max_columns=2)
    figure = panels.figure
    if panels.is_new:
        figure.suptitle(escape_mathtext(comparison.labels.format_task(env)), fontsize=9)
    highlights_best = [
        _draw_sensitivity_panel(ax, comparison, swept[swept[name].notna()], name)
        for ax, name in zip(panels.axes, names, strict=True)
    ]
    figure.caption = "Each dot is one point's IQM of final returns; bars are 95% intervals. "
    if any(highlights_best):
        figure.caption += (
            "Among grey dots, blue is each value's best, selected on these same seeds. "
        )
    figure.caption += comparison.format_run_counts(swept.index)
    return figure


@use_plot_style()
def plot_heatmap(
    *results: ResultSource,
    x: str | None = None,
    y: str | None = None,
    env: str | None = None,
    ax: Axes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot the final return over two swept settings: cells for a grid, dots for a random search.

    Args:
        *results: results, or paths of run directories.
        x: the setting on the x axis. By default, a setting of the task, or else the one that has
            the most values.
        y: the setting on the y axis. By default, the next one in that order.
        env: the environment to plot. It is required if there are several.
        ax: your own axes to draw on.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`. Each cell shows the best of its points.
    """
    comparison = SweepComparison.from_results(results, labels)
    env = _resolve_env(comparison, env)
    swept = get_varied_settings(comparison, env)
    x, y = _resolve_heatmap_axes(comparison, env, x, y)
    values = swept[[x, y]].dropna()
    level_counts = values.nunique()
    is_grid = (level_counts <= _MAX_TICKS).all() and level_counts.prod() <= 2 * len(values)

    panels, labeller = Panels(1, ax, height=3.8), comparison.labels
    figure, (ax,) = panels.figure, panels.axes
    points = comparison.points.loc[values.index].assign(
        x=_map_to_axis(ax, "x", values[x], labeller, is_categorical=is_grid),
        y=_map_to_axis(ax, "y", values[y], labeller, is_categorical=is_grid),
    )
    cells = points.sort_values("rank").drop_duplicates(["x", "y"])
    artist: Collection
    if is_grid and len(cells):
        matrix = cells.pivot(index="y", columns="x", values="iqm")
        artist = ax.pcolormesh(matrix.columns, matrix.index, matrix)
        ax.grid(False)
    else:
        marker_area = 36 * _compute_marker_scale(len(cells)) ** 2
        artist = ax.scatter(cells["x"], cells["y"], s=marker_area, c=cells["iqm"], linewidths=0)
    figure.colorbar(artist, ax=ax, label=_RETURN_LABEL)
    ax.set_title(escape_mathtext(labeller.format_task(env)))

    figure.caption = "Colour is the IQM of final returns"
    if len(cells) < len(points):
        figure.caption += ", at the best of the other settings, selected on these same seeds"
    has_one_task = points["task"].nunique() == 1
    best_point = cells[cells["iqm"].notna() & (cells["rank"] == 1) & has_one_task]
    for marked, marker, description in (
        (best_point, "*", "the star is the best point, selected on these same seeds"),
        (points[points["failed"] > 0], "X", "a cross marks failed runs"),
    ):
        ax.plot(marked["x"], marked["y"], marker, ms=7, mfc="white", mec="black", mew=0.5)
        if len(marked):
            figure.caption += f"; {description}"
    figure.caption += f". {comparison.format_run_counts(swept.index)}"
    return figure


def get_varied_settings(comparison: SweepComparison, env: str) -> pd.DataFrame:
    """The swept settings that differ among the points of `env`, which may have several tasks."""
    swept = comparison.swept[comparison.points["env"] == env]
    return swept.loc[:, swept.nunique() > 1]


def select_heatmap_axes(comparison: SweepComparison, env: str) -> list[str]:
    """The two default settings, or none. Task settings come first, as no cell may mix tasks."""
    swept = get_varied_settings(comparison, env).drop(columns="folder", errors="ignore")
    names = sorted(swept, key=lambda name: (not is_task_setting(name), -swept[name].nunique()))[:2]
    return names if len(names) == 2 and not _mixes_tasks(comparison, swept[names]) else []


def _resolve_env(comparison: SweepComparison, name: str | None) -> str:
    envs = list(comparison.points["env"].unique())
    if name is None and len(envs) > 1:
        raise InputError(f"there are several environments; select one, such as env={envs[0]!r}")
    return envs[0] if name is None else match_name(name, envs, "environment")


def _resolve_heatmap_axes(
    comparison: SweepComparison, env: str, x: str | None, y: str | None
) -> tuple[str, str]:
    swept = get_varied_settings(comparison, env)
    if not swept.empty:
        x, y = (name and match_name(name, swept, "swept setting") for name in (x, y))
        defaults = (name for name in select_heatmap_axes(comparison, env) if name not in (x, y))
        x, y = x or next(defaults, None), y or next(defaults, None)
        if x and y and x != y and not _mixes_tasks(comparison, swept[[x, y]]):
            return x, y
    raise InputError("a heat map needs two swept settings, and one task in each cell")


def _mixes_tasks(comparison: SweepComparison, swept: pd.DataFrame) -> bool:
    """Whether two points that agree on the columns of `swept` have different tasks."""
    cells = swept.map(format_value).assign(_task=comparison.points["task"]).drop_duplicates()
    return bool(cells.duplicated(list(swept)).any())


def _draw_sensitivity_panel(
    ax: Axes, comparison: SweepComparison, swept: pd.DataFrame, name: str
) -> bool:
    """Draw the points of `swept` over `name`. Returns whether each value's best is highlighted."""
    labeller, points = comparison.labels, comparison.points.loc[swept.index]
    points = points.assign(x=_map_to_axis(ax, "x", swept[name], labeller))
    # A bar whose lower bound is a failed run's -inf ends at the panel's lowest finite value.
    estimates = points[["iqm", "low", "high"]].replace(-np.inf, np.nan)
    points["low"] = points["low"].replace(-np.inf, estimates.min(axis=None))
    level_count = swept[name].nunique()
    is_connected = _is_numeric(swept[name]) and level_count <= _MAX_TICKS
    ax.set_ylabel(_RETURN_LABEL)

    others = swept.drop(columns=name)
    others = others.loc[:, others.map(format_value).nunique() > 1]
    group_labels = [
        ", ".join(labeller.format_setting(*x) for x in row.items() if x[1] is not None)
        for _, row in others.iterrows()
    ]
    groups = points.groupby(np.array(group_labels), sort=False)
    if len(groups) <= MAX_LINES and len(groups) < len(points):
        lines = {}
        for position, (label, members) in enumerate(groups):
            offset = 0 if is_connected else 0.5 * ((position + 0.5) / len(groups) - 0.5)
            line = _draw_intervals(ax, members, COLOURS[position], is_connected, offset)
            lines[escape_mathtext(label, 56)] = line
        if len(lines) > 1:
            _add_legend_above(ax, lines)
        return False
    if level_count > min(len(points) / 2, _MAX_TICKS) or _mixes_tasks(comparison, swept[[name]]):
        _draw_intervals(ax, points, COLOURS[0], is_connected=False)
        return False
    ax.plot(points["x"], points["iqm"], "o", color="#bbbbbb", markersize=2.5)
    _draw_intervals(ax, points.sort_values("rank").drop_duplicates("x"), COLOURS[0], is_connected)
    return True


def _draw_intervals(
    ax: Axes, points: pd.DataFrame, colour: str, is_connected: bool, offset: float = 0
) -> Line2D:
    points = points.sort_values("x")
    x, scale = points["x"] + offset, _compute_marker_scale(len(points))
    ax.vlines(x, points["low"], points["high"], color=colour, linewidth=0.9, alpha=0.7 * scale**3)
    line_format = "o-" if is_connected else "o"
    return ax.plot(x, points["iqm"], line_format, color=colour, markersize=3.5 * scale, mew=0.5)[0]


def _is_numeric(values: pd.Series) -> bool:
    return all(type(value) in (int, float) for value in values)


def _is_log_spaced(levels: np.ndarray) -> bool:
    """Whether ascending `levels` are spaced more evenly on a log axis than on a linear one."""
    if levels[0] <= 0 or levels[-1] < (20 if len(levels) < 3 else 3) * levels[0]:
        return False
    log_error, linear_error = (
        np.abs(x - np.linspace(x[0], x[-1], len(x))).max() / np.ptp(x)
        for x in (np.log(levels), levels)
    )
    return bool(log_error <= linear_error)


def _map_to_axis(
    ax: Axes,
    axis: Literal["x", "y"],
    values: pd.Series,
    labeller: Labeller,
    is_categorical: bool = False,
) -> np.ndarray:
    """The coordinates of `values` on `axis`, whose label, scale and ticks are set to match."""
    ax.set(**{f"{axis}label": escape_mathtext(labeller.replace_text(str(values.name)))})
    is_numeric, matplotlib_axis = _is_numeric(values), ax.xaxis if axis == "x" else ax.yaxis
    if is_numeric and len(values) and not is_categorical:
        levels = np.unique(values.to_numpy(float))
        if _is_log_spaced(levels):
            ax.set(**{f"{axis}scale": "log"})
            if len(levels) <= MAX_LINES:  # they may lie within one power of ten
                matplotlib_axis.set_ticks(levels, [f"{level:.3g}" for level in levels])
                matplotlib_axis.set_ticks([], minor=True)
        return values.to_numpy(float)
    coordinates, levels = pd.factorize(values, sort=is_numeric)
    ticks = np.arange(len(levels))[:: len(levels) // (_MAX_TICKS + 1) + 1]
    labels = [escape_mathtext(labeller.format_value(level), 20) for level in levels[ticks]]
    text_options: dict[str, Any] = {}
    if axis == "x" and len(labels) * max(map(len, labels), default=0) > 36:  # they would overlap
        text_options = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    matplotlib_axis.set_ticks(ticks, labels, **text_options)
    ax.set(**{f"{axis}lim": (-0.5, max(len(levels), 1) - 0.5)})
    return coordinates


def _compute_marker_scale(marker_count: int) -> float:
    """1 for up to 64 markers, and less for more."""
    return (64 / max(marker_count, 64)) ** 0.25


def _add_legend_above(ax: Axes, lines: dict[str, Line2D]) -> None:
    ax.legend(
        lines.values(),
        lines,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=max(1, 56 // (max(map(len, lines)) + 6)),
        fontsize=6.5,
        handlelength=1.2,
        columnspacing=1,
    )
