"""The timing of convolutive CP: each slice has a free, sparse filter.

Every coefficient has a Gamma-distributed precision of its own, which makes it Student-t. The
slices' factor holds the coefficients, slice after slice.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import ard
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood
from bayesfuse.kernels.timing import Priors, Timing
from bayesfuse.kernels.variates import gamma, slice_step

# Precisions and coefficients pin each other, and a round of both costs little beside a sweep.
_ROUNDS = 3
# The share of the filters' energy that centring may push off either end.
_STRAY_ENERGY = 0.02


def precision_conditional(dof: float, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the Gamma shape and rates of the precisions of coefficients on a unit scale."""
    return (dof + 1) / 2, (dof + coefficients**2) / 2


@njit(cache=True, fastmath=True)
def carried_log_density(
    log_amplitude: float, arguments: tuple[np.ndarray, float, tuple[float, float, float]]
) -> float:
    """Return the log conditional of a log amplitude, given the coefficients times it."""
    scaled, dof, (shape, rate, power) = arguments
    weight, tails = math.exp(-2 * log_amplitude) / dof, 0.0
    for value in scaled:
        tails += math.log(1 + weight * value * value)
    log_prior = -power * shape * log_amplitude - rate * math.exp(-power * log_amplitude)
    return log_prior - len(scaled) * log_amplitude - (dof + 1) * tails / 2


@njit(cache=True)
def _draw_amplitude(
    rng: Generator,
    amplitude: float,
    arguments: tuple[np.ndarray, float, tuple[float, float, float]],
) -> float:
    width = 20 / math.sqrt(len(arguments[0]))
    return math.exp(slice_step(rng, carried_log_density, arguments, math.log(amplitude), width))


@dataclass(frozen=True, eq=False)
class Filters(Timing):
    """Filters whose coefficients, the variable `name`, have `dof` degrees of freedom."""

    name: str
    dof: float

    @property
    def rows(self) -> int:
        return self.slice_count * self.lag_count

    @property
    def freedom(self) -> float:
        return self.slice_count * math.log(self.lag_count)

    def filters(self, column: np.ndarray, d: int) -> np.ndarray:
        return np.ascontiguousarray(column).reshape(self.slice_count, self.lag_count)

    def outline(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        filters = factor.reshape(self.slice_count, self.lag_count, -1)
        energy = np.sum(filters**2, axis=0).T + 1e-300
        return filters.sum(axis=1), energy / energy.sum(axis=1, keepdims=True)

    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {self.name: factors[self.slice_axis].reshape(self.slice_count, self.lag_count, -1)}

    def centred(self, column: np.ndarray, d: int) -> tuple[Self, np.ndarray, float]:
        filters = self.filters(column, d)
        energy = np.cumsum(np.sum(filters**2, axis=0))
        ends = np.searchsorted(energy, energy[-1] * np.array([_STRAY_ENERGY, 1 - _STRAY_ENERGY]))
        earlier = int((ends.sum() - self.lag_count + 1) / 2)
        return self, self.rolled(column, earlier), float(earlier)

    def rolled(self, column: np.ndarray, earlier: int) -> np.ndarray:
        """Return a component's column with every coefficient some lags earlier, round the ends."""
        return np.roll(column.reshape(self.slice_count, -1), -earlier, axis=1).ravel()

    def update(
        self,
        rng: Generator,
        priors: Priors,
        likelihood: Likelihood,
        d: int,
        column: np.ndarray,
        amplitude: float,
        greedy: bool,
    ) -> tuple[Self, np.ndarray, float]:
        prior, relevance, frozen = priors
        if prior.name in frozen:
            return self, column, amplitude
        scaled = amplitude * self.filters(column, d)
        for _ in range(_ROUNDS):
            precisions = gamma(rng, *precision_conditional(self.dof, scaled / amplitude), greedy)
            entries = ard.EntryPrior(np.zeros((1, self.lag_count)), precisions / amplitude**2)
            scaled = ard.draw_factor(
                rng,
                likelihood,
                NO_SPECTRUM,
                scaled,
                entries,
                prior.nonnegative,
                greedy,
                ard.OVERRELAXATION,
            )
            if not greedy and relevance.name not in frozen:
                hyperprior = (relevance.shape, relevance.rate, relevance.power)
                amplitude = _draw_amplitude(rng, amplitude, (scaled.ravel(), self.dof, hyperprior))
        return self, scaled.ravel() / amplitude, amplitude
