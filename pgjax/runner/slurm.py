"""The GPUs of a Slurm task. JAX's own choice is the one at the index SLURM_LOCALID."""

import re
from collections.abc import Mapping


def select_local_devices(variables: Mapping[str, str]) -> list[int] | None:
    """This task's indices among the GPUs that it sees, or None to leave the choice to JAX."""
    visible = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("ROCR_VISIBLE_DEVICES")
    is_task = {"SLURM_LOCALID", "SLURM_NODEID", "SLURM_STEP_TASKS_PER_NODE"} <= variables.keys()
    if not (visible and is_task) or "JAX_LOCAL_DEVICE_IDS" in variables:
        return None
    devices = list(range(len(visible.split(","))))
    task_counts = [  # of each node, from text such as 2(x3),1
        int(count)
        for count, repeats in re.findall(
            r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"]
        )
        for _ in range(int(repeats or 1))
    ]
    task_count = task_counts[int(variables["SLURM_NODEID"])]
    # With --gpus-per-task or --gpu-bind, a task sees only its own GPUs.
    is_bound = variables.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(
        len(devices)
    ) or len(devices) < max(task_count, int(variables.get("SLURM_GPUS_ON_NODE", 0)))
    if is_bound:
        return devices
    task = int(variables["SLURM_LOCALID"])
    return devices[task * len(devices) // task_count : (task + 1) * len(devices) // task_count]
