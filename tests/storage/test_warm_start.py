"""The setting `init_from`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import TINY, assert_equal_tables, read_directory_contents

import pgjax
from pgjax.storage.checkpoints import DiskCheckpointStore

FROZEN = {"update.max_kl": 1e-30, "critic.learning_rate": 1e-30, "steps": 64}


@pytest.fixture(scope="module")
def source_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("source")
    return pgjax.train(TINY, seeds=[1, 5], steps=6400, sweep={"gamma": [0.9, 0.99]}, out=path)


def test_each_run_starts_from_its_points_run_with_its_seed(source_result, tmp_path):
    settings = TINY | FROZEN | {"init_from": source_result.path, "env.gravity": 20}
    result = pgjax.train(settings, seeds=[5, 3], sweep={"gamma": [0.99, 0.9]}, out=tmp_path)
    old, new = (DiskCheckpointStore(x.path).restore(0) for x in (source_result, result))
    rows = [3, 2, 1, 0]  # seed 3 has no source of its own, and takes index (3 - 1) % 2
    np.testing.assert_allclose(new["policy.params"], old["policy.params"][rows], atol=1e-6)
    np.testing.assert_allclose(new["critic.params"][:, :40], old["critic.params"][rows, :40])
    for key in ("policy.moments.count", "critic.moments.count"):
        assert (pgjax.decode_count(new[key]) == 6464).all()
    assert (result.summary["steps"] == 64).all()


def test_the_normaliser_does_not_jump_at_the_first_batch(source_result):
    agent = source_result.agent(0)
    settings = (
        TINY | FROZEN | {"init_from": source_result.path, "gamma": 0.9, "env.force_mag": 1000}
    )
    warm = pgjax.train(settings, seeds=[1])
    old, new = (x.policy_state(0, agent).normaliser for x in (source_result, warm))
    assert new.statistics.std[1] > 1.2 * old.statistics.std[1]
    assert new.scale[1] > 1.1 / new.statistics.std[1]  # it approaches the new statistics slowly


def test_a_resume_needs_no_source_and_does_not_start_again(source_result, tmp_path):
    copy = shutil.copytree(source_result.path, tmp_path / "source")
    settings = TINY | {"init_from": copy, "init_from.point": 0, "log.every": 64, "eval.every": 320}
    expected = pgjax.train(settings)
    pgjax.train(settings, steps=320, out=tmp_path / "run")
    shutil.rmtree(copy)
    resumed = pgjax.train({}, steps=640, out=tmp_path / "run", resume=True)
    assert_equal_tables(resumed.metrics, expected.metrics)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policy.hidden": [9]}, r"policy.hidden=\[8\], and this run has \[9\]"),
        ({"critic.hidden": [4, 4]}, r"critic.hidden=\[8\]"),
        ({"policy.activation": "relu"}, "policy.activation=tanh"),
        ({"env": "Acrobot-v1"}, r"observation shapes \[\[4\]\], and this task has \[\[6\]\]"),
        ({"gamma": 0.5}, "no point with gamma=0.5; set init_from.point from 0 to 1"),
        ({"init_from.point": 2}, "no point 2"),
        ({"init_from": "absent"}, "absent is not a run directory"),
    ],
)
def test_a_mismatch_is_refused_by_name_before_writing(source_result, cwd, change, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.train(TINY | {"init_from": source_result.path} | change, out="run")
    assert not Path("run").exists()


def test_a_refused_growth_changes_nothing(source_result, tmp_path):
    pgjax.train(TINY | {"init_from": f"{source_result.path}/"}, out=tmp_path)
    contents = read_directory_contents(tmp_path)
    with pytest.raises(pgjax.InputError, match=r"no point with gamma=0\.5"):
        settings, sweep = TINY | {"init_from": source_result.path}, {"gamma": [0.99, 0.5]}
        pgjax.train(settings, sweep=sweep, out=tmp_path, resume=True)
    assert read_directory_contents(tmp_path) == contents
