import os

import psutil

import pgjax
from pgjax.runner.progress import Progress


def test_mujoco_seed_learns_while_another_loses_its_worker(cwd, monkeypatch, caplog):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    other_children, killed_workers = set(psutil.Process().children()), []

    def kill_one_worker(progress, step_count, tables):
        if not killed_workers:
            workers = set(psutil.Process().children()) - other_children
            assert len(workers) == 2
            killed_workers.append(workers.pop())
            killed_workers[0].kill()

    monkeypatch.setattr(Progress, "update", kill_one_worker)
    settings = {"env": "gymnasium/InvertedPendulum-v5", "seeds": 2, "rollout_length": 32}
    settings |= {"policy.hidden": [], "critic.hidden": [], "update.max_kl": 0.05}
    settings |= {"horizon": 100, "eval.every": 10**6}
    pgjax.train(settings, steps=12_000, out="run")

    failed, finished = pgjax.load("run").summary.sort_values("status").itertuples()
    assert (failed.status, failed.cause) == ("failed", "simulator crash")
    assert f"run {failed.run}: its simulator ended with signal 9 (Killed" in caplog.text
    assert finished.status == "ok" and finished.eval_return > 40  # a random policy gets about 8
    assert set(psutil.Process().children()) == other_children
