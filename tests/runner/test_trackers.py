import json
import signal
import sys
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pgjax
from pgjax.runner import tracker_backends, trackers
from pgjax.runner.signals import StopEvent

SETTINGS = {"algo": "reinforce", "policy.hidden": [], "horizon": 20, "rollout_length": 16}


def train_sweep(out, tracker_names, steps=1000):
    sweep, settings = {"gamma": [0.9, 0.99]}, SETTINGS | {"track": tracker_names}
    return pgjax.train(settings, seeds=[3, 7], steps=steps, sweep=sweep, out=out, resume=True)


def get_logged_values(result, run, metric):
    rows = result.metrics[result.metrics["run"] == run].dropna(subset=metric)
    return list(zip(rows["steps"], rows[metric], strict=True))


def read_tensorboard_scalars(directory, tag):
    events = EventAccumulator(str(directory)).Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]


def test_tensorboard_has_the_metrics_of_each_run_after_a_resume(tmp_path):
    train_sweep(tmp_path, ["tensorboard"])
    result = train_sweep(tmp_path, ["tensorboard"], steps=2000)
    assert len(list(tmp_path.glob("tensorboard/*/*"))) == 4
    for row in result.summary.itertuples():
        directory = tmp_path / f"tensorboard/point={row.point},gamma={row.gamma}/seed={row.seed}"
        for metric in ("entropy", "eval_return"):
            assert read_tensorboard_scalars(directory, metric) == get_logged_values(
                result, row.run, metric
            )


def test_tensorboard_purges_rows_after_the_last_checkpoint(tmp_path):
    result = train_sweep(tmp_path, [])
    for steps, value in [([1, 2, 3], 1.0), ([2, 3], 2.0)]:
        rows = {"run": np.zeros(len(steps), int), "steps": steps, "kl": [value] * len(steps)}
        arguments = (["tensorboard"], result.manifest, result.path, StopEvent())
        with trackers.start_trackers(*arguments) as callback:
            callback(0, [rows])
    (directory,) = tmp_path.glob("tensorboard/*/*")
    assert read_tensorboard_scalars(directory, "kl") == [(1, 1), (2, 2), (3, 2)]


def test_wandb_logs_every_run_when_they_exceed_the_open_run_limit(tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(tracker_backends, "MAX_OPEN_WANDB_RUNS", 2)
    import wandb

    try:
        result = train_sweep(tmp_path / "run", ["wandb"])
    finally:
        wandb.teardown()
    histories, directory_id = {}, result.manifest.invocations[0]["id"]
    for file in tmp_path.glob("run/wandb/offline-run-*/*.wandb"):
        records = list(read_wandb_records(file))
        (run,) = (record.run for record in records if record.HasField("run"))
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        history = [
            {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
            for r in records
            if r.HasField("history")
        ]
        histories[config["gamma"], config["seed"]] = history
        assert (
            run.run_group
            == f"run-{directory_id[:6]}/point={config['point']},gamma={config['gamma']}"
        )
    assert len(histories) == 4
    for row in result.summary.itertuples():
        for metric in ("entropy", "eval_return"):
            history = histories[row.gamma, row.seed]
            actual = [(entry["_step"], entry[metric]) for entry in history if metric in entry]
            assert actual == get_logged_values(result, row.run, metric)


def read_wandb_records(file):
    """An offline run's log: a 7-byte header, then records that each have one, in 32 KB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, record = file.read_bytes(), 7, b""
    while offset + 7 <= len(data):
        length = int.from_bytes(data[offset + 4 : offset + 6], "little")
        fragment_type = data[offset + 6]
        record += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if (padding := -offset % 32768) < 7:
            offset += padding
        if fragment_type in (1, 4):  # a complete record, or its last fragment
            yield Record.FromString(record)
            record = b""


@pytest.mark.parametrize(("fault", "reason"), [("raises", "disk full"), ("hangs", "timed out")])
def test_failing_tracker_stops_neither_training_nor_other_trackers(
    tmp_path, monkeypatch, capsys, fault, reason
):
    release_event = threading.Event()

    class FailingTracker(tracker_backends.Tracker):
        def log(self, run, rows):
            if fault == "raises":
                raise OSError("disk full")
            release_event.wait()

    monkeypatch.setitem(tracker_backends.TRACKERS, "wandb", FailingTracker)
    monkeypatch.setattr(trackers, "TRACKER_TIMEOUT_SECONDS", 1.0)
    result = train_sweep(tmp_path, ["wandb", "tensorboard"])
    release_event.set()
    assert (result.summary["status"] == "ok").all()
    (line,) = capsys.readouterr().err.splitlines()
    assert "wandb is disabled" in line and reason in line
    assert len(list(tmp_path.glob("tensorboard/*/*/events*"))) == 4


def test_signal_ends_the_wait_for_a_slow_tracker(tmp_path, monkeypatch, capsys):
    release_event = threading.Event()

    class SlowTracker(tracker_backends.Tracker):
        def log(self, run, rows):
            pass

        def close_next_run(self):  # called once training has ended
            signal.raise_signal(signal.SIGTERM)
            release_event.wait()

    monkeypatch.setitem(tracker_backends.TRACKERS, "wandb", SlowTracker)
    monkeypatch.setattr(trackers, "SIGNAL_TIMEOUT_SECONDS", 0.1)
    result = train_sweep(tmp_path, ["wandb"])
    release_event.set()
    assert (result.summary["status"] == "ok").all()
    assert "its queue was not empty" in capsys.readouterr().err


def test_missing_extra_error_has_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(pgjax.InputError, match=r'pip install "\.\[wandb\]"'):
        train_sweep(tmp_path, ["wandb"])
