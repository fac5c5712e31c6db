"""Stationary autoregressions with unit innovations, given by their partial autocorrelations.

The first samples of a series are predicted by the lower orders of the same process, so the
likelihood is exact and a series' end never wraps round to its start.
"""

import numpy as np
from numba import njit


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


@njit(cache=True, nogil=True)
def whiten(filters: np.ndarray, series: np.ndarray, transpose: bool) -> np.ndarray:
    """Return the innovations of the rows of `series`, which take the `filters` in turn."""
    result = np.zeros(series.shape)
    for row in range(len(series)):
        if transpose:
            add_back_filtered(filters[row % len(filters)], series[row], result[row])
        else:
            add_filtered(filters[row % len(filters)], series[row], result[row])
    return result


@njit(cache=True, nogil=True)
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
