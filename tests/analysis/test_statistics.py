import numpy as np
import pytest
from scipy import stats

from pgjax import iqm_interval, probability_of_improvement

POPULATIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "two modes": lambda rng, shape: rng.normal(size=shape) + 8 * (rng.random(shape) < 0.7),
    "ceiling": lambda rng, shape: np.minimum(rng.normal(size=shape), 0),
}
TRIAL_COUNT = 1000


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize(
    ("seed_count", "min_coverage"), [(3, 0.6), (5, 0.87), (8, 0.92), (32, 0.92)]
)
def test_iqm_interval_covers_the_true_iqm(name, seed_count, min_coverage):
    rng = np.random.default_rng(0)
    true_value = stats.trim_mean(POPULATIONS[name](rng, 1_000_000), 0.25)
    samples = POPULATIONS[name](rng, (TRIAL_COUNT, seed_count))
    _, low, high = np.transpose(list(map(iqm_interval, samples)))
    coverage = np.mean((low <= true_value) & (true_value <= high))
    print(f"IQM coverage, {name}, {seed_count} seeds: {coverage:.3f}")
    assert min_coverage <= coverage <= 0.985


@pytest.mark.parametrize("seed_count", [3, 8, 32])
@pytest.mark.parametrize("shift", [0, 1, 2])
def test_improvement_interval_covers_the_true_probability(seed_count, shift):
    x, y = np.random.default_rng(0).normal(size=(2, TRIAL_COUNT, seed_count))
    _, low, high = np.transpose(list(map(probability_of_improvement, x + shift, y, strict=True)))
    true_value = stats.norm.cdf(shift / np.sqrt(2))
    coverage = np.mean((low <= true_value) & (true_value <= high))
    print(f"improvement coverage, shift {shift}, {seed_count} seeds: {coverage:.3f}")
    assert 0.89 <= coverage <= 0.995


def test_iqm_interval_agrees_with_scipys_bootstrap():
    values = np.random.default_rng(1).exponential(size=101)
    tail_mass = stats.norm.cdf(-np.sqrt(101 / 100) * stats.t.ppf(0.975, 100))
    expected = stats.bootstrap(
        (values,),
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        confidence_level=1 - 2 * tail_mass,
        method="percentile",
        rng=0,
    ).confidence_interval
    value, low, high = iqm_interval([np.nan, *values])
    assert value == pytest.approx(stats.trim_mean(values, 0.25))
    assert (low, high) == pytest.approx(expected, abs=0.05 * (high - low))


def test_iqm_interval_of_ties_one_value_and_no_values():
    assert iqm_interval([500] * 8) == (500, 500, 500)
    np.testing.assert_equal(iqm_interval([3]), (3, np.nan, np.nan))
    assert np.isnan(iqm_interval([])).all()


def test_probability_of_improvement_is_the_mann_whitney_statistic():
    x, y = (np.random.default_rng(n).integers(5, size=n) for n in (11, 7))
    forward, backward = probability_of_improvement(x, y), probability_of_improvement(y, x)
    assert forward.value == pytest.approx(stats.mannwhitneyu(x, y).statistic / 77)
    assert forward == pytest.approx((1 - backward.value, 1 - backward.high, 1 - backward.low))


def test_improvement_interval_is_wide_for_few_separated_seeds():
    value, low, high = probability_of_improvement([3, 4], [1, 2])
    assert value == high == 1 and low < 0.5
