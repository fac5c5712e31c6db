"""Stationary autoregressions with unit innovations, given by their partial autocorrelations.

The first samples of a series are predicted by the lower orders of the same process, so the
likelihood is exact and a series' end never wraps round to its start.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.banded import inner
from bayesfuse.kernels.variates import slice_step

_CACHED_NUMBERS = 2048


@njit(cache=True, fastmath=True)
def whitening_filters(partials: np.ndarray) -> np.ndarray:
    """Return the filters that whiten sample 0, sample 1, ... and, last, every later sample.

    Row m weighs the lags 0 to m. This is the Levinson-Durbin recursion.
    """
    order = len(partials)
    filters = np.zeros((order + 1, order + 1))
    filters[0, 0] = 1.0
    for m in range(1, order + 1):
        for lag in range(m + 1):
            filters[m, lag] = filters[m - 1, lag] - partials[m - 1] * filters[m - 1, m - lag]
    gain = 1.0
    for m in range(order - 1, -1, -1):
        gain *= np.sqrt(1 - partials[m] ** 2)
        for lag in range(m + 1):
            filters[m, lag] *= gain
    return filters


@njit(cache=True)
def log_determinant(partials: np.ndarray) -> float:
    """Return the log determinant of a series' precision matrix."""
    total = 0.0
    for m in range(len(partials)):
        total += (m + 1) * np.log1p(-(partials[m] ** 2))
    return total


@njit(cache=True, fastmath=True)
def band_of(tap_products: np.ndarray, size: int) -> np.ndarray:
    """Return a banded precision matrix from the outer products of each filter's taps."""
    order = len(tap_products) - 1
    band = np.zeros((size, order + 1))
    for i in range(size):
        if order < i < size - order:
            for j in range(order + 1):
                band[i, j] = band[i - 1, j]
            continue
        for t in range(i, min(size, i + order + 1)):
            products = tap_products[min(t, order), t - i]
            for lag in range(t - i, min(t, order) + 1):
                band[i, order - lag + t - i] += products[lag]
    return band


@njit(cache=True)
def precision_band(partials: np.ndarray, size: int) -> np.ndarray:
    """Return the banded precision matrix of `size` consecutive samples."""
    filters = whitening_filters(partials)
    products = np.empty((len(filters), len(filters), len(filters)))
    for m, i, j in np.ndindex(products.shape):
        products[m, i, j] = filters[m, i] * filters[m, j]
    return band_of(products, size)


@njit(cache=True, fastmath=True)
def add_filtered(filters: np.ndarray, series: np.ndarray, result: np.ndarray) -> None:
    """Add the innovations of one series to `result`."""
    order, size = len(filters) - 1, len(series)
    for t in range(order):
        total = 0.0
        for lag in range(t + 1):
            total += filters[t, lag] * series[t - lag]
        result[t] += total
    tail = result[order:]
    for lag in range(order + 1):
        tap, lagged = filters[order, lag], series[order - lag : size - lag]
        for t in range(size - order):
            tail[t] += tap * lagged[t]


@njit(cache=True, fastmath=True)
def add_back_filtered(filters: np.ndarray, innovations: np.ndarray, result: np.ndarray) -> None:
    """Apply the transpose of `add_filtered`."""
    order, size = len(filters) - 1, len(innovations)
    for t in range(order):
        for lag in range(t + 1):
            result[t - lag] += filters[t, lag] * innovations[t]
    tail = innovations[order:]
    for lag in range(order + 1):
        tap, lagged = filters[order, lag], result[order - lag : size - lag]
        for t in range(size - order):
            lagged[t] += tap * tail[t]


@njit(cache=True)
def whiten(filters: np.ndarray, series: np.ndarray, transpose: bool) -> np.ndarray:
    """Return the innovations of the rows of `series`, which take the `filters` in turn."""
    result = np.zeros(series.shape)
    for row in range(len(series)):
        if transpose:
            add_back_filtered(filters[row % len(filters)], series[row], result[row])
        else:
            add_filtered(filters[row % len(filters)], series[row], result[row])
    return result


@njit(cache=True)
def colour(filters: np.ndarray, innovations: np.ndarray) -> np.ndarray:
    """Return the series that have the rows of `innovations`: the inverse of `whiten`."""
    series = innovations.copy()
    for k, row in enumerate(series):
        for t in range(len(row)):
            order = min(t, filters.shape[1] - 1)
            taps, value = filters[k % len(filters), order], row[t]
            for lag in range(1, order + 1):
                value -= taps[lag] * row[t - lag]
            row[t] = value / taps[0]
    return series


@njit(cache=True, fastmath=True)
def lag_totals(later: np.ndarray, earlier: np.ndarray, order: int, first: int) -> np.ndarray:
    """Sum ``later[t] * earlier[t - lag]`` over the rows and ``t >= first``, for each lag.

    Zeros between the rows let many of them share one dot product.
    """
    size, totals = later.shape[1], np.zeros(order + 1)
    stride = size + order
    together = max(1, _CACHED_NUMBERS // stride)
    left, right = np.zeros(together * stride), np.zeros(together * stride + order)
    for start in range(0, len(later), together):
        rows = min(together, len(later) - start)
        for row in range(rows):
            source, target = later[start + row, first:], left[row * stride + first :]
            for t in range(size - first):
                target[t] = source[t]
            source, target = earlier[start + row], right[row * stride + order :]
            for t in range(size):
                target[t] = source[t]
        for lag in range(order + 1):
            totals[lag] += inner(left[: rows * stride], right[order - lag :])
    return totals


@njit(cache=True, fastmath=True)
def lagged_products(series: np.ndarray, order: int) -> np.ndarray:
    """Return S such that the rows' innovations have the sum of squares ``taps @ S @ taps``.

    `taps` is the last row of `whitening_filters`, and ``S[i, j]`` sums ``x[t + i] * x[t + j]``
    over ``t < size - i - j`` (Box and Jenkins). Rows need at least ``2 * order`` samples.
    """
    totals = lag_totals(series, series, order, 0)
    ends = np.empty((2 * len(series), order))
    for row in range(len(series)):
        for t in range(order):
            ends[2 * row, t], ends[2 * row + 1, t] = series[row, t], series[row, -1 - t]
    edges = np.dot(ends.T, ends)
    products = np.empty((order + 1, order + 1))
    for i in range(order + 1):
        for j in range(i + 1):
            value = products[i - 1, j - 1] - edges[i - 1, j - 1] if j else totals[i]
            products[i, j] = products[j, i] = value
    return products


class Evidence(NamedTuple):
    """What `count` series say about their partial autocorrelations.

    `products` are their `lagged_products` times their precision. If their innovations are
    correlated with others', the log density also falls by ``sum(cross * whitening_filters)``.
    """

    products: np.ndarray
    cross: np.ndarray
    count: float


@njit(cache=True, fastmath=True)
def _energy(filters: np.ndarray, evidence: Evidence) -> float:
    total = 0.0
    for i in range(len(filters)):
        for j in range(len(filters)):
            total += filters[-1, i] * evidence.products[i, j] * filters[-1, j]
            total += 2 * filters[i, j] * evidence.cross[i, j]
    return total


@njit(cache=True)
def partial_log_density(value: float, arguments: tuple[np.ndarray, int, Evidence]) -> float:
    """Set one partial autocorrelation, and return its log conditional under a uniform prior."""
    partials, lag, evidence = arguments
    if abs(value) >= 1:
        return -np.inf
    partials[lag] = value
    normaliser = evidence.count * (lag + 1) * np.log1p(-value * value)
    return (normaliser - _energy(whitening_filters(partials), evidence)) / 2


@njit(cache=True)
def draw_partials(rng: Generator, partials: np.ndarray, evidence: Evidence, width: float) -> None:
    """Update each partial autocorrelation in place, by a slice of the given width."""
    for lag in range(len(partials)):
        arguments = (partials, lag, evidence)
        partials[lag] = slice_step(rng, partial_log_density, arguments, partials[lag], width)
