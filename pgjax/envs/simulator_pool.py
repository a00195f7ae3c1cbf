"""The host's simulators, by the integer handles that compiled code holds in place of a state."""

import atexit
import collections
import contextlib
import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgjax.envs.atari import AtariFactory
from pgjax.envs.simulator_processes import SimulatorProcesses
from pgjax.envs.simulators import Arrays, SimulatorFactory, Simulators
from pgjax.errors import WorkerExitError, get_last_line

type Factory = SimulatorFactory | AtariFactory

# A worker's share of a step must outweigh the messages to it, which take about 50 microseconds.
_MIN_SECONDS_PER_WORKER = 250e-6
# Concurrent runs gain from a lower cost, since they could not step at once in this process.
_MIN_SECONDS_PER_CONCURRENT_RUN = 100e-6
_STEP_TIMEOUT_SECONDS = 1  # for a call that a signal abandoned, before its workers are killed

_logger = logging.getLogger("pgjax")


def count_workers(step_seconds: float, count: int, run_count: int) -> int:
    """The processes for one run's `count` environments. With 0, they step in this process."""
    core_count, seconds = os.process_cpu_count() or 1, count * step_seconds
    is_concurrent = min(core_count, run_count) > 1 and seconds >= _MIN_SECONDS_PER_CONCURRENT_RUN
    useful_count = max(int(seconds / _MIN_SECONDS_PER_WORKER), int(is_concurrent))
    return min(math.ceil(core_count / run_count), count, useful_count)


class _Entry(NamedTuple):
    factory: Factory
    env_count: int
    simulators: Simulators
    lock: threading.Lock  # held during each call to `simulators`


class SimulatorPool:
    """Constructing simulators can take seconds, so released ones are reused."""

    def __init__(self) -> None:
        self._handles = itertools.count()
        self._active: dict[int, _Entry] = {}
        self._idle: dict[tuple[Factory, int], list[_Entry]] = collections.defaultdict(list)
        self._local_factories: set[Factory] = set()  # a worker could not use them
        self._run_count = 0
        self._first_shared_handle = 0
        self._lock = threading.Lock()
        self._local_lock = threading.Lock()  # a user's simulator need not be thread-safe

    @contextlib.contextmanager
    def share_cores(self, run_count: int) -> Iterator[None]:
        """Divide the cores among `run_count` runs, and close their simulators afterwards."""
        with self._lock:
            if not self._run_count:
                self._first_shared_handle = next(self._handles)
            self._run_count += run_count
        try:
            yield
        finally:
            with self._lock:
                self._run_count -= run_count
                is_last = not self._run_count
            if is_last:
                self.close(self._first_shared_handle)

    def reset(self, factory: Factory, count: int, seed: int) -> tuple[int, Arrays]:
        """The handle and the first observations of `count` environments."""
        entry = self._take_idle(factory, count) or self._create(factory, count)
        self._active[handle := next(self._handles)] = entry
        try:
            with entry.lock:
                return handle, entry.simulators.reset(seed)
        except WorkerExitError:  # the first step raises it again, once there is a run to fail
            types = zip(factory.obs_shapes, factory.obs_dtypes, strict=True)
            return handle, [np.zeros((count, *shape), dtype) for shape, dtype in types]

    def step(
        self, handle: int, actions: np.ndarray, force_reset: np.ndarray, info_keys: Sequence[str]
    ) -> Arrays:
        """`Simulators.step` for the environments of `handle`."""
        entry = self._active[handle]
        with entry.lock:
            return entry.simulators.step(actions, force_reset, info_keys)

    def release(self, handle: int) -> None:
        with self._lock:
            if entry := self._active.pop(handle, None):
                self._idle[entry.factory, entry.env_count].append(entry)

    def close(self, first_handle: int = 0) -> None:
        """Close the idle simulators, and the active ones from `first_handle` on."""
        with self._lock:
            handles = [handle for handle in list(self._active) if handle >= first_handle]
            entries = [*map(self._active.pop, handles), *itertools.chain(*self._idle.values())]
            self._idle.clear()
        deadline = time.monotonic() + _STEP_TIMEOUT_SECONDS
        for entry in entries:
            if entry.lock.acquire(timeout=max(0, deadline - time.monotonic())):
                try:
                    entry.simulators.close()
                finally:
                    entry.lock.release()
            elif isinstance(entry.simulators, SimulatorProcesses):
                entry.simulators.kill()

    def _take_idle(self, factory: Factory, count: int) -> _Entry | None:
        with self._lock:
            idle = self._idle[factory, count]
            entry = idle.pop() if idle else None
        if entry and isinstance(entry.simulators, SimulatorProcesses) and entry.simulators.has_died:
            entry.simulators.close()
            return None
        return entry

    def _create(self, factory: Factory, count: int) -> _Entry:
        if isinstance(factory, SimulatorFactory) and factory not in self._local_factories:
            worker_count = count_workers(factory.step_seconds, count, self._run_count or 1)
            try:
                if worker_count:
                    workers = SimulatorProcesses(factory, count, worker_count)
                    return _Entry(factory, count, workers, threading.Lock())
            except Exception as error:  # such as from a factory that cannot be pickled
                self._local_factories.add(factory)
                cause = get_last_line(error)
                _logger.warning("pgjax: no worker started, so simulators use one core (%s)", cause)
        with self._local_lock:
            return _Entry(factory, count, factory.create(count), self._local_lock)


POOL = SimulatorPool()
atexit.register(POOL.close)
