import shutil

import numpy as np
import pytest

import pgjax
from pgjax.analysis.comparison import SweepComparison

NAN = np.nan


def test_compare_ranks_points_within_each_task(make_synthetic_result):
    sweep = {"env": ["A", "B"], "env.gravity": [1.0, 2.0], "gamma": [0.9, 0.99]}
    table = pgjax.compare(make_synthetic_result(np.arange(8)[:, None] + [0, 0.5], sweep))
    assert table["task"].unique().tolist() == [f"{e} (gravity={g})" for e in "AB" for g in "12"]
    assert table["point"].tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
    assert table["rank"].tolist() == [1, 2] * 4
    np.testing.assert_equal(table["p_best"].to_numpy(), [NAN, 1] * 4)


def test_compare_ranks_a_mostly_failed_point_below_the_others(make_synthetic_result):
    returns = [[NAN, NAN, NAN, 9], [1, 2, 3, 4], [NAN] * 4]
    table = pgjax.compare(make_synthetic_result(returns, {"gamma": [0.1, 0.2, 0.3]}))
    assert table["gamma"].tolist() == [0.2, 0.1, 0.3]
    assert table["failed"].tolist() == [0, 3, 4]
    np.testing.assert_equal(table["iqm"].to_numpy(), [2.5, -np.inf, NAN])
    np.testing.assert_equal(table["p_best"].to_numpy(), [NAN, 0.75, 1])


def test_compare_breaks_an_iqm_tie_by_the_lower_bound(make_synthetic_result):
    returns = [[0, 5, 5, 100], [4, 5, 5, 6]]  # the first has the higher mean training return
    table = pgjax.compare(make_synthetic_result(returns, {"gamma": [0.5, 0.6]}))
    assert table["iqm"].tolist() == [5, 5] and table["gamma"].tolist() == [0.6, 0.5]


def test_compare_distinguishes_directories_with_equal_names(tmp_path, trained_run_directory):
    copies = [shutil.copytree(trained_run_directory, tmp_path / name / "run") for name in "ab"]
    manifest = copies[1] / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"num_envs": 8', '"num_envs": 9'))
    assert sorted(pgjax.compare(*copies)["folder"]) == ["a/run", "a/run", "b/run", "b/run"]
    with pytest.raises(pgjax.InputError, match="given twice"):
        pgjax.compare(trained_run_directory, trained_run_directory)


def test_equal_points_are_pooled_and_a_seed_counts_once(make_synthetic_result):
    sweep = make_synthetic_result([[1, 2, 3, 4], [5, 5, 5, 5]], {"gamma": [0.5, 0.6]})
    fragment = make_synthetic_result([[99, 6, 7]], first_seed=3, gamma=0.5)
    table = pgjax.compare(sweep, fragment)
    assert table[["gamma", "seeds", "iqm"]].values.tolist() == [[0.6, 4, 5], [0.5, 6, 3.75]]
    assert pgjax.best(sweep, fragment)["gamma"] == 0.6
    figure = pgjax.plot_curves(sweep, fragment)
    curves = {line.get_label(): line.get_ydata()[-1] for line in figure.axes[0].lines}
    assert curves == {"gamma=0.5": 3.75, "gamma=0.6": 5}
    assert "repeat a point's seed: 1." in figure.caption


def test_pooling_prefers_a_finished_run(make_synthetic_result):
    unfinished = make_synthetic_result([[1, 1]], is_finished=False)
    (row,) = pgjax.compare(unfinished, make_synthetic_result([[2, 4]])).itertuples()
    assert (row.seeds, row.unfinished, row.iqm) == (2, 0, 3)


def test_warm_starts_and_python_objects_are_not_pooled(make_synthetic_result):
    cold, warm = make_synthetic_result([[1]]), make_synthetic_result([[2]])
    warm.manifest.options["init_from"] = "runs/source"
    assert len(pgjax.compare(cold, warm)) == 2
    assert pgjax.best(cold, warm)["init_from"] == "runs/source"
    objects = [make_synthetic_result([[x]], env="<Maze object>") for x in (1, 2)]
    assert len(pgjax.compare(*objects)) == 2


def test_best_omits_default_settings(make_synthetic_result):
    sweep = {"env": ["CartPole-v1", "Acrobot-v1"], "gamma": [0.5, 0.99]}
    result = make_synthetic_result([[1, 2], [0, 1], [-9, -9], [-5, -5]], sweep)
    shared = {"algo": "npg", "steps": 1000}
    assert pgjax.best(result, task="cartpole-v1") == shared | {"env": "CartPole-v1", "gamma": 0.5}
    assert pgjax.best(result, task="Acrobot-v1") == shared | {"env": "Acrobot-v1"}
    with pytest.raises(pgjax.InputError, match="several tasks"):
        pgjax.best(result)
    with pytest.raises(pgjax.InputError, match="no run has finished"):
        pgjax.best(make_synthetic_result([[NAN]]))


def test_best_needs_a_flag_if_any_run_is_unfinished(make_synthetic_result):
    finished = make_synthetic_result([[1, 2]], gamma=0.5)
    unfinished = make_synthetic_result([[3, 4]], is_finished=False, gamma=0.6)
    with pytest.raises(pgjax.InputError, match=r"2 of 4 runs are unfinished.*--unfinished"):
        pgjax.best(finished, unfinished)
    assert pgjax.best(finished, unfinished, unfinished=True)["gamma"] == 0.5
    with pytest.raises(pgjax.InputError, match="no run has finished"):
        pgjax.best(unfinished, unfinished=True)


def test_failure_never_raises_a_points_rank(make_synthetic_result):
    generator = np.random.default_rng(0)
    for seed_count in (2, 4, 5, 8, 12):
        returns = np.tile(generator.normal(size=seed_count), (seed_count + 1, 1))
        returns[np.tri(seed_count + 1, seed_count, -1, dtype=bool)] = NAN  # point i has i failures
        result = make_synthetic_result(returns[::-1], {"num_envs": list(range(seed_count + 1))})
        assert pgjax.compare(result)["failed"].tolist() == list(range(seed_count + 1))


def test_best_breaks_a_remaining_tie_by_mean_training_return(make_synthetic_result):
    result = make_synthetic_result([[5, 5], [5, 5]], {"gamma": [0.5, 0.6]})
    result.metrics.loc[result.metrics["point"] == 0, "train_return"] /= 2
    assert pgjax.best(result)["gamma"] == 0.6


def test_plot_points_include_the_worst_and_each_algorithms_best(make_synthetic_result):
    sweep = {"algo": ["npg", "ppo"], "gamma": np.linspace(0.5, 1, 50).tolist()}
    comparison = SweepComparison([make_synthetic_result(np.arange(100)[:, None] + [0, 0.5], sweep)])
    labels = comparison.select_plot_points("CartPole-v1")
    assert len(labels) <= 8 and {99, 49, 0} <= set(labels.index)
    assert "same seeds" in pgjax.plot_curves(comparison).caption
