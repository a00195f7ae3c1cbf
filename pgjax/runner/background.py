"""Threads for compilations and compiled calls, which cannot be interrupted but can be abandoned."""

import atexit
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self

POLL_SECONDS = 0.1
_running_tasks: set[Future[Any]] = set()
_abandoned_tasks: set[Future[Any]] = set()


class DaemonExecutor:
    """Like `ThreadPoolExecutor`, but the process can exit during a task after `abandon_tasks`.

    Leaving the context does not wait; the threads end after the submitted tasks.
    """

    def __init__(self, thread_count: int) -> None:
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._queue, self._thread_count = queue.SimpleQueue(), thread_count

    def __enter__(self) -> Self:
        for _ in range(self._thread_count):
            threading.Thread(target=self._run_tasks, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in range(self._thread_count):
            self._queue.put(None)

    def submit[Value](self, function: Callable[..., Value], *arguments: object) -> Future[Value]:
        future = Future[Value]()
        _running_tasks.add(future)
        future.add_done_callback(_forget_task)
        self._queue.put((future, lambda: function(*arguments)))
        return future

    def _run_tasks(self) -> None:
        for future, function in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)


def wait_interruptibly[Value](function: Callable[..., Value], *arguments: object) -> Value:
    """Call a function that blocks in native code, such that Ctrl-C raises at once."""
    with DaemonExecutor(1) as executor:
        try:
            future = executor.submit(function, *arguments)
            while not future.done():  # a signal that another thread receives ends no wait
                wait([future], POLL_SECONDS)
            return future.result()
        except KeyboardInterrupt:
            abandon_tasks()
            raise


def abandon_tasks() -> None:
    """Let the process exit without waiting for the tasks that have been submitted so far."""
    _abandoned_tasks.update(_running_tasks)


def has_abandoned_tasks() -> bool:
    """Whether an abandoned task has not ended."""
    return bool(_abandoned_tasks & _running_tasks)


def _forget_task(future: Future[Any]) -> None:
    _running_tasks.discard(future)
    _abandoned_tasks.discard(future)


@atexit.register
def _wait_for_tasks() -> None:
    """JAX must not shut down during a compilation whose result was never needed."""
    wait(_running_tasks - _abandoned_tasks)
