"""Logging each run's metrics to TensorBoard and to Weights & Biases."""

import hashlib
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from pgjax.config.settings import format_list
from pgjax.storage.manifest import Manifest
from pgjax.storage.schema import has_reached_budget

type WandbRun = Any

MAX_OPEN_WANDB_RUNS = 32  # each has its own threads and open files


class MetricsRow(NamedTuple):
    steps: int
    metrics: dict[str, float]  # those that were measured at `steps`


class Tracker:
    """Logs each run separately. Its files are in `directory`, within the run directory."""

    def __init__(self, manifest: Manifest, directory: Path) -> None:
        self.manifest, self.grid, self.directory = manifest, manifest.grid, directory
        # In the order in which the points were added, so that a resume renumbers none.
        first_run_ids = self.grid.group_by_point(manifest.run_ids).min(axis=1)
        self._point_ids = first_run_ids.argsort().argsort()

    def log(self, run: int, rows: list[MetricsRow]) -> None:
        raise NotImplementedError

    def close_next_run(self) -> bool:
        """Close one open run, and return whether any remains."""
        return False

    def format_point_name(self, run: int) -> str:
        """A name for the run's point that is safe in a path."""
        point = self.grid.get_point(run)
        settings, point = self.manifest.points[point], self._point_ids[point]
        names = [name for name in self.manifest.sweep if name in settings]
        swept = "".join(f",{name}={format_list(settings[name])}" for name in names)
        return re.sub(r"[^\w=,.+\[\]-]", "_", f"point={point}{swept}")[:60]


class TensorBoard(Tracker):
    """One event file for each run, which is open only during a write."""

    def __init__(self, manifest: Manifest, directory: Path) -> None:
        super().__init__(manifest, directory)
        self._files: dict[int, Path] = {}

    def log(self, run: int, rows: list[MetricsRow]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events = time.time(), []
        if run not in self._files:
            seed = self.grid.get_seed(run)
            directory = self.directory / self.format_point_name(run) / f"seed={seed}"
            directory.mkdir(parents=True, exist_ok=True)
            self._files[run] = directory / f"events.out.tfevents.{time.time_ns()}"
            # A START event purges what a killed process logged after its last checkpoint.
            start = SessionLog(status=SessionLog.START)
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, step=rows[0].steps, session_log=start))
        for steps, metrics in rows:
            values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
            events.append(Event(wall_time=now, step=steps, summary={"value": values}))
        with self._files[run].open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


class WeightsAndBiases(Tracker):
    """One W&B run for each run, grouped by point. Rows are queued while too many runs are open."""

    def __init__(self, manifest: Manifest, directory: Path) -> None:
        super().__init__(manifest, directory)
        self._open_runs: dict[int, WandbRun] = {}
        self._queued_rows: dict[int, list[MetricsRow]] = {}

    def log(self, run: int, rows: list[MetricsRow]) -> None:
        self._queued_rows.setdefault(run, []).extend(rows)
        budget = self.manifest.points[self.grid.get_point(run)]["steps"]
        if "eval_return" in rows[-1].metrics and has_reached_budget(rows[-1].steps, budget):
            self._close_run(run)
        elif run in self._open_runs or len(self._open_runs) < MAX_OPEN_WANDB_RUNS:
            self._send_rows(run)

    def close_next_run(self) -> bool:
        if remaining := self._open_runs or self._queued_rows:
            self._close_run(next(iter(remaining)))
        return bool(self._open_runs or self._queued_rows)

    def _send_rows(self, run: int) -> None:
        if run not in self._open_runs:
            self._open_runs[run] = self._open_run(run)
        for steps, metrics in self._queued_rows.pop(run, ()):
            self._open_runs[run].log(metrics, step=steps)

    def _close_run(self, run: int) -> None:
        self._send_rows(run)
        self._open_runs.pop(run).finish()

    def _open_run(self, run: int) -> WandbRun:
        import wandb

        point, seed = self.grid.get_point(run), self.grid.get_seed(run)
        point_name, run_directory = self.format_point_name(run), self.directory.parent.resolve()
        # A resume, even of a moved directory, has the same identity, and continues the W&B run.
        first = self.manifest.invocations[0]
        directory_id = first.get("id") or f"{run_directory.name} {first['time']}"
        identity = f"{directory_id} {self.manifest.run_ids[run]}"
        group = "-".join(filter(None, [run_directory.name[:60], first.get("id", "")[:6]]))
        return wandb.init(
            dir=run_directory,
            project=os.environ.get("WANDB_PROJECT", "pgjax"),
            id=hashlib.sha256(identity.encode()).hexdigest()[:16],
            group=f"{group}/{point_name}",
            name=f"{point_name},seed={seed}",
            config=self.manifest.points[point] | {"seed": seed, "point": point, "run": run},
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                x_disable_stats=True,
                x_disable_meta=True,
                disable_git=True,  # git runs commands of a repository's config; see `provenance`
                git_commit=(self.manifest.invocations[-1]["git_commit"] or "").partition("-")[0],
            ),
        )


TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}
