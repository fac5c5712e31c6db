"""The CP likelihood as a quadratic function of one factor, or of the amplitudes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import shear
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import Likelihood, Spectrum
from bayesfuse.kernels.missing import ObservedSums
from bayesfuse.kernels.products import column_dots, hadamard


class Overlap(NamedTuple):
    """Whitened products of the components at unit amplitude, with the data and each other."""

    linear: np.ndarray
    gram: np.ndarray

    def explained(self, amplitudes: np.ndarray) -> float:
        """Return how much the components lower the whitened sum of squares."""
        return float(amplitudes @ (2 * self.linear - self.gram @ amplitudes))


class FactorProducts:
    """The products that a sweep shares between its dims, kept current as factors change."""

    def __init__(self, problem: Problem, state: State) -> None:
        self._noise = state.noise
        self.data = state.contraction()
        self._observed = ObservedSums(problem.masked) if problem.masked else None
        self.factors, self.grams, self._pairs = (list(state.factors) for _ in range(3))
        self._count = len(state.amplitudes)
        if self._observed:
            self._upper = np.triu_indices(self._count)
        for position, factor in enumerate(state.factors):
            self.replace(position, factor)

    def replace(self, position: int, factor: np.ndarray) -> None:
        """Record a new value of one factor."""
        weighted = self._noise.axes[position].weigh(factor)
        self.factors[position], self.grams[position] = factor, factor.T @ weighted
        if self._observed:
            self._pairs[position] = factor[:, self._upper[0]] * weighted[:, self._upper[1]]

    def _gram(self, position: int) -> np.ndarray:
        if self._observed is None:
            return hadamard(self.grams, [position])[None]
        packed = self._observed.keep(position, self._pairs)
        gram = np.empty((len(packed), self._count, self._count))
        gram[:, *self._upper] = gram[:, *self._upper[::-1]] = packed
        return gram

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        """Yield groups of columns, each with its likelihood when it carries the amplitudes.

        The caller writes each group's update into `factor` and `amplitudes` before the next.
        """
        axis, precision = self._noise.axes[position], self._noise.precision
        linear = precision * self.data.keep(position, self.factors)
        yield slice(None), Likelihood(linear, precision * self._gram(position), axis.band)

    def spectrum(self, position: int) -> Spectrum:
        """Return the eigenvalues and eigenvectors of `likelihoods`' band, if it is dense."""
        return self._noise.axes[position].spectrum

    def gram(self) -> np.ndarray:
        """Return the components' whitened products with each other, at unit amplitude."""
        if self._observed is None:
            return hadamard(self.grams)
        last, factor = len(self.factors) - 1, self.factors[-1]
        weighted = self._noise.axes[last].weigh(factor)
        return np.einsum("id,ide,ie->de", factor, self._gram(last), weighted)

    def overlap(self) -> Overlap:
        """Return the components' products, from a sweep's last pass or, before one, its first."""
        axis = self.data.ready_axis
        return Overlap(
            column_dots(self.data.keep(axis, self.factors), self.factors[axis]), self.gram()
        )

    def shear(
        self,
        rng: Generator,
        pair: tuple[int, int],
        plane: shear.Plane,
        amplitudes: np.ndarray,
        greedy: bool,
    ) -> None:
        """Shear the two factors in `plane`, which the caller then passes to `replace`."""
        shear.shear_separable(rng, plane, greedy)
