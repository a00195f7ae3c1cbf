"""Figures of normalised scores across tasks: their IQM, and performance profiles."""

import numpy as np
from matplotlib.axes import Axes

from pgjax.analysis.comparison import MAX_LINES, ResultSource, SweepComparison
from pgjax.analysis.labels import Labels
from pgjax.analysis.methods import MethodScores, ScoreRanges
from pgjax.analysis.plot_style import (
    CaptionedFigure,
    LineStyle,
    Panels,
    assign_line_styles,
    escape_mathtext,
    use_plot_style,
)
from pgjax.analysis.statistics import compute_performance_profile, compute_stratified_iqm
from pgjax.errors import InputError

_THRESHOLD_COUNT = 401


@use_plot_style()
def plot_aggregate(
    *results: ResultSource,
    score_ranges: ScoreRanges | None = None,
    ax: Axes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot each method's IQM of normalised scores across tasks, with its 95% interval.

    Args:
        *results: results, or paths of run directories.
        score_ranges: as in `compare_methods`.
        ax: your own axes to draw on.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`, and a row for each of up to 8 methods.
    """
    methods, styles = _select_methods(results, labels, score_ranges)
    panels = Panels(1, ax, size=(4.8, 0.7 + 0.3 * len(styles)))
    (ax,) = panels.axes
    for row, (label, style) in enumerate(styles.items()):
        value, low, high = compute_stratified_iqm(methods.scores[label])
        ax.hlines(row, max(low, _get_score_limits(methods)[0]), high, style.colour, lw=9, alpha=0.4)
        ax.plot(value, row, "|", color=style.colour, markersize=11, markeredgewidth=1.8)
    ax.set_yticks(range(len(styles)), [escape_mathtext(label, 30) for label in styles])
    ax.set(xlabel="Normalised score (IQM)", ylim=(len(styles) - 0.5, -0.5))
    ax.grid(False, axis="y")
    return panels.set_caption(
        "The interquartile mean of all runs' normalised scores, with each task weighted equally; "
        f"bars are 95% stratified bootstrap intervals. {methods.format_caption()}"
    )


@use_plot_style()
def plot_profiles(
    *results: ResultSource,
    score_ranges: ScoreRanges | None = None,
    ax: Axes | None = None,
    labels: Labels | None = None,
) -> CaptionedFigure:
    """Plot performance profiles: the fraction of a method's runs above each normalised score.

    Args:
        *results: results, or paths of run directories.
        score_ranges: as in `compare_methods`.
        ax: your own axes to draw on.
        labels: the texts to show, as in `plot_curves`.

    Returns:
        A matplotlib figure with a `caption`, and a line for each of up to 8 methods.
    """
    methods, styles = _select_methods(results, labels, score_ranges)
    thresholds, lines = np.linspace(*_get_score_limits(methods), _THRESHOLD_COUNT), {}
    panels = Panels(1, ax)
    (ax,) = panels.axes
    for label, style in styles.items():
        fractions, low, high = compute_performance_profile(methods.scores[label], thresholds)
        ax.fill_between(thresholds, low, high, color=style.colour, alpha=0.16, linewidth=0)
        (lines[label],) = ax.plot(thresholds, fractions, color=style.colour, linestyle=style.dashes)
    ax.set(xlabel="Normalised score τ", ylabel="Fraction of runs above τ", ylim=(-0.02, 1.02))
    panels.add_legend(lines)
    return panels.set_caption(
        "The fraction of runs whose normalised score is above τ, averaged over tasks; bands are "
        f"pointwise 95% stratified bootstrap intervals. {methods.format_caption()}"
    )


def _select_methods(
    results: tuple[ResultSource, ...], labels: Labels | None, score_ranges: ScoreRanges | None
) -> tuple[MethodScores, dict[str, LineStyle]]:
    comparison = SweepComparison.from_results(results, labels)
    methods, points = MethodScores(comparison, score_ranges), comparison.points
    if not 0 < len(methods.scores) <= MAX_LINES:
        problem = f"{len(methods.scores):,} methods have a final return on every task"
        raise InputError(f"{problem}, and a figure takes 1 to {MAX_LINES}")
    indices = points.index[points["label"].isin(methods.scores)]
    return methods, assign_line_styles(comparison, indices)


def _get_score_limits(methods: MethodScores) -> tuple[float, float]:
    """From 0 to 1, extended to all finite scores."""
    scores = np.concatenate([x for arrays in methods.scores.values() for x in arrays])
    scores = scores[np.isfinite(scores)]
    return scores.min(initial=0), scores.max(initial=1)
