"""Turning SIGINT and SIGTERM into a request to save a checkpoint and stop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any

from pgjax.runner.background import POLL_SECONDS, DaemonExecutor, abandon_tasks

GRACE_SECONDS = 2.0  # after a signal, for the compiled calls in progress


class _StopRequested(BaseException):
    """Ends the block of `StopEvent.exit_on_signal`."""


class StopEvent(threading.Event):
    """Set by the first signal, whose number and `time.monotonic` it keeps."""

    signal_number, signal_time = 0, math.inf
    _raises_on_signal = _has_handled_signal = False

    def handle_signal(self, number: int, _frame: object) -> None:
        """A second SIGINT raises `KeyboardInterrupt`."""
        if not self._has_handled_signal:
            self._has_handled_signal = True
            self.request_stop(number)
            if self._raises_on_signal:
                raise _StopRequested
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    def request_stop(self, signal_number: int) -> None:
        """Set the event, for a signal to this process or to another."""
        if not self.signal_number:
            self.signal_number, self.signal_time = signal_number, time.monotonic()
            self.set()

    @contextlib.contextmanager
    def exit_on_signal(self) -> Iterator[None]:
        """A block that a signal ends at once, for Python code that has nothing to save."""
        with contextlib.suppress(_StopRequested):
            self._raises_on_signal = True
            try:
                yield
            finally:
                self._raises_on_signal = False


class StoppablePool(DaemonExecutor):
    """After a signal no task starts, and those in progress are awaited for `GRACE_SECONDS`."""

    def __init__(self, thread_count: int, stop_event: StopEvent) -> None:
        super().__init__(thread_count)
        self._stop_event = stop_event
        self._futures: list[Future[Any]] = []

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for future in [future for future in self._futures if not future.cancel()]:
            self._wait_for(future)

    def map[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[Value]:
        """The results in order, without those that a signal prevented."""

        def call_unless_stopped(item: Item) -> list[Value]:
            return [] if self._stop_event.is_set() else [function(item)]

        self._futures = [self.submit(call_unless_stopped, item) for item in items]
        for future in self._futures:
            if self._wait_for(future):
                yield from future.result()

    def _wait_for(self, future: Future[Any]) -> bool:
        while not future.done() and time.monotonic() < self._stop_event.signal_time + GRACE_SECONDS:
            wait([future], POLL_SECONDS)
        return future.done()


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopEvent]:
    """An event that SIGINT or SIGTERM sets. Within an enclosing context, it is that one's."""
    event, previous_handlers = StopEvent(), {}
    if threading.current_thread() is threading.main_thread():
        handler_owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        event = handler_owner if isinstance(handler_owner, StopEvent) else event
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, event.handle_signal)
    try:
        yield event
    finally:
        if event.is_set():
            abandon_tasks()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
