"""Estimates over seeds, each with a 95% confidence interval."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SEEDS_FOR_RANGE = 5  # with no more values, the IQM's interval is their range
_UPPER_QUANTILE = 0.975
_ROUNDING_ERROR = 1e-12
_MIN_RESAMPLES, _MAX_RESAMPLES = 200, 2000
_MAX_RESAMPLED_VALUES = 2**21  # thousands of seeds get fewer resamples; their interval is narrow


class Estimate(NamedTuple):
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_iqm(values: ArrayLike) -> float:
    """The interquartile mean: that of the n - 2 floor(n / 4) middle values, ignoring NaN."""
    ordered = _sort_without_nan(values)
    trimmed_count = len(ordered) // 4
    middle = ordered[trimmed_count : len(ordered) - trimmed_count]
    return float(middle.mean()) if len(middle) else np.nan


def iqm_interval(values: ArrayLike) -> Estimate:
    """Compute the interquartile mean (IQM) and its 95% percentile bootstrap interval.

    Uncorrected percentiles are too narrow for few seeds, so each tail has the mass
    Phi(-sqrt(n / (n - 1)) t), where t is Student's 97.5% quantile for n - 1 degrees of freedom.
    Equal `values` always give the same interval.

    Args:
        values: `[n]`, such as each seed's final return, or -inf if it failed. NaN is ignored.

    Returns:
        The IQM and its interval. The bounds are NaN if there are fewer than two values.
    """
    ordered = _sort_without_nan(values)
    if (n := len(ordered)) < 2:
        return Estimate(compute_iqm(ordered), np.nan, np.nan)
    low, high = _compute_bounds(ordered[_resample_middle_ranks(n)].mean(axis=1), n, 1)
    return Estimate(compute_iqm(ordered), float(low), float(high))


def compute_stratified_iqm(strata: Sequence[np.ndarray]) -> Estimate:
    """The IQM of all values, with equal weight for each stratum, and its 95% interval.

    Each stratum, such as a task's scores `[seeds]`, is resampled separately.
    """
    weights = np.concatenate([np.full(len(x), 1 / len(x) / len(strata)) for x in strata])
    trimmed_weight = (len(weights) // 4) / len(weights)

    def compute_weighted_iqm(values: np.ndarray) -> np.ndarray:
        order = values.argsort(axis=-1)
        ends = np.clip(weights[order].cumsum(axis=-1), trimmed_weight, 1 - trimmed_weight)
        shares = np.diff(ends, prepend=trimmed_weight)
        middle = np.where(shares > _ROUNDING_ERROR, np.take_along_axis(values, order, -1), 0)
        return (shares * middle).sum(axis=-1) / shares.sum(axis=-1)

    resampled = compute_weighted_iqm(np.hstack(_resample_strata(strata)))
    low, high = _compute_bounds(resampled, len(weights), len(strata))
    return Estimate(float(compute_weighted_iqm(np.concatenate(strata))), float(low), float(high))


def compute_performance_profile(strata: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """The mean over strata of the fraction above each threshold, and its 95% bounds: `[3, K]`."""

    def compute_fractions(samples: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([np.mean([(x > t).mean(-1) for x in samples], 0) for t in thresholds])

    resampled = compute_fractions(_resample_strata(strata)).T
    bounds = _compute_bounds(resampled, sum(map(len, strata)), len(strata))
    return np.vstack([compute_fractions(strata), bounds])


def probability_of_improvement(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Compute p = P(X > Y) + P(X = Y) / 2 over all pairs, and its 95% score interval.

    A bootstrap interval would have zero width whenever the samples do not overlap. This one
    contains each q with (p - q)^2 <= 1.96^2 V(q), where k = (m + n) / 2 - 1 and
    V(q) = q (1 - q) (1 + k (1 - q) / (2 - q) + k q / (1 + q)) / (m n).

    Args:
        x: `[m]` samples of X. NaN is ignored.
        y: `[n]` samples of Y. NaN is ignored.

    Returns:
        p and its interval; all NaN if either sample is empty.
    """
    from scipy import special

    xs, ys = _sort_without_nan(x), _sort_without_nan(y)
    if not (pair_count := len(xs) * len(ys)):
        return Estimate(np.nan, np.nan, np.nan)
    p = (ys.searchsorted(xs, "left") + ys.searchsorted(xs, "right")).sum() / (2 * pair_count)
    q, k = np.append(np.linspace(0, 1, 1001), p), (len(xs) + len(ys)) / 2 - 1
    variance = q * (1 - q) * (1 + k * (1 - q) / (2 - q) + k * q / (1 + q)) / pair_count
    interval = q[(p - q) ** 2 <= special.ndtri(_UPPER_QUANTILE) ** 2 * variance]
    return Estimate(float(p), float(interval.min()), float(interval.max()))


def _sort_without_nan(values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values, float)
    return np.sort(array[~np.isnan(array)])


def _compute_bounds(resampled: np.ndarray, n: int, stratum_count: int) -> np.ndarray:
    """The quantiles over the first axis that `iqm_interval` describes, for n values in strata."""
    from scipy import special  # not at module level: `pgjax train` needs only `compute_iqm`

    if not (degrees_of_freedom := n - stratum_count):
        return np.full((2, *resampled.shape[1:]), np.nan)
    tail_mass = special.ndtr(
        -np.sqrt(n / degrees_of_freedom) * special.stdtrit(degrees_of_freedom, _UPPER_QUANTILE)
    )
    # Interpolating with a failed run's -inf would give NaN.
    method: Literal["linear", "nearest"] = "linear" if np.isfinite(resampled).all() else "nearest"
    return np.quantile(resampled, [tail_mass, 1 - tail_mass], axis=0, method=method)


def _count_resamples(n: int) -> int:
    return min(_MAX_RESAMPLES, max(_MIN_RESAMPLES, _MAX_RESAMPLED_VALUES // n))


def _resample_strata(strata: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`[resamples, n]` for each stratum `[n]`."""
    generator, count = np.random.default_rng(0), _count_resamples(sum(map(len, strata)))
    return [generator.choice(np.sort(x), (count, len(x))) for x in strata]


@functools.lru_cache(8)
def _resample_middle_ranks(n: int) -> NDArray[np.int32]:
    """Indices `[resamples, middle half]` into n sorted values. All samples of size n share them."""
    ranks = np.random.default_rng(0).integers(n, size=(_count_resamples(n), n), dtype=np.int32)
    return np.sort(ranks)[:, n // 4 : n - n // 4]
