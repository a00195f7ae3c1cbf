import copy
import itertools
import os
import signal
import threading
import time
from concurrent.futures import Future

import pytest
from support import TINY, TINY_CLI_ARGUMENTS, assert_equal_run_directories, start_process

import pgjax
from pgjax.config.sweep import build_sweep_plan
from pgjax.envs.base import Capabilities
from pgjax.runner import run_batch, signals
from pgjax.runner.progress import Progress
from pgjax.runner.run_batch import RunBatch
from pgjax.runner.run_group import RunGroup
from pgjax.runner.scheduling import compute_placement


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_a_checkpoint_and_resume_skips_finished_groups(
    tmp_path, monkeypatch, signal_number
):
    capabilities = Capabilities(supports_vmap=False, max_sequential_group_size=2)
    monkeypatch.setattr(pgjax.Environment, "capabilities", capabilities)
    settings = TINY | {"seeds": 4, "log.every": 300}
    pgjax.train(settings, out=tmp_path / "uninterrupted")

    def send_signal_during_run_2(progress, step_count, tables):
        if tables and 2 in tables[0]["run"]:
            os.kill(os.getpid(), signal_number)

    with monkeypatch.context() as patch, pytest.raises(pgjax.Interrupted, match="resume=True"):
        patch.setattr(Progress, "update", send_signal_during_run_2)
        pgjax.train(settings, out=tmp_path / "interrupted")
    summary = pgjax.load(tmp_path / "interrupted").summary
    assert summary["status"].tolist() == ["ok", "ok", "unfinished", "unfinished"]
    assert summary["steps"][2] > 0

    trained_runs, advance = set(), RunBatch.advance

    def record_runs(batch, max_updates):
        trained_runs.update(batch.runs)
        return advance(batch, max_updates)

    monkeypatch.setattr(RunBatch, "advance", record_runs)
    pgjax.train(settings, out=tmp_path / "interrupted", resume=True)
    assert trained_runs == {2, 3}
    assert_equal_run_directories(tmp_path / "interrupted", tmp_path / "uninterrupted")


@pytest.fixture
def block_calls(monkeypatch):
    """Makes a compiled function's nth call send SIGTERM and block until the test ends.

    The call first runs, so that it consumes any donated buffers. For 0, the compilation blocks.
    """
    release_event = threading.Event()
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.1)

    def install(name, call_number):
        functions = copy.copy(RunGroup.start_compiling(make_run_group()))
        compiled, future, calls = getattr(functions, name).result(), Future(), itertools.count(1)

        def signal_and_block(*_):
            os.kill(os.getpid(), signal.SIGTERM)
            assert release_event.wait(timeout=60)

        def call_and_block(*arguments):
            outputs = compiled(*arguments)
            if next(calls) == call_number:
                signal_and_block()
            return outputs

        future.set_result(call_and_block)
        if call_number == 0:
            future.result = signal_and_block
        setattr(functions, name, future)
        monkeypatch.setattr(RunGroup, "start_compiling", lambda group: functions)

    yield install
    release_event.set()


def make_run_group():
    plan = build_sweep_plan(TINY)
    return RunGroup(plan, 0, [0], compute_placement(plan, plan.get_agent(0), 1))


@pytest.mark.parametrize(
    ("name", "call_number", "seconds_per_call", "expected_steps"),
    [
        ("init", 0, 0.5, 0),
        ("run_updates", 0, 0.5, 0),
        ("evaluate", 0, 0.5, 192),
        ("evaluate", 2, 0.5, 320),
        ("run_updates", 3, 100, 0),  # fast calls are not backed up
        ("run_updates", 3, 0, 128),
    ],
)
def test_signal_abandons_a_blocked_compilation_or_call(
    tmp_path, monkeypatch, block_calls, name, call_number, seconds_per_call, expected_steps
):
    pgjax.train(TINY, out=tmp_path / "uninterrupted")
    block_calls(name, call_number)
    monkeypatch.setattr(run_batch, "_SECONDS_PER_CALL", seconds_per_call)
    start_time = time.monotonic()
    with pytest.raises(pgjax.Interrupted):
        pgjax.train(TINY, out=tmp_path / "interrupted")
    assert time.monotonic() - start_time < 10
    assert pgjax.load(tmp_path / "interrupted").summary["steps"].item() == expected_steps
    monkeypatch.undo()
    pgjax.train(TINY, out=tmp_path / "interrupted", resume=True)
    assert_equal_run_directories(tmp_path / "interrupted", tmp_path / "uninterrupted")


def test_signal_interrupts_tracing(monkeypatch):
    def signal_and_sleep(group):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

    monkeypatch.setattr(RunGroup, "start_compiling", signal_and_sleep)
    start_time = time.monotonic()
    with pytest.raises(pgjax.Interrupted):
        pgjax.train(TINY)
    assert time.monotonic() - start_time < 30


# Its evaluation is a compiled loop that never ends, as with an episode that never ends.
ENDLESS_EVALUATION_SCRIPT = """
import sys, jax, jax.numpy as jnp
from pgjax.cli import main
from pgjax.runner.run_batch import RunBatch
def evaluate_forever(batch, is_due):
    loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jnp.sin, x)).lower(1.0).compile()
    print("evaluating", flush=True)
    loop(1.0).block_until_ready()
RunBatch._evaluate = evaluate_forever
main()
"""


def test_process_exits_during_an_endless_evaluation_and_keeps_its_training(tmp_path):
    process = start_process(
        "-c", ENDLESS_EVALUATION_SCRIPT, "train", *TINY_CLI_ARGUMENTS, "--out", tmp_path
    )
    try:
        assert process.stdout.readline() == "evaluating\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=15) == 143
    finally:
        process.kill()
    assert pgjax.load(tmp_path).summary["steps"].item() == 192
