import threading

from support import TINY, assert_equal_run_directories

import pgjax
from pgjax.runner import run_batch, run_group
from pgjax.runner.run_batch import RunBatch
from pgjax.storage.checkpoints import DiskCheckpointStore, read_metric_columns


def test_training_continues_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    has_advanced, was_overlapped = threading.Event(), []
    advance, save = RunBatch.advance, DiskCheckpointStore.save

    def notify_then_advance(batch, max_updates):
        if batch.status.steps.any():
            has_advanced.set()
        return advance(batch, max_updates)

    def wait_then_save(*arguments):
        was_overlapped.append(has_advanced.wait(timeout=10))
        save(*arguments)

    monkeypatch.setattr(RunBatch, "advance", notify_then_advance)
    monkeypatch.setattr(DiskCheckpointStore, "save", wait_then_save)
    result = pgjax.train(TINY | {"checkpoint.every": 0}, out=tmp_path)
    assert len(was_overlapped) > 1 and all(was_overlapped)
    assert pgjax.load(tmp_path).summary.equals(result.summary)


def test_checkpoints_within_a_round_of_calls_lose_and_repeat_no_row(tmp_path, monkeypatch):
    settings = TINY | {"seeds": 4, "checkpoint.every": 0}
    monkeypatch.setattr(run_batch, "_SECONDS_PER_CALL", 100)
    paths = [pgjax.train(settings, out=tmp_path / "between").path]
    monkeypatch.setattr(run_group, "_MIN_SECONDS_WITHIN_ROUND", 0)
    paths.append(pgjax.train(settings, out=tmp_path / "within").path)
    assert_equal_run_directories(*paths)
    between, within = (read_metric_columns(DiskCheckpointStore(path), 0) for path in paths)
    assert len(within) > len(between)
    assert sum(len(rows["run"]) for rows in within) == sum(len(rows["run"]) for rows in between)
