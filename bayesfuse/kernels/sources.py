"""Noise in which each spatial source has its own spectrum.

EEG noise is not separable: drift, alpha and mains hum each come from their own places. So the
channels are unmixed into sources by a fixed matrix, each source follows its own autoregression,
and the sources' innovations have a full covariance. With equal spectra this is separable noise.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.linalg import block_diag

from bayesfuse.kernels import autoregression
from bayesfuse.kernels.autoregression_updates import (
    Evidence,
    draw_partials,
    lag_totals,
    lagged_products,
)
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import CovarianceAxis, SourceAxis, WhiteAxis
from bayesfuse.kernels.pieces import Pieces
from bayesfuse.kernels.products import hadamard

# Sources whose pulls come from one pass over the innovations.
_SOURCES_A_PASS = 8


@njit(cache=True, fastmath=True)
def source_evidence(
    series: np.ndarray, pull: np.ndarray, precision: float, order: int, count: float
) -> Evidence:
    """Return the evidence about one source's spectrum, from arrays of (slab, sample).

    `pull` is the other sources' innovations, weighted by this one's row of their precision.
    """
    cross = np.zeros((order + 1, order + 1))
    for slab in range(len(series)):
        for t in range(order):
            for lag in range(t + 1):
                cross[t, lag] += pull[slab, t] * series[slab, t - lag]
    for lag, total in enumerate(lag_totals(pull, series, order, order)):
        cross[order, lag] = total
    return Evidence(precision * lagged_products(series, order), cross, count, series.shape[1])


@njit(cache=True, fastmath=True, nogil=True)
def _draw_spectra(
    rng: Generator,
    partials: np.ndarray,
    series: np.ndarray,
    innovations: np.ndarray,
    precision: np.ndarray,
    count: float,
    greedy: bool,
) -> None:
    """Update each source's partials in place, and its (slab, source, sample) innovations too."""
    slabs, sources, size = series.shape
    own, pull, fresh = np.empty((slabs, size)), np.empty((slabs, size)), np.empty(size)
    for first in range(0, sources, _SOURCES_A_PASS):
        rows = precision[first : first + _SOURCES_A_PASS]
        pulls = np.empty((slabs, len(rows), size))
        for slab in range(slabs):
            np.dot(rows, innovations[slab], pulls[slab])
        for k, source in enumerate(range(first, first + len(rows))):
            weight = precision[source, source]
            for slab in range(slabs):
                for t in range(size):
                    own[slab, t] = series[slab, source, t]
                    pull[slab, t] = pulls[slab, k, t] - weight * innovations[slab, source, t]
            evidence = source_evidence(own, pull, weight, partials.shape[1], count)
            draw_partials(rng, partials[source], evidence, greedy)
            filters = autoregression.whitening_filters(partials[source])
            for slab in range(slabs):
                stale = innovations[slab, source]
                fresh[:] = 0.0
                autoregression.add_filtered(filters, own[slab], fresh)
                for later in range(k + 1, len(rows)):
                    target, coupling = pulls[slab, later], rows[later, source]
                    for t in range(size):
                        target[t] += coupling * (fresh[t] - stale[t])
                for t in range(size):
                    stale[t] = fresh[t]


@dataclass(frozen=True, eq=False)
class SourceNoise(Noise):
    """Noise whose last two axes are a covariance and the sources' autoregressions.

    Taken alone, those axes describe the nearest separable noise, which has the mean spectrum.
    """

    @property
    def space(self) -> CovarianceAxis:
        """The covariance of the innovations; its `basis` unmixes the channels."""
        return cast(CovarianceAxis, self.axes[-2])

    @property
    def memory(self) -> SourceAxis:
        """The sources' autoregressions."""
        return cast(SourceAxis, self.axes[-1])

    @cached_property
    def coupling(self) -> np.ndarray:
        """The precision matrix of the sources' innovations."""
        return self.space.root @ self.space.root.T

    @cached_property
    def all_sources(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The unmixing, filters and coupling, with the null directions as unfiltered sources."""
        space, filters = self.space, self.memory.filters
        coupling, unmixing = self.coupling, space.basis.T
        if null := space.null_basis.shape[1]:
            unfiltered = np.zeros((null, *filters.shape[1:]))
            unfiltered[..., 0] = 1.0
            filters = np.concatenate([filters, unfiltered])
            coupling = block_diag(coupling, space.null_precision * np.eye(null))
            unmixing = np.vstack([unmixing, space.null_basis.T])
        return np.ascontiguousarray(unmixing), filters, coupling

    def _stack(self, innovations: np.ndarray, tensor: np.ndarray) -> np.ndarray:
        whitened = self.space.root.T @ innovations
        if not self.space.null_basis.size:
            return whitened
        return np.concatenate([whitened, self.space.whitener[self.space.rank :] @ tensor], axis=-2)

    def whiten(self, tensor: np.ndarray) -> np.ndarray:
        tensor = self.levelled(tensor, 0.5)
        return self._stack(self.memory.filter(self.space.basis.T @ tensor), tensor)

    def weigh(self, tensor: np.ndarray) -> np.ndarray:
        space = self.space
        innovations = self.coupling @ self.memory.filter(space.basis.T @ tensor)
        weighted = space.basis @ self.memory.filter(innovations, transpose=True)
        if space.null_basis.size:
            weighted += space.null_precision * space.null_basis @ (space.null_basis.T @ tensor)
        return self.levelled(weighted, 1.0)

    def patterns(self, maps: np.ndarray, courses: np.ndarray) -> np.ndarray:
        """Return the whitened outer products of paired columns, a row for each pair."""
        products = maps.T[:, :, None] * courses.T[:, None, :]
        series = (maps.T @ self.space.basis)[:, :, None] * courses.T[:, None, :]
        whitened = self._stack(self.memory.filter(series), products)
        return whitened.reshape(len(whitened), math.prod(whitened.shape[1:]))

    def squared_norms(self, factors: list[np.ndarray]) -> np.ndarray:
        patterns = self.patterns(*factors[-2:])
        gains = [axis.squared_norms(f) for axis, f in zip(self.axes[:-2], factors, strict=False)]
        return hadamard([*gains, np.vecdot(patterns, patterns)])

    def snapshot(self) -> Noise:
        space = replace(self.space, root=self.space.root / self.memory.gains[:, None])
        time = WhiteAxis(self.memory.dim, self.memory.present)
        return Noise(self.precision, (*self.axes[:-2], space, time))

    def as_separable(self, tensor: np.ndarray) -> np.ndarray:
        innovations = self.memory.filter(self.space.basis.T @ tensor)
        return self.space.mixing @ self.memory.colour(innovations, tensor.ndim - 1)

    def draw(self, rng: Generator) -> np.ndarray:
        space, memory = self.space, self.memory
        leading = [len(axis.present) for axis in self.axes[:-2]]
        white = rng.standard_normal((*leading, space.rank, memory.rank))
        tensor = space.mixing @ memory.unfilter(space.inverse_root.T @ white)
        for position, axis in enumerate(self.axes[:-2]):
            tensor = axis.colour(tensor, position)
        return tensor / math.sqrt(self.precision)

    def update_memory(
        self, rng: Generator, pieces: Pieces, count: float, greedy: bool
    ) -> tuple[Noise, Pieces]:
        residual, partials = self.levelled(pieces.joined(), 0.5), self.memory.partials.copy()
        series = self.space.basis.T @ residual
        innovations, shape = self.memory.filter(series), (-1, *series.shape[-2:])
        _draw_spectra(
            rng,
            partials,
            series.reshape(shape),
            innovations.reshape(shape),
            self.precision * self.coupling,
            count / (self.space.rank * self.memory.rank),
            greedy,
        )
        noise = self.with_axis(len(self.axes) - 1, replace(self.memory, partials=partials))
        return noise, Pieces.whole(self._stack(innovations, residual))
