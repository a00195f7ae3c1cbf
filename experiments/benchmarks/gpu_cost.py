"""Compiles `train_step` for an H100 without a GPU, and prints what one update costs there.

It needs `jax[cuda13]`, but no driver. The exit status is 1 if a workload exceeds its limit.
"""

import argparse
import dataclasses
import json
import os
import sys
from typing import NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from hlo_cost import Cost, count_costs
from jax.experimental import topologies
from measure import Job, Table

import pgjax
from pgjax.runner.compiler_options import get_compiler_options

_H100_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


class Workload(NamedTuple):
    seed_count: int
    settings: Job
    limit: Cost | None = None  # a little above the measured cost
    is_managed: bool = False  # as `pgjax.train` compiles it, with each run's settings as arguments


def make_limit(kernel_count: int, gigabytes: float, sync_count: int) -> Cost:
    return Cost(kernel_count, round(gigabytes * 1e9), sync_count)


_OTHER_SHAPE = {"num_envs": 64, "rollout_length": 32, "policy.hidden": [128, 128]}
WORKLOADS = [
    Workload(16, {"algo": "npg", "env": "CartPole-v1"}, make_limit(900, 0.9, 0)),
    Workload(16, {"algo": "npg", "env": "CartPole-v1"}, make_limit(800, 0.7, 5), is_managed=True),
    Workload(1024, {"algo": "npg", "env": "CartPole-v1"}, make_limit(1400, 40, 5)),
    Workload(16, {"algo": "trpo", "env": "Acrobot-v1"}, make_limit(1800, 1.1, 5)),
    Workload(16, {"algo": "ppo", "env": "Pendulum-v1"}, make_limit(1100, 1.2, 0)),
    Workload(4, {"algo": "ppo", "env": "Reacher-misc"} | _OTHER_SHAPE, make_limit(800, 0.6, 0)),
    Workload(16, {"algo": "a2c", "env": "MountainCar-v0"}, make_limit(320, 0.3, 0)),
    Workload(16, {"algo": "reinforce", "env": "CartPole-v1"}, make_limit(800, 0.5, 5)),
    Workload(
        16, {"algo": "npg", "env": "MemoryChain-bsuite", "policy": "gru"}, make_limit(16_000, 18, 5)
    ),
    Workload(16, {"algo": "ppo", "env": "Breakout-MinAtar"}, make_limit(2800, 16.5, 5)),
    Workload(16, {"algo": "npg", "env": "SpaceInvaders-MinAtar"}, make_limit(2900, 11.5, 10)),
]


def compile_update(workload: Workload) -> str:
    """The optimised HLO text of one update, vmapped over the seeds."""
    device_info = " ".join(f"{name}: {value}" for name, value in _H100_DEVICE.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {device_info} }}"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    agent = pgjax.make_agent(settings=workload.settings)
    keys = jax.random.split(jax.random.key(0), workload.seed_count)
    states = jax.eval_shape(jax.vmap(lambda key: pgjax.init(agent, key)), keys)
    sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
    options = {"xla_gpu_autotune_level": 0}
    if workload.is_managed:
        agents = jax.eval_shape(jax.vmap(lambda _: agent), keys)
        lowered = jax.jit(jax.vmap(pgjax.train_step), in_shardings=sharding).lower(agents, states)
        options |= get_compiler_options("gpu", is_called_once=False)
    else:
        update = jax.vmap(lambda state: pgjax.train_step(agent, state))
        lowered = jax.jit(update, in_shardings=sharding).lower(states)
    return lowered.compile(options).as_text()


def format_cost(cost: Cost) -> dict[str, str]:
    return {
        "Kernels": f"{cost.kernel_count:,}",
        "GB": f"{cost.byte_count / 1e9:,.2f}",
        "Synchronisations": f"{cost.sync_count:,}",
    }


def is_within_limit(cost: Cost, limit: Cost) -> bool:
    pairs = zip(dataclasses.astuple(cost), dataclasses.astuple(limit), strict=True)
    return all(value <= maximum for value, maximum in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="report one workload, with this many seeds")
    parser.add_argument("--settings", type=json.loads, help="that workload's settings, as JSON")
    parser.add_argument("--stages", action="store_true", help="add a row for each stage")
    arguments = parser.parse_args()
    workloads = WORKLOADS
    if arguments.seeds or arguments.settings:
        workloads = [Workload(arguments.seeds or 16, arguments.settings or {})]

    table, exit_status = Table("One update, compiled for an H100"), 0
    for workload in workloads:
        stage_costs = count_costs(compile_update(workload))
        total = sum(stage_costs.values(), Cost())
        name = " ".join(f"{name}={value}" for name, value in workload.settings.items())
        label = f"`{name}`, managed" if workload.is_managed else f"`{name}`"
        table.add_row({"Settings": label, "Seeds": f"{workload.seed_count:,}"} | format_cost(total))
        if arguments.stages:
            for stage, cost in stage_costs.items():
                table.add_row({"Settings": stage} | format_cost(cost))
        if workload.limit and not is_within_limit(total, workload.limit):
            print(f"{name} exceeds its limit of {format_cost(workload.limit)}", file=sys.stderr)
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
