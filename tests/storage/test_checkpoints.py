import errno

import numpy as np
import pytest
from support import assert_equal_run_directories, read_directory_contents

import pgjax
from pgjax.storage.checkpoints import DiskCheckpointStore


def test_restore_retries_if_the_checkpoint_is_replaced_during_the_read(run_directory, monkeypatch):
    store = DiskCheckpointStore(run_directory)
    find_latest_number = store.find_latest_number
    state, stale_numbers = store.restore(0), [find_latest_number(0)]
    store.save(0, state | {"updates": state["updates"] + 1}, {})

    def find_stale_number_once(group):
        return stale_numbers.pop() if stale_numbers else find_latest_number(group)

    monkeypatch.setattr(store, "find_latest_number", find_stale_number_once)
    assert (store.restore(0)["updates"] == state["updates"] + 1).all()
    assert not stale_numbers


def test_full_disk_leaves_the_last_checkpoint_intact(
    run_directory, sweep_settings, tmp_path, monkeypatch
):
    def raise_disk_full(file, **arrays):
        file.write_bytes(b"truncated")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = read_directory_contents(run_directory / "waves")
    with monkeypatch.context() as patch, pytest.raises(pgjax.StorageError, match="No space left"):
        patch.setattr(np, "savez", raise_disk_full)
        pgjax.train(sweep_settings, steps=1280, out=run_directory, resume=True)
    assert read_directory_contents(run_directory / "waves") == before
    pgjax.train(sweep_settings, steps=1280, out=run_directory, resume=True)
    pgjax.train(sweep_settings, steps=1280, out=tmp_path / "uninterrupted")
    assert_equal_run_directories(run_directory, tmp_path / "uninterrupted")


def test_modified_state_fails_the_checksum(run_directory):
    store = DiskCheckpointStore(run_directory)
    state, (file,) = store.restore(0), run_directory.glob("waves/0/state-*")
    np.savez(file, **state | {"policy.params": state["policy.params"] + 1})
    with pytest.raises(pgjax.StorageError, match=r"is corrupt.*checksum"):
        store.restore(0)


@pytest.mark.parametrize("pattern", ["**/record-*", "**/state-*"])
def test_object_arrays_are_not_unpickled(run_directory, pattern):
    np.savez(next(run_directory.glob(pattern)), **{"status/steps": np.array([{}], object)})
    result = pgjax.load(run_directory)
    with pytest.raises(pgjax.StorageError, match=r"is corrupt.*pickle"):
        _ = result.metrics if "record" in pattern else result.policy()
