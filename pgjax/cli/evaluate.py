"""`pgjax eval`."""

import math
import os
from pathlib import Path

from pgjax.cli.startup import configure_jax, preload_gymnax
from pgjax.errors import InputError


def evaluate_policies(
    run_directory: Path,
    /,
    *settings: str,
    runs: str | None = None,
    episodes: str | None = None,
    greedy: bool = False,
    seed: int = 0,
    out: Path | None = None,
    gif: Path | None = None,
    export: Path | None = None,
) -> int:
    """Evaluate saved policies on new episodes, as in `pgjax eval runs/try env.gravity=20`.

    Args:
        run_directory: The output of `pgjax train`. It is only read.
        settings: `name=value` overrides of `eval.*`, `env`, `env.*` or `horizon`.
        runs: Run indices, such as `0,3`. By default, all runs that have a checkpoint.
        episodes: Short for `eval.episodes=`.
        greedy: Short for `eval.greedy=true`.
        seed: The seed of the episodes.
        out: A new CSV file, for one row per run.
        gif: A new GIF file, for one episode of the first of the runs.
        export: A new file, for the policy of the first of the runs in `jax.export`'s format.
    """
    configure_jax()
    from pgjax.analysis.export import export as export_policy
    from pgjax.analysis.output_files import check_output_path
    from pgjax.analysis.policy_evaluation import build_evaluation_agent, score, select_runs
    from pgjax.analysis.tables import print_evaluation_table
    from pgjax.analysis.video import save_gif
    from pgjax.config.parsing import parse_arguments
    from pgjax.config.validation import convert_value, parse_list
    from pgjax.storage.csv_tables import format_csv
    from pgjax.storage.files import translate_write_errors
    from pgjax.storage.result import load

    arguments = list(settings)
    if episodes is not None:
        arguments.append(f"eval.episodes={episodes}")
    if greedy:
        arguments.append("eval.greedy=true")
    overrides = parse_arguments(arguments)

    # All input is checked before the first file is written.
    output_files = [check_output_path(path).resolve() for path in (out, gif, export) if path]
    if len(set(output_files)) < len(output_files):
        raise InputError("--out, --gif and --export need different files")
    result = load(run_directory)
    requested_runs = None
    if runs is not None:
        requested_runs = [convert_value("--runs", text, int) for text in parse_list(runs)]
    selected_runs = select_runs(result, requested_runs)
    first_run = (requested_runs or selected_runs)[0]
    preload_gymnax(overrides.get("env", point["env"]) for point in result.points)
    agent = build_evaluation_agent(result, first_run, overrides)

    if gif:  # first, as it rejects an environment that cannot be rendered
        for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):  # else pygame warns without a display
            os.environ.setdefault(driver, "dummy")
        print(f"Rendered run {first_run} to {save_gif(result, gif, first_run, overrides, seed)}")
    scores = score(result, selected_runs, overrides, seed)
    print_evaluation_table(result, scores)
    if out:
        with translate_write_errors(out):
            out.expanduser().write_text(format_csv(scores), encoding="utf-8", newline="")
        print(f"Wrote {out}")
    if export:
        file = export_policy(result, export, first_run, agent.eval.greedy)
        print(f"Exported run {first_run} to {file}")
    return 0 if all(map(math.isfinite, scores["eval_return"])) else 1
