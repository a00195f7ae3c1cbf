import sys

import jax
import numpy as np
import pandas as pd
import pytest
from support import assert_equal_tables

import pgjax

KEYS = jax.random.split(jax.random.key(0), 64)
OBS = np.linspace(-1, 1, 256).reshape(64, 4) * [[1, -1, 0.1, 1]]


def compute_greedy_actions(result, run):
    return jax.jit(jax.vmap(result.policy(run, greedy=True)))(KEYS, OBS).tolist()


def test_loaded_result_equals_the_in_memory_result(run_directory, sweep_settings):
    loaded, in_memory = pgjax.load(run_directory), pgjax.train(sweep_settings)
    pd.testing.assert_frame_equal(loaded.summary, in_memory.summary)
    assert_equal_tables(loaded.metrics, in_memory.metrics)
    assert pd.read_csv(run_directory / "summary.csv")["gamma"].tolist() == [0.9, 0.9, 0.99, 0.99]
    actions = compute_greedy_actions(loaded, 3)
    assert compute_greedy_actions(in_memory, 3) == actions != compute_greedy_actions(loaded, 0)


def test_repr_has_the_counts_swept_names_and_path(run_directory, sweep_settings):
    expected = f"Result(runs=4, points=2, seeds=2, swept=['gamma'], path={str(run_directory)!r})"
    assert repr(pgjax.load(run_directory)) == expected
    in_memory = pgjax.train(sweep_settings | {"sweep": {}}, seeds=3, steps=64)
    assert repr(in_memory) == "Result(runs=3, points=1, seeds=3, swept=[], path=None)"


def test_policy_loads_for_complete_episodes_in_many_envs(run_directory, edit_manifest):
    """The default horizon, which applies without the environment, would exceed the batch limit."""
    expected = compute_greedy_actions(pgjax.load(run_directory), 0)
    edit_manifest({"advantage": "reward_to_go", "num_envs": 2**14})
    assert compute_greedy_actions(pgjax.load(run_directory), 0) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "untrusted:Env"},
        {"update": "untrusted:Rule"},
        {"env": "gymnasium/untrusted:Env-v0"},
        {"env": "shutil:rmtree", "env.path": "waves"},
        {"update": "this:s"},
    ],
)
def test_load_executes_no_code_that_the_directory_contains_or_names(
    run_directory, edit_manifest, monkeypatch, settings
):
    (run_directory / "untrusted.py").write_text("open('executed', 'w').close()")
    edit_manifest(settings)
    monkeypatch.chdir(run_directory)
    with pytest.raises(pgjax.InputError, match=r"may have come with it|not an environment"):
        pgjax.load(".").agent()
    assert not (run_directory / "executed").exists()
    assert (run_directory / "waves").exists() and "this" not in sys.modules
