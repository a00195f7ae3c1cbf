"""The runs that one compiled call trains, and the schedule of their logging and evaluation."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pgjax.config.sweep import SweepPlan
from pgjax.errors import InputError, WorkerExitError, get_last_line
from pgjax.numerics.step_counter import decode_count, encode_count
from pgjax.runner.budget_stages import generate_budget_stages
from pgjax.runner.buffer_growth import get_fitting_run_updates
from pgjax.runner.compilation import CompiledFunctions
from pgjax.storage.manifest import EarlierBudget
from pgjax.storage.schema import (
    ROLLOUT_KEY_PREFIX,
    SIMULATOR_FAILURE_CODE,
    STATUS_KEYS,
    MetricColumns,
    RunStatus,
    StateDict,
)
from pgjax.storage.warm_start import WarmStart
from pgjax.training.episode_capacity import has_growing_buffer
from pgjax.types import PyTree

# Target duration of one compiled call: amortises dispatch, and lets a signal wait for its result.
_SECONDS_PER_CALL = 0.5

_logger = logging.getLogger("pgjax")


class Snapshot(NamedTuple):
    """A batch's progress, on the host."""

    state: StateDict  # `[run_count, ...]`
    rows: list[MetricColumns]  # since the previous checkpoint


class RunBatch:
    """`functions.layout.run_count` runs. Padding slots copy the last run, and are never trained.

    `take_checkpoint` may be called while another thread is in `advance`. Snapshots have the arrays
    whose key `is_stored`.
    """

    def __init__(
        self,
        plan: SweepPlan,
        functions: CompiledFunctions,
        runs: Sequence[int],
        checkpoint: StateDict | None,
        earlier_budgets: Sequence[EarlierBudget] = (),
        is_stored: Callable[[str], bool] = lambda key: True,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.functions, self.run_count, self._is_stored = functions, len(runs), is_stored
        slots = np.arange(functions.layout.run_count)
        indices = np.minimum(slots, len(runs) - 1)
        self.runs, self.is_padding = np.array(runs)[indices], slots >= len(runs)
        self._agent, self._memory_gb = plan.get_agent(runs[0]), plan.options.memory
        self._stages = list(
            generate_budget_stages(plan, earlier_budgets, self.runs, functions.layout)
        )
        self.budgets = self._stages[-1].budgets

        seeds = np.array(list(map(plan.grid.get_seed, self.runs)), np.uint32)
        if checkpoint is None:
            self.state = functions.init.result()(self._stages[0].leaves, seeds)
            self.status = RunStatus.create(len(slots))
            if warm_start:
                self._load_source_arrays(
                    [warm_start.read_state(run, functions.state_shapes) for run in self.runs]
                )
        else:
            self._restore({key: x[indices] for key, x in checkpoint.items()}, seeds)
        self._unsaved_rows: list[MetricColumns] = []
        # A call consumes the state's buffers. If a signal abandons the call, the backup is saved.
        self._lock, self._is_state_donated = threading.Lock(), False
        self._backup = self._take_snapshot()

    @property
    def is_active(self) -> np.ndarray:
        """For each slot, whether it has a run that needs training."""
        return self._needs_training(self.budgets)

    @property
    def remaining_steps(self) -> int:
        return int(np.maximum(self.budgets - self.status.steps, 0)[self.is_active].sum())

    def advance(self, max_updates: int) -> tuple[list[MetricColumns], int]:
        """Run up to `max_updates` updates, then an evaluation if one is due.

        Returns the new rows of metrics, and the `max_updates` for the next call.
        """
        try:
            return self._train_and_evaluate(max_updates)
        except jax.errors.JaxRuntimeError as error:  # it has only the text of a callback's error
            if "callback" not in str(error) or not self._agent.env.capabilities.waits_for_host:
                raise
            cause = get_last_line(error)
            _, is_exit, status = cause.partition(f"{WorkerExitError.__name__}: ")
            if not is_exit:
                raise InputError(f"the environment failed with {cause}") from error
        _logger.warning("pgjax: run %d: its simulator ended with %s", self.runs[0], status)
        failure_code = np.full(len(self.runs), SIMULATOR_FAILURE_CODE, np.int32)
        with self._lock:  # a host simulator's call has one run, and does not donate its state
            self.state[STATUS_KEYS["failure_code"]], self._is_state_donated = failure_code, False
            self.status = self.status._replace(failure_code=failure_code)
        return [], max_updates

    def take_checkpoint(self) -> Snapshot:
        """The latest snapshot that is available without waiting. Its rows are not given again."""
        with self._lock:
            snapshot = self._backup if self._is_state_donated else self._take_snapshot()
            self._backup = snapshot._replace(rows=[])
            del self._unsaved_rows[: len(snapshot.rows)]
        return snapshot

    def _train_and_evaluate(self, max_updates: int) -> tuple[list[MetricColumns], int]:
        self._drop_completed_stages()
        previous, stage = self.status, self._stages[0]
        intervals = stage.eval_intervals
        next_evaluation = (previous.last_evaluation_step // intervals + 1) * intervals
        step_limits = np.minimum(next_evaluation, stage.budgets)
        update_counts = np.clip(stage.update_limits - previous.update_count, 0, max_updates)
        training_rows, seconds = self._run_updates(
            encode_count(np.where(self._needs_training(stage.budgets), step_limits, 0)),
            stage.log_intervals,
            update_counts.astype(np.int32),
        )
        rows = [training_rows]

        is_active = self._needs_training(stage.budgets)
        is_due = is_active & (self.status.steps >= step_limits)
        is_waiting = is_due | (self.status.update_count >= stage.update_limits)
        if is_due.any() and is_waiting[is_active].all():
            rows.append(self._evaluate(is_due))
        if seconds > 2 * _SECONDS_PER_CALL:  # so the next call may outlast a signal's grace period
            with self._lock:
                self._backup = self._take_snapshot()
        if update_count := int((self.status.update_count - previous.update_count).max()):
            max_updates = max(1, int(update_count * _SECONDS_PER_CALL / seconds))
        return rows, max_updates

    def _needs_training(self, budgets: np.ndarray) -> np.ndarray:
        return ~self.is_padding & self.status.needs_training(budgets)

    def _drop_completed_stages(self) -> None:
        while len(self._stages) > 1:
            stage = self._stages[0]
            has_updates = self.status.update_count < stage.update_limits
            if (self._needs_training(stage.budgets) & has_updates).any():
                return
            del self._stages[0]

    def _load_source_arrays(self, sources: list[StateDict]) -> None:
        """A slot keeps its own array where its source has none, as for a critic."""
        for key in set().union(*sources):
            initial = np.asarray(self.state[key])
            rows = [x.get(key, initial[[slot]]) for slot, x in enumerate(sources)]
            self.state[key] = np.concatenate(rows)

    def _restore(self, checkpoint: StateDict, seeds: np.ndarray) -> None:
        self.state = {key: checkpoint[key] for key in self.functions.state_shapes}
        self.status = RunStatus.from_state_dict(checkpoint)
        if not self._agent.env.capabilities.has_serialisable_state:  # so new episodes begin
            new_seeds = seeds + self.status.update_count.astype(np.uint32)
            new = self.functions.init.result()(self._stages[-1].leaves, new_seeds)
            self.state |= {key: x for key, x in new.items() if key.startswith(ROLLOUT_KEY_PREFIX)}

    def _run_updates(self, *limits: np.ndarray) -> tuple[MetricColumns, float]:
        """The rows of one compiled call, and its duration in seconds."""
        run_updates: Callable[..., PyTree] = self.functions.run_updates.result()
        if has_growing_buffer(agent := self._agent):
            layout = self.functions.layout
            run_updates = get_fitting_run_updates(agent, self.state, layout, self._memory_gb)
        with self._lock:
            self._is_state_donated = True
        start_time = time.perf_counter()
        state, buffer = run_updates(self._stages[0].leaves, self.state, *limits)
        row_counts, steps, values = jax.device_get(buffer)
        seconds = time.perf_counter() - start_time

        is_row = np.arange(steps.shape[1]) < row_counts[:, None]
        rows = {"run": self.runs.repeat(row_counts), "steps": decode_count(steps[is_row])}
        rows |= dict(zip(self.functions.metric_names, values[is_row].T, strict=True))
        with self._lock:
            self.state, self._is_state_donated, previous = state, False, self.status
            status_arrays = self._select_arrays(lambda key: key in STATUS_KEYS.values())
            status = RunStatus.from_state_dict(jax.device_get(status_arrays))
            self.status, rows["wall_time"] = _charge_call_time(
                previous, status, seconds, rows["steps"], row_counts
            )
            self._unsaved_rows.append(rows)
        return rows, seconds

    def _evaluate(self, is_due: np.ndarray) -> MetricColumns:
        means = jax.device_get(self.functions.evaluate.result()(self._stages[0].leaves, self.state))
        status = self.status
        columns = {"run": self.runs, "steps": status.steps, **means}
        rows = {name: column[is_due] for name, column in columns.items()}
        with self._lock:
            self.status = status._replace(
                last_evaluation_step=np.where(is_due, status.steps, status.last_evaluation_step),
                eval_return=np.where(is_due, means["eval_return"], status.eval_return),
            )
            self._unsaved_rows.append(rows)
        return rows

    def _take_snapshot(self) -> Snapshot:
        # On a CPU `jax.device_get` makes views, which would prevent the buffers' donation.
        arrays = self._select_arrays(self._is_stored).items()
        state = {key: np.array(x)[: self.run_count] for key, x in arrays}
        return Snapshot(state, list(self._unsaved_rows))

    def _select_arrays(self, is_selected: Callable[[str], bool]) -> StateDict:
        host_fields = ("last_evaluation_step", "eval_return", "wall_time")
        state = {STATUS_KEYS[field]: getattr(self.status, field) for field in host_fields}
        return {key: x for key, x in (state | self.state).items() if is_selected(key)}


def _charge_call_time(
    previous: RunStatus,
    status: RunStatus,
    seconds: float,
    steps: np.ndarray,
    row_counts: np.ndarray,
) -> tuple[RunStatus, np.ndarray]:
    """`status` after a call of `seconds`, and the wall time at each of its rows' `steps`.

    Each run that the call trained is charged all of it, in proportion to its steps within it.
    """
    step_counts = status.steps - previous.steps
    status = status._replace(wall_time=previous.wall_time + seconds * (step_counts > 0))
    slots = np.arange(len(row_counts)).repeat(row_counts)
    remaining_fractions = (status.steps[slots] - steps) / np.maximum(step_counts[slots], 1)
    return status, status.wall_time[slots] - seconds * remaining_fractions
