import numpy as np
import pytest
from scipy.stats import trim_mean

import pgjax
from pgjax.analysis.statistics import compute_performance_profile, compute_stratified_iqm

SWEEP = {"env": ["A", "B"], "algo": ["npg", "ppo"]}
RETURNS = [[10, 8, 6], [5, 4, 3], [-10, -30, -50], [-60, -70, -90]]
RANGES = {"A": (0, 10), "B": (-100, 0)}


@pytest.mark.parametrize("shape", [(1, 7), (3, 5), (4, 8), (5, 2)])
def test_stratified_iqm_is_the_trimmed_mean_of_the_score_matrix(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    assert compute_stratified_iqm(list(scores)).value == pytest.approx(
        trim_mean(scores, 0.25, None)
    )


def test_tasks_have_equal_weight_and_are_resampled_separately():
    assert compute_stratified_iqm([np.zeros(4), np.ones(40)]) == pytest.approx((0.5, 0.5, 0.5))
    profile = compute_performance_profile([np.zeros(4), np.ones(40)], np.array([-1, 0, 0.5, 1]))
    np.testing.assert_allclose(profile, [[1, 0.5, 0.5, 0]] * 3)


def test_stratified_interval_covers_the_true_iqm():
    generator, task_means = np.random.default_rng(0), np.array([[-1], [0], [1]])
    trials = [
        compute_stratified_iqm(list(generator.normal(task_means, 1, (3, 5)))) for _ in range(200)
    ]
    assert 0.92 <= np.mean([trial.low <= 0 <= trial.high for trial in trials]) <= 0.995


def test_a_failed_run_is_trimmed_as_the_worst():
    assert compute_stratified_iqm([np.array([-np.inf, 1]), np.array([2, 3.0])]).value == 1.5


def test_table_has_methods_by_tasks_and_the_normalised_iqm(make_synthetic_result):
    result = make_synthetic_result(RETURNS, SWEEP)
    table = pgjax.compare_methods(result, labels={"npg": "NPG", "A": "a"}, score_ranges=RANGES)
    assert list(table.index) == ["NPG", "ppo"]
    assert list(table.columns.unique(0)) == ["a", "B", "Normalised IQM"]
    np.testing.assert_allclose(
        table.xs("iqm", axis=1, level=1), [[8, -30, 0.75], [4, -220 / 3, 0.35]]
    )
    with pytest.raises(pgjax.InputError, match="low < high"):
        pgjax.compare_methods(result, score_ranges={"A": (1, 1)})


def test_default_range_is_from_the_first_to_the_best_return(make_synthetic_result):
    figure = pgjax.plot_profiles(make_synthetic_result(RETURNS, SWEEP))
    assert "A 0 to 10; B -90 to -10" in figure.caption
    thresholds, fractions = figure.axes[0].lines[0].get_data()  # scores 1, .8, .6 and 1, .75, .5
    assert np.interp([0.4, 0.55, 0.78, 0.9], thresholds, fractions) * 6 == pytest.approx(
        [6, 5, 3, 2]
    )


def test_methods_match_across_one_directory_for_each_task(make_synthetic_result):
    methods = {"algo": ["npg", "ppo"]}
    results = [
        make_synthetic_result(RETURNS[:2], methods, env="A", gamma=0.5),
        make_synthetic_result(RETURNS[2:], methods, env="B", gamma=0.9),
        make_synthetic_result([[1, 2]], algo="a2c", env="B", gamma=0.9),
    ]
    aggregate = pgjax.compare_methods(*results, score_ranges=RANGES)["Normalised IQM", "iqm"]
    assert aggregate.fillna(-1).to_dict() == pytest.approx({"npg": 0.75, "ppo": 0.35, "a2c": -1})


def test_a_method_that_fails_on_a_whole_task_has_the_worst_scores(make_synthetic_result):
    result = make_synthetic_result([*RETURNS[:3], [np.nan] * 3], SWEEP)
    assert pgjax.compare_methods(result)["Normalised IQM", "iqm"]["ppo"] == -np.inf
    assert pgjax.plot_profiles(result).axes[0].lines[1].get_ydata()[0] == 0.5
    assert len(pgjax.plot_aggregate(result).axes[0].get_yticklabels()) == 2
