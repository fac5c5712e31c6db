"""Intervals and tests for cross-validated errors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
_UPPER = (1 + CONFIDENCE) / 2


class Estimate(NamedTuple):
    """A value, its interval, and the p-value of its being zero."""

    value: float
    lower: float
    upper: float
    p_value: float = np.nan


def corrected_variance(by_fold: np.ndarray) -> float:
    """Return the variance of the mean of (repeat, fold), whose training sets overlap.

    The correction is Nadeau and Bengio's (2003), so more repeats cannot shrink it to zero.
    """
    scored = by_fold[~np.isnan(by_fold)]
    return float(scored.var(ddof=1) * (1 / scored.size + 1 / (by_fold.shape[1] - 1)))


def rate_interval(rate: float, variance: float, units: int) -> Estimate:
    """Return Wilson's interval for as many independent subjects as would give this variance.

    They are never more than the `units` that there are, so even an error of 0 has an interval.
    """
    count = min(units, rate * (1 - rate) / variance) if variance > 0 else units
    pull = stats.t.ppf(_UPPER, units - 1) ** 2 / count
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    lower, upper = np.clip((rate + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1)
    return Estimate(rate, lower, upper)


def t_interval(value: float, variance: float, freedom: float) -> Estimate:
    """Return Student's interval and two-sided p-value."""
    if variance == 0:
        return Estimate(value, value, value, 1.0 if value == 0 else np.nan)
    half = stats.t.ppf(_UPPER, freedom) * np.sqrt(variance)
    p_value = 2 * stats.t.sf(abs(value) / np.sqrt(variance), freedom)
    return Estimate(value, value - half, value + half, p_value)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Return p-values adjusted for their number, by Holm's method. NaN does not count."""
    count, order = np.isfinite(p_values).sum(), np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (count - np.arange(len(p_values))))
    return np.minimum(adjusted, 1.0)


def least_detected(is_found: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return the least correlation, to two decimals, that a method finds; NaN if it finds none."""
    correlations = np.arange(1, 100) / 100
    found = correlations[is_found(correlations)]
    return float(found[0]) if found.size else np.nan
