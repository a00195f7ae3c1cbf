import functools
import os
import signal
import threading

import jax
import numpy as np
import psutil
import pytest
from host_environments import RandomWalk, make_walk
from stepping import run_steps
from support import start_process

import pgjax
from pgjax.envs.simulator_pool import POOL, count_workers
from pgjax.errors import RemoteError

ACTIONS, NO_RESETS = np.zeros((2, 2), np.float32), np.zeros(2, bool)


@pytest.fixture(autouse=True)
def close_simulators():
    yield
    POOL.close()


def set_core_count(monkeypatch, count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: count)


def list_workers():
    children = psutil.Process().children()
    return [child for child in children if "simulator_worker" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("step_seconds", "run_count", "core_count", "expected"),
    [
        (1e-3, 1, 64, 16),
        (1e-3, 8, 64, 8),
        (1e-3, 4, 2, 1),
        (70e-6, 1, 64, 4),
        (8e-6, 1, 64, 0),
        (8e-6, 8, 64, 1),
        (8e-6, 8, 1, 0),
        (1e-6, 8, 64, 0),
    ],
)
def test_only_simulators_that_gain_get_workers(
    monkeypatch, step_seconds, run_count, core_count, expected
):
    set_core_count(monkeypatch, core_count)
    assert count_workers(step_seconds, 16, run_count) == expected


def test_results_are_the_same_in_any_number_of_processes(monkeypatch, caplog):
    lock = threading.Lock()  # it cannot be pickled, so this factory stays in this process
    sources = {0: lambda: lock and make_walk(), 1: make_walk, 3: make_walk}
    results = []
    for worker_count, source in sources.items():
        set_core_count(monkeypatch, max(worker_count, 1))
        env = pgjax.make_agent("npg", source).env.select_info(["pid", "has_jax"])
        with env.share_host(1):
            steps = run_steps(env, 10, count=4, sample=0.5, horizon=3)
        assert len(set(steps.info["pid"].ravel()) - {os.getpid()}) == worker_count
        assert (steps.info["has_jax"] == (worker_count == 0)).all()
        assert not list_workers()
        results.append(steps._replace(info=None))
    assert "no worker started" in caplog.text
    for result in results[1:]:
        jax.tree.map(np.testing.assert_array_equal, result, results[0])


def test_exception_in_a_worker_keeps_its_traceback(monkeypatch):
    set_core_count(monkeypatch, 1)
    env = pgjax.make_agent("npg", functools.partial(RandomWalk, failure_step=2)).env
    handle, _ = POOL.reset(env.factory, 2, seed=0)
    POOL.step(handle, ACTIONS, NO_RESETS, ())
    with pytest.raises(RemoteError, match=r"(?s)host_environments.*ValueError: the walk failed"):
        POOL.step(handle, ACTIONS, NO_RESETS, ())


SCRIPT_WITHOUT_MAIN_GUARD = """
import os, time, gymnasium, numpy as np, pgjax
from host_environments import RandomWalk
from pgjax.envs.simulator_pool import POOL

class HangingWalk(RandomWalk):
    def step(self, action):
        if action[0] == 1:
            print(os.getpid(), flush=True)
            time.sleep(60)
        return super().step(action)

gymnasium.register("HangingWalk-v0", HangingWalk)
env = pgjax.make_agent("npg", lambda: gymnasium.make("HangingWalk-v0")).env
handle, _ = POOL.reset(env.factory, 2, seed=0)
POOL.step(handle, np.array([[1, 0], [0, 0]]), np.zeros(2, bool), ())
"""


def test_workers_of_a_script_outlive_a_group_signal_but_not_a_killed_parent(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    with start_process(script, PYTHON_CPU_COUNT="2") as parent:
        try:
            hanging_pid = int(parent.stdout.readline())
            workers = psutil.Process(parent.pid).children()
            assert len(workers) == 2 and hanging_pid in [worker.pid for worker in workers]
            for worker in workers:
                worker.send_signal(signal.SIGTERM)
            assert not psutil.wait_procs(workers, timeout=0.2)[0]
            assert psutil.STATUS_ZOMBIE not in [worker.status() for worker in workers]
        finally:
            parent.kill()
        parent.communicate(timeout=20)  # the pipes close only when every worker has exited
