"""Shared settings and helpers that keep the number and cost of compilations low."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import pgjax
from pgjax.storage.checkpoints import DiskCheckpointStore

SMALL = {"policy.hidden": [8], "critic.hidden": [8], "num_envs": 4, "rollout_length": 16}
# Tests of the runner share this structure, and so one compilation.
TINY = SMALL | {"eval.episodes": 2, "steps": 640, "env.max_steps_in_episode": 50}
TINY_CLI_ARGUMENTS = [f"{name}={value}" for name, value in TINY.items()]
ROOT = Path(__file__).parents[2]


def run_updates(agent, key, update_count):
    state = pgjax.init(agent, key)
    return jax.lax.scan(lambda state, _: pgjax.train_step(agent, state), state, length=update_count)


def stack_trees(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def to_leaf_bytes(tree):
    def unwrap_key(x):
        return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    return [np.asarray(unwrap_key(x)).tobytes() for x in jax.tree.leaves(tree)]


def start_process(*arguments, **variables):
    """Python in a new process, which can import the modules of this directory."""
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, **pipes)


def wait_for_process(process):
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_cli(*arguments, **variables):
    return wait_for_process(start_process("-m", "pgjax", *arguments, **variables))


def read_checkpoint_bytes(path):
    """The bytes of every array in every run group's checkpoint."""
    groups = range(len(pgjax.load(path).manifest.run_groups))
    states = [DiskCheckpointStore(Path(path)).restore(group) for group in groups]
    keys = {key for state in states for key in state} - {"wall_time"}
    return {key: b"".join(x[key].tobytes() for x in states if key in x) for key in keys}


def assert_equal_tables(a, b):
    """Two tables are identical, except for any measured time."""
    tables = (table.drop(columns="wall_time", errors="ignore") for table in (a, b))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def assert_equal_run_directories(a, b):
    for name in ("summary.csv", "metrics.csv"):
        tables = (pd.read_csv(Path(path, name), dtype=str) for path in (a, b))
        assert_equal_tables(*tables)
    assert read_checkpoint_bytes(a) == read_checkpoint_bytes(b)


def read_directory_contents(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}
