"""Resuming with another budget: the limit on it, the history, and keeping the finished result."""

import os
import shutil
from pathlib import Path

import numpy as np

from pgjax.errors import InputError
from pgjax.storage.files import translate_write_errors
from pgjax.storage.manifest import EarlierBudget, Manifest
from pgjax.storage.schema import RunStatus

FINISHED_DIRECTORY = "finished"
_RESULT_ENTRIES = ("manifest.json", "config.yaml", "saves", "waves")
TABLE_FILES = ("summary.csv", "metrics.csv")


def list_used_budgets(manifest: Manifest, status: RunStatus) -> list[EarlierBudget]:
    """Each budget under which a run has trained so far, including the manifest's current one."""
    attempted_updates = status.update_count + (status.failure_code != 0)
    steps = [point["steps"] for point in manifest.points]
    current = EarlierBudget(steps=steps, updates=attempted_updates.tolist())
    used, previous_updates = [], np.zeros_like(attempted_updates)
    for budget in (*manifest.earlier_budgets, current):
        updates = np.minimum(budget["updates"], attempted_updates)  # a reproduction may be partway
        if (updates > previous_updates).any():
            used.append(EarlierBudget(steps=budget["steps"], updates=updates.tolist()))
        previous_updates = updates
    return used


def check_budgets(path: Path, stored: Manifest, current: Manifest, status: RunStatus) -> None:
    """Raise `InputError` if a run has trained beyond its budget in `current`.

    A run ends within one update of a budget, so that of its last update is always accepted.
    """
    minimums, previous_updates = np.zeros(len(status.steps)), np.zeros_like(status.update_count)
    for budget in list_used_budgets(stored, status):
        limits = np.minimum(status.steps, stored.grid.repeat_for_runs(budget["steps"]))
        minimums = np.where(budget["updates"] > previous_updates, limits, minimums)
        previous_updates = np.array(budget["updates"])
    if (is_exceeded := current.budgets < minimums).any():
        run = int(np.argmax(np.where(is_exceeded, minimums, 0)))
        raise InputError(
            f"cannot resume {path}: steps was {stored.budgets[run]} and is now "
            f"{current.budgets[run]}, and run {run} has taken {status.steps[run]}; set steps to at "
            f"least {np.ceil(minimums[run]):.0f}{format_finished_hint(path)}"
        )


def keep_finished_result(path: Path, manifest: Manifest, has_tables: bool) -> Path:
    """Copy the run directory into its `finished/`, before training changes it."""
    name = f"call-{len(manifest.invocations)}-steps-{manifest.budgets.max():.0f}"
    target, partial = (path / FINISHED_DIRECTORY / entry for entry in (name, ".partial"))
    if target.exists():  # from an invocation that ended before it wrote its manifest
        return target
    with translate_write_errors(path):
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for entry in (*_RESULT_ENTRIES, *(TABLE_FILES if has_tables else ())):
            if (path / entry).is_dir():
                shutil.copytree(path / entry, partial / entry, copy_function=_link_or_copy)
            elif (path / entry).exists():
                shutil.copyfile(path / entry, partial / entry)  # an editor may write in place
        partial.rename(target)
    return target


def format_finished_hint(path: Path | None) -> str:
    """The end of a message that names the latest result in `finished/`, if there is one."""
    copies = list((path / FINISHED_DIRECTORY).glob("call-*")) if path else []
    latest = max(copies, key=lambda copy: copy.stat().st_mtime_ns, default=None)
    return f". An earlier finished result is in {latest}" if latest else ""


def _link_or_copy(source: str, target: str) -> None:
    """A save never modifies a file in place, so a hard link is as good as a copy."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
