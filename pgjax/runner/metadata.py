"""The manifest of an invocation: a new one, or a resumed directory's with what is added to it."""

import contextlib
import dataclasses
import time
from pathlib import Path

import jax
import numpy as np

from pgjax.config.sweep import SweepPlan
from pgjax.errors import InputError
from pgjax.importing import find_module_names, trust_modules
from pgjax.runner.progress import Progress
from pgjax.runner.scheduling import partition_runs
from pgjax.storage import run_directory
from pgjax.storage.budgets import (
    TABLE_FILES,
    check_budgets,
    keep_finished_result,
    list_used_budgets,
)
from pgjax.storage.checkpoints import DiskCheckpointStore, read_run_status
from pgjax.storage.files import translate_write_errors
from pgjax.storage.growth import renumber_runs
from pgjax.storage.manifest import Manifest
from pgjax.storage.provenance import describe_invocation
from pgjax.storage.warm_start import WarmStart

_SHARED_DISK_TIMEOUT_SECONDS, _POLL_SECONDS = 5.0, 0.25


def start_invocation(
    plan: SweepPlan, manifest: Manifest, path: Path, resume: bool, progress: Progress
) -> str:
    """Write the manifest and config, trust the modules they name, and return the invocation id."""
    if stored := run_directory.check_output_directory(path, resume):
        manifest = _prepare_resume(path, stored, plan, manifest, progress)
    elif manifest.earlier_budgets:
        progress.print_message("Repeating the earlier budgets of the config's run directory")
    invocation = describe_invocation()
    manifest = dataclasses.replace(manifest, invocations=[*manifest.invocations, invocation])
    run_directory.write_metadata(path, manifest, plan.get_settings())
    with contextlib.suppress(OSError):  # with a read-only home directory, the user names them again
        trust_modules(find_module_names(x for point in manifest.points for x in point.values()))
    return invocation["id"]


def wait_for_manifest(path: Path, invocation_id: str) -> Manifest:
    """The manifest that process 0 has just written. A network file system may show it late."""
    deadline = time.monotonic() + _SHARED_DISK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            list(path.iterdir())  # NFS then discards its cached entries
        if run_directory.has_manifest(path):
            manifest = run_directory.read_manifest(path)
            if manifest.invocations[-1].get("id") == invocation_id:
                return manifest
        time.sleep(_POLL_SECONDS)
    raise InputError(
        f"{path} is not the directory that process 0 writes; put --out on a shared file system"
    )


def _prepare_resume(
    path: Path, stored: Manifest, plan: SweepPlan, current: Manifest, progress: Progress
) -> Manifest:
    """`current` with the directory's run groups and history. All checks precede any write."""
    previous, store = renumber_runs(path, stored, plan, current), DiskCheckpointStore(path)
    for group in range(len(stored.run_groups)):
        store.restore(group)
        store.read_records(group)
    status, earlier_budgets = read_run_status(store, previous), previous.earlier_budgets
    if (previous.budgets != current.budgets).any():
        check_budgets(path, previous, current, status)
        earlier_budgets = list_used_budgets(previous, status)
    unstarted_runs = np.flatnonzero(status.needs_training(current.budgets) & (status.steps == 0))
    if plan.options.init_from and len(unstarted_runs):
        WarmStart(plan).check_runs(unstarted_runs)
    new_groups = partition_runs(plan, jax.process_count(), previous.run_positions)

    stored_runs = list(previous.run_positions)
    is_complete = not status.needs_training(previous.budgets)[stored_runs].any()
    is_extended = status.is_finished(previous.budgets) & status.needs_training(current.budgets)
    if is_extended.any() or (new_groups and is_complete):
        copy = keep_finished_result(path, stored, has_tables=is_complete)
        progress.print_message(f"The finished result is kept in {copy}")
    if new_groups:
        new_run_count = current.grid.run_count - len(stored_runs)
        progress.print_message(f"Runs added to the {len(stored_runs):,} saved: {new_run_count:,}")
        with translate_write_errors(path):  # a table means that every group has a checkpoint
            for name in TABLE_FILES:
                (path / name).unlink(missing_ok=True)
    return dataclasses.replace(
        previous,
        points=current.points,
        run_groups=previous.run_groups + new_groups,
        earlier_budgets=earlier_budgets,
    )
