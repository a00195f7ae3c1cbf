"""Run directories of format 1. `NAME.json` has outputs of the release that wrote `NAME/`."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from environments import State, UnevenChoice
from support import ROOT, read_directory_contents

import pgjax
from pgjax.config.sweep import build_sweep_plan
from pgjax.storage.checkpoints import DiskCheckpointStore
from pgjax.storage.csv_tables import format_csv
from pgjax.storage.migrations import (
    get_stored_defaults,
    migrate_state,
    restart_incompatible_episodes,
)

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/format-1"
OBS_SHAPES = {"ppo-gru-pendulum": (3,), "reinforce-cartpole": (4,), "trpo-cnn-catch": (10, 5)}
FIXTURE_NAMES = ["npg-cartpole", *OBS_SHAPES]


def copy_fixture(name, tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)


def read_expected_outputs(name):
    return json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())


def resume_training(directory, **arguments):
    return pgjax.train(directory / "config.yaml", out=directory, resume=True, **arguments)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_format_1_tables_equal_the_stored_csv_files(name, tmp_path):
    directory = copy_fixture(name, tmp_path)
    result = pgjax.load(directory)
    for file, table in (("summary.csv", result.summary), ("metrics.csv", result.metrics)):
        stored = (directory / file).read_text()
        assert format_csv(table) == stored.replace("pgjax.parts.critic:Critic", "pgjax:Critic")
    assert result.agent().algo == name.partition("-")[0]


@pytest.mark.parametrize(("name", "shape"), OBS_SHAPES.items())
def test_format_1_policy_takes_the_recorded_actions(name, shape, tmp_path, full_precision):
    act = jax.jit(jax.vmap(pgjax.load(copy_fixture(name, tmp_path)).policy(1)))
    keys = jax.random.split(jax.random.key(0), 16)
    obs = np.cos(np.arange(16 * np.prod(shape))).reshape(16, *shape).astype("f")
    if "gru" in name:
        _, hidden_state = act(keys, obs)
        actions, _ = act(keys, obs, hidden_state)
    else:
        actions = act(keys, obs)
    np.testing.assert_allclose(actions, read_expected_outputs(name)["actions"], atol=1e-5)


@pytest.mark.parametrize("name", OBS_SHAPES)
def test_format_1_resume_gives_the_recorded_metrics(name, tmp_path, full_precision):
    result = resume_training(copy_fixture(name, tmp_path), steps=257)
    actual, expected = result.metrics.groupby("run").last(), read_expected_outputs(name)["resumed"]
    assert actual["steps"].tolist() == expected["steps"]
    for metric in ("kl", "entropy"):
        np.testing.assert_allclose(actual[metric], expected[metric], rtol=1e-4)


@pytest.mark.parametrize("name", OBS_SHAPES)
def test_resumed_format_1_directory_has_format_2_and_loads(name, tmp_path):
    directory = copy_fixture(name, tmp_path)
    resumed = resume_training(directory, steps=400)  # the REINFORCE runs stopped at up to 369
    assert json.loads((directory / "manifest.json").read_text())["format"] == 2
    assert [file.name for file in directory.glob("waves/0/state-*")] == ["state-2.npz"]
    assert "pgjax.parts" not in (directory / "config.yaml").read_text()
    loaded = pgjax.load(directory)
    assert (loaded.summary["status"] == "ok").all() and (loaded.summary["steps"] >= 400).all()
    pd.testing.assert_frame_equal(loaded.metrics, resumed.metrics)
    assert np.isfinite(loaded.policy_state(1, loaded.agent(1)).params).all()
    assert len(loaded.manifest.invocations) == 2


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migrated_checkpoint_has_the_keys_shapes_and_dtypes_of_a_new_one(name, tmp_path):
    def read_array_types(directory):
        agent = pgjax.load(directory).agent()
        state = migrate_state(DiskCheckpointStore(directory).restore(0), agent)
        return {key: (x.shape, x.dtype) for key, x in state.items()}

    directory = copy_fixture(name, tmp_path)
    pgjax.train(directory / "config.yaml", steps=1, out=tmp_path / "new")
    assert read_array_types(tmp_path / "new") == read_array_types(directory)


def test_format_1_directory_without_entropy_schedule_evaluates_and_resumes(tmp_path):
    directory = copy_fixture("npg-cartpole", tmp_path)
    result = pgjax.load(directory)
    agent = result.agent(0, {"eval.episodes": 16})
    returns = jax.jit(pgjax.evaluate)(agent, jax.random.key(0), result.policy_state(0, agent))
    assert returns.mean() > 45  # a uniform policy's mean return is 22, and the maximum is 50
    with pytest.raises(pgjax.InputError, match="entropy_schedule was constant and is now linear"):
        resume_training(directory, settings={"update.entropy_schedule": "linear"})
    summary = resume_training(directory, steps=20_000).summary
    assert (summary["eval_return"] > 40).all() and (summary["steps"] >= 20_000).all()


@pytest.mark.parametrize("pattern", ["**/record-*", "**/d/*", "**/_METADATA", "**/manifest.ocdbt"])
def test_truncated_format_1_checkpoint_is_reported_before_any_write(pattern, tmp_path):
    directory = copy_fixture("npg-cartpole", tmp_path)
    for file in directory.glob(pattern):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    (directory / ".lock").touch()
    before = read_directory_contents(directory)
    with pytest.raises(pgjax.StorageError, match="is corrupt"):
        resume_training(directory, steps=20_000)
    assert read_directory_contents(directory) == before


def test_format_1_run_keeps_its_encoding_unmasked_actions_and_defaults(tmp_path, full_precision):
    """Its action is uneven, and its observation is a dataclass with an `action_mask`."""
    directory = copy_fixture("ppo-uneven-choice", tmp_path)
    expected, result = read_expected_outputs("ppo-uneven-choice"), pgjax.load(directory)
    keys, agent = jax.random.split(jax.random.key(0), 16), result.agent(1)
    obs = jax.vmap(lambda time: UnevenChoice().get_obs(State(time, 0)))(np.arange(16) % 5)
    for act in (result.policy(1), pgjax.actor(agent, result.policy_state(1, agent))):
        assert jax.jit(jax.vmap(act))(keys, obs).tolist() == expected["actions"]

    # The original command names none of the settings whose default has changed.
    settings = {"algo": "ppo", "env": UnevenChoice, "policy.hidden": [4], "critic.hidden": [4]}
    settings |= {"num_envs": 4, "rollout_length": 16, "eval.episodes": 2, "seeds": 2}
    settings |= {"update.learning_rate": 0.05}
    resumed = pgjax.train(settings, steps=257, out=directory, resume=True)
    actual = resumed.metrics.groupby("run").last()
    for metric in ("steps", "kl", "entropy"):
        np.testing.assert_allclose(actual[metric], expected["resumed"][metric], rtol=1e-4)
    summary = pgjax.train(settings, steps=400, out=directory, resume=True).summary
    assert (summary["status"] == "ok").all() and not pgjax.load(directory).agent().mask_actions


def test_format_1_episodes_restart_only_if_the_environment_state_has_other_keys(tmp_path):
    directory = copy_fixture("npg-cartpole", tmp_path)
    state, agent = DiskCheckpointStore(directory).restore(0), pgjax.load(directory).agent()
    assert restart_incompatible_episodes(state, agent) is state
    renamed = {key.replace("env_state.", "env_state.other."): x for key, x in state.items()}
    restarted = restart_incompatible_episodes(renamed, agent)
    assert {k: x.shape for k, x in restarted.items()} == {k: x.shape for k, x in state.items()}
    assert state["episodes.clock"].any() and not restarted["episodes.clock"].any()
    assert restarted["policy.params"] is state["policy.params"]


def test_each_point_of_an_earlier_sweep_keeps_its_own_defaults():
    """The points differ in `num_envs`, whose default has changed for NPG on this task."""
    manifest = pgjax.load(FIXTURE_DIRECTORY / "npg-cartpole").manifest
    env, sweep = "gymnasium/Hopper-v5", {"algo": ["reinforce", "npg"]}
    earlier = {"env": env, "noise.floor": 0.1}
    points = [
        earlier | {"algo": "reinforce", "num_envs": 8},
        earlier | {"algo": "npg", "num_envs": 16, "update.max_kl": 0.01},
    ]
    defaults = get_stored_defaults(dataclasses.replace(manifest, points=points, sweep=sweep))
    settings = {"env": env, "sweep.algo": sweep["algo"]}
    resumed, fresh = (build_sweep_plan(settings, x).points for x in (defaults, None))
    for stored, point in zip(points, resumed, strict=True):
        assert point | stored == point
    assert [point["num_envs"] for point in fresh] == [8, 8]
