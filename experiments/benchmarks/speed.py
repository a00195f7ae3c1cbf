"""Speed benchmarks: `python experiments/benchmarks/speed.py [SUITE...] [--peers PYTHON]`."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from comparisons import (
    REJAX_CRITIC_SETTINGS,
    ROUND_COUNT,
    SAME_ALGORITHM_SETTINGS,
    SAME_CRITIC_SETTINGS,
    compare_systems,
    describe_job,
    make_batch_settings,
    make_network_settings,
    make_ppo_jobs,
)
from measure import (
    BENCHMARK_DIRECTORY,
    CORE_COUNT,
    Job,
    Measurement,
    Table,
    compute_median_measurement,
    format_median_and_range,
    measure_cold_and_cached_command,
    measure_command,
    measure_process,
    measure_worker,
    measure_worker_on_each_core,
    run_worker,
)
from simulators import compare_on_mujoco
from workers.job import DEFAULT_JOB


def compare_with_textbook(_: str) -> None:
    table = Table("NPG against the textbook version")
    jobs = [
        {},
        {"env": "Pendulum-v1", "seeds": 4, "steps": 300_000},
        {"env": "Acrobot-v1", "seeds": 2, "steps": 200_000}
        | make_batch_settings(64, 64)
        | make_network_settings(128, 128),
        {"env": "Catch-bsuite", "seeds": 32, "steps": 50_000}
        | make_batch_settings(16, 32)
        | make_network_settings(32),
    ]
    for index, job in enumerate(DEFAULT_JOB | job for job in jobs):
        systems = {
            "textbook": partial(measure_worker, "textbook_npg", job),
            "`pgjax.train`": partial(measure_worker, "pgjax_train", job),
            "`pgjax.train`, same critic updates": partial(
                measure_worker, "pgjax_train", job | SAME_CRITIC_SETTINGS
            ),
            "`pgjax.train`, same algorithm": partial(
                measure_worker, "pgjax_train", job | SAME_ALGORITHM_SETTINGS
            ),
        }
        if index == 0:
            systems["command line, same critic updates"] = partial(
                measure_cold_and_cached_command, job | SAME_CRITIC_SETTINGS
            )
        compare_systems(table, describe_job(job), systems)


def compare_with_baselines(python: str) -> None:
    table = Table("Comparison with other libraries")
    job = DEFAULT_JOB | {"steps": 200_000}
    pgjax_job, rejax_job = make_ppo_jobs(job)
    systems = {
        "rejax": partial(measure_worker, "rejax_ppo", rejax_job, python),
        "rejax, sharded over the cores": partial(
            measure_worker, "rejax_ppo", rejax_job | {"devices": CORE_COUNT}, python
        ),
        "pgjax, same critic epochs": partial(
            measure_worker, "pgjax_train", pgjax_job | REJAX_CRITIC_SETTINGS
        ),
        "pgjax": partial(measure_worker, "pgjax_train", pgjax_job),
    }
    compare_systems(table, f"PPO: {describe_job(job)}", systems)
    for algo, worker_name in {"trpo": "sb3_trpo", "npg": "tianshou_npg"}.items():
        name = {"trpo": "sb3-contrib", "npg": "Tianshou"}[algo]
        systems = {
            f"{name}, one seed per core": partial(
                measure_worker_on_each_core, worker_name, job, python
            ),
            "pgjax": partial(measure_worker, "pgjax_train", job | {"algo": algo}),
        }
        compare_systems(table, f"{algo.upper()}: same workload", systems)


def compare_on_box2d(python: str) -> None:
    table = Table("On a Box2D simulator")
    job = DEFAULT_JOB | {"env": "LunarLander-v3", "seeds": 1}
    pgjax_job = job | {"env": "gymnasium/LunarLander-v3", "algo": "trpo", "eval.episodes": 4}
    compare_systems(
        table,
        describe_job(job),
        {
            "sb3-contrib TRPO": partial(measure_worker, "sb3_trpo", job | {"seed": 0}, python),
            "pgjax TRPO": partial(measure_worker, "pgjax_train", pgjax_job),
            "the simulator alone, random actions": partial(measure_worker, "simulator_alone", job),
        },
    )


def measure_time_to_return(python: str) -> None:
    """rejax runs its own tuned PPO settings, with ten evaluations in place of a hundred."""
    table = Table("From a cold start to rejax's final return, 16 seeds")
    common = {"num_steps": 100, "max_grad_norm": 0.5, "learning_rate": 7.5e-4, "num_envs": 5}
    common |= {"agent_kwargs": {"activation": "tanh"}, "num_epochs": 5, "num_minibatches": 5}
    common |= {"total_timesteps": 100_000, "eval_freq": 10_000}
    pendulum = {"agent_kwargs": {"activation": "swish"}, "num_envs": 100, "num_epochs": 10}
    pendulum |= {"num_minibatches": 10, "learning_rate": 1e-3, "max_grad_norm": 10, "gamma": 0.995}
    pendulum |= {"total_timesteps": 150_000, "eval_freq": 30_000, "ent_coef": 0.0}
    normalised = {"normalize_observations": True}
    tasks: dict[str, tuple[Job, Job]] = {
        "CartPole-v1": (common, {"steps": 25_000}),
        "Acrobot-v1": (common | normalised, {"steps": 80_000, "update.entropy_bonus": 0}),
        "Pendulum-v1": (common | normalised | pendulum, {"steps": 30_000}),
    }
    for env, (rejax_config, overrides) in tasks.items():
        job = {"seeds": 16, "eval.greedy": False, "eval.every": 1e9} | overrides
        file = BENCHMARK_DIRECTORY.parent / "tuned" / "npg" / f"{env}.yaml"
        rejax_job, rounds = {"env": env, "seeds": 16, "rejax": rejax_config}, []
        for _ in range(ROUND_COUNT):
            rejax = measure_worker("rejax_ppo", rejax_job, python)
            with tempfile.TemporaryDirectory() as cache_directory:
                cold, _ = measure_command(job, file, cache_directory=cache_directory)
                cached, _ = measure_command(job, file, cache_directory=cache_directory)
            rounds.append((rejax, cold, cached))
        ratios = [rejax.wall_seconds / cold.wall_seconds for rejax, cold, _ in rounds]
        rejax, cold, cached = map(compute_median_measurement, zip(*rounds, strict=True))
        table.add_row(
            {
                "Task": env,
                "rejax mean return": f"{statistics.mean(rejax.returns):.1f}",
                "rejax (s)": f"{rejax.wall_seconds:.1f}",
                "pgjax steps": f"{job['steps']:,}",
                "pgjax mean return": f"{statistics.mean(cold.returns):.1f}",
                "pgjax (s)": f"{cold.wall_seconds:.1f}",
                "Ratio": format_median_and_range(ratios, 1),
                "pgjax, cached (s)": f"{cached.wall_seconds:.1f}",
            }
        )


def measure_startup(_: str) -> None:
    table = Table("Start-up")
    job = {"algo": "npg", "env": "CartPole-v1", "seeds": 16, "steps": 100_000}
    calls: dict[str, list[tuple[Measurement, float]]] = {"first call": [], "second call": []}
    for _ in range(5):  # these are absolute times, so background load does not cancel
        with tempfile.TemporaryDirectory() as cache_directory:
            for repeats in calls.values():
                repeats.append(measure_command(job, cache_directory=cache_directory))
    for name, repeats in calls.items():
        columns = {
            "First update (s)": format_median_and_range([seconds for _, seconds in repeats], 1),
            "Wall time (s)": format_median_and_range([x.wall_seconds for x, _ in repeats], 1),
            "Memory (MB)": format_median_and_range([x.peak_memory_mb for x, _ in repeats], 0),
        }
        table.add_row({"Command": name} | columns)
    help_seconds = [
        measure_process([sys.executable, "-m", "pgjax", "--help"])[0].wall_seconds for _ in range(5)
    ]
    table.add_row(
        {"Command": "`pgjax --help`", "Wall time (s)": format_median_and_range(help_seconds, 2)}
    )


def measure_sweeps(_: str) -> None:
    table = Table("Sweeps")

    def make_sweep_arguments(point_count: int) -> list[str]:
        return ["--sweep", "update.max_kl=log:0.003:0.03", f"search.samples={point_count}"]

    def bind_command(job: Job, *arguments: str) -> Callable[[], Measurement]:
        return lambda: measure_command(job, *arguments)[0]

    def measure_separate_processes(job: Job, point_count: int) -> Measurement:
        with tempfile.TemporaryDirectory() as cache_directory:
            jobs = (job | {"update.max_kl": 0.003 + i / 1200} for i in range(point_count))
            measurements = [
                measure_command(point_job, cache_directory=cache_directory)[0] for point_job in jobs
            ]
        wall_seconds = sum(x.wall_seconds for x in measurements)
        step_count = sum(x.steps_per_second * x.wall_seconds for x in measurements)
        return Measurement(
            wall_seconds=wall_seconds,
            peak_memory_mb=max(x.peak_memory_mb for x in measurements),
            steps_per_second=step_count / wall_seconds,
            returns=[value for x in measurements for value in x.returns],
        )

    job = {"seeds": 4, "steps": 20_000}
    compare_systems(
        table,
        "32 points x 4 seeds x 20,000 steps, start-up included",
        {
            "one process per point, sharing a cache": partial(measure_separate_processes, job, 32),
            "one sweep": bind_command(job, *make_sweep_arguments(32)),
        },
        round_count=1,
    )
    job = {"seeds": 64, "steps": 20_000, "eval.every": 1e9}
    small_job = job | {"seeds": 16}
    compare_systems(
        table,
        "20,000 steps per run",
        {
            "16 seeds, `pgjax.train`, nothing saved": partial(
                measure_worker, "pgjax_train", small_job
            ),
            "6 points x 64 seeds, start-up included": bind_command(job, *make_sweep_arguments(6)),
            "64 points x 64 seeds, start-up included": bind_command(job, *make_sweep_arguments(64)),
        },
        round_count=1,
    )
    systems = {f"{n:,} steps": bind_command({"seeds": 16, "steps": n}) for n in (10**5, 10**6)}
    compare_systems(table, "16 seeds, start-up included", systems, round_count=1)


def measure_workloads(_: str) -> None:
    table = Table("Every algorithm, network and interface")
    pendulum = {"env": "Pendulum-v1"}
    cases: list[tuple[str, Job]] = [
        *(("train", {"algo": algo}) for algo in ("reinforce", "a2c", "ppo", "trpo")),
        *(("train", pendulum | {"algo": algo}) for algo in ("reinforce", "ppo", "npg")),
        *((interface, {}) for interface in ("train", "command", "step")),
        ("train", {"seeds": 1, "steps": 1_000_000}),
        ("train", {"seeds": 1024, "steps": 10_000}),
        ("train", make_batch_settings(4, 32) | make_network_settings(16)),
        (
            "train",
            {"seeds": 2, "steps": 200_000}
            | make_batch_settings(256, 128)
            | make_network_settings(256, 256),
        ),
        ("train", {"seeds": 4, "policy": "gru"}),
        ("train", {"seeds": 2, "steps": 50_000, "env": "Breakout-MinAtar", "policy": "cnn"}),
    ]
    jobs = [DEFAULT_JOB | {"algo": "npg"} | job for _, job in cases]
    for job in jobs:
        if job["algo"] == "reinforce":
            del job["critic.hidden"]
    flops = run_worker("matrix_work", {"jobs": jobs})[1]
    for (interface, _), job, flops_per_step in zip(cases, jobs, flops["per_step"], strict=True):
        measurement = (
            measure_cold_and_cached_command(job)
            if interface == "command"
            else measure_worker(f"pgjax_{interface}", job)
        )
        utilisation = flops_per_step * measurement.steps_per_second / flops["peak"]
        row = {"Workload": f"{job['algo']}: {describe_job(job)}", "Interface": interface}
        table.add_row(row | measurement.to_row() | {"Fraction of peak": f"{utilisation:.0%}"})
    print(f"\nThe measured peak float32 matmul throughput is {flops['peak'] / 1e9:,.0f} GFLOP/s.")


STANDALONE_SUITES = {
    "startup": measure_startup,
    "textbook": compare_with_textbook,
    "shapes": measure_workloads,
    "sweeps": measure_sweeps,
}
BASELINE_SUITES = {
    "peers": compare_with_baselines,
    "to_score": measure_time_to_return,
    "simulator": compare_on_mujoco,
    "box2d": compare_on_box2d,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(STANDALONE_SUITES | BASELINE_SUITES)
    parser.add_argument("suites", nargs="*", help=f"of {names}; by default all")
    parser.add_argument(
        "--peers",
        dest="baseline_python",
        metavar="PYTHON",
        help="the Python of an environment with peers.txt installed",
    )
    arguments = parser.parse_args()
    available = STANDALONE_SUITES | (BASELINE_SUITES if arguments.baseline_python else {})
    if unknown := set(arguments.suites) - set(available):
        parser.error(f"these suites are unknown or require --peers: {', '.join(unknown)}")
    for name in arguments.suites or available:
        available[name](arguments.baseline_python)
