"""A worker's input and output. It imports no third-party package, as baselines use it too."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# Settings under pgjax's names. They apply to every system, unless a job overrides them.
DEFAULT_JOB = {
    "env": "CartPole-v1",
    "seeds": 16,
    "steps": 100_000,
    "num_envs": 16,
    "rollout_length": 128,
    "policy.hidden": [64, 64],
    "critic.hidden": [64, 64],
    "eval.every": 1e9,  # every system evaluates once, at the end
}


def read_settings() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def get_agent_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in ("seeds", "eval.every")}


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and the seconds of the fastest of BENCHMARK_CALLS calls; by default, one call."""
    durations = []
    for _ in range(int(os.environ.get("BENCHMARK_CALLS", 1))):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return result, min(durations)


def print_result(**fields: object) -> None:
    """Print one JSON line; for a timing, with `compile_seconds`, `steps_per_second`, `returns`."""
    print(json.dumps(fields))
