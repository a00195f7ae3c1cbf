"""The setting `devices_per_run`, on simulated devices."""

import json
import math

import jax
import numpy as np
import pandas as pd
import pytest
from support import ROOT, TINY, run_cli, start_process, wait_for_process

import pgjax
from pgjax.numerics.minibatches import sample_minibatch_indices, sample_row_indices
from pgjax.ops.env_sharding import EnvSharding, assign_rows_to_devices

# Any array with an axis of steps or of environments has a multiple of 37 or of 13 elements.
SETTINGS = {"num_envs": 52, "rollout_length": 37, "devices_per_run": 4, "seeds": 2}
SETTINGS |= {"policy.hidden": [8], "eval.episodes": 1}
REINFORCE = {"algo": "reinforce", "env.max_steps_in_episode": 40}


@pytest.mark.parametrize(
    ("platform", "settings"),
    [
        ("cpu", {"algo": "trpo", "critic.hidden": [8]}),
        ("gpu", {"algo": "ppo", "env": "Pendulum-v1", "critic.hidden": [8]}),
        (
            "cpu",
            {"update": "custom_rule:KLPenalty", "policy": "gru", "policy.memory": 4} | REINFORCE,
        ),
    ],
)
def test_sharded_update_matches_one_device_and_exchanges_no_batch(platform, settings, monkeypatch):
    monkeypatch.chdir(ROOT / "experiments/examples")
    arguments = ROOT / "tests/helpers/sharded_update.py", platform, json.dumps(SETTINGS | settings)
    variables = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu", "PYTHONDONTWRITEBYTECODE": "1"}
    process = wait_for_process(start_process(*arguments, **variables))
    assert process.returncode == 0, process.stderr
    errors, collectives = json.loads(process.stdout).values()
    assert max(errors.values()) < 2e-4, errors
    assert {name for name, _ in collectives} == {"all-reduce"}
    sizes = {math.prod(shape) for _, shape in collectives}
    assert max(sizes) <= 256 and all(size % 37 and size % 13 for size in sizes), sizes


def test_a_run_resumes_on_another_device_count(tmp_path):
    # Before CartPole's first episode ends, the critic's targets would differ only by rounding.
    settings = TINY | {"env": "Pendulum-v1", "seeds": 3, "log.every": 64, "eval.every": 320}
    expected = pgjax.train(settings).metrics
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    arguments = [f"{name}={x}" for name, x in (settings | {"steps": 320}).items()]
    process = run_cli("train", *arguments, "devices_per_run=2", "--out", tmp_path, **variables)
    assert process.returncode == 0, process.stderr
    resumed = pgjax.train({"devices_per_run": 1}, steps=640, out=tmp_path, resume=True).metrics
    columns = ["run", "steps", "entropy", "train_return", "eval_return"]
    pd.testing.assert_frame_equal(resumed[columns], expected[columns], rtol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_devices_get_exactly_the_rows_of_a_stratified_sample(seed):
    generator, key = np.random.default_rng(seed), jax.random.key(seed)
    device_count, width, step_count = map(int, generator.integers([2, 1, 1], [5, 40, 6]))
    row_count = device_count * width * step_count
    count = int(generator.integers(1, min(row_count, 12) + 1))
    indices = sample_row_indices(key, row_count, row_count // count)
    if seed % 2:
        indices = sample_minibatch_indices(key, row_count, 1, count)[0]
    assign_rows = jax.jit(assign_rows_to_devices, static_argnums=(1, 2))
    assigned = np.array(
        assign_rows(indices, row_count, EnvSharding(device_count, device_count * width))
    )
    shards = np.arange(row_count).reshape(step_count, device_count, width).swapaxes(0, 1)
    rows = [x.ravel()[i[i < x.size]] for x, i in zip(shards, assigned, strict=True)]
    assert sorted(np.concatenate(rows)) == sorted(i for i in indices.tolist() if i < row_count)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "this process has"), ({"env": "gymnasium/CartPole-v1"}, "written in JAX")],
)
def test_impossible_sharding_is_refused(settings, message):
    with pytest.raises(pgjax.SettingError, match=f"devices_per_run .*{message}"):
        pgjax.train(settings | {"devices_per_run": 1024})
