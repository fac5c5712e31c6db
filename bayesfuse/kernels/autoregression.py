"""Stationary autoregressions with unit innovations, given by their partial autocorrelations.

The first samples of a series are predicted by the lower orders of the same process, so the
likelihood is exact and a series' end never wraps round to its start.
"""

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.banded import inner
from bayesfuse.kernels.variates import slice_step

_CACHED_NUMBERS = 2048


@njit(cache=True)
def whitening_filters(partials: np.ndarray) -> np.ndarray:
    """Return the filters that whiten sample 0, sample 1, ... and, last, every later sample.

    Row m weighs the lags 0 to m. This is the Levinson-Durbin recursion.
    """
    order = len(partials)
    filters = np.zeros((order + 1, order + 1))
    filters[:, 0] = 1.0
    for m in range(1, order + 1):
        for lag in range(1, m + 1):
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
        total += (m + 1) * np.log1p(-partials[m] ** 2)
    return total


@njit(cache=True, fastmath=True)
def precision_band(partials: np.ndarray, size: int) -> np.ndarray:
    """Return the banded precision matrix of `size` consecutive samples."""
    order = len(partials)
    filters = whitening_filters(partials)
    band = np.zeros((size, order + 1))
    for i in range(size):
        if 2 * order < i < size - order:
            for j in range(order + 1):
                band[i, j] = band[i - 1, j]
            continue
        for t in range(i, min(size, i + order + 1)):
            taps = filters[min(t, order)]
            for lag in range(t - i, min(t, order) + 1):
                band[i, order - lag + t - i] += taps[t - i] * taps[lag]
    return band


@njit(cache=True, fastmath=True)
def whiten(partials: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the innovations of each row of `series`."""
    order, size = len(partials), series.shape[1]
    filters = whitening_filters(partials)
    innovations = np.zeros(series.shape)
    for row in range(len(series)):
        source, head, tail = series[row], innovations[row, :order], innovations[row, order:]
        for t in range(order):
            for lag in range(t + 1):
                head[t] += filters[t, lag] * source[t - lag]
        for lag in range(order + 1):
            tap, lagged = filters[order, lag], source[order - lag : size - lag]
            for t in range(size - order):
                tail[t] += tap * lagged[t]
    return innovations


@njit(cache=True)
def colour(partials: np.ndarray, innovations: np.ndarray) -> np.ndarray:
    """Return the series that have the rows of `innovations`: the inverse of `whiten`."""
    filters = whitening_filters(partials)
    series = innovations.copy()
    for row in series:
        for t in range(len(row)):
            order = min(t, len(partials))
            for lag in range(1, order + 1):
                row[t] -= filters[order, lag] * row[t - lag]
            row[t] /= filters[order, 0]
    return series


@njit(cache=True, fastmath=True)
def _lag_totals(series: np.ndarray, order: int) -> np.ndarray:
    """Sum ``x[t] * x[t + lag]``. Zeros between rows let many rows share one dot product."""
    size, totals = series.shape[1], np.zeros(order + 1)
    stride = size + order
    together = max(1, _CACHED_NUMBERS // stride)
    padded = np.zeros(together * stride)
    for start in range(0, len(series), together):
        rows = min(together, len(series) - start)
        for row in range(rows):
            source, target = series[start + row], padded[row * stride :]
            for t in range(size):
                target[t] = source[t]
        for lag in range(order + 1):
            totals[lag] += inner(padded[: rows * stride - order], padded[lag:])
    return totals


def lagged_products(series: np.ndarray, order: int) -> np.ndarray:
    """Return S such that the rows' innovations have the sum of squares ``taps @ S @ taps``.

    `taps` is the last row of `whitening_filters`, and ``S[i, j]`` sums ``x[t + i] * x[t + j]``
    over ``t < size - i - j`` (Box and Jenkins). Rows need at least ``2 * order`` samples.
    """
    totals, edges = _lag_totals(series, order), np.zeros((order + 1, order + 1))
    for ends in (series[:, :order], series[:, : -order - 1 : -1].copy()):
        edges[1:, 1:] += ends.T @ ends
    for i in range(1, order + 1):
        edges[i, 1:] += edges[i - 1, :-1]
    lags = np.arange(order + 1)
    return totals[np.abs(lags[:, None] - lags)] - edges


@njit(cache=True)
def energy(partials: np.ndarray, products: np.ndarray) -> float:
    """Return the innovations' sum of squares, from `lagged_products`."""
    taps = whitening_filters(partials)[-1]
    total = 0.0
    for i in range(len(taps)):
        total += taps[i] * inner(products[i], taps)
    return total


@njit(cache=True)
def partial_conditional(
    partials: np.ndarray, lag: int, products: np.ndarray, count: float
) -> tuple[float, float, float]:
    """Return the arguments of `partial_log_density` for one partial autocorrelation.

    The filter is linear in each partial, so three evaluations give the quadratic.
    """
    probe = partials.copy()
    energies = np.empty(3)
    for k in range(3):
        probe[lag] = k - 1.0
        energies[k] = energy(probe, products)
    linear = (energies[0] - energies[2]) / 4
    curvature = (energies[0] + energies[2]) / 2 - energies[1]
    return linear, curvature, count * (lag + 1) / 2


@njit(cache=True)
def partial_log_density(value: float, arguments: tuple[float, float, float]) -> float:
    """Return the log conditional of a partial autocorrelation under its uniform prior."""
    linear, curvature, power = arguments
    if abs(value) >= 1:
        return -np.inf
    return linear * value - curvature * value * value / 2 + power * np.log1p(-value * value)


@njit(cache=True)
def draw_partials(
    rng: Generator, partials: np.ndarray, products: np.ndarray, count: float
) -> np.ndarray:
    """Update each partial autocorrelation in turn, given `count` series' lagged products."""
    partials = partials.copy()
    for _ in range(2):
        for lag in range(len(partials)):
            arguments = partial_conditional(partials, lag, products, count)
            partials[lag] = slice_step(rng, partial_log_density, arguments, partials[lag], 4.0)
    return partials
