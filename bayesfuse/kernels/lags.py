"""A time course seen through filters: its lagged windows, and delays finer than a sample.

With L lags, a course has L - 1 more samples than the epoch, so nothing wraps round. A banded
matrix M of half-width p is held here as `diagonals`, with ``M[t, t + r]`` at ``[p + r, t]``.
"""

import math
from collections.abc import Iterator

import numpy as np
from numba import njit

from bayesfuse.kernels import banded

# A delay is Lagrange interpolation through this many samples. Its error is below 0.1% up to a
# seventh of the sampling rate, and 2% at a quarter.
TAPS = 8
TAPS_BEFORE = TAPS // 2 - 1
TAP_DIVISORS = np.array(
    [math.prod(j - m for m in range(TAPS) if m != j) for j in range(TAPS)], float
)
# Long series are windowed in pieces of this many numbers, which stay in the processor's cache.
_PIECE_NUMBERS = 2**16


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
    result = _windows_of(np.ascontiguousarray(courses, float).reshape(-1, courses.shape[-1]), count)
    return result.reshape(*courses.shape[:-1], *result.shape[1:])


@njit(cache=True)
def _windows_of(courses: np.ndarray, count: int) -> np.ndarray:
    size = courses.shape[1] - count + 1
    result = np.empty((len(courses), count, size))
    for k, course in enumerate(courses):
        for lag in range(count):
            source, target = course[count - 1 - lag :], result[k, lag]
            for t in range(size):
                target[t] = source[t]
    return result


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


@njit(cache=True)
def overlap_add_each(stack: np.ndarray) -> np.ndarray:
    """Apply `overlap_add` to each (lag, sample) matrix of a stack."""
    courses = np.empty((len(stack), stack.shape[2] + stack.shape[1] - 1))
    for k in range(len(stack)):
        courses[k] = overlap_add(stack[k])
    return courses


def pieces(trials: int, size: int, rows: int) -> Iterator[tuple[slice, slice]]:
    """Cut trials of `size` samples into (trials, samples) for which `rows` rows are quick."""
    samples = max(_PIECE_NUMBERS // max(rows, 1), 64)
    together = max(1, samples // size)
    for trial in range(0, trials, together):
        for start in range(0, size, samples):
            yield slice(trial, trial + together), slice(start, min(start + samples, size))


def stacked_windows(
    courses: np.ndarray, count: int
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yield the `windows` of (trial, course, sample) in `pieces`, as (trial, row, sample)."""
    rows = courses.shape[1] * count
    for trials, samples in pieces(len(courses), courses.shape[2] - count + 1, rows):
        part = windows(courses[trials, :, samples.start : samples.stop + count - 1], count)
        yield (trials, samples), part.reshape(len(part), rows, part.shape[-1])


@njit(cache=True, fastmath=True)
def window_gram(courses: np.ndarray, count: int) -> np.ndarray:
    """Return the products of the rows of `stacked_windows`, summed over the trials.

    Along a diagonal, one product differs from the next only by a sample at each end.
    """
    _, number, padded = courses.shape
    size, gram = padded - count + 1, np.zeros((number, count, number, count))
    for trial in courses:
        for d, e, apart in np.ndindex(number, number, count):
            later, earlier = trial[d], trial[e]
            total = banded.inner(later[count - 1 :], earlier[count - 1 - apart :])
            for lag in range(count - apart):
                i, j = count - 1 - lag, count - 1 - lag - apart
                if lag:
                    total += later[i] * earlier[j] - later[i + size] * earlier[j + size]
                gram[d, lag, e, lag + apart] += total
                gram[e, lag + apart, d, lag] += total if apart else 0.0
    return gram.reshape(number * count, number * count)


def filter_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Cross-correlate (slice, filter, lag) arrays, summing over the slices.

    The result is (filter of `first`, filter of `second`, how many lags later the second is), and
    that last axis starts at the most negative lag.
    """
    count, products = first.shape[2], np.tensordot(first, second, (0, 0))
    overlaps = np.zeros((first.shape[1], second.shape[1], 2 * count - 1))
    for lag in range(count):
        overlaps[..., count - 1 - lag : 2 * count - 1 - lag] += products[:, lag]
    return overlaps


def shifted(series: np.ndarray, later: int) -> np.ndarray:
    """Return series later by some whole samples, with zeros where there were none."""
    result, size = np.roll(series, later, axis=-1), series.shape[-1]
    result[..., slice(later) if later >= 0 else slice(max(size + later, 0), None)] = 0.0
    return result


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


@njit(cache=True, fastmath=True, nogil=True)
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
