"""The conditional of an autoregression's partial autocorrelations, which are uniform a priori."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.autoregression import log_determinant, whitening_filters
from bayesfuse.kernels.banded import inner
from bayesfuse.kernels.variates import slice_step

_CACHED_NUMBERS = 2048
_BISECTIONS = 30
_SLICE_WIDTH_IN_SD = 10.0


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


@njit(cache=True, fastmath=True, nogil=True)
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
    """What a number of `series` of `size` samples say about their partial autocorrelations.

    `products` are their `lagged_products` times their precision. If their innovations are
    correlated with others', the log density also falls by ``sum(cross * whitening_filters)``.
    """

    products: np.ndarray
    cross: np.ndarray
    series: float
    size: int


@njit(cache=True, fastmath=True)
def _form(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        for j in range(len(right)):
            total += left[i] * matrix[i, j] * right[j]
    return total


@njit(cache=True)
def log_density(distance: float, line: tuple[np.ndarray, np.ndarray, Evidence]) -> float:
    """Return the log conditional at some distance from a start, along a direction."""
    start, direction, evidence = line
    partials = start.copy()
    for m in range(len(partials)):
        partials[m] += distance * direction[m]
        if not abs(partials[m]) < 1:
            return -np.inf
    filters = whitening_filters(partials)
    energy = _form(evidence.products, filters[-1], filters[-1])
    energy += 2 * inner(filters.ravel(), evidence.cross.ravel())
    return (evidence.series * log_determinant(partials) - energy) / 2


@njit(cache=True)
def estimate(evidence: Evidence) -> np.ndarray:
    """Return partials that maximise the likelihood one order after another (Kay, 1983)."""
    products, _, _, size = evidence
    partials, taps = np.zeros(len(products) - 1), np.zeros(len(products))
    taps[0] = 1.0
    for m in range(1, len(products)):
        own, mirrored = taps[: m + 1].copy(), taps[m::-1].copy()
        base, mixed = _form(products, own, own), _form(products, own, mirrored)
        curvature = _form(products, mirrored, mirrored)
        middle, reach = 0.0, 1.0
        for _ in range(_BISECTIONS):
            energy = base - 2 * middle * mixed + middle**2 * curvature
            slope = size * (mixed - middle * curvature) * (1 - middle**2) - m * middle * energy
            reach /= 2
            middle += reach * np.sign(slope)
        partials[m - 1] = middle
        for lag in range(m + 1):
            taps[lag] -= middle * mirrored[lag]
    return partials


@njit(cache=True)
def _directions(partials: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Return rows that are conjugate, and one sd long, under the Gauss-Newton curvature."""
    order, taps = len(partials), whitening_filters(partials)[-1]
    slopes, probe = np.empty((order, order + 1)), partials.copy()
    for m in range(order):
        # The taps are linear in each partial.
        probe[m] -= np.copysign(1.0, partials[m])
        probed = whitening_filters(probe)[-1]
        for lag in range(order + 1):
            slopes[m, lag] = (probed[lag] - taps[lag]) / (probe[m] - partials[m])
        probe[m] = partials[m]
    curvature = np.dot(slopes, np.dot(evidence.products, slopes.T))
    for m in range(order):
        square = partials[m] ** 2
        normaliser = evidence.series * (m + 1) * (1 + square) / (1 - square) ** 2
        curvature[m, m] = abs(curvature[m, m]) + normaliser
    # The edge terms can make the curvature indefinite far from the mode.
    scales = 1 / np.sqrt(np.diag(curvature))
    values, vectors = np.linalg.eigh(curvature * np.outer(scales, scales))
    return vectors.T * np.outer(1 / np.sqrt(np.abs(values) + 1e-14), scales)


@njit(cache=True)
def draw_partials(rng: Generator, partials: np.ndarray, evidence: Evidence, greedy: bool) -> None:
    """Update the partials in place, by slices along directions that are nearly independent.

    After a low-pass the partials are too correlated to move one at a time. The directions come
    from the evidence alone, as they must.
    """
    centre = estimate(evidence)
    directions = np.ascontiguousarray(_directions(centre, evidence))
    for m in range(len(partials) if greedy else 0):
        partials[m] = centre[m]
    for direction in directions:
        line = (partials, direction, evidence)
        distance = slice_step(rng, log_density, line, 0.0, _SLICE_WIDTH_IN_SD)
        for m in range(len(partials) if distance else 0):
            partials[m] += distance * direction[m]
