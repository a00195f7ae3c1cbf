from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from environments import Counter
from support import (
    SMALL,
    TINY,
    assert_equal_run_directories,
    read_checkpoint_bytes,
    run_updates,
    to_leaf_bytes,
)

import pgjax
from pgjax.config.sweep import build_sweep_plan
from pgjax.runner import scheduling
from pgjax.runner.compilation import get_compiled_functions


def get_policy_state(result, run):
    return result.policy_state(run, result.agent(run))


def test_train_matches_the_pure_train_step_and_writes_no_files(cwd):
    agent = pgjax.make_agent(settings=TINY)
    result = pgjax.train(agent, seeds=[5], steps=192, settings={"log.every": 128})
    assert not list(cwd.iterdir())
    state, expected = jax.jit(run_updates, static_argnums=2)(agent, jax.random.key(5), 3)
    expected = jax.tree.map(np.asarray, expected)
    np.testing.assert_allclose(result.policy_state(0, agent).params, state.policy.params, atol=1e-3)
    assert result.summary[["run", "seed", "steps", "status"]].values.tolist() == [[0, 5, 192, "ok"]]

    intervals = {"eval.every": 999, "log.every": 999}
    row = pgjax.train(agent, seeds=[5], steps=192, settings=intervals).metrics
    assert row["kl"].item() == pytest.approx(expected["kl"].mean(), rel=0.01)
    assert row["kl_max"].item() == pytest.approx(expected["kl"].max(), rel=0.01)
    assert row["episodes"].item() == expected["episodes"].sum() > 0
    return_sum = np.nansum(expected["train_return"] * expected["episodes"])
    assert row["train_return"].item() == pytest.approx(return_sum / row["episodes"].item())


def test_log_evaluation_and_checkpoint_intervals_do_not_affect_training(tmp_path):
    short_intervals = {"eval.every": 1, "log.every": 1, "checkpoint.every": 0}
    long_intervals = {"eval.every": 1e9, "log.every": 1e9}
    a = pgjax.train(TINY | short_intervals, out=tmp_path / "short")
    b = pgjax.train(TINY | long_intervals, out=tmp_path / "long")
    assert (len(a.metrics), a.metrics["eval_return"].count(), len(b.metrics)) == (10, 10, 1)
    pd.testing.assert_frame_equal(a.summary, b.summary)
    first, second = read_checkpoint_bytes(a.path), read_checkpoint_bytes(b.path)
    assert {key for key in first if first[key] != second[key]} == {"unlogged"}


def test_numeric_sweep_reuses_the_compilation_and_matches_a_single_run():
    single = pgjax.train(TINY, seeds=[2]).metrics
    compilation_count = get_compiled_functions.cache_info().misses
    sweep = {"update.damping": [1.0, pgjax.make_agent().update.damping], "env.gravity": [9.8, 20]}
    swept = pgjax.train(TINY, seeds=3, sweep=sweep).metrics
    assert get_compiled_functions.cache_info().misses == compilation_count
    curves = [tuple(rows["kl"]) for _, rows in swept.groupby("run")]
    assert len(set(curves)) == 12 and curves[8] == tuple(single["kl"])


def test_vmapped_runs_match_sequential_runs_at_every_update(monkeypatch, full_precision):
    settings = TINY | {"seeds": 3, "log.every": 64, "eval.every": 128}
    sweep = {"steps": [64, 384], "gamma": [0.9]}
    monkeypatch.setattr(scheduling, "runs_sequentially", lambda agent: True)
    sequential = pgjax.train(settings, sweep=sweep)
    monkeypatch.setattr(scheduling, "runs_sequentially", lambda agent: False)
    vmapped = pgjax.train(settings, sweep=sweep)
    plan = build_sweep_plan(settings)
    assert scheduling.compute_placement(plan, plan.get_agent(0), 6).layout.runs_per_device > 1

    assert vmapped.summary["steps"].tolist() == vmapped.summary["steps_budget"].tolist()
    assert vmapped.metrics["steps"].tolist() == sequential.metrics["steps"].tolist()
    assert vmapped.metrics.query("steps == 64")["wall_time"].nunique() == 1  # they share a call
    tables = [result.metrics.drop(columns="wall_time") for result in (vmapped, sequential)]
    first_updates = (table.query("steps == 64") for table in tables)
    pd.testing.assert_frame_equal(*first_updates, atol=1e-5)

    # No episode ends in seed 0's first batch, so the critic's targets are nearly constant, and its
    # first gradient step amplifies rounding errors.
    all_updates = (table.query("seed > 0") for table in tables)
    pd.testing.assert_frame_equal(*all_updates, atol=1e-4)
    for run in (1, 2, 4, 5):  # runs 1 and 2 must not change while 4 and 5 continue
        actual, expected = (get_policy_state(r, run).params for r in (vmapped, sequential))
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_failed_run_keeps_its_last_finite_policy_and_does_not_affect_others():
    settings = SMALL | {
        "env": Counter,
        "env.max_steps_in_episode": 100,
        "env.shortest": 3,
        "steps": 256,
    }
    result = pgjax.train(settings, sweep={"env.nan_at": [-1, 20]})
    finished, failed = result.summary.to_dict("records")
    assert (finished["status"], finished["steps"]) == ("ok", 256)
    assert (failed["status"], failed["steps"], failed["failed_update"]) == ("failed", 64, 2)
    assert failed["cause"] == "non-finite reward" and np.isnan(failed["eval_return"])
    expected_kl = pgjax.train(settings).metrics["kl"].tolist()
    assert result.metrics.query("run == 0")["kl"].tolist() == expected_kl

    one_update = pgjax.train(settings, steps=64)
    assert one_update.metrics["kl"].item() > 0  # so its policy is not the initial one
    actual = to_leaf_bytes(get_policy_state(result, 1))
    assert actual == to_leaf_bytes(get_policy_state(one_update, 0))
    assert actual != to_leaf_bytes(get_policy_state(result, 0))
    assert result.policy(1)(jax.random.key(0), np.zeros(2)) in (0, 1)


def test_resume_with_a_larger_budget_equals_one_longer_run(tmp_path):
    settings = TINY | {"seeds": 2, "log.every": 64, "eval.every": 128}
    pgjax.train(settings, steps=256, out=tmp_path / "resumed")
    pgjax.train(settings, out=tmp_path / "resumed", resume=True)
    pgjax.train(settings, out=tmp_path / "uninterrupted")
    assert_equal_run_directories(tmp_path / "resumed", tmp_path / "uninterrupted")


class ScaledAdvantage(pgjax.Advantage):
    factor: float = 1.0

    def returns(self, trajectory, values, gamma):
        return self.factor * trajectory.reward + gamma * values.next * ~trajectory.terminated


class TanhNetwork(pgjax.Network):
    gain: float = 1.0

    def features(self, obs):
        return jnp.tanh(self.gain * obs)


def test_custom_components_can_be_set_swept_and_resumed(tmp_path):
    components = {"advantage": ScaledAdvantage(factor=2.0), "policy": TanhNetwork.kind}
    pgjax.train(TINY | components, steps=128, sweep={"policy.gain": [1, 2]}, out=tmp_path)
    result = pgjax.train(tmp_path / "config.yaml", steps=256, out=tmp_path, resume=True)
    assert result.metrics.groupby("run")["entropy"].last().nunique() == 2
    agent = pgjax.load(tmp_path).agent(1)
    assert type(agent.advantage) is ScaledAdvantage
    assert (agent.advantage.factor, agent.policy.gain) == (2, 2)


def test_untraceable_component_is_reported_before_any_write(tmp_path):
    class BranchingNetwork(TanhNetwork):
        def features(self, obs):
            return obs if obs.sum() > 0 else -obs

    with pytest.raises(pgjax.InputError, match=r"cannot be traced at test_train.py:\d+"):
        pgjax.train(TINY | {"policy": BranchingNetwork}, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


class UntypedUpdateRule(pgjax.UpdateRule):
    name: str = "loss"
    activation: Callable = jnp.tanh
    clip: float | None = None

    def init(self, params):
        return 0

    def __call__(self, key, policy, params, state, batch, progress):
        return params, state + 1, {self.name: params if self.name == "vector" else params[0]}


def test_callable_and_none_defaults_are_omitted_from_the_saved_settings():
    (point,) = build_sweep_plan(TINY | {"update": UntypedUpdateRule}).points
    assert [name for name in point if name.startswith("update.")] == ["update.name"]


@pytest.mark.parametrize("name", ["vector", "steps"])
def test_non_scalar_or_reserved_metric_is_rejected(name):
    with pytest.raises(pgjax.InputError, match=f"the metric {name} must be a scalar"):
        pgjax.train(TINY | {"update": UntypedUpdateRule, "update.name": name})
