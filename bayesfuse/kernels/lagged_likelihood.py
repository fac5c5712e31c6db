"""The likelihood of a model with a `Timing`, as a quadratic function of each of its parts."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from bayesfuse.kernels import lags
from bayesfuse.kernels.contraction import contract_around
from bayesfuse.kernels.cp_likelihood import Overlap
from bayesfuse.kernels.cp_state import State
from bayesfuse.kernels.factor_draws import Likelihood, Spectrum
from bayesfuse.kernels.noise_axes import WhiteAxis
from bayesfuse.kernels.products import hadamard, khatri_rao
from bayesfuse.kernels.timing import Timing


class ResponseLikelihood(NamedTuple):
    """The likelihood as a function of one component's response R, with all else held fixed.

    Its logarithm is ``sum(linear * R) - sum(P[i, j] * R[i] @ M @ R[j]) / 2``, where P is the
    noise precision along `slices`, and M is held as `diagonals`.
    """

    linear: np.ndarray
    diagonals: np.ndarray
    slices: WhiteAxis

    def of_filters(self, windows: np.ndarray) -> Likelihood:
        """Return the likelihood of the filters, given the course's lagged windows."""
        weighted = np.zeros(windows.shape)
        lags.add_product(self.diagonals, windows, 1.0, weighted)
        return Likelihood(self.linear @ windows.T, (windows @ weighted.T)[None], self.slices.band)

    def of_course(self, filters: np.ndarray) -> Likelihood:
        """Return the likelihood of the course, given the filters."""
        linear = lags.overlap_add(filters.T @ self.linear)
        band = lags.course_band(filters.T @ self.slices.weigh(filters), self.diagonals)
        return Likelihood(linear[:, None], np.ones((1, 1, 1)), band)


class LaggedProducts:
    """The products that a sweep shares, under separable noise and with complete data.

    The factors other than the slices' and time's are the `maps`. A sweep takes two passes over
    the data: one for all the responses, and one for all the maps.
    """

    def __init__(self, state: State) -> None:
        timing = cast(Timing, state.timing)
        self._noise, self._slabs = state.noise, cast(np.ndarray, state.weighted)
        self._slices, self._time = (
            state.noise.axes[k] for k in (timing.slice_axis, timing.time_axis)
        )
        self.map_axes = timing.other_axes(state.data.ndim)
        self.factors, self.responses = list(state.factors), timing.responses(state.factors)
        self._count = len(state.amplitudes)
        self._map_grams = {k: self._gram_of(k) for k in self.map_axes}
        self._forget_maps()
        self._forget_responses()

    def _gram_of(self, position: int) -> np.ndarray:
        return self.factors[position].T @ self._noise.axes[position].weigh(self.factors[position])

    def _forget_maps(self) -> None:
        self._along_maps: np.ndarray | None = None

    def _forget_responses(self) -> None:
        self._along_responses: np.ndarray | None = None
        self._response_gram: np.ndarray | None = None

    def _maps_product(self, *skipped: int) -> np.ndarray:
        grams = [gram for k, gram in self._map_grams.items() if k not in skipped]
        return hadamard([np.ones((self._count, self._count)), *grams])

    def _maps(self, axes: list[int]) -> np.ndarray:
        return khatri_rao([self.factors[k] for k in axes], self._count)

    def replace(self, position: int, factor: np.ndarray) -> None:
        """Record a new value of one of the maps."""
        self.factors[position] = factor
        self._map_grams[position] = self._gram_of(position)
        self._forget_maps()

    def retime(self, timing: Timing) -> None:
        """Record a timing that has changed the maps."""

    def replace_response(self, d: int, response: np.ndarray) -> None:
        """Record a new response of one component."""
        self.responses[d] = response
        self._forget_responses()

    def _through_time(self, d: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a weighted sum of components as d's maps and the noise see it, and d's own M."""
        overlaps, diagonals = self._maps_product()[d], lags.diagonals_of(self._time.band)
        mixture = np.tensordot(weights * overlaps, self.responses, 1)
        seen = np.zeros(mixture.shape)
        lags.add_product(diagonals, mixture, 1.0, seen)
        return seen, overlaps[d] * diagonals

    def response_likelihood(self, d: int, amplitudes: np.ndarray) -> ResponseLikelihood:
        """Return the likelihood of one response that carries its amplitude."""
        if self._along_maps is None:
            self._along_maps = self._maps(self.map_axes).T @ self._slabs
        others, diagonals = self._through_time(d, amplitudes * (np.arange(self._count) != d))
        linear = self._along_maps[:, d] - self._slices.weigh(others)
        precision = self._noise.precision
        return ResponseLikelihood(precision * linear, precision * diagonals, self._slices)

    def _data_along_responses(self) -> np.ndarray:
        if self._along_responses is None:
            self._along_responses = (self._slabs @ self.responses.transpose(1, 2, 0)).sum(axis=0)
        return self._along_responses

    def _map_linear(self, position: int) -> np.ndarray:
        maps, kept = [self.factors[k] for k in self.map_axes], self.map_axes.index(position)
        return self._noise.precision * contract_around(self._data_along_responses().T, maps, kept)

    def _weighted_responses(self) -> np.ndarray:
        weighted, diagonals = np.zeros(self.responses.shape), lags.diagonals_of(self._time.band)
        for response, target in zip(self.responses, weighted, strict=True):
            lags.add_product(diagonals, self._slices.weigh(response), 1.0, target)
        return weighted

    def response_gram(self) -> np.ndarray:
        """Return the responses' products with each other, under the nearest separable noise."""
        if self._response_gram is None:
            weighted = self._weighted_responses()
            self._response_gram = np.tensordot(self.responses, weighted, ((1, 2), (1, 2)))
        return self._response_gram

    @property
    def grams(self) -> list[np.ndarray]:
        """The Gram matrices of the responses and of each of the maps."""
        return [self.response_gram(), *self._map_grams.values()]

    def gram(self, *skipped: int) -> np.ndarray:
        """Return the components' whitened products at unit amplitude, less some of the maps."""
        return self.response_gram() * self._maps_product(*skipped)

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        """Yield groups of one map's columns, as `FactorProducts.likelihoods` does."""
        gram, band = self._noise.precision * self.gram(position), self._noise.axes[position].band
        yield slice(None), Likelihood(self._map_linear(position), gram[None], band)

    def spectrum(self, position: int) -> Spectrum:
        """Return the eigenvalues and eigenvectors of `likelihoods`' band, if it is dense."""
        return self._noise.axes[position].spectrum

    def overlap(self) -> Overlap:
        """Return the components' products. Straight after a sweep this needs no pass."""
        linear = np.sum(self._data_along_responses() * self._maps(self.map_axes), axis=0)
        return Overlap(linear, self.gram())
