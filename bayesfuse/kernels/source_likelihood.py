"""The CP likelihood under noise with a spectrum for each source.

The channel and time factors no longer separate, so each of their columns has a precision matrix
of its own, and they are updated a column at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import autoregression, banded, shear
from bayesfuse.kernels.cp_likelihood import FactorProducts
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.sources import SourceNoise

_UNIT_GRAM = np.ones((1, 1, 1))


class _Whitener(NamedTuple):
    """The noise's whitening as arrays. Null directions count as sources that are not filtered."""

    unmixing: np.ndarray
    filters: np.ndarray
    coupling: np.ndarray


@njit(cache=True)
def _filter_course(whitener: _Whitener, course: np.ndarray) -> np.ndarray:
    filtered = np.zeros((len(whitener.filters), len(course)))
    for source, filters in enumerate(whitener.filters):
        autoregression.add_filtered(filters, course, filtered[source])
    return filtered


@njit(cache=True, fastmath=True)
def _pattern(
    whitener: _Whitener, topography: np.ndarray, filtered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a component's innovations (source, sample), and those times their precision."""
    innovations = np.empty(filtered.shape)
    for source in range(len(filtered)):
        weight = banded.inner(whitener.unmixing[source], topography)
        for t in range(filtered.shape[1]):
            innovations[source, t] = weight * filtered[source, t]
    return innovations, np.dot(whitener.coupling, innovations)


@njit(cache=True, fastmath=True)
def _map_terms(
    whitener: _Whitener, filtered: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a topography's product with the other components, and its precision band."""
    unmixing = whitener.unmixing
    overlap, precision = np.empty(len(filtered)), np.dot(filtered, filtered.T)
    for i in range(len(filtered)):
        overlap[i] = banded.inner(filtered[i], others[i])
        for j in range(len(filtered)):
            precision[i, j] *= whitener.coupling[i, j]
    precision = np.dot(unmixing.T, np.dot(precision, unmixing))
    return np.dot(overlap, unmixing), banded.from_dense(precision)


@njit(cache=True, fastmath=True)
def _course_terms(
    whitener: _Whitener, topography: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a time course's product with the other components, and its precision band."""
    sources, taps = whitener.filters.shape[:2]
    overlap, scaled = np.zeros(others.shape[1]), np.empty((taps, sources, taps))
    for source in range(sources):
        weight = banded.inner(whitener.unmixing[source], topography)
        autoregression.add_back_filtered(whitener.filters[source], weight * others[source], overlap)
        for m in range(taps):
            for lag in range(taps):
                scaled[m, source, lag] = weight * whitener.filters[source, m, lag]
    products = np.empty((taps, taps, taps))
    for m in range(taps):
        np.dot(scaled[m].T, np.dot(whitener.coupling, scaled[m]), products[m])
    return overlap, autoregression.band_of(products, len(overlap))


def _whitener(noise: SourceNoise) -> _Whitener:
    space, filters = noise.space, noise.memory.filters
    null = space.null_basis.shape[1]
    unfiltered = np.zeros((null, *filters.shape[1:]))
    unfiltered[..., 0] = 1.0
    coupling = space.null_precision * np.eye(space.rank + null)
    coupling[: space.rank, : space.rank] = noise.coupling
    unmixing = np.ascontiguousarray(np.hstack([space.basis, space.null_basis]).T)
    return _Whitener(unmixing, np.concatenate([filters, unfiltered]), coupling)


class SourceProducts(FactorProducts):
    """`FactorProducts` that also keeps each component's whitened pattern in space and time.

    `grams` of the last two dims are those of the nearest separable noise.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        self._whitener = _whitener(cast(SourceNoise, state.noise))
        self._space, self._time = state.data.ndim - 2, state.data.ndim - 1
        shape = (len(state.amplitudes), len(self._whitener.filters), state.data.shape[-1])
        self._filtered, self._patterns, self._weighted = np.empty((3, *shape))
        super().__init__(problem, state)
        for d in range(shape[0]):
            self._refresh(d, *(factor[:, d] for factor in self.factors[-2:]))

    def _refresh(self, d: int, topography: np.ndarray, course: np.ndarray | None) -> None:
        if course is not None:
            self._filtered[d] = _filter_course(self._whitener, np.ascontiguousarray(course))
        self._patterns[d], self._weighted[d] = _pattern(
            self._whitener, np.ascontiguousarray(topography), self._filtered[d]
        )

    def _pattern_gram(self) -> np.ndarray:
        gram = np.tensordot(self._patterns, self._weighted, ((1, 2), (1, 2)))
        return (gram + gram.T) / 2

    def _gram(self, position: int) -> np.ndarray:
        return (hadamard(self.grams, [position, self._space, self._time]) * self._pattern_gram())[None]

    def spectrum(self, position: int) -> None:
        return None

    def gram(self) -> np.ndarray:
        return self._gram(self._time)[0]

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        if position < self._space:
            yield from super().likelihoods(position, factor, amplitudes)
            return
        precision, in_time = self._noise.precision, position == self._time
        linear = precision * self._data.keep(position, self.factors)
        rest = precision * hadamard(self.grams, [self._space, self._time])
        maps, shape = self.factors[self._space].T.copy(), self._weighted.shape[1:]
        for d in range(len(amplitudes)):
            weights = rest[d] * amplitudes
            weights[d] = 0.0
            others = (weights @ self._weighted.reshape(len(weights), -1)).reshape(shape)
            if in_time:
                overlap, band = _course_terms(self._whitener, maps[d], others)
            else:
                overlap, band = _map_terms(self._whitener, self._filtered[d], others)
            own = (linear[:, d] - overlap)[:, None]
            yield slice(d, d + 1), Likelihood(own, rest[d, d] * _UNIT_GRAM, band)
            self._refresh(d, *((maps[d], factor[:, d]) if in_time else (factor[:, d], None)))

    def line(
        self, pair: tuple[int, int], amplitudes: np.ndarray, ratio: float, d: int, e: int
    ) -> tuple[float, float]:
        """Return the product of a unit shear step with the signal, and with itself."""
        product, square = 0.0, 0.0
        terms = []
        for f, weight in ((d, amplitudes[d]), (e, -ratio * amplitudes[e])):
            columns = [{pair[0]: e, pair[1]: d}.get(k, f) for k in range(len(self.factors))]
            topography = self.factors[self._space][:, columns[-2]].copy()
            pattern, weighted = _pattern(self._whitener, topography, self._filtered[columns[-1]])
            terms.append((weight, columns, pattern, weighted))
        levels = self.grams[: self._space]
        for weight, columns, pattern, weighted in terms:
            rest = hadamard([amplitudes, *(g[c] for g, c in zip(levels, columns, strict=False))])
            product += weight * rest @ np.tensordot(self._weighted, pattern, 2)
            for other_weight, other_columns, other, _ in terms:
                cells = [g[i, j] for g, i, j in zip(levels, columns, other_columns, strict=False)]
                square += weight * other_weight * np.prod(cells) * np.vdot(weighted, other)
        return product, max(square, 0.0)

    def shear(
        self,
        rng: Generator,
        pair: tuple[int, int],
        plane: shear.Plane,
        amplitudes: np.ndarray,
        greedy: bool,
    ) -> None:
        for d, e in zip(*np.nonzero(shear.similar_pairs(plane.rest)), strict=True):
            ratio = plane.rest[d, e] / plane.rest[e, e]
            shear.step(rng, plane, d, e, *self.line(pair, amplitudes, ratio, d, e), greedy)
            for position, side, moved in zip(pair, plane[:2], (d, e), strict=True):
                self.replace(position, side.profiles.T.copy())
                if position >= self._space:
                    course = self.factors[-1][:, moved] if position == self._time else None
                    self._refresh(moved, self.factors[-2][:, moved], course)
