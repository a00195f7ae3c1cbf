"""Training in subprocesses: SIGKILL, and runs on several devices."""

import signal

import pandas as pd
import pytest
from support import (
    TINY,
    TINY_CLI_ARGUMENTS,
    assert_equal_run_directories,
    run_cli,
    start_process,
    wait_for_process,
)

import pgjax

# The memory limit fits one run's temporaries, and divides the six runs into two groups.
OPTIONS = {"seeds": 6, "checkpoint.every": 0, "log.every": 200, "eval.every": 320, "memory": 7e-5}
TRAIN_ARGUMENTS = ["train", *TINY_CLI_ARGUMENTS, *(f"{name}={x}" for name, x in OPTIONS.items())]

# Sends itself SIGKILL just before the nth audit event whose "EVENT PATH" matches a pattern.
CRASH_SCRIPT = """
import os, re, signal, sys
from pgjax.cli import main
pattern, remaining_count = re.compile(sys.argv.pop(1)), int(sys.argv.pop(1))
def count_event(event, arguments):
    global remaining_count
    is_file_event = event in ("open", "os.rename", "os.remove")
    if is_file_event and pattern.match(f"{event} {arguments[0]}".replace(os.sep, "/")):
        remaining_count -= 1
        if remaining_count == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count_event)
main()
"""
# Each process resumes from the previous one's files. A save opens each file to write, then to sync.
CRASH_POINTS = [
    (r"os.rename .*/\.partial", 1),  # before manifest.json exists
    (r"os.rename .*/\.partial", 2),  # between manifest.json and config.yaml
    (r"open .*/partial/record-", 2),  # in the first save, so there is no checkpoint
    (r"open .*/partial/state-", 4),  # before the state is synced
    (r"os.rename .*/partial/record-", 2),  # before either file is renamed
    (r"os.rename .*/partial/state-", 2),  # between the renames of the record and the state
    (r"os.remove .*/waves/0/state-", 1),  # after the commit, so there are two states
    (r"os.rename .*/waves/1/partial/state-", 2),  # after the first group has finished
    (r"os.rename .*/\.partial", 4),  # between metrics.csv and summary.csv
]


@pytest.fixture(scope="module")
def uninterrupted_result(tmp_path_factory):
    result = pgjax.train(TINY | OPTIONS, out=tmp_path_factory.mktemp("uninterrupted"))
    assert len(result.manifest.run_groups) == 2
    return result


def test_resume_after_sigkill_at_each_write_equals_an_uninterrupted_run(
    uninterrupted_result, tmp_path
):
    out, partial_save_count, step_totals = tmp_path / "killed", 0, set()
    arguments = [*TRAIN_ARGUMENTS, "--out", out, "--resume"]
    for crash_point in CRASH_POINTS:
        process = wait_for_process(start_process("-c", CRASH_SCRIPT, *crash_point, *arguments))
        assert process.returncode == -signal.SIGKILL, (crash_point, process.stderr)
        partial_files = list(out.glob("waves/*/partial/*"))
        partial_save_count += bool(partial_files)
        for file in partial_files:  # no audit event occurs within a write, so simulate one
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        if (out / "manifest.json").exists():
            step_totals.add(pgjax.load(out).summary["steps"].sum())
    assert partial_save_count >= 5 and len(step_totals) >= 7
    assert run_cli(*arguments).returncode == 0
    assert_equal_run_directories(out, uninterrupted_result.path)


def test_six_runs_from_one_device_resume_on_four_devices(uninterrupted_result, tmp_path):
    pgjax.train(TINY | OPTIONS | {"memory": 0}, steps=320, out=tmp_path)
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    process = run_cli("train", "steps=640", "--out", tmp_path, "--resume", **variables)
    assert "6 runs" in process.stderr and "4 cpu devices" in process.stderr, process.stderr
    columns = ["run", "steps", "entropy", "train_return", "eval_return"]
    pd.testing.assert_frame_equal(
        pgjax.load(tmp_path).metrics[columns], uninterrupted_result.metrics[columns], rtol=1e-3
    )
