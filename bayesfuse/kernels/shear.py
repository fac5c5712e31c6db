"""Moves that change two factors at once, along the ridges where Gibbs updates crawl.

If components d and e look alike in all other dims, adding some of ``a[e]`` to ``a[d]`` is nearly
undone by taking some of ``b[d]`` from ``b[e]``. The signal is linear in the size of that step, and
the step is a translation, so its conditional is the posterior along the line.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded
from bayesfuse.kernels.variates import slice_step

# Components less alike than this in the other dims mix well without help.
LEAST_COSINE = 0.6
_SLICE_WIDTH_IN_SD = 10.0


class Side(NamedTuple):
    """One of the two factors: a row for each component, changed in place."""

    profiles: np.ndarray
    gram: np.ndarray
    prior_bands: np.ndarray
    pooling: float
    nonnegative: bool


class Plane(NamedTuple):
    """Two factors, and what the rest of the model contributes to their likelihood.

    `rest` is the Gram matrix of the other dims with the amplitudes, and ``core[f, i, j]`` is the
    data's product with ``rest``'s component f, `first`'s i and `second`'s j.
    """

    first: Side
    second: Side
    rest: np.ndarray
    core: np.ndarray
    precision: float
    laplace: bool


Line = tuple[float, float, Side, Side, bool, int, int, float]


@njit(cache=True)
def similar_pairs(gram: np.ndarray) -> np.ndarray:
    """Mark the pairs of components that a Gram matrix shows to be alike."""
    similar = np.zeros(gram.shape, dtype=np.bool_)
    for d in range(len(gram)):
        for e in range(len(gram)):
            similar[d, e] = d != e and gram[d, e] ** 2 > LEAST_COSINE**2 * gram[d, d] * gram[e, e]
    return similar


@njit(cache=True)
def is_worthwhile(rest: np.ndarray, least: float) -> bool:
    """Return whether any two components above a size are alike. No shear changes the answer."""
    similar = similar_pairs(rest)
    for d in range(len(rest)):
        for e in range(d):
            if similar[d, e] and min(rest[d, d], rest[e, e]) > least:
                return True
    return False


@njit(cache=True)
def _log_prior(side: Side, laplace: bool, target: int, source: int, size: float) -> float:
    """Return the part of the log prior that is not Gaussian."""
    total = 0.0
    if laplace or side.nonnegative:
        for i in range(side.profiles.shape[1]):
            value = side.profiles[target, i] + size * side.profiles[source, i]
            if side.nonnegative and value < 0:
                return -np.inf
            total -= laplace * abs(value)
    return total


@njit(cache=True)
def log_density(size: float, arguments: Line) -> float:
    """Return the log conditional of a step, given the arguments that `conditional` returns."""
    linear, curvature, first, second, laplace, d, e, ratio = arguments
    density = size * (linear - curvature * size / 2) + _log_prior(first, laplace, d, e, size)
    return density + _log_prior(second, laplace, e, d, -ratio * size)


@njit(cache=True, fastmath=True)
def _normal_prior(side: Side, target: int, source: int) -> tuple[float, float]:
    band = side.prior_bands[min(target, len(side.prior_bands) - 1)]
    weighted = banded.multiply(band, side.profiles[source])
    if side.pooling:
        weighted -= side.pooling * side.profiles[source].sum()
    linear = -banded.inner(weighted, side.profiles[target])
    return linear, banded.inner(weighted, side.profiles[source])


@njit(cache=True, fastmath={"reassoc"}, error_model="numpy")
def _room(side: Side, target: int, source: int) -> tuple[float, float]:
    """Return how much of `source` the non-negative `target` can lose, and the source's sum."""
    room, total = np.inf, 0.0
    for i in range(side.profiles.shape[1]):
        total += side.profiles[source, i]
        if side.profiles[target, i] < room * side.profiles[source, i]:
            room = side.profiles[target, i] / side.profiles[source, i]
    return room, total


@njit(cache=True)
def _bounded_log_density(size: float, arguments: tuple[float, float, float, float]) -> float:
    linear, curvature, lowest, highest = arguments
    return size * (linear - curvature * size / 2) if lowest <= size <= highest else -np.inf


@njit(cache=True)
def _draw_bounded(rng: Generator, line: Line, curvature: float) -> float:
    """Draw a step of two non-negative factors, whose conditional is a truncated normal."""
    linear, own_curvature, first, second, laplace, d, e, ratio = line
    (below, gained), (above, lost) = _room(first, d, e), _room(second, e, d)
    arguments = (linear - laplace * (gained - ratio * lost), own_curvature, -below, above / ratio)
    width = min(_SLICE_WIDTH_IN_SD / np.sqrt(curvature), 4 * (below + above / ratio))
    return slice_step(rng, _bounded_log_density, arguments, 0.0, width)


@njit(cache=True)
def _add(side: Side, target: int, source: int, size: float) -> None:
    for i in range(side.profiles.shape[1]):
        side.profiles[target, i] += size * side.profiles[source, i]
    for f in range(len(side.gram)):
        side.gram[target, f] += size * side.gram[source, f]
    for f in range(len(side.gram)):
        side.gram[f, target] += size * side.gram[f, source]


@njit(cache=True)
def conditional(plane: Plane, d: int, e: int, product: float, square: float) -> tuple[Line, float]:
    """Return the line of one pair, and a curvature along it that the step does not change.

    `product` and `square` are a unit step's whitened products with the signal and with itself.
    """
    first, second, rest, core, precision, laplace = plane
    ratio = rest[d, e] / rest[e, e]
    linear = precision * (core[d, e, d] - ratio * core[e, e, d] - product)
    curvature = precision * square
    first_linear, first_curvature = _normal_prior(first, d, e)
    second_linear, second_curvature = _normal_prior(second, e, d)
    total = curvature + first_curvature + ratio * ratio * second_curvature
    if not laplace:
        linear, curvature = linear + first_linear - ratio * second_linear, total
    return (linear, curvature, first, second, laplace, d, e, ratio), total


@njit(cache=True)
def step(
    rng: Generator, plane: Plane, d: int, e: int, product: float, square: float, greedy: bool
) -> float:
    """Shear one ordered pair of components, in place, and return the size of the step."""
    line, curvature = conditional(plane, d, e, product, square)
    linear, ratio = line[0], line[7]
    if not curvature > 0:
        return 0.0
    if greedy:
        size = linear / curvature
        if not log_density(size, line) > log_density(0.0, line):
            return 0.0
    elif plane.first.nonnegative and plane.second.nonnegative and ratio > 0:
        size = _draw_bounded(rng, line, curvature)
    elif plane.laplace or plane.first.nonnegative or plane.second.nonnegative:
        size = slice_step(rng, log_density, line, 0.0, _SLICE_WIDTH_IN_SD / np.sqrt(curvature))
    else:
        size = (linear + np.sqrt(curvature) * rng.standard_normal()) / curvature
    _add(plane.first, d, e, size)
    _add(plane.second, e, d, -ratio * size)
    for layer in plane.core[: len(plane.core) * (plane.precision > 0)]:
        for j in range(len(layer)):
            layer[d, j] += size * layer[e, j]
        for i in range(len(layer)):
            layer[i, e] -= ratio * size * layer[i, d]
    return size


@njit(cache=True)
def separable_line(plane: Plane, d: int, e: int) -> tuple[float, float]:
    """Return `conditional`'s `product` and `square` under separable noise."""
    first, second, rest = plane.first.gram, plane.second.gram, plane.rest
    ratio, product = rest[d, e] / rest[e, e], 0.0
    for f in range(len(rest)):
        product += first[e, f] * second[d, f] * (rest[d, f] - ratio * rest[e, f])
    return product, first[e, e] * second[d, d] * max(rest[d, d] - ratio * rest[d, e], 0.0)


@njit(cache=True)
def shear_separable(rng: Generator, plane: Plane, greedy: bool) -> None:
    """Shear each ordered pair of similar components, under separable noise."""
    similar = similar_pairs(plane.rest)
    for d in range(len(similar)):
        for e in range(len(similar)):
            if similar[d, e]:
                product, square = separable_line(plane, d, e)
                step(rng, plane, d, e, product, square, greedy)
