"""`pgjax report` and `pgjax best`."""

from pathlib import Path

from pgjax.cli.startup import configure_jax, preload_gymnax


def write_report(
    *run_directories: Path,
    out: Path | None = None,
    force: bool = False,
    label: list[tuple[str, str]] | None = None,
    score_range: list[tuple[str, float, float]] | None = None,
) -> None:
    """Write report.html, with its figures and tables in report/.

    Args:
        run_directories: One or more, finished or not. Several are compared.
        out: The output directory. By default, the first run directory.
        force: Also replace files there that were edited, or that no report wrote.
        label: A default text and the text to show, as in `--label npg "Natural PG"`. Repeatable.
        score_range: A task and the returns whose normalised scores are 0 and 1. Repeatable.
    """
    from pgjax.analysis.report import report

    ranges = {task: (low, high) for task, low, high in score_range or ()}
    page = report(
        *run_directories, out=out, force=force, labels=dict(label or ()), score_ranges=ranges
    )
    print(f"Wrote {page}")


def print_best_config(
    *run_directories: Path,
    task: str | None = None,
    unfinished: bool = False,
    episodes: int | None = None,
) -> None:
    """Print the best point's settings as a config file, and its return on new episodes.

    Args:
        run_directories: One or more. The best of all their points is selected.
        task: The task, as the report names it, if there are several.
        unfinished: Select from the finished runs, although others are unfinished.
        episodes: The new episodes of each run; by default `eval.episodes`. 0 evaluates nothing.
    """
    configure_jax()
    from pgjax.analysis.comparison import SweepComparison, best
    from pgjax.analysis.policy_evaluation import score_point
    from pgjax.config.parsing import format_yaml

    comparison = SweepComparison.from_results(run_directories)
    preload_gymnax(point["env"] for point in comparison.settings)
    print(format_yaml(best(comparison, task=task, unfinished=unfinished)), end="", flush=True)
    if episodes != 0:
        first = comparison.get_ranked_points(comparison.resolve_task(task)).iloc[0]
        settings = {} if episodes is None else {"eval.episodes": episodes}
        value, low, high = score_point(comparison, first.name, settings)
        interval = f" [{low:.5g}, {high:.5g}]" if first["seeds"] - first["unfinished"] > 1 else ""
        print(f"# IQM return on new episodes: {value:.5g}{interval}")
        print(f"# IQM return that selected this point: {first['iqm']:.5g}")
