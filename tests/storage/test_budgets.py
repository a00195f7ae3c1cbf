import json
import os
import signal

import pandas as pd
import pytest
from support import TINY, assert_equal_run_directories, assert_equal_tables, read_checkpoint_bytes

import pgjax
from pgjax.runner.run_batch import RunBatch


def resume_training(path, steps):
    return pgjax.train({"steps": steps}, out=path, resume=True)


@pytest.fixture
def resume_and_stop(monkeypatch):
    """Resumes with one update in each call, and sends SIGTERM after run 0 has `stop_steps`."""

    def resume(path, steps, stop_steps):
        advance = RunBatch.advance

        def advance_once(batch, max_updates):
            if batch.status.steps[0] + 64 >= stop_steps:
                os.kill(os.getpid(), signal.SIGTERM)
            return advance(batch, 1)

        with monkeypatch.context() as patch, pytest.raises(pgjax.Interrupted):
            patch.setattr(RunBatch, "advance", advance_once)
            resume_training(path, steps)

    return resume


def test_mistyped_budget_keeps_the_finished_result_and_can_be_lowered(
    run_directory, trained_run_directory, resume_and_stop
):
    resume_and_stop(run_directory, 2e9, stop_steps=768)
    assert set(pgjax.load(run_directory).summary["status"]) == {"unfinished"}
    finished = run_directory / "finished/call-1-steps-640"
    with pytest.raises(pgjax.InputError, match=f"set steps to at least 768.*{finished}"):
        resume_training(run_directory, 700)
    for steps in (768, 1024):
        summary = resume_training(run_directory, steps).summary
        assert summary[["steps", "status"]].values.tolist() == [[steps, "ok"]] * 4
    assert_equal_run_directories(finished, trained_run_directory)
    assert pgjax.best(finished) == pgjax.best(trained_run_directory)


def test_budget_that_the_runs_overshot_can_be_restored(tmp_path, monkeypatch):
    expected = pgjax.train(TINY, steps=100, out=tmp_path).summary
    assert expected["steps"].item() == 128
    with monkeypatch.context() as patch, pytest.raises(pgjax.Interrupted):
        patch.setattr(
            RunBatch, "advance", lambda *_: (signal.raise_signal(signal.SIGTERM) or [], 1)
        )
        resume_training(tmp_path, 2e9)
    pd.testing.assert_frame_equal(resume_training(tmp_path, 100).summary, expected)


def test_config_reproduces_an_annealed_run_with_several_budgets(tmp_path, resume_and_stop):
    path, settings = tmp_path / "resumed", TINY | {"update.schedule": "linear", "seeds": 3}
    pgjax.train(settings, steps=256, out=path)
    resume_and_stop(path, 2000, stop_steps=384)
    resume_training(path, 640)
    budgets = json.loads((path / "manifest.json").read_text())["earlier_budgets"]
    assert [budget["steps"] for budget in budgets] == [[256], [2000]]
    assert (path / "config.yaml").read_text().startswith("# Earlier budgets: 256, 2000.")

    pgjax.train(path / "config.yaml", out=tmp_path / "reproduced")
    assert_equal_run_directories(path, tmp_path / "reproduced")
    assert pgjax.load(tmp_path / "reproduced").manifest.earlier_budgets == budgets

    direct = pgjax.train(settings, out=tmp_path / "direct")
    parameters = [read_checkpoint_bytes(p)["policy.params"] for p in (path, direct.path)]
    assert parameters[0] != parameters[1]
    other_seeds = pgjax.train(path / "config.yaml", seeds=2)
    assert_equal_tables(other_seeds.metrics, direct.metrics.query("seed < 2"))
