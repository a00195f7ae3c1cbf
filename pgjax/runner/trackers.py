"""Running each tracker in its own thread, so that a slow or failing one cannot stop training."""

import contextlib
import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pgjax.errors import format_exception_summary
from pgjax.runner.run_group import MetricsCallback
from pgjax.runner.signals import StopEvent
from pgjax.runner.tracker_backends import TRACKERS, MetricsRow, Tracker
from pgjax.storage.manifest import Manifest
from pgjax.storage.schema import MetricColumns

TRACKER_TIMEOUT_SECONDS = 60.0  # for one call to a tracker
SIGNAL_TIMEOUT_SECONDS = 10.0  # from a signal, for the queued rows
_WAITING_MESSAGE_DELAY_SECONDS = 5


@contextlib.contextmanager
def start_trackers(
    names: Sequence[str], manifest: Manifest, path: Path, stop_event: StopEvent
) -> Iterator[MetricsCallback]:
    """A callback that queues rows for each tracker. Leaving the context waits for the queues."""
    workers = [
        _TrackerWorker(name, TRACKERS[name](manifest, path / name)) for name in dict.fromkeys(names)
    ]

    def enqueue_rows(_step_count: int, tables: list[MetricColumns]) -> None:
        for worker in workers:
            worker.enqueue(tables)

    deadline = math.inf
    try:
        yield enqueue_rows
    except BaseException:
        deadline = time.monotonic() + TRACKER_TIMEOUT_SECONDS  # an error must not wait for long
        raise
    finally:
        for worker in workers:
            worker.enqueue(None)
        for worker in workers:
            worker.join(deadline, stop_event)


class _TrackerWorker:
    """A tracker's queue and thread. A tracker that raises or hangs is disabled, with a warning."""

    def __init__(self, name: str, tracker: Tracker) -> None:
        self._name, self._tracker, self._is_disabled = name, tracker, False
        self._queue: queue.SimpleQueue[list[MetricColumns] | None] = queue.SimpleQueue()
        self._call_start_time = math.inf  # of the tracker's call that is in progress
        self._thread = threading.Thread(target=self._process_queue, name=name, daemon=True)
        self._thread.start()

    def enqueue(self, tables: list[MetricColumns] | None) -> None:
        """None ends the queue."""
        if self._check_health() or tables is None:
            self._queue.put(tables)

    def join(self, deadline: float, stop_event: StopEvent) -> None:
        message_time = time.monotonic() + _WAITING_MESSAGE_DELAY_SECONDS
        while self._thread.is_alive() and self._check_health():
            self._thread.join(0.05)
            if time.monotonic() > min(deadline, stop_event.signal_time + SIGNAL_TIMEOUT_SECONDS):
                self._disable("its queue was not empty when training stopped")
            elif time.monotonic() > message_time:
                print(f"pgjax: waiting for {self._name}; Ctrl-C twice skips it", file=sys.stderr)
                message_time = math.inf

    def _process_queue(self) -> None:
        try:
            while (tables := self._queue.get()) is not None:
                for run, rows in _group_rows_by_run(tables).items():
                    self._call_tracker(self._tracker.log, run, rows)
            while self._call_tracker(self._tracker.close_next_run):
                pass
        except BaseException as error:  # a library may even call sys.exit
            self._disable(format_exception_summary(error))

    def _call_tracker(self, method: Callable[..., object], *arguments: object) -> object:
        self._call_start_time = time.monotonic()
        result = None if self._is_disabled else method(*arguments)
        self._call_start_time = math.inf
        return result

    def _check_health(self) -> bool:
        if time.monotonic() - self._call_start_time > TRACKER_TIMEOUT_SECONDS:
            self._disable(f"timed out after {TRACKER_TIMEOUT_SECONDS:g} s")
        return not self._is_disabled

    def _disable(self, reason: str) -> None:
        if not self._is_disabled:
            self._is_disabled = True
            message = f"{self._name} is disabled ({reason}); the run directory has every metric"
            print(f"pgjax: {message}", file=sys.stderr)


def _group_rows_by_run(tables: list[MetricColumns]) -> dict[int, list[MetricsRow]]:
    """NaN marks a metric that was not measured, which is omitted."""
    rows: dict[int, list[MetricsRow]] = {}
    for table in tables:
        names = [name for name in table if name not in ("run", "steps")]
        columns = (np.asarray(table[name]).tolist() for name in ("run", "steps", *names))
        for run, steps, *values in zip(*columns, strict=True):
            metrics = {n: x for n, x in zip(names, values, strict=True) if not math.isnan(x)}
            rows.setdefault(run, []).append(MetricsRow(steps, metrics))
    return rows
