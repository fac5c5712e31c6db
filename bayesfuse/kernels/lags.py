"""A time course seen through filters: its lagged windows, and delays finer than a sample.

With L lags, a course has L - 1 more samples than the epoch, so nothing wraps round. A banded
matrix M of half-width p is held here as `diagonals`, with ``M[t, t + r]`` at ``[p + r, t]``.
"""

import math

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

# A delay is Lagrange interpolation through this many samples. Its error is below 0.1% up to a
# seventh of the sampling rate, and 2% at a quarter.
TAPS = 8
TAPS_BEFORE = TAPS // 2 - 1
TAP_DIVISORS = np.array(
    [math.prod(j - m for m in range(TAPS) if m != j) for j in range(TAPS)], float
)


@njit(cache=True, inline="always")
def interpolate(lag: float, weights: np.ndarray) -> int:
    """Write the taps of a fractional lag into `weights`, and return the first tap's lag."""
    first = math.floor(lag) - TAPS_BEFORE
    place, before, after = lag - first, 1.0, 1.0
    for j in range(TAPS):
        weights[j] = before / TAP_DIVISORS[j]
        before *= place - j
    for j in range(TAPS - 1, -1, -1):
        weights[j] *= after
        after *= place - j
    return first


@njit(cache=True)
def delay_filters(lags: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Return a row of `count` coefficients for each fractional lag and its gain."""
    filters, weights = np.zeros((len(lags), count)), np.empty(TAPS)
    for k in range(len(lags)):
        first = interpolate(lags[k], weights)
        for j in range(TAPS):
            filters[k, first + j] = gains[k] * weights[j]
    return filters


def windows(courses: np.ndarray, count: int) -> np.ndarray:
    """Return (..., lag, sample): what the epoch shows of a course at each whole lag."""
    view = sliding_window_view(courses, courses.shape[-1] - count + 1, axis=-1)
    return np.ascontiguousarray(view[..., ::-1, :])


@njit(cache=True, fastmath=True)
def overlap_add(rows: np.ndarray) -> np.ndarray:
    """Apply the transpose of `windows`."""
    count, size = rows.shape
    course = np.zeros(size + count - 1)
    for lag in range(count):
        target = course[count - 1 - lag :]
        for t in range(size):
            target[t] += rows[lag, t]
    return course


def delayed(series: np.ndarray, delay: float) -> np.ndarray:
    """Return a series later by `delay` samples, with its end values held beyond its ends."""
    weights = np.empty(TAPS)
    sources = np.arange(series.shape[-1])[:, None] - interpolate(delay, weights) - np.arange(TAPS)
    return series.take(sources, axis=-1, mode="clip") @ weights


@njit(cache=True)
def diagonals_of(band: np.ndarray) -> np.ndarray:
    """Return the `diagonals` of a symmetric band."""
    size, reach = len(band), band.shape[1] - 1
    diagonals = np.zeros((2 * reach + 1, size))
    for r in range(reach + 1):
        for t in range(r, size):
            diagonals[reach - r, t] = diagonals[reach + r, t - r] = band[t, reach - r]
    return diagonals


@njit(cache=True, fastmath=True)
def add_product(diagonals: np.ndarray, rows: np.ndarray, gain: float, result: np.ndarray) -> None:
    """Add ``gain * M @ row`` to each row of `result`."""
    reach, size = len(diagonals) // 2, rows.shape[1]
    padded = np.zeros(size + 2 * reach)
    for k in range(len(rows)):
        target = result[k]
        for t in range(size):
            padded[reach + t] = gain * rows[k, t]
        # Four diagonals at once spare most of the loads and stores of the target.
        for r in range(0, len(diagonals) - 3, 4):
            d0, d1, d2, d3 = diagonals[r], diagonals[r + 1], diagonals[r + 2], diagonals[r + 3]
            s0, s1, s2, s3 = padded[r:], padded[r + 1 :], padded[r + 2 :], padded[r + 3 :]
            for t in range(size):
                target[t] += d0[t] * s0[t] + d1[t] * s1[t] + d2[t] * s2[t] + d3[t] * s3[t]
        for r in range(len(diagonals) - len(diagonals) % 4, len(diagonals)):
            d0, s0 = diagonals[r], padded[r:]
            for t in range(size):
                target[t] += d0[t] * s0[t]


@njit(cache=True, fastmath=True)
def course_band(lag_gram: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """Return the course's banded precision, from its filters' Gram matrix and the samples' M."""
    count, reach, size = len(lag_gram), len(diagonals) // 2, diagonals.shape[1]
    spread = 0
    for i in range(count):
        for j in range(i):
            if lag_gram[i, j] != 0:
                spread = max(spread, i - j)
    width = min(reach + spread, size + count - 2)
    band, below = np.empty((size + count - 1, width + 1)), np.empty(size + count - 1)
    for offset in range(width + 1):
        below[:] = 0.0
        for i in range(count):
            target = below[count - 1 - i :]
            first = max(0, i - spread, i + offset - reach)
            for j in range(first, min(count, i + spread + 1, i + offset + reach + 1)):
                weight, source = lag_gram[i, j], diagonals[reach + j - i - offset]
                if weight != 0:
                    for t in range(size):
                        target[t] += weight * source[t]
        for n in range(len(below)):
            band[n, width - offset] = below[n]
    return band
