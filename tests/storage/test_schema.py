import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY, assert_equal_run_directories

import pgjax
from pgjax.storage.checkpoints import DiskCheckpointStore
from pgjax.storage.schema import STORED_KEYS, to_state_dict


def test_state_field_without_a_stored_key_raises(monkeypatch):
    state = jax.eval_shape(pgjax.init, pgjax.make_agent(settings=TINY), jax.random.key(0))
    assert "episodes.clock" in jax.eval_shape(to_state_dict, {"train_state": state})
    monkeypatch.delitem(STORED_KEYS, "train_state.rollout_state.episode_step")
    with pytest.raises(KeyError, match=r"train_state\.rollout_state\.episode_step"):
        jax.eval_shape(lambda state: to_state_dict(state, "train_state"), state)


def test_stored_key_does_not_match_a_longer_field_name():
    with pytest.raises(KeyError, match=r"train_state\.steps_taken"):
        to_state_dict({"steps_taken": np.ones(1)}, "train_state")


@pytest.mark.parametrize(
    ("array", "message"),
    [(None, "has no array 'sums'"), (np.zeros((4, 1)), r"'sums' has shape \(4, 1\), expected")],
)
def test_resume_error_names_the_incompatible_array(run_directory, sweep_settings, array, message):
    store = DiskCheckpointStore(run_directory)
    state = store.restore(0) | {"sums": array}
    store.save(0, {key: x for key, x in state.items() if x is not None}, {})
    with pytest.raises(pgjax.StorageError, match=message):
        pgjax.train(sweep_settings, steps=1280, out=run_directory, resume=True)


class BFloat16UpdateRule(pgjax.UpdateRule):
    def init(self, params):
        return jnp.zeros(3, jnp.bfloat16)

    def __call__(self, key, policy, params, state, batch, progress):
        return params, state + 1.5, {"total": state[0].astype(jnp.float32)}


def test_bfloat16_update_state_resumes(tmp_path):
    settings = {"algo": "reinforce", "update": BFloat16UpdateRule, "policy.hidden": []}
    settings |= {"horizon": 1, "num_envs": 1, "rollout_length": 1, "eval.episodes": 1}
    settings |= {"log.every": 1, "eval.every": 2}
    pgjax.train(settings, steps=2, out=tmp_path / "resumed")
    result = pgjax.train(settings, steps=4, out=tmp_path / "resumed", resume=True)
    assert result.metrics["total"].tolist() == [0, 1.5, 3, 4.5]
    pgjax.train(settings, steps=4, out=tmp_path / "uninterrupted")
    assert_equal_run_directories(tmp_path / "resumed", tmp_path / "uninterrupted")
