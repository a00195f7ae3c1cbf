"""Benchmarks for a GPU or TPU: `python experiments/benchmarks/accelerator.py [SUITE...]`.

The `ppo` suite needs rejax, in this environment or in that of `--peers PYTHON`.
"""

import argparse
import os
import sys
import tempfile
from functools import partial

from comparisons import (
    REJAX_CRITIC_SETTINGS,
    compare_systems,
    describe_job,
    make_batch_settings,
    make_ppo_jobs,
)
from measure import Table, measure_command, measure_worker
from workers.job import DEFAULT_JOB


def compare_npg(_: str) -> None:
    table = Table("NPG against the textbook version")
    for job in (DEFAULT_JOB | {"seeds": seed_count} for seed_count in (1, 16, 1024)):
        systems = {
            "textbook": partial(measure_worker, "textbook_npg", job),
            "`pgjax.train`": partial(measure_worker, "pgjax_train", job),
        }
        compare_systems(table, describe_job(job), systems, round_count=1)


def compare_ppo(python: str) -> None:
    table = Table("PPO against rejax")
    for env in ("CartPole-v1", "Breakout-MinAtar"):
        for seed_count in (16, 1024):
            job = DEFAULT_JOB | {"env": env, "seeds": seed_count}
            pgjax_job, rejax_job = make_ppo_jobs(job)
            systems = {
                "rejax": partial(measure_worker, "rejax_ppo", rejax_job, python),
                "pgjax, same critic epochs": partial(
                    measure_worker, "pgjax_train", pgjax_job | REJAX_CRITIC_SETTINGS
                ),
            }
            compare_systems(table, describe_job(job), systems, round_count=1)


def time_large_batch(_: str) -> None:
    job = DEFAULT_JOB | {"seeds": 1, "steps": 100_000_000} | make_batch_settings(16_384, 128)
    Table("One run").add_row(
        {"Workload": describe_job(job)} | measure_worker("pgjax_train", job).to_row()
    )


def time_startup(_: str) -> None:
    table = Table("Start-up")
    job = {"algo": "npg", "env": "CartPole-v1", "seeds": 16, "steps": 100_000}
    with tempfile.TemporaryDirectory() as cache_directory:
        for name in ("first call", "second call"):
            measurement, first_update = measure_command(job, cache_directory=cache_directory)
            times = {
                "First update (s)": f"{first_update:.1f}",
                "Wall time (s)": f"{measurement.wall_seconds:.1f}",
            }
            table.add_row({"Command": name} | times)


SUITES = {
    "npg": compare_npg,
    "ppo": compare_ppo,
    "large": time_large_batch,
    "startup": time_startup,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="by default all")
    parser.add_argument(
        "--peers",
        dest="baseline_python",
        metavar="PYTHON",
        default=sys.executable,
        help="a Python that has rejax",
    )
    arguments = parser.parse_args()
    # A call can be so short that loading its kernels would be a large part of the first.
    os.environ.setdefault("BENCHMARK_CALLS", "2")
    for name in arguments.suites or SUITES:
        SUITES[name](arguments.baseline_python)
