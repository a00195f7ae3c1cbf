"""Writing checkpoints in a background thread, so that the devices keep training."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from pgjax.storage.checkpoints import CheckpointStore
from pgjax.storage.schema import MetricColumns, StateDict


class CheckpointWriter:
    """Saves to `store` in order, one checkpoint at a time. Leaving the context waits for the last.

    An error in a save is raised by the next call, or on leaving.
    """

    def __init__(self, store: CheckpointStore) -> None:
        self.store = store
        self._executor = ThreadPoolExecutor(1, "checkpoint")
        self._pending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._executor:
            self.wait_for_save()

    def start_save(self, group: int, state: StateDict, rows: MetricColumns) -> None:
        self.wait_for_save()
        self._pending = self._executor.submit(self.store.save, group, state, rows)

    def wait_for_save(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()
