"""Several hosts, as processes on loopback; and Slurm and control groups, as mocks."""

import math
import os
import signal
import socket
import subprocess
import time

import pytest
from support import (
    ROOT,
    TINY,
    assert_equal_run_directories,
    start_process,
    wait_for_process,
)

import pgjax
from pgjax.runner import distributed
from pgjax.runner.cgroups import read_cgroup_free_bytes
from pgjax.runner.slurm import select_local_devices
from pgjax.storage.checkpoints import DiskCheckpointStore
from pgjax.storage.run_directory import lock_directory

# Sends itself SIGTERM once it has joined the cluster.
EARLY_SIGNAL_SCRIPT = """
import os, signal
from pgjax.cli import main
from pgjax.runner.request import TrainingRequest
build_plan = TrainingRequest.build_plan
TrainingRequest.build_plan = lambda self: os.kill(os.getpid(), signal.SIGTERM) or build_plan(self)
main()
"""


def start_two_hosts(*arguments, outs, steps=640, programs=(("-m", "pgjax"),) * 2):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    settings = [f"{name}={x}" for name, x in (TINY | {"steps": steps}).items()]
    arguments = ["train", *settings, "--coordinator", address, *arguments]
    return [
        start_process(
            *program, *arguments, "--num-processes", 2, "--process-id", index, "--out", out
        )
        for index, (program, out) in enumerate(zip(programs, outs, strict=True))
    ]


def test_two_hosts_write_one_run_directory(tmp_path):
    for process in map(wait_for_process, start_two_hosts("seeds=2", outs=[tmp_path / "a"] * 2)):
        assert process.returncode == 0, process.stderr
        assert "100%" in process.stderr  # each process trained its run group
    pgjax.train(TINY, seeds=2, out=tmp_path / "b")
    assert_equal_run_directories(tmp_path / "a", tmp_path / "b")
    for process in map(wait_for_process, start_two_hosts("seeds=2", outs=[tmp_path / "a"] * 2)):
        assert process.returncode == 2 and "already holds a run" in process.stderr


def test_an_unshared_directory_gives_each_process_one_line(tmp_path):
    for process in map(wait_for_process, start_two_hosts(outs=[tmp_path / "a", tmp_path / "b"])):
        (line,) = [x for x in process.stderr.splitlines() if x.startswith("pgjax")]
        assert process.returncode == 2 and "shared file system" in line
        assert "Traceback" not in process.stderr


def test_a_signal_before_training_ends_all_processes(tmp_path):
    programs = [("-m", "pgjax"), ("-c", EARLY_SIGNAL_SCRIPT)]
    processes = start_two_hosts("seeds=2", steps=1e12, outs=[tmp_path] * 2, programs=programs)
    assert [wait_for_process(x).returncode for x in processes] == [128 + signal.SIGTERM] * 2


@pytest.mark.parametrize("seed_count", [2, 1], ids=["training", "waiting"])
def test_a_signal_to_one_process_saves_and_ends_all(tmp_path, seed_count):
    arguments = f"seeds={seed_count}", "checkpoint.every=0"
    processes = start_two_hosts(*arguments, steps=1e12, outs=[tmp_path] * 2)
    store, deadline = DiskCheckpointStore(tmp_path), time.monotonic() + 200
    try:
        while not all(map(store.find_latest_number, range(seed_count))):
            assert time.monotonic() < deadline and processes[0].poll() is None
            time.sleep(0.1)
        processes[1].terminate()
        for process in map(wait_for_process, processes):
            assert process.returncode == 128 + signal.SIGTERM and "saved" in process.stderr
    finally:
        for process in processes:
            process.kill()
    assert (pgjax.load(tmp_path).summary["steps"] > 0).all()


@pytest.mark.parametrize(
    ("coordinator", "variable", "expected"),
    [
        ("node1:7", None, None),
        ("node1:7", "10.0.0.1:7", "10.0.0.1:7"),
        ("127.0.0.1:7", None, "127.0.0.1:7"),
    ],
)
def test_bind_address_is_jaxs_unless_on_loopback(monkeypatch, coordinator, variable, expected):
    calls = []
    monkeypatch.setattr(distributed.jax.distributed, "initialize", lambda *_, **x: calls.append(x))
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    if variable:
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", variable)
    distributed.initialize_distributed(coordinator, 2, 0)
    assert calls[0]["coordinator_bind_address"] == expected


@pytest.mark.parametrize(
    ("tasks", "local_id", "visible", "variables", "expected"),
    [
        ("1(x4)", 0, "0,1,2,3", {}, [0, 1, 2, 3]),
        ("4(x4)", 2, "0,1,2,3", {}, [2]),
        ("4,2(x3)", 1, "0,1,2,3", {}, [2, 3]),
        ("4(x4)", 3, "3", {"SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("2(x4)", 1, "0,1", {"SLURM_GPUS_PER_TASK": "h100:2"}, [0, 1]),
        ("2(x4)", 1, "2,3", {"SLURM_GPUS_ON_NODE": "4"}, [0, 1]),
        ("1(x4)", 0, "0,1", {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ("1(x4)", 0, "", {}, None),
    ],
)
def test_slurm_tasks_use_every_gpu(tasks, local_id, visible, variables, expected):
    task = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(local_id), "SLURM_NODEID": "1"}
    assert select_local_devices(task | {"CUDA_VISIBLE_DEVICES": visible} | variables) == expected


@pytest.mark.parametrize(("status", "is_requeued"), [(143, True), (0, False), (2, False)])
def test_slurm_script_requeues_only_after_sigterm(tmp_path, status, is_requeued):
    for name, exit_status in {"srun": status, "scontrol": 0}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {exit_status}\n')
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    command = ["bash", ROOT / "experiments/cluster/train.sbatch", "my.yaml"]
    process = subprocess.run(command, env=variables, capture_output=True, text=True)
    expected = ["srun pgjax train my.yaml --resume --distributed"]
    assert process.stdout.splitlines() == expected + ["scontrol requeue 42"] * is_requeued
    assert process.returncode == status


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        (
            {
                "proc/self/cgroup": "0::/job/task",
                "sys/fs/cgroup/job/task/memory.max": "max",
                "sys/fs/cgroup/job/memory.max": "1000",
                "sys/fs/cgroup/job/memory.stat": "anon 300\nfile 600",
            },
            700,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "500",
                "sys/fs/cgroup/memory/memory.stat": "rss 1\ntotal_rss 100",
            },
            400,
        ),
    ],
)
def test_free_memory_follows_the_control_group(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_cgroup_free_bytes(tmp_path) == expected


def test_a_url_is_refused(cwd):
    with pytest.raises(pgjax.InputError, match=r"gs:// URL.*TPU pod"):
        pgjax.train(TINY, out="gs://bucket/run")
    assert not list(cwd.iterdir())


def test_a_held_lock_names_its_file(tmp_path):
    with lock_directory(tmp_path), pytest.raises(pgjax.InputError, match=r"delete .*\.lock"):
        pgjax.train(TINY, out=tmp_path)
