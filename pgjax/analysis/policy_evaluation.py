"""Evaluating saved policies on new episodes."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from pgjax.analysis.comparison import SweepComparison
from pgjax.analysis.labels import is_task_setting
from pgjax.analysis.statistics import Estimate, iqm_interval
from pgjax.config.run_options import SEED_BOUNDS
from pgjax.config.settings import flatten_settings
from pgjax.config.validation import convert_value
from pgjax.errors import InputError, SettingError
from pgjax.networks.policy import PolicyState
from pgjax.runner.background import wait_interruptibly
from pgjax.runner.compilation import CompilationKey, get_dynamic_leaves
from pgjax.runner.memory import GB, estimate_memory
from pgjax.runner.scheduling import runs_sequentially
from pgjax.runner.sharding import DeviceLayout
from pgjax.storage.result import Result
from pgjax.training.agent import Agent
from pgjax.training.evaluation import average_episodes, run_evaluation
from pgjax.types import Metrics, PRNGKey, PyTree, SettingValue

# Training folds a run's update count into its key, and that count never reaches this value.
_EVALUATION_STREAM_ID = 2**32 - 1
_MAX_BATCH_BYTES = 2 * GB


def score(
    result: Result,
    runs: Sequence[int] | None = None,
    settings: Mapping[str, SettingValue] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Evaluate saved policies on episodes that training did not use.

    A failed run is evaluated at its last finite policy, and an unfinished one at its last
    checkpoint.

    Args:
        result: from `train` or `load`.
        runs: run indices. By default, all runs that have a checkpoint.
        settings: overrides of `eval.episodes`, `eval.greedy`, `env`, `env.*` or `horizon`.
        seed: the seed of the episodes. A run's episodes do not depend on the other `runs`.

    Returns:
        One row for each run, with the number of `episodes`, their mean return `eval_return` and its
            standard deviation `eval_std`, and the means of any `log.info` entries.
    """
    seed, runs, grid = check_seed(seed), select_runs(result, runs), result.manifest.grid
    agents: dict[int, Agent] = {}
    runs_by_key: dict[CompilationKey, list[int]] = {}
    for _, group in itertools.groupby(runs, grid.get_point):
        point_runs = list(group)
        agent = build_evaluation_agent(result, point_runs[0], settings)
        agents |= dict.fromkeys(point_runs, agent)
        runs_by_key.setdefault(CompilationKey.from_agent(agent), []).extend(point_runs)
    for first_run, *_ in runs_by_key.values():  # rejects mismatched shapes before any compilation
        result.policy_state(first_run, agents[first_run])

    def get_arguments(run: int) -> tuple[PyTree, np.ndarray, PolicyState]:
        seeds = np.array([grid.get_seed(run), seed], np.uint32)
        return get_dynamic_leaves(agents[run]), seeds, result.policy_state(run, agents[run])

    rows: dict[int, dict[str, float]] = {}
    for key, key_runs in runs_by_key.items():
        batch_size = min(len(key_runs), _get_max_batch_size(agents[key_runs[0]]))
        evaluate_batch = _build_batch_evaluator(key, batch_size)
        for batch in itertools.batched(key_runs, batch_size, strict=False):
            arguments = list(map(get_arguments, batch))
            arguments += [arguments[-1]] * (batch_size - len(batch))  # padding
            pending = evaluate_batch(*jax.tree.map(lambda *x: np.stack(x), *arguments))
            columns = wait_interruptibly(jax.device_get, pending)
            for index, run in enumerate(batch):
                rows[run] = {"episodes": agents[run].eval.episodes}
                rows[run] |= {name: float(x[index]) for name, x in columns.items()}
    evaluated = [f"eval_{name}" for name in ("return", *result.info_names)]
    table = result.summary.loc[runs].drop(columns=[*evaluated, "failed_update", "cause"])
    scores = pd.DataFrame.from_dict(rows, "index")
    return table.join(scores[list(dict.fromkeys(["episodes", "eval_return", "eval_std", *scores]))])


def score_point(
    comparison: SweepComparison, index: int, settings: Mapping[str, SettingValue]
) -> Estimate:
    """The IQM return of a point's runs on new episodes. A failed run counts as it is ranked."""
    runs = comparison.get_runs(index)
    returns = [-np.inf] * (runs["status"] == "failed").sum()
    for result, members in runs[runs["status"] == "ok"].groupby("result"):
        scores = score(comparison.results[result], list(members["run"]), settings)
        returns += scores["eval_return"].fillna(-np.inf).tolist()
    return iqm_interval(returns)


def select_runs(result: Result, runs: Sequence[int] | None) -> list[int]:
    """The distinct `runs` in ascending order; for None, all runs that have a checkpoint."""
    if runs is None:
        summary = result.summary
        runs = summary["run"][(summary["steps"] > 0) | (summary["status"] == "failed")]
    if not len(runs):
        raise InputError("there is no run with a checkpoint to evaluate")
    for run in runs:
        result.get_point(run)  # raises for an unknown run
    return sorted(set(map(operator.index, runs)))


def build_evaluation_agent(
    result: Result, run: int, settings: Mapping[str, SettingValue] | None
) -> Agent:
    """The run's agent with `settings`, which may override only the task and its evaluation."""
    overrides = flatten_settings(settings)
    for name in overrides:
        if not (is_task_setting(name) or name.startswith("eval.")):
            problem = "cannot change after training; eval.*, env, env.* and horizon can"
            raise SettingError(name, problem)
    return result.agent(run, overrides)


def check_seed(seed: int) -> int:
    """`seed`, if it is an unsigned 32-bit integer; else raises `SettingError`."""
    return convert_value("seed", seed, int, SEED_BOUNDS)


def derive_evaluation_key(run_seed: ArrayLike, seed: ArrayLike) -> PRNGKey:
    """A key that training never uses. Runs of different points with one `run_seed` share it."""
    stream_key = jax.random.fold_in(jax.random.key(run_seed), _EVALUATION_STREAM_ID)
    return jax.random.fold_in(stream_key, seed)


def _get_max_batch_size(agent: Agent) -> int:
    if runs_sequentially(agent):
        return 1
    return max(1, int(_MAX_BATCH_BYTES / estimate_memory(agent).temporary_bytes))


@functools.lru_cache(8)
def _build_batch_evaluator(key: CompilationKey, batch_size: int) -> Callable[..., Metrics]:
    """A function from arguments `[batch_size, ...]` to the `eval_` columns, each `[batch_size]`."""

    def evaluate_run(leaves: PyTree, seeds: Array, policy_state: PolicyState) -> Metrics:
        totals = run_evaluation(
            key.build_agent(leaves), derive_evaluation_key(*seeds), policy_state
        )
        return average_episodes(totals) | {"eval_std": jnp.nanstd(totals["return"])}

    layout = DeviceLayout(tuple(jax.local_devices()[:1]), runs_per_device=batch_size)
    return jax.jit(layout.map_over_runs(evaluate_run))
