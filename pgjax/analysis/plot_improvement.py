"""The figure of the probability of improvement between pairs of points."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from pgjax.analysis.comparison import ResultSource, SweepComparison
from pgjax.analysis.labels import Labels
from pgjax.analysis.plot_style import (
    CHARACTER_WIDTH_INCHES,
    CaptionedFigure,
    Panels,
    escape_mathtext,
    use_plot_style,
)


@use_plot_style()
def plot_improvement(
    *results: ResultSource,
    task: str | None = None,
    ax: Axes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot the probability of improvement, with its 95% interval, for each pair of points.

    Args:
        *results: results, or paths of run directories.
        task: the task to plot. It is required if there are several.
        ax: your own axes to draw on.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`: a matrix of up to 8 points, in order of rank. A cell
            has the probability that a run of its row's point beats a run of its column's.
    """
    comparison = SweepComparison.from_results(results, labels)
    task = comparison.resolve_task(task)
    points = comparison.points.loc[comparison.select_plot_points(task).index].sort_values("rank")
    indices, point_count = points.index, len(points)
    estimates = np.array(  # [row, column, 3]
        [[comparison.compute_improvement_probability(i, j) for j in indices] for i in indices]
    )
    estimates[np.diag_indices(point_count)] = np.nan
    column_labels = [f"#{rank}" for rank in points["rank"]]
    row_labels = [
        escape_mathtext(f"{label}  {rank}", 30)
        for label, rank in zip(points["label"], column_labels, strict=True)
    ]

    max_label_length = max(len(line) for label in row_labels for line in label.split("\n"))
    width = max(3.2, 0.4 + CHARACTER_WIDTH_INCHES * max_label_length + 0.68 * point_count)
    panels = Panels(1, ax, size=(width, 0.7 + 0.45 * point_count))
    figure, (ax,) = panels.figure, panels.axes
    colour_map = matplotlib.colormaps["RdBu"].with_extremes(bad="#f4f4f4")
    ax.pcolormesh(estimates[..., 0], cmap=colour_map, vmin=-0.5, vmax=1.5, edgecolors="white")
    for row, column in np.argwhere(np.isfinite(estimates[..., 0])):
        value, low, high = estimates[row, column]
        weight = "normal" if low <= 0.5 <= high else "bold"
        ax.text(column + 0.5, row + 0.45, f"{value:.2f}", ha="center", weight=weight)
        ax.text(column + 0.5, row + 0.78, f"[{low:.2f}, {high:.2f}]", ha="center", size=6)
    ax.set_xticks(np.arange(point_count) + 0.5, column_labels)
    ax.set_yticks(np.arange(point_count) + 0.5, row_labels)
    title = escape_mathtext(comparison.labels.format_task(task), 32)
    ax.set(title=title, xlabel="P(row beats column)", frame_on=False)
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.grid(False)
    figure.caption = (
        "The probability that a run of the row's point has a higher final return than a run of the "
        "column's, with its 95% interval; bold where that excludes 0.5. Ties count half, and a "
        "failed run loses. Ranks (#) come from these same seeds. "
        f"{comparison.format_run_counts(indices)}"
    )
    return figure
