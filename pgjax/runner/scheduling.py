"""Partitioning runs into groups that fit in memory, and a group into compiled calls."""

import math
import os
from collections.abc import Container
from typing import Any, NamedTuple

import jax

from pgjax.config.sweep import SweepPlan
from pgjax.errors import SettingError
from pgjax.runner.compilation import CompilationKey
from pgjax.runner.memory import GB, check_run_fits, estimate_memory, get_memory_limit
from pgjax.runner.sharding import DeviceLayout
from pgjax.training.agent import Agent


class Placement(NamedTuple):
    layout: DeviceLayout
    thread_count: int  # concurrent compiled calls
    memory_bytes: float  # on each device


def partition_runs(
    plan: SweepPlan, process_count: int, excluded_runs: Container[int] = ()
) -> list[list[int]]:
    """The run groups: runs that share a compilation, and are trained and saved together."""
    runs_by_key: dict[CompilationKey, list[int]] = {}
    for point, config in enumerate(plan.configs):
        _check_devices_per_run(plan.options.devices_per_run, config.agent)
        if runs := [run for run in plan.grid.get_runs(point) if run not in excluded_runs]:
            runs_by_key.setdefault(CompilationKey.from_agent(config.agent), []).extend(runs)
    groups = []
    for runs in runs_by_key.values():
        agent, limit = plan.get_agent(runs[0]), get_memory_limit(plan.options.memory)
        estimate = estimate_memory(agent, devices_per_run := plan.options.devices_per_run)
        if runs_sequentially(agent):
            max_size = max(1, int(limit / 4 / estimate.state_bytes))
            max_size = min(max_size, agent.env.capabilities.max_sequential_group_size)
        else:
            shard_count = len(_get_devices(agent)) // devices_per_run
            max_size = shard_count * max(1, int(limit / sum(estimate)))
        group_count = process_count * math.ceil(len(runs) / max_size / process_count)
        size = math.ceil(len(runs) / group_count)
        groups += [runs[start : start + size] for start in range(0, len(runs), size)]
    return groups


def compute_placement(plan: SweepPlan, agent: Agent, run_count: int) -> Placement:
    """How this process trains a group of `run_count` runs with `agent`'s compilation key."""
    devices_per_run, devices = plan.options.devices_per_run, _get_devices(agent)
    estimate, limit = estimate_memory(agent, devices_per_run), get_memory_limit(plan.options.memory)
    check_run_fits(estimate, limit)
    shard_count = min(len(devices) // devices_per_run, run_count)  # of the axis of runs
    devices = devices[: shard_count * devices_per_run]
    resident_count = math.ceil(run_count / shard_count)
    resident_bytes = resident_count * estimate.state_bytes
    max_concurrent_runs = max(1, int((limit - resident_bytes) / estimate.temporary_bytes))
    runs_per_device = thread_count = 1
    if not runs_sequentially(agent):
        call_count = math.ceil(resident_count / max_concurrent_runs)
        runs_per_device = math.ceil(resident_count / call_count)
    elif agent.env.capabilities.waits_for_host:  # the operating system shares out the cores
        thread_count = min(resident_count, max_concurrent_runs)
    elif devices_per_run == 1:  # concurrent calls with collectives could deadlock
        cores_per_device = (os.process_cpu_count() or 1) // len(devices)
        thread_count = max(1, min(cores_per_device, resident_count, max_concurrent_runs))
    memory_bytes = resident_bytes + runs_per_device * thread_count * estimate.temporary_bytes
    layout = DeviceLayout(devices, runs_per_device, devices_per_run)
    return Placement(layout, thread_count, memory_bytes)


def compute_group_placements(plan: SweepPlan, groups: list[list[int]]) -> list[Placement]:
    """Each group's placement. Groups with one compilation key share that of the largest."""
    agents = [plan.get_agent(runs[0]) for runs in groups]
    keys = list(map(CompilationKey.from_agent, agents))
    max_sizes: dict[CompilationKey, int] = {}
    for key, runs in zip(keys, groups, strict=True):
        max_sizes[key] = max(max_sizes.get(key, 0), len(runs))
    pairs = zip(agents, keys, strict=True)
    return [compute_placement(plan, agent, max_sizes[key]) for agent, key in pairs]


def format_plan_summary(plan: SweepPlan, groups: list[list[int]]) -> str:
    """One line on what will be trained. Raises `InputError` if a run does not fit in memory."""
    memory_bytes = max(p.memory_bytes for p in compute_group_placements(plan, groups))
    keys = {CompilationKey.from_agent(plan.get_agent(runs[0])) for runs in groups}
    runs = _format_count(plan.grid.run_count, "run")
    points = _format_count(len(plan.points), "point")
    seeds = _format_count(len(plan.options.seeds), "seed")
    compilations = _format_count(len(keys), "compilation")
    run_groups = _format_count(len(groups), "run group")
    devices = _format_count(jax.device_count(), f"{jax.default_backend()} device")
    memory = f"{math.ceil(memory_bytes / 1e6)} MB"
    if memory_bytes >= GB:
        memory = f"{memory_bytes / GB:,.1f} GB"
    return (
        f"{runs} ({points} x {seeds}), {compilations}, {run_groups} on {devices}, "
        f"about {memory} of memory per device"
    )


def runs_sequentially(agent: Agent) -> bool:
    """Whether each call has one run. On a CPU that is faster than `vmap`, as it stays in cache."""
    return jax.default_backend() == "cpu" or not agent.env.capabilities.supports_vmap


def _check_devices_per_run(count: int, agent: Agent) -> None:
    if count > 1 and not agent.env.capabilities.supports_vmap:
        raise SettingError("devices_per_run", "needs an environment that is written in JAX")
    if count > jax.local_device_count():
        devices = _format_count(jax.local_device_count(), "device")
        raise SettingError("devices_per_run", f"is {count}, and this process has {devices}")
    if agent.num_envs % count:
        raise SettingError(
            "devices_per_run", f"is {count}, and must divide num_envs={agent.num_envs}"
        )


def _get_devices(agent: Agent) -> tuple[Any, ...]:
    devices = tuple(jax.local_devices())
    return devices if agent.env.capabilities.supports_vmap else devices[:1]


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
