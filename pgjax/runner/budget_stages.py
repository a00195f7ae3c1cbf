"""What a batch's compiled calls take from its runs' budgets. A reproduction has several stages."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pgjax.config.sweep import SweepPlan
from pgjax.numerics.step_counter import COUNT_BASE
from pgjax.runner.compilation import get_dynamic_leaves
from pgjax.runner.sharding import DeviceLayout
from pgjax.storage.manifest import EarlierBudget
from pgjax.types import PyTree

_DEFAULT_LOG_ROWS, _DEFAULT_EVALUATIONS = 50, 4
_NO_LIMIT = 2**60


class BudgetStage(NamedTuple):
    """Training under one budget. Each array's first axis is the batch's slots."""

    leaves: PyTree  # of the agents, whose schedules depend on the budget
    budgets: np.ndarray
    update_limits: np.ndarray  # the update count at which the next stage begins
    log_intervals: np.ndarray
    eval_intervals: np.ndarray


def generate_budget_stages(
    plan: SweepPlan,
    earlier_budgets: Sequence[EarlierBudget],
    runs: np.ndarray,
    layout: DeviceLayout,
) -> Iterator[BudgetStage]:
    """A stage for each of `earlier_budgets`, and then one without an update limit for `plan`."""
    # A batch can have thousands of runs, which share a few points.
    points, point_indices = np.unique(plan.grid.get_point(runs), return_inverse=True)
    for earlier in (*earlier_budgets, None):
        agents = [plan.configs[point].agent for point in points]
        update_limits = np.full(len(runs), _NO_LIMIT)
        if earlier:
            agents = [
                dataclasses.replace(agent, steps=earlier["steps"][point])
                for point, agent in zip(points, agents, strict=True)
            ]
            update_limits = np.array([earlier["updates"][run] for run in runs])
        leaves = zip(*map(get_dynamic_leaves, agents), strict=True)
        stacked_leaves = [np.stack(leaf)[point_indices] for leaf in leaves]
        budgets = np.ceil([agent.steps for agent in agents]).astype(np.int64)[point_indices]
        log_intervals = _compute_intervals(plan.options.log_every, budgets, _DEFAULT_LOG_ROWS)
        yield BudgetStage(
            jax.device_put(stacked_leaves, layout.sharding),
            budgets,
            update_limits,
            np.minimum(log_intervals, COUNT_BASE).astype(np.int32),
            _compute_intervals(plan.options.eval_every, budgets, _DEFAULT_EVALUATIONS),
        )


def _compute_intervals(interval: int, budgets: np.ndarray, default_count: int) -> np.ndarray:
    """`interval` for each budget; for 0, the interval that divides it into `default_count`."""
    if interval:
        return np.full(len(budgets), min(interval, _NO_LIMIT))
    return (budgets + default_count - 1) // default_count
