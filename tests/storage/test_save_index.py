import shutil

import jax
import pytest
from support import ROOT, assert_equal_tables, read_directory_contents

import pgjax
from pgjax.storage.checkpoints import DiskCheckpointStore
from pgjax.storage.save_index import SaveIndex


@pytest.fixture(scope="module")
def directories(sweep_settings, tmp_path_factory):
    """By name, finished run directories with the same shapes, and with one or several saves."""
    overrides = {
        "own": {"checkpoint.every": 0},
        "equal_count": {"checkpoint.every": 0, "seeds": [5, 6]},
        "fewer": {"seeds": [5, 6]},
        "more": {"checkpoint.every": 0, "seeds": [5, 6], "eval.every": 64},
    }
    return {
        name: pgjax.train(sweep_settings | settings, out=tmp_path_factory.mktemp(name)).path
        for name, settings in overrides.items()
    }


@pytest.fixture
def path(directories, tmp_path):
    """A copy of a run directory that has at least three saves."""
    assert (directories["own"] / "waves/0/record-3.npz").exists()
    return shutil.copytree(directories["own"], tmp_path / "own")


def remove_entries(path, pattern):
    entries = list(path.glob(pattern))
    assert entries
    for entry in entries:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def resume_training(path, steps=704):
    return pgjax.train({"steps": steps}, out=path, resume=True)


def assert_corruption_is_reported(path):
    (path / ".lock").touch()
    before = read_directory_contents(path)
    for operation in (pgjax.compare, lambda path: pgjax.load(path).policy(), resume_training):
        with pytest.raises(pgjax.StorageError, match=r"checkpoint in .* is corrupt or missing"):
            operation(path)
    assert read_directory_contents(path) == before


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("pattern", ["waves", "waves/0", "waves/0/*", "waves/0/state-*", "saves"])
def test_missing_checkpoint_is_reported(path, pattern, is_finished):
    remove_entries(path, pattern)
    if not is_finished:
        remove_entries(path, "*.csv")
    assert_corruption_is_reported(path)


@pytest.mark.parametrize("pattern", ["waves", "waves/0/state-*"])
def test_missing_format_1_checkpoint_is_reported(tmp_path, pattern):
    path = shutil.copytree(ROOT / "tests/fixtures/format-1/reinforce-cartpole", tmp_path / "old")
    remove_entries(path, pattern)
    assert_corruption_is_reported(path)


@pytest.mark.parametrize("name", ["equal_count", "fewer", "more"])
def test_other_runs_checkpoints_are_reported(path, directories, name):
    remove_entries(path, "waves")
    shutil.copytree(directories[name] / "waves", path / "waves")
    assert_corruption_is_reported(path)


def test_other_runs_record_is_reported(path, directories):
    shutil.copytree(directories["fewer"] / "waves", path / "waves", dirs_exist_ok=True)
    with pytest.raises(pgjax.StorageError, match="record-1 has the wrong checksum"):
        resume_training(path)


def test_following_the_advice_trains_the_runs_again(path, directories):
    remove_entries(path, "waves/0/state-*")
    with pytest.raises(pgjax.StorageError) as error:
        resume_training(path)
    for entry in str(error.value).partition("remove ")[2].split(" and ")[:-1]:
        remove_entries(path, entry.removeprefix(f"{path}/"))
    assert resume_training(path, steps=640).summary.equals(pgjax.load(directories["own"]).summary)


@pytest.mark.parametrize("is_last", [False, True])
def test_missing_record_is_reported_first_and_keeps_the_policies(path, directories, is_last):
    number = DiskCheckpointStore(path).find_latest_number(0) if is_last else 2
    remove_entries(path, f"waves/0/record-{number}.npz")
    before = read_directory_contents(path)
    with pytest.raises(pgjax.StorageError, match=rf"policies are intact.*record-{number}\.lost"):
        resume_training(path)
    assert read_directory_contents(path) == before

    damaged, intact = pgjax.load(path), pgjax.load(directories["own"])
    assert damaged.summary.equals(intact.summary)
    actual, expected = (r.policy_state(3, intact.agent(3)) for r in (damaged, intact))
    assert jax.tree.all(jax.tree.map(lambda x, y: (x == y).all(), actual, expected))
    (path / f"waves/0/record-{number}.lost").touch()
    assert len(pgjax.load(path).metrics) < len(intact.metrics)
    assert resume_training(path).summary["steps"].tolist() == [704] * 4


def test_crash_between_a_commit_and_its_index_entry_is_not_corruption(path, directories):
    index = SaveIndex(path, 0)
    index.write(index.read()[:-1])
    assert_equal_tables(pgjax.load(path).metrics, pgjax.load(directories["own"]).metrics)
    assert resume_training(path).summary["steps"].tolist() == [704] * 4
