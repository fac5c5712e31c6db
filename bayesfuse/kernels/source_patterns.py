"""Components' whitened patterns in space and time, under noise with a spectrum for each source."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import autoregression, banded, shear
from bayesfuse.kernels.sources import SourceNoise

# (unmixing, filters, coupling, filtered, weighted). A plain tuple enters compiled code fastest.
# `filtered` holds each time course through each source's filter, and `weighted` each component's
# innovations times their precision: both are (component, source, sample).
Patterns = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def patterns_of(noise: SourceNoise, maps: np.ndarray, courses: np.ndarray) -> Patterns:
    """Return the patterns of components whose maps and time courses are rows."""
    unmixing, filters, coupling = noise.all_sources
    filtered, weighted = np.empty((2, len(maps), len(filters), courses.shape[1]))
    patterns = (unmixing, filters, coupling, filtered, weighted)
    for d in range(len(maps)):
        refresh(patterns, d, maps[d], courses[d], True)
    return patterns


@njit(cache=True, fastmath=True)
def _innovations(patterns: Patterns, topography: np.ndarray, course: int) -> np.ndarray:
    unmixing, _, _, filtered, _ = patterns
    innovations = np.empty(filtered.shape[1:])
    for source in range(len(unmixing)):
        weight = banded.inner(unmixing[source], topography)
        row, target = filtered[course, source], innovations[source]
        for t in range(len(row)):
            target[t] = weight * row[t]
    return innovations


@njit(cache=True)
def refresh(
    patterns: Patterns, d: int, topography: np.ndarray, course: np.ndarray, new_course: bool
) -> None:
    """Bring one component's pattern up to date."""
    _, filters, coupling, filtered, weighted = patterns
    if new_course:
        filtered[d] = 0.0
        for source in range(len(filters)):
            autoregression.add_filtered(filters[source], course, filtered[d, source])
    np.dot(coupling, _innovations(patterns, topography, d), weighted[d])


@njit(cache=True)
def _products(patterns: Patterns, innovations: np.ndarray) -> np.ndarray:
    weighted = patterns[4]
    return np.dot(weighted.reshape(len(weighted), -1), innovations.reshape(-1))


@njit(cache=True)
def gram(patterns: Patterns, maps: np.ndarray) -> np.ndarray:
    """Return the whitened products of the patterns with each other."""
    products = np.empty((len(maps), len(maps)))
    for d in range(len(maps)):
        for e, product in enumerate(_products(patterns, _innovations(patterns, maps[d], d))):
            products[d, e] = products[e, d] = product
    return products


@njit(cache=True)
def _mixture(patterns: Patterns, weights: np.ndarray) -> np.ndarray:
    weighted = patterns[4]
    return np.dot(weights, weighted.reshape(len(weights), -1)).reshape(weighted.shape[1:])


@njit(cache=True, fastmath=True)
def map_terms(patterns: Patterns, d: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear term that a weighted sum of patterns gives map d, and the map's band."""
    unmixing, _, coupling, filtered, _ = patterns
    own, others = filtered[d], _mixture(patterns, weights)
    overlap, precision = np.empty(len(own)), np.dot(own, own.T)
    for i in range(len(own)):
        overlap[i] = banded.inner(own[i], others[i])
        for j in range(len(own)):
            precision[i, j] *= coupling[i, j]
    precision = np.dot(unmixing.T, np.dot(precision, unmixing))
    return np.dot(overlap, unmixing), banded.from_dense(precision)


@njit(cache=True, fastmath=True)
def course_terms(
    patterns: Patterns, topography: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for the time course of the component with this map."""
    unmixing, filters, coupling, _, _ = patterns
    sources, taps = filters.shape[:2]
    others = _mixture(patterns, weights)
    overlap, scaled = np.zeros(others.shape[1]), np.empty((taps, taps, sources))
    for source in range(sources):
        weight, row = banded.inner(unmixing[source], topography), others[source]
        for t in range(len(row)):
            row[t] *= weight
        autoregression.add_back_filtered(filters[source], row, overlap)
        for m in range(taps):
            for lag in range(m + 1):
                scaled[m, lag, source] = weight * filters[source, m, lag]
    products = np.zeros((taps, taps, taps))
    for m in range(taps):
        own = scaled[m, : m + 1]
        product = np.dot(np.dot(own, coupling), own.T)
        for i in range(m + 1):
            for j in range(m + 1):
                products[m, i, j] = product[i, j]
    return overlap, autoregression.band_of(products, len(overlap))


class Components(NamedTuple):
    """All of the components, in arrays that a `shear.Plane` shares where it changes them.

    `grams` belong to the independent axes. `pair` holds the plane's two axes.
    """

    patterns: Patterns
    maps: np.ndarray
    courses: np.ndarray
    grams: tuple[np.ndarray, ...]
    amplitudes: np.ndarray
    pair: tuple[int, int]


@njit(cache=True)
def line(components: Components, ratio: float, d: int, e: int) -> tuple[float, float]:
    """Return a unit shear step's whitened products with the signal and with itself.

    The step is the difference of two outer products of existing columns.
    """
    patterns, maps, _, grams, amplitudes, pair = components
    weights = (amplitudes[d], -ratio * amplitudes[e])
    columns = np.empty((2, len(grams) + 2), np.int64)
    columns[0], columns[1], columns[:, pair[0]], columns[:, pair[1]] = d, e, e, d
    terms = (
        _innovations(patterns, maps[columns[0, -2]], columns[0, -1]),
        _innovations(patterns, maps[columns[1, -2]], columns[1, -1]),
    )
    product = square = 0.0
    for i in range(2):
        overlaps, weighted = _products(patterns, terms[i]), np.dot(patterns[2], terms[i])
        for f in range(len(amplitudes)):
            value = weights[i] * amplitudes[f] * overlaps[f]
            for k in range(len(grams)):
                value *= grams[k][columns[i, k], f]
            product += value
        for j in range(2):
            value = weights[i] * weights[j] * banded.inner(weighted.ravel(), terms[j].ravel())
            for k in range(len(grams)):
                value *= grams[k][columns[i, k], columns[j, k]]
            square += value
    return product, max(square, 0.0)


@njit(cache=True)
def shear_pairs(rng: Generator, plane: shear.Plane, components: Components, greedy: bool) -> None:
    """Shear each ordered pair of similar components."""
    patterns, maps, courses, grams, _, pair = components
    similar = shear.similar_pairs(plane.rest)
    for d in range(len(similar)):
        for e in range(len(similar)):
            if similar[d, e]:
                product, square = line(components, plane.rest[d, e] / plane.rest[e, e], d, e)
                shear.step(rng, plane, d, e, product, square, greedy)
                for axis, moved in ((pair[0], d), (pair[1], e)):
                    if axis >= len(grams):
                        refresh(patterns, moved, maps[moved], courses[moved], axis > len(grams))
