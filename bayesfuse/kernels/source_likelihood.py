"""The CP likelihood under noise with a spectrum for each source.

The channel and time factors no longer separate, so each of their columns has a precision matrix
of its own, and they are updated a column at a time.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import shear, source_patterns
from bayesfuse.kernels.cp_likelihood import FactorProducts
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood, Spectrum
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.sources import SourceNoise


class SourceProducts(FactorProducts):
    """`FactorProducts` that also keeps each component's whitened pattern in space and time.

    `grams` of the last two dims are those of the nearest separable noise.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        super().__init__(problem, state)
        self._space, self._time = state.data.ndim - 2, state.data.ndim - 1
        noise = cast(SourceNoise, state.noise)
        self._patterns = source_patterns.patterns_of(noise, *self._profiles()[-2:])

    def _profiles(self) -> list[np.ndarray]:
        return [factor.T.copy() for factor in self.factors]

    def _gram(self, position: int) -> np.ndarray:
        gram = source_patterns.gram(self._patterns, self.factors[self._space].T.copy())
        return (gram * hadamard(self.grams, [position, self._space, self._time]))[None]

    def spectrum(self, position: int) -> Spectrum:
        return NO_SPECTRUM

    def gram(self) -> np.ndarray:
        return self._gram(self._time)[0]

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        if position < self._space:
            yield from super().likelihoods(position, factor, amplitudes)
            return
        precision, in_time = self._noise.precision, position == self._time
        linear = precision * self.data.keep(position, self.factors)
        rest = precision * hadamard(self.grams, [self._space, self._time])
        maps, courses = self._profiles()[-2:]
        for d in range(len(amplitudes)):
            weights = rest[d] * amplitudes
            weights[d] = 0.0
            if in_time:
                overlap, band = source_patterns.course_terms(self._patterns, maps[d], weights)
            else:
                overlap, band = source_patterns.map_terms(self._patterns, d, weights)
            own = (linear[:, d] - overlap)[:, None]
            yield slice(d, d + 1), Likelihood(own, np.full((1, 1, 1), rest[d, d]), band)
            (courses if in_time else maps)[d] = factor[:, d]
            source_patterns.refresh(self._patterns, d, maps[d], courses[d], in_time)

    def components(
        self, pair: tuple[int, int], plane: shear.Plane, amplitudes: np.ndarray
    ) -> source_patterns.Components:
        """Return the components in arrays that follow the plane's changes."""
        profiles, grams = self._profiles(), list(self.grams)
        for position, side in zip(pair, plane[:2], strict=True):
            profiles[position], grams[position] = side.profiles, side.gram
        return source_patterns.Components(
            self._patterns, profiles[-2], profiles[-1], tuple(grams[:-2]), amplitudes, pair
        )

    def shear(
        self,
        rng: Generator,
        pair: tuple[int, int],
        plane: shear.Plane,
        amplitudes: np.ndarray,
        greedy: bool,
    ) -> None:
        source_patterns.shear_pairs(rng, plane, self.components(pair, plane, amplitudes), greedy)
