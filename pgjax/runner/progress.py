"""Training progress on standard error: a live bar on a terminal, and periodic lines elsewhere."""

import contextlib
import datetime
import time
from collections.abc import Iterator

import numpy as np
import rich.console
import rich.progress

from pgjax.storage.schema import MetricColumns

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_REFRESHES = 10, 0.1


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._console = rich.console.Console(stderr=True, quiet=not is_shown)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not (is_shown and self._console.is_terminal),
        )

    def print_message(self, text: str) -> None:
        self._console.out(text, highlight=False)

    @contextlib.contextmanager
    def track_steps(self, total_steps: float) -> Iterator[None]:
        self._total_steps, self._completed_steps, self._display_time = total_steps, 0, -np.inf
        # The time and step count of the first update, so that the rate excludes compilation.
        self._start: tuple[float, int] | None = None
        self._latest_returns: dict[int, float] = {}
        self._task = self._bar.add_task("compiling", total=total_steps)
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield

    def update(self, step_count: int, tables: list[MetricColumns]) -> None:
        for table in tables:
            if "train_return" in table:
                is_finite = np.isfinite(table["train_return"])
                runs, returns = (table[n][is_finite].tolist() for n in ("run", "train_return"))
                self._latest_returns.update(zip(runs, returns, strict=True))
        now = time.monotonic()
        self._completed_steps += step_count
        self._start = self._start or (now, self._completed_steps)
        interval = _SECONDS_BETWEEN_LINES if self._bar.disable else _SECONDS_BETWEEN_REFRESHES
        has_just_finished = step_count and self._completed_steps >= self._total_steps
        if now - self._display_time < interval and not has_just_finished:
            return
        self._display_time = now
        start_time, start_steps = self._start
        text = self._format_status(now - start_time, self._completed_steps - start_steps)
        if self._bar.disable:
            self.print_message(text)
        self._bar.update(self._task, completed=self._completed_steps, description=text)

    def _format_status(self, elapsed_seconds: float, timed_steps: int) -> str:
        text = f"{self._completed_steps / self._total_steps:4.0%}" if self._total_steps else "100%"
        if self._latest_returns:
            text += f"  return {np.mean(list(self._latest_returns.values())):.4g}"
        if elapsed_seconds and timed_steps:
            rate = timed_steps / elapsed_seconds
            remaining_seconds = max(self._total_steps - self._completed_steps, 0) / rate
            remaining = datetime.timedelta(seconds=round(remaining_seconds))
            text += f"  {rate:,.0f} steps/s  {remaining} left"
        return text
