"""Measures one system on one job, in a separate process and with no compilation cache."""

import dataclasses
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import trim_mean

BENCHMARK_DIRECTORY = Path(__file__).parent
CORE_COUNT = os.process_cpu_count() or 1
Job = dict[str, Any]


def format_significant(x: float, digits: int) -> str:
    """`x` to `digits` significant digits, with no exponent."""
    return f"{float(f'{x:.{digits}g}'):,.12g}"


def format_median_and_range(values: Sequence[float], decimals: int) -> str:
    """The median, followed by the range if the values differ."""
    middle, low, high = (f"{f(values):,.{decimals}f}" for f in (statistics.median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


@dataclasses.dataclass
class Measurement:
    wall_seconds: float  # of the whole process
    peak_memory_mb: float
    compile_seconds: float = 0  # including tracing
    steps_per_second: float = 0  # excluding compilation
    returns: Sequence[float] = ()

    @property
    def iqm_return(self) -> float:
        """The interquartile mean."""
        return float(trim_mean(self.returns, 0.25)) if len(self.returns) else float("nan")

    def to_row(self) -> dict[str, str]:
        return {
            "Steps per second": format_significant(self.steps_per_second, 3),
            "Compile (s)": f"{self.compile_seconds:.1f}",
            "Wall time (s)": f"{self.wall_seconds:.1f}",
            "Memory (MB)": f"{self.peak_memory_mb:,.0f}",
            "Return": f"{self.iqm_return:.4g}",
        }


def compute_median_measurement(measurements: Sequence[Measurement]) -> Measurement:
    """The median of each field. The seeds are fixed, so all measurements have equal returns."""
    names = ("wall_seconds", "peak_memory_mb", "compile_seconds", "steps_per_second")
    costs = {
        name: statistics.median(getattr(measurement, name) for measurement in measurements)
        for name in names
    }
    return dataclasses.replace(measurements[0], **costs)


def measure_process(
    arguments: Sequence[str | Path], cache_directory: str | None = None
) -> tuple[Measurement, str, float]:
    """The process's time and memory, its last JSON line, and the seconds to its first progress."""
    variables = (
        {"JAX_COMPILATION_CACHE_DIR": cache_directory}
        if cache_directory
        else {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    )
    start_time, first_update_seconds, lines = time.perf_counter(), float("nan"), []
    with subprocess.Popen(
        list(map(str, arguments)),
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout:
            lines.append(line)
            if line[3:4] == "%" and math.isnan(first_update_seconds):
                first_update_seconds = time.perf_counter() - start_time
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed:\n{''.join(lines[-30:])}")
    peak_memory_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    result_lines = [line for line in lines if line.startswith("{")] or [""]
    measurement = Measurement(time.perf_counter() - start_time, peak_memory_mb)
    return measurement, result_lines[-1], first_update_seconds


def run_worker(
    name: str, job: Job, python: str = sys.executable
) -> tuple[Measurement, dict[str, Any]]:
    measurement, result, _ = measure_process(
        [python, BENCHMARK_DIRECTORY / "workers" / f"{name}.py", json.dumps(job)]
    )
    return measurement, json.loads(result)


def measure_worker(name: str, job: Job, python: str = sys.executable) -> Measurement:
    measurement, result = run_worker(name, job, python)
    return dataclasses.replace(measurement, **result)


def measure_worker_on_each_core(
    name: str, job: Job, python: str, core_count: int = CORE_COUNT
) -> Measurement:
    """Runs one seed on each core concurrently, and sums their throughput and memory."""
    jobs = [job | {"seed": seed} for seed in range(core_count)]
    with ThreadPoolExecutor(core_count) as pool:
        measurements = list(pool.map(lambda job: measure_worker(name, job, python), jobs))
    return Measurement(
        wall_seconds=max(measurement.wall_seconds for measurement in measurements),
        peak_memory_mb=sum(measurement.peak_memory_mb for measurement in measurements),
        steps_per_second=sum(measurement.steps_per_second for measurement in measurements),
        returns=[value for measurement in measurements for value in measurement.returns],
    )


def measure_command(
    job: Job, *arguments: str | Path, cache_directory: str | None = None
) -> tuple[Measurement, float]:
    """One `pgjax train`, with throughput over its wall time, and its time to the first update."""
    settings = [f"{name}={json.dumps(value).strip(chr(34))}" for name, value in job.items()]
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "pgjax", "train", *arguments, *settings]
        command += ["--out", output_directory]
        measurement, _, first_update_seconds = measure_process(command, cache_directory)
        summary = pd.read_csv(Path(output_directory, "summary.csv"))
    measurement.steps_per_second = summary["steps"].sum() / measurement.wall_seconds
    measurement.returns = summary["eval_return"].tolist()
    return measurement, first_update_seconds


def measure_cold_and_cached_command(job: Job) -> Measurement:
    """An uncached `pgjax train`, with a cached call's throughput after its first update."""
    with tempfile.TemporaryDirectory() as cache_directory:
        (cold, cold_first_update), (cached, cached_first_update) = (
            measure_command(job, cache_directory=cache_directory) for _ in range(2)
        )
    steps_per_second = (
        cached.steps_per_second * cached.wall_seconds / (cached.wall_seconds - cached_first_update)
    )
    return dataclasses.replace(
        cold,
        compile_seconds=cold_first_update - cached_first_update,
        steps_per_second=steps_per_second,
    )


class Table:
    """A Markdown table that prints each row when it is added."""

    def __init__(self, title: str) -> None:
        print(f"\n### {title}\n", flush=True)
        self.columns: list[str] = []

    def add_row(self, row: dict[str, object]) -> None:
        if not self.columns:
            self.columns = list(row)
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(str(row.get(name, '')) for name in self.columns)} |", flush=True)
