"""The likelihood of a model with a `Timing`, under noise with a spectrum for each source.

Space and time no longer separate, so each pair of components has a matrix of its own: over the
samples, given the two topographies, and over the sources, given the two responses.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
from numba import njit

from bayesfuse.kernels import banded, lags
from bayesfuse.kernels.cp_state import State
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood, Spectrum
from bayesfuse.kernels.lagged_likelihood import LaggedProducts
from bayesfuse.kernels.sources import SourceNoise


@njit(cache=True, fastmath=True)
def _pair_diagonals(products: np.ndarray, size: int) -> np.ndarray:
    """Return each pair's `diagonals`, from products of taps: (filter, d, lag, e, lag)."""
    order, count = len(products) - 1, products.shape[1]
    result = np.zeros((count, count, 2 * order + 1, size))
    for d in range(count):
        for e in range(count):
            diagonals = result[d, e]
            for r in range(-order, order + 1):
                # The full filter reaches sample t from each lag that keeps it inside the epoch.
                row, total = diagonals[order + r], 0.0
                for lag in range(max(0, r), min(order, order + r) + 1):
                    row[order - lag] += products[order, d, lag, e, lag - r]
                    if lag:
                        row[size - lag] -= products[order, d, lag, e, lag - r]
                for t in range(size):
                    total += row[t]
                    row[t] = total if 0 <= t + r < size else 0.0
            for t in range(order):
                for i in range(t + 1):
                    for j in range(t + 1):
                        diagonals[order + i - j, t - i] += products[t, d, i, e, j]
    return result


@njit(cache=True, fastmath=True)
def _lagged_products(left: np.ndarray, right: np.ndarray, order: int) -> np.ndarray:
    """Return (filter, lag, lag): the sums of products of two responses that each filter meets."""
    slices, size = left.shape
    sums, padded = np.zeros((2 * order + 1, size)), np.zeros((4, size + 2 * order))
    # Four slices at once spare most of the loads and stores of the sums.
    for k in range(0, slices, 4):
        padded[:] = 0.0
        for n in range(min(4, slices - k)):
            for t in range(size):
                padded[n, order + t] = right[k + n, t]
        last = slices - 1
        l0, l1, l2, l3 = (
            left[k],
            left[min(k + 1, last)],
            left[min(k + 2, last)],
            left[min(k + 3, last)],
        )
        for r in range(len(sums)):
            row, r0, r1, r2, r3 = (
                sums[r],
                padded[0, r:],
                padded[1, r:],
                padded[2, r:],
                padded[3, r:],
            )
            for t in range(size):
                row[t] += l0[t] * r0[t] + l1[t] * r1[t] + l2[t] * r2[t] + l3[t] * r3[t]
    products = np.zeros((order + 1, order + 1, order + 1))
    for i in range(order + 1):
        for j in range(order + 1):
            row = sums[order + i - j]
            for t in range(max(i, j), order):
                products[t, i, j] = row[t - i]
            if i and j:
                change = row[order - i] - row[size - i]
                products[order, i, j] = products[order, i - 1, j - 1] + change
            else:
                products[order, i, j] = row[order - i : size - i].sum()
    return products


@njit(cache=True, nogil=True)
def _pair_precisions(
    responses: np.ndarray, levels: np.ndarray, filters: np.ndarray, coupling: np.ndarray
) -> np.ndarray:
    """Return (d, e, source, source): the weight of each product of two topographies' sources."""
    count, (sources, taps) = len(responses), filters.shape[:2]
    result, half = np.empty((count, count, sources, sources)), np.empty((taps, taps, sources))
    by_filter = np.ascontiguousarray(filters.transpose(1, 2, 0))
    for d in range(count):
        weighted = levels * responses[d]
        for e in range(d + 1):
            products = _lagged_products(weighted, responses[e], taps - 1)
            for m in range(taps):
                np.dot(products[m], by_filter[m], half[m])
            pair = np.dot(filters.reshape(sources, -1), half.reshape(-1, sources))
            for i in range(sources):
                for j in range(sources):
                    result[d, e, i, j] = result[e, d, j, i] = pair[i, j] * coupling[i, j]
    return result


class LaggedSourceProducts(LaggedProducts):
    """`LaggedProducts` in which the last of the maps is a topography."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._space = self.map_axes[-1]
        self._unmixing, self._filters, self._coupling = cast(SourceNoise, state.noise).all_sources

    def _forget_maps(self) -> None:
        super()._forget_maps()
        self._diagonals: np.ndarray | None = None

    def _forget_responses(self) -> None:
        super()._forget_responses()
        self._precisions: np.ndarray | None = None

    def _through_time(self, d: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._diagonals is None:
            sources, taps = self._filters.shape[:2]
            mixed = self._unmixing @ self.factors[self._space]
            scaled = self._filters.swapaxes(0, 1)[:, :, None] * mixed[:, :, None]
            scaled = scaled.reshape(taps, sources, -1)
            products = scaled.swapaxes(1, 2) @ (self._coupling @ scaled)
            products = products.reshape(taps, self._count, taps, self._count, taps)
            self._diagonals = _pair_diagonals(products, self.responses.shape[2])
        rest, seen = self._maps_product(self._space)[d], np.zeros(self.responses.shape[1:])
        for e in np.flatnonzero(weights):
            lags.add_product(self._diagonals[d, e], self.responses[e], rest[e] * weights[e], seen)
        return seen, rest[d] * self._diagonals[d, d]

    def _pairs(self) -> np.ndarray:
        if self._precisions is None:
            levels = self._slices.band
            self._precisions = _pair_precisions(
                self.responses, levels, self._filters, self._coupling
            )
        return self._precisions

    def gram(self, *skipped: int) -> np.ndarray:
        mixed = (self._unmixing @ self.factors[self._space]).T
        gram = np.vecdot(mixed[:, None], np.vecdot(self._pairs(), mixed[:, None]))
        return gram * self._maps_product(self._space, *skipped)

    def spectrum(self, position: int) -> Spectrum:
        return NO_SPECTRUM

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        if position != self._space:
            yield from super().likelihoods(position, factor, amplitudes)
            return
        linear, unmixing = self._map_linear(position), self._unmixing
        rest = self._noise.precision * self._maps_product(position)
        for d, pairs in enumerate(self._pairs()):
            weights = rest[d] * amplitudes * (np.arange(self._count) != d)
            others = np.vecdot(pairs, (unmixing @ factor * weights).T[:, None]).sum(axis=0)
            own = (linear[:, d] - others @ unmixing)[:, None]
            band = banded.from_dense(unmixing.T @ pairs[d] @ unmixing)
            yield slice(d, d + 1), Likelihood(own, np.full((1, 1, 1), rest[d, d]), band)
