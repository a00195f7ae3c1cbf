"""`pgjax.train`: from settings to a sweep plan, its run groups, and the result."""

import contextlib
import dataclasses
import importlib
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from pgjax.config.resolve import get_overrides
from pgjax.config.resolved_config import ResolvedConfig
from pgjax.config.settings import flatten_settings, merge_settings
from pgjax.config.sweep import SweepPlan
from pgjax.errors import InputError, Interrupted
from pgjax.runner.checkpoint_writer import CheckpointWriter
from pgjax.runner.distributed import (
    all_gather_messages,
    is_primary_process,
    share_signals,
    synchronize_errors,
)
from pgjax.runner.metadata import start_invocation, wait_for_manifest
from pgjax.runner.progress import Progress
from pgjax.runner.request import TrainingRequest
from pgjax.runner.run_group import MetricsCallback, RunGroup, train_run_group
from pgjax.runner.scheduling import compute_group_placements, format_plan_summary, partition_runs
from pgjax.runner.signals import StopEvent, stop_on_signals
from pgjax.storage import run_directory
from pgjax.storage.checkpoints import (
    CheckpointStore,
    DiskCheckpointStore,
    InMemoryCheckpointStore,
    read_run_status,
)
from pgjax.storage.files import write_atomically
from pgjax.storage.manifest import EarlierBudget, Manifest
from pgjax.storage.warm_start import WarmStart
from pgjax.training.agent import Agent
from pgjax.types import SettingValue

if TYPE_CHECKING:  # it imports pandas, which would delay the first update by 0.3 s
    from pgjax.storage.result import Result


def train(
    agent: Agent | Mapping[str, SettingValue] | str | os.PathLike[str],
    *,
    seeds: int | Sequence[int] | None = None,
    steps: float | None = None,
    sweep: Mapping[str, SettingValue] | None = None,
    settings: Mapping[str, SettingValue] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = False,
) -> "Result":  # noqa: UP037 (without quotes, `inspect.signature` fails on the missing name)
    """Train every seed at every point of `sweep`, on all local devices.

    Args:
        agent: from `make_agent`; or its settings, as a mapping or a YAML file's path.
        seeds: a count, or a list. By default, only seed 0.
        steps: each run's budget of environment steps. By default, the agent's.
        sweep: from a setting's name to its values, or to `"log:LOW:HIGH"` or `"linear:LOW:HIGH"`.
        settings: further overrides, such as `{"eval.every": 10_000}`.
        out: the run directory. Without one, nothing is written.
        resume: continue from any checkpoints in `out`. Seeds and sweep points may be added.
        progress: show the plan and a progress bar on standard error.

    Returns:
        The tables and policies of all runs.

    Raises:
        InputError: if a setting or the run directory is invalid.
        Interrupted: after saving, if SIGINT or SIGTERM stopped training.
    """
    files: list[Path] = []
    if isinstance(agent, Agent):
        config = ResolvedConfig.from_agent(agent)
        overrides = get_overrides(config, config.explicit_names)
    elif isinstance(agent, Mapping):
        overrides = flatten_settings(agent)
    elif isinstance(agent, str | os.PathLike):
        files, overrides = [Path(agent)], {}
    else:
        raise InputError(f"train takes an agent, settings or a YAML file's path, not {agent!r}")
    arguments = {name: x for name, x in (("seeds", seeds), ("steps", steps)) if x is not None}
    layers = (flatten_settings(settings), arguments, flatten_settings(sweep, "sweep."))
    path = None if out is None else run_directory.parse_directory(out)
    if resume and path is None:
        raise InputError("resume needs a run directory: pass out=")
    request = TrainingRequest.read(
        files, merge_settings(overrides, *layers), path if resume else None
    )
    plan = request.build_plan()
    earlier_budgets = request.find_earlier_budgets(plan)
    return execute_plan(plan, path, resume, Progress(is_shown=progress), earlier_budgets)


def execute_plan(
    plan: SweepPlan,
    path: Path | None,
    resume: bool,
    progress: Progress,
    earlier_budgets: Sequence[EarlierBudget] = (),
) -> Result:
    """Train `plan` into the run directory `path`. Several processes divide its run groups.

    New runs first train under `earlier_budgets`, to reproduce a directory that was resumed.
    """
    if path is None and jax.process_count() > 1:
        raise InputError("several processes need one shared run directory: pass --out")
    if path is None and plan.options.track:
        raise InputError("trackers write their files in the run directory: pass out=")
    store: CheckpointStore = DiskCheckpointStore(path) if path else InMemoryCheckpointStore()
    with contextlib.ExitStack() as stack:
        if jax.process_count() > 1:  # from here, so that no process leaves its peers waiting
            stack.enter_context(share_signals(stack.enter_context(stop_on_signals())))
        with synchronize_errors():
            manifest = Manifest.from_plan(plan, partition_runs(plan, jax.process_count()))
            manifest = dataclasses.replace(manifest, earlier_budgets=list(earlier_budgets))
            summary, invocation_id = format_plan_summary(plan, manifest.run_groups), ""
            if path and is_primary_process():
                run_directory.check_output_directory(path, resume)  # before it gets a lock file
                stack.enter_context(run_directory.lock_directory(path))
                invocation_id = start_invocation(plan, manifest, path, resume, progress)
        _check_processes_agree(manifest)
        invocation_id = all_gather_messages(invocation_id)[0]
        with synchronize_errors():
            if path:
                manifest = wait_for_manifest(path, invocation_id)
            groups, remaining_steps = _assign_run_groups(plan, manifest, store)

        progress.print_message(summary)
        stack.enter_context(progress.track_steps(remaining_steps))
        stop_event = stack.enter_context(stop_on_signals())
        callbacks: list[MetricsCallback] = [progress.update]
        if plan.options.track and path:
            from pgjax.runner.trackers import start_trackers

            trackers = start_trackers(plan.options.track, manifest, path, stop_event)
            callbacks.append(stack.enter_context(trackers))
        with synchronize_errors(), CheckpointWriter(store) as writer:
            _train_run_groups(groups, writer, stop_event, callbacks)
        if signal_number := max(map(int, all_gather_messages(str(stop_event.signal_number)))):
            raise Interrupted(signal_number, path)
        with synchronize_errors():
            return _write_result(plan, manifest, store)


def _check_processes_agree(manifest: Manifest) -> None:
    # The run groups depend on each host's free memory; the primary process's are used.
    shared = dataclasses.replace(manifest, run_groups=[], earlier_budgets=[], explicit_names=None)
    description = json.dumps(shared.to_json())
    if len(set(all_gather_messages(str(zlib.crc32(description.encode()))))) > 1:
        raise InputError("the processes were given different settings; run one command on all")


def _assign_run_groups(
    plan: SweepPlan, manifest: Manifest, store: CheckpointStore
) -> tuple[list[RunGroup], float]:
    """This process's unfinished run groups, and their remaining environment steps."""
    status, budgets = read_run_status(store, manifest), manifest.budgets
    needs_training = status.needs_training(budgets)
    is_warm = plan.options.init_from and (needs_training & (status.steps == 0)).any()
    warm_start = WarmStart(plan) if is_warm else None
    placements = compute_group_placements(plan, manifest.run_groups)
    shared = manifest.earlier_budgets, manifest.run_ids, warm_start
    groups = [
        RunGroup(plan, index, runs, placements[index], *shared)
        for index, runs in enumerate(manifest.run_groups)
        if needs_training[runs].any()
    ][jax.process_index() :: jax.process_count()]
    remaining_steps = np.where(needs_training, np.maximum(budgets - status.steps, 0), 0)
    return groups, sum(remaining_steps[group.runs].sum() for group in groups)


def _train_run_groups(
    groups: list[RunGroup],
    writer: CheckpointWriter,
    stop_event: StopEvent,
    callbacks: list[MetricsCallback],
) -> None:
    for index, group in enumerate(groups):
        if stop_event.is_set():
            return
        with stop_event.exit_on_signal():  # tracing, in this thread
            functions = group.start_compiling()
            if jax.default_backend() != "cpu" and index + 1 < len(groups):
                groups[index + 1].start_compiling()  # on the host's idle cores
        if stop_event.is_set():
            return
        if index == 0 and wait([functions.run_updates], timeout=1).not_done:
            importlib.import_module("pandas")  # on the core that compilation leaves idle
        train_run_group(group, writer, stop_event, callbacks)


def _write_result(plan: SweepPlan, manifest: Manifest, store: CheckpointStore) -> Result:
    from pgjax.storage.csv_tables import format_csv
    from pgjax.storage.result import Result

    result = Result(manifest, store, plan.configs)
    if store.path and is_primary_process():
        write_atomically(store.path / "metrics.csv", format_csv(result.metrics))
        write_atomically(store.path / "summary.csv", format_csv(result.summary))
    return result
