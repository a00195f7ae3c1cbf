import itertools

import numpy as np
import pytest

import pgjax
from pgjax.numerics.step_counter import encode_count
from pgjax.storage.checkpoints import InMemoryCheckpointStore
from pgjax.storage.manifest import Manifest, serialize_spaces
from pgjax.storage.schema import STATUS_KEYS
from pgjax.training.state import FAILURE_CAUSES


@pytest.fixture(scope="session")
def make_synthetic_result():
    """Makes a result from final returns `[points, seeds]`, with NaN for a run that fails.

    Each run's training return rises linearly from 0 to its final return, over 1,000 steps.
    A run that fails, or every run unless `is_finished`, stops at step 500.
    """

    def make_result(returns, sweep=None, is_finished=True, first_seed=0, **shared_settings):
        returns, sweep = np.asarray(returns, np.float32), sweep or {}
        seed_count, final_returns = returns.shape[1], returns.ravel()
        has_failed = np.isnan(final_returns)
        last_steps = np.where(has_failed | (not is_finished), 500, 1000)

        runs, row_indices = np.nonzero(np.arange(0, 1001, 100) <= last_steps[:, None])
        steps = 100 * row_indices
        curves = np.nan_to_num(final_returns)[runs] * steps.astype(np.float32) / 1000
        metrics = {
            "run": runs,
            "steps": steps,
            "wall_time": steps / 100,
            "train_return": curves,
            "eval_return": curves,
            "kl": np.full_like(curves, 0.02),
            "predicted_kl": np.full_like(curves, 0.01),
            "skipped_curvature": (runs % seed_count == 0).astype(np.float32),
        }
        status = {
            "steps": encode_count(last_steps),
            "update_count": last_steps // 100,
            "failure_code": np.where(has_failed, FAILURE_CAUSES.index("reward"), 0),
            "last_evaluation_step": last_steps,
            "eval_return": final_returns,
            "wall_time": last_steps / 100,
        }
        store = InMemoryCheckpointStore()
        store.save(0, {STATUS_KEYS[field]: x for field, x in status.items()}, metrics)

        base_settings = {"algo": "npg", "env": "CartPole-v1", "steps": 1000.0} | shared_settings
        # A point without these is from format 1, which had other values.
        base_settings |= {
            "normaliser": "robust",
            "critic.clip_outliers": True,
            "mask_actions": True,
        }
        manifest = Manifest(
            invocations=[],
            options={"seeds": seed_count},
            seeds=list(range(first_seed, first_seed + seed_count)),
            sweep=sweep,
            points=[
                base_settings | dict(zip(sweep, values, strict=True))
                for values in itertools.product(*sweep.values())
            ],
            spaces=[serialize_spaces(pgjax.make_agent().env)] * len(returns),
            run_groups=[list(range(returns.size))],
            run_ids=list(range(returns.size)),
        )
        return pgjax.Result(manifest, store)

    return make_result


@pytest.fixture(scope="session")
def trained_run_directory(tmp_path_factory):
    """Two points and two seeds."""
    path = tmp_path_factory.mktemp("analysis") / "run"
    settings = {
        "algo": "reinforce",
        "env": "CartPole-v1",
        "env.max_steps_in_episode": 40,
        "policy.hidden": [],
        "update.learning_rate": 0.1,
        "rollout_length": 32,
    }
    pgjax.train(settings, seeds=2, steps=2000, sweep={"gamma": [0.9, 0.99]}, out=path)
    return path


@pytest.fixture
def trained_result(trained_run_directory):
    return pgjax.load(trained_run_directory)
