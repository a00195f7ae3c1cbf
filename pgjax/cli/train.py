"""`pgjax train`."""

import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pgjax.cli.startup import configure_jax, preload_gymnax
from pgjax.errors import InputError, Interrupted

if TYPE_CHECKING:
    from pgjax.runner.request import TrainingRequest


def train_sweep(
    *settings: str,
    sweep: list[str] | None = None,
    out: Path | None = None,
    resume: bool = False,
    dry_run: bool = False,
    distributed: bool = False,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> int:
    """Train, as in `pgjax train algo=npg env=CartPole-v1 seeds=16 steps=1e5`.

    Args:
        settings: A YAML file, and `name=value` settings that override it. See `pgjax list`.
        sweep: `name=a,b,c`, `name=log:LOW:HIGH` or `name=linear:LOW:HIGH`. Repeat it for a grid.
        out: The run directory. By default, a new one under `runs/`.
        resume: Continue from any checkpoints in the run directory. Seeds and points may be added.
        dry_run: Print the number of runs and compilations and their memory, and exit.
        distributed: Divide the runs among the hosts of a Slurm job or a TPU pod.
        coordinator: `host:port` of process 0, for a cluster that JAX cannot detect.
        num_processes: With --coordinator, the number of processes that run this command.
        process_id: With --coordinator, this process's index, from 0.
    """
    is_distributed = distributed or (coordinator, num_processes, process_id) != (None, None, None)
    # The runner cannot detect these two, as it receives the default run directory.
    if resume and not out:
        raise InputError("--resume needs the run directory: pass --out")
    if is_distributed and not out:
        raise InputError("several processes need one shared run directory: pass --out")

    configure_jax()
    import jax

    from pgjax.config.validation import parse_list
    from pgjax.runner.background import has_abandoned_tasks
    from pgjax.runner.distributed import (
        initialize_distributed,
        is_primary_process,
        synchronize_errors,
    )
    from pgjax.runner.progress import Progress
    from pgjax.runner.scheduling import format_plan_summary, partition_runs
    from pgjax.runner.signals import stop_on_signals
    from pgjax.runner.train import execute_plan
    from pgjax.storage.run_directory import create_run_directory, parse_directory

    out = out and parse_directory(out)
    request = _read_request(settings, sweep or (), out if resume else None)
    with contextlib.ExitStack() as context:
        if is_distributed and not dry_run:
            initialize_distributed(coordinator, num_processes, process_id)
            context.enter_context(stop_on_signals())  # its peers would wait for a dead process
        with synchronize_errors():
            env_sources = request.settings.get(
                "sweep.env", request.settings.get("env", "CartPole-v1")
            )
            preload_gymnax(parse_list(env_sources))
            plan = request.build_plan()
        earlier_budgets = request.find_earlier_budgets(plan)
        if dry_run or not out:  # the memory check must precede the creation of a directory
            summary = format_plan_summary(plan, partition_runs(plan, num_processes or 1))
            if dry_run:
                print(summary)
                return 0

        run_directory = out or create_run_directory(plan.configs[0].algo)
        try:
            result = execute_plan(
                plan, run_directory, resume, Progress(is_shown=True), earlier_budgets
            )
        except Interrupted as interruption:
            command = ["pgjax", *sys.argv[1:]]
            if not out:
                command += ["--out", str(run_directory)]
            if not resume:
                command.append("--resume")
            print(f"pgjax: stopped and saved. To resume: {shlex.join(command)}", file=sys.stderr)
            if has_abandoned_tasks():  # shutting XLA down under them may block or crash
                sys.stdout.flush()
                jax.distributed.shutdown()  # a barrier, as the others still need process 0
                os._exit(128 + interruption.signal)
            return 128 + interruption.signal
    if is_primary_process():
        from pgjax.analysis.tables import print_summary_table

        print_summary_table(result)
        print(f"Saved in {run_directory}")
    return 1 if (result.summary["status"] == "failed").any() else 0


def _read_request(
    arguments: Sequence[str], sweep_arguments: Sequence[str], resumed_directory: Path | None
) -> TrainingRequest:
    from pgjax.config.parsing import parse_arguments
    from pgjax.runner.request import TrainingRequest

    files = [a for a in arguments if "=" not in a or Path(a).suffix in (".yaml", ".yml")]
    overrides = parse_arguments([a for a in arguments if a not in files], sweep_arguments)
    return TrainingRequest.read(list(map(Path, files)), overrides, resumed_directory)
