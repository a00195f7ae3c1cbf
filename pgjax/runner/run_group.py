"""Training one group of runs to its end, with periodic checkpoints."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from pgjax.config.sweep import SweepPlan
from pgjax.errors import InputError
from pgjax.runner.checkpoint_writer import CheckpointWriter
from pgjax.runner.compilation import CompilationKey, CompiledFunctions, get_compiled_functions
from pgjax.runner.run_batch import RunBatch
from pgjax.runner.scheduling import Placement
from pgjax.runner.signals import StopEvent, StoppablePool
from pgjax.storage.manifest import EarlierBudget
from pgjax.storage.migrations import migrate_state, restart_incompatible_episodes
from pgjax.storage.schema import MetricColumns, check_state_dict
from pgjax.storage.warm_start import WarmStart

# A round of one call for each batch can take minutes, so a checkpoint may fall within one.
_MIN_SECONDS_WITHIN_ROUND = 10.0

# Takes the number of steps of the budget that were just used, and the new rows.
type MetricsCallback = Callable[[int, list[MetricColumns]], None]


@dataclasses.dataclass(frozen=True)
class RunGroup:
    """Runs that share a compilation and a checkpoint."""

    plan: SweepPlan
    index: int  # into `Manifest.run_groups`
    runs: list[int]
    placement: Placement
    earlier_budgets: Sequence[EarlierBudget] = ()
    run_ids: Sequence[int] | None = None  # as in `Manifest`; by default, the runs' indices
    warm_start: WarmStart | None = None

    def start_compiling(self) -> CompiledFunctions:
        """The group's functions, which compile in the background."""
        key = CompilationKey.from_agent(self.plan.get_agent(self.runs[0]))
        return get_compiled_functions(key, self.placement.layout)


def train_run_group(
    group: RunGroup,
    writer: CheckpointWriter,
    stop_event: StopEvent,
    callbacks: Sequence[MetricsCallback],
) -> None:
    """Train the group's runs until they finish or `stop_event` is set."""
    plan, store, batch_size = group.plan, writer.store, group.placement.layout.run_count
    checkpoint, functions = store.restore(group.index), group.start_compiling()
    if checkpoint:
        agent = plan.get_agent(group.runs[0])
        checkpoint = migrate_state(restart_incompatible_episodes(checkpoint, agent), agent)
        checkpoint = check_state_dict(checkpoint, functions.state_shapes, len(group.runs))
    max_updates, save_time, interval = 1, time.monotonic(), plan.options.checkpoint_every

    def create_batch(start: int) -> RunBatch:
        rows = slice(start, start + batch_size)
        saved = {key: x[rows] for key, x in checkpoint.items()} if checkpoint else None
        runs = group.runs[rows]
        return RunBatch(
            plan, functions, runs, saved, group.earlier_budgets, store.is_stored, group.warm_start
        )

    def advance_batch(batch: RunBatch) -> tuple[int, list[MetricColumns]]:
        nonlocal max_updates
        previous_remaining_steps = batch.remaining_steps
        rows, max_updates = batch.advance(max_updates)
        return previous_remaining_steps - batch.remaining_steps, rows

    def get_active_batches() -> list[RunBatch]:
        return [] if stop_event.is_set() else [b for b in batches if b.is_active.any()]

    def save_checkpoint() -> None:
        nonlocal save_time
        states, tables = zip(*(batch.take_checkpoint() for batch in batches), strict=True)
        state = {key: np.concatenate([s[key] for s in states]) for key in states[0]}
        rows = _join_rows(list(itertools.chain(*tables)), functions.metric_names)
        if group.run_ids is not None:
            rows["run"] = np.take(group.run_ids, rows["run"])
        writer.start_save(group.index, state, rows)
        save_time = time.monotonic()

    batches: list[RunBatch] = []
    env, thread_count = plan.get_agent(group.runs[0]).env, group.placement.thread_count
    try:
        with env.share_host(thread_count), StoppablePool(thread_count, stop_event) as pool:
            batches += pool.map(create_batch, range(0, len(group.runs), batch_size))
            active_batches = get_active_batches()
            while active_batches:
                for step_count, rows in pool.map(advance_batch, active_batches):
                    for callback in callbacks:
                        callback(step_count, rows)
                    if time.monotonic() - save_time >= max(interval, _MIN_SECONDS_WITHIN_ROUND):
                        save_checkpoint()
                active_batches = get_active_batches()
                if not active_batches or time.monotonic() - save_time >= interval:
                    save_checkpoint()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        # The estimate does not include the temporaries of an environment's own step.
        raise InputError("a device ran out of memory; resume with a lower memory= in GB") from error


def _join_rows(tables: list[MetricColumns], metric_names: list[str]) -> MetricColumns:
    """One table, with NaN where a table lacks a column."""
    offsets = np.cumsum([0, *(len(table["run"]) for table in tables)])
    names = dict.fromkeys(itertools.chain(metric_names, ["eval_return"], *tables))
    joined = {name: np.full(offsets[-1], np.nan, np.float32) for name in names}
    joined |= {name: np.zeros(offsets[-1], np.int64) for name in ("run", "steps")}
    for table, start, end in zip(tables, offsets, offsets[1:], strict=False):
        for name, column in table.items():
            joined[name][start:end] = column
    return joined
