"""A resume that adds seeds and sweep points."""

import pytest
from support import TINY, assert_equal_tables, read_directory_contents

import pgjax


def assert_equal_results(actual, expected):
    assert actual.points == expected.points
    assert_equal_tables(actual.summary, expected.summary)
    assert_equal_tables(actual.metrics, expected.metrics)
    for run in expected.summary["run"]:
        a, b = (x.policy_state(run, expected.agent(run)).params for x in (actual, expected))
        assert (a == b).all()


def read_saves(path):
    return read_directory_contents(path / "waves")


def test_growing_trains_only_new_runs_and_equals_one_larger_sweep(tmp_path):
    first = pgjax.train(TINY | {"gamma": 0.9}, seeds=[3, 1], out=tmp_path).summary
    old_saves = read_saves(tmp_path)
    pgjax.train({}, seeds=[1, 2, 3], out=tmp_path, resume=True)
    sweep = {"gamma": [0.5, 0.9], "env.gravity": [9.8, 20]}  # 9.8 is the default
    pgjax.train({}, sweep=sweep, out=tmp_path, resume=True)
    grown = pgjax.load(tmp_path)
    assert_equal_results(grown, pgjax.train(TINY, seeds=[1, 2, 3], sweep=sweep))
    assert old_saves.items() <= read_saves(tmp_path).items()
    assert list(map(len, grown.manifest.run_groups)) == [2, 1, 9]
    assert pgjax.load(tmp_path / "finished/call-1-steps-640").summary.equals(first)


def test_growing_with_a_higher_budget_is_reproduced_by_its_config(tmp_path):
    settings = TINY | {"sweep.update.max_kl": "log:0.001:0.1", "search.samples": 1}
    pgjax.train(settings, seeds=[1], steps=320, out=tmp_path)
    grown = pgjax.train({"search.samples": 2}, seeds=2, steps=640, out=tmp_path, resume=True)
    assert grown.manifest.earlier_budgets[0]["updates"] == [0, 5, 0, 0]
    assert_equal_results(grown, pgjax.train(tmp_path / "config.yaml"))
    assert (grown.metrics.groupby("run")["wall_time"].diff().dropna() > 0).all()


def test_a_new_point_has_its_own_defaults(tmp_path):
    pgjax.train(TINY, out=tmp_path)
    grown = pgjax.train({}, sweep={"algo": ["npg", "trpo"]}, out=tmp_path, resume=True)
    assert [(x["update"], x["num_envs"]) for x in grown.points] == [("npg", 4), ("trpo", 4)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": [1, 2]}, "now lacks 0"),
        ({"sweep.gamma": [0.5, 0.7, 0.8]}, "gamma was 0.9"),
        ({"sweep.steps": [700]} | {"num_envs": 8}, "num_envs was 4"),
    ],
)
def test_a_resume_that_drops_a_run_changes_nothing(tmp_path, change, message):
    settings = TINY | {"seeds": 2, "sweep.gamma": [0.5, 0.9]}
    pgjax.train(settings, out=tmp_path)
    contents = read_directory_contents(tmp_path)
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.train(settings | change, out=tmp_path, resume=True)
    assert read_directory_contents(tmp_path) == contents


def test_a_swept_default_parameter_is_pooled_with_the_unswept_task():
    plain = pgjax.train(TINY, seeds=[7])
    table = pgjax.compare(plain, pgjax.train(TINY, sweep={"env.gravity": [9.8, 20]}))
    assert table[["env.gravity", "seeds"]].values.tolist() == [[9.8, 2], [20, 1]]
