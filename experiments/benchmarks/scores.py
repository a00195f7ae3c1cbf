"""Score benchmarks: `python experiments/benchmarks/scores.py SUITE [WORD]`.

SUITE is defaults, tuned, locomotion or environments. With WORD, only the rows whose name contains
it are run.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gymnax
import numpy as np
from measure import BENCHMARK_DIRECTORY, Job, Table, format_significant

import pgjax

type Rows = Iterator[dict[str, object]]
FIRST_TEST_SEED = 100  # tuning uses no seed from this one to 999

DEFAULT_WORKLOADS = [  # algorithm, environment, steps, seed count, overrides
    ("npg", "CartPole-v1", 100_000, 16, {}),
    ("npg", "Acrobot-v1", 200_000, 16, {}),
    ("npg", "Pendulum-v1", 500_000, 16, {}),
    ("reinforce", "CartPole-v1", 500_000, 16, {}),
    ("a2c", "CartPole-v1", 500_000, 8, {}),
    ("trpo", "Acrobot-v1", 500_000, 8, {}),
    ("ppo", "Acrobot-v1", 500_000, 8, {}),
    ("npg", "Catch-bsuite", 300_000, 4, {}),
    ("npg", "FrozenLake-misc", 1_000_000, 4, {}),
    ("npg", "Pendulum-v1", 500_000, 16, {"distribution": "tanh_gaussian"}),
    ("npg", "Pendulum-v1", 500_000, 16, {"distribution": "beta"}),
    ("npg", "Swimmer-misc", 300_000, 16, {}),
    ("npg", "MemoryChain-bsuite", 500_000, 4, {"policy": "gru"}),
    ("npg", "gymnasium/LunarLander-v3", 1_000_000, 4, {}),
]


def train_and_summarise(config: Job | Path, seed_count: int) -> dict[str, object]:
    result = pgjax.train(
        config,
        seeds=range(FIRST_TEST_SEED, FIRST_TEST_SEED + seed_count),
        settings={"eval.every": 1e9},
    )
    value, low, high = pgjax.iqm_interval(result.summary["eval_return"])
    return {
        "Steps": f"{result.points[0]['steps']:,.0f}",
        "Seeds": seed_count,
        "IQM return [95% interval]": f"{value:.4g} [{low:.4g}, {high:.4g}]",
    }


def evaluate_defaults(name_filter: str) -> Rows:
    for algo, env, steps, seed_count, overrides in DEFAULT_WORKLOADS:
        if name_filter in f"{algo}/{env}":
            name = " ".join([algo, *(f"`{key}={value}`" for key, value in overrides.items())])
            config = {"algo": algo, "env": env, "steps": steps} | overrides
            yield {"Task": env, "Algorithm": name} | train_and_summarise(config, seed_count)


def evaluate_tuned(name_filter: str) -> Rows:
    files = BENCHMARK_DIRECTORY.parent.glob("tuned/*/*.yaml")
    for file in sorted(files, key=lambda file: file.stem):
        if name_filter in f"{file.parent.name}/{file.stem}":
            seed_count = 4 if "MinAtar" in file.stem or "Lunar" in file.stem else 16
            row = {"Task": file.stem, "Algorithm": file.parent.name}
            yield row | train_and_summarise(file, seed_count)


def evaluate_locomotion(name_filter: str) -> Rows:
    """NPG with default settings. The published scores are means, so these are too."""
    for steps in (500_000, 1_000_000):
        for task in ("Hopper", "HalfCheetah", "Walker2d", "Ant"):
            if name_filter in f"{task}/{steps}":
                config = {"env": f"gymnasium/{task}-v5", "steps": steps, "eval.every": 1e9}
                seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + 4)
                returns = pgjax.train(config, seeds=seeds).summary["eval_return"]
                yield {
                    "Task": task,
                    "Steps": f"{steps:,}",
                    "Mean return": f"{returns.mean():,.0f}",
                    "Each seed": ", ".join(f"{x:.0f}" for x in returns.sort_values()),
                }


def evaluate_environments(name_filter: str) -> Rows:
    """NPG with default settings. The untrained policy is uniform, or a centred Gaussian."""
    for env in gymnax.registered_envs:
        if name_filter in env and not env.startswith("MNIST"):  # it downloads a data set
            agent, final_evaluation_only = pgjax.make_agent("npg", env), {"eval.every": 1e9}
            steps, seed_count = (200_000, 2) if agent.policy.kind == "cnn" else (300_000, 4)
            frozen_policy = final_evaluation_only | {"update.max_kl": 1e-30}
            untrained = pgjax.train(
                agent, seeds=seed_count, steps=1, settings=frozen_policy
            ).summary
            start_time = time.perf_counter()
            trained = pgjax.train(
                agent, seeds=seed_count, steps=steps, settings=final_evaluation_only
            ).summary
            steps_per_second = trained["steps"].sum() / (time.perf_counter() - start_time)
            yield {
                "Environment": env,
                "Network": agent.policy.kind,
                "Random": format_significant(np.mean(untrained["eval_return"]), 3),
                "NPG": format_significant(np.mean(trained["eval_return"]), 3),
                "Steps per second": format_significant(steps_per_second, 2),
            }


if __name__ == "__main__":
    suites = {
        "defaults": evaluate_defaults,
        "tuned": evaluate_tuned,
        "locomotion": evaluate_locomotion,
        "environments": evaluate_environments,
    }
    name, name_filter, *_ = *sys.argv[1:], "", ""
    if name not in suites:
        sys.exit(__doc__)
    table = Table(name.title())
    for row in suites[name](name_filter):
        table.add_row(row)
