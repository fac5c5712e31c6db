"""Non-negative CP components as a `jumps.Family`."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import ard, banded, factor_draws, matching, search
from bayesfuse.kernels.cp_likelihood import FactorProducts
from bayesfuse.kernels.cp_state import Problem, State, residual_of
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.nmf_gibbs import prior_draws, prior_scale
from bayesfuse.kernels.products import hadamard

# A newcomer's log amplitude is logistic with this scale, about a share of its parent's or of the
# prior's own scale. That share is near the noise threshold, where the order is in doubt.
_PROPOSAL_SCALE, _SHARE_OF_PARENT, _SHARE_OF_PRIOR = 0.25, 0.4, 0.25
# Of all removals, this share picks its components evenly.
_EVEN_SHARE = 0.1


@njit(cache=True)
def _redraw_rates(
    rng: Generator, scaled: np.ndarray, sizes: np.ndarray, prior: tuple[float, float]
) -> None:
    shape, rates = ard.relevance_conditional((prior[0], prior[1], True), scaled, 0.0)
    for d in range(len(sizes) - 1):
        sizes[d] = rates[d] / rng.standard_gamma(shape)


@njit(cache=True)
def _last_terms(likelihood: Likelihood, scaled: np.ndarray) -> tuple[float, float]:
    """Return the linear and the quadratic term of a gain on the last column."""
    _, gram, band = likelihood
    last = scaled.shape[1] - 1
    column = scaled[:, last].copy()
    weighted = banded.multiply(band, column)
    for i in range(len(column)):
        weighted[i] *= gram[min(i, len(gram) - 1), last, last]
    linear = factor_draws.column_linear(likelihood, scaled, last)
    return banded.inner(linear, column), banded.inner(weighted, column)


@njit(cache=True)
def _update(
    rng: Generator,
    likelihood: Likelihood,
    factor: np.ndarray,
    sizes: np.ndarray,
    prior: tuple[float, float],
    backward: bool,
) -> tuple[np.ndarray, tuple[float, float]]:
    """Redraw a factor and, in place, all `sizes` (weighted amplitudes) but the last."""
    scaled = factor * sizes
    if backward:
        _redraw_rates(rng, scaled, sizes, prior)
    tilted = Likelihood(likelihood.linear - 1 / sizes, likelihood.gram, likelihood.band)
    flat = np.zeros((1, len(sizes)))
    scaled = factor_draws.draw_nonnegative(rng, tilted, scaled, flat, False, 1, backward)
    if not backward:
        _redraw_rates(rng, scaled, sizes, prior)
    return scaled / sizes, _last_terms(likelihood, scaled)


class _Bridge:
    """The last component keeps its amplitude, or that would simply make up for its weight."""

    def __init__(self, problem: Problem, state: State, moving: int, weight: float) -> None:
        resting = np.arange(len(state.amplitudes)) < len(state.amplitudes) - moving
        self._resting, part = state.select(resting), state.select(~resting)
        if resting.any():
            part = part._replace(data=residual_of(problem, self._resting)).with_noise(state.noise)
        self._products = FactorProducts(problem, part)
        self._prior = (problem.relevance_prior.shape, prior_scale(problem, state))
        self._amplitude, self._sizes = part.amplitudes[-1], part.amplitudes.copy()
        # The log likelihood is linear * w - quadratic * w**2 / 2 in the weight w.
        self._linear, self._quadratic = _last_terms(
            self._likelihood(0), part.factors[0] * self._sizes
        )
        self._weight = weight

    def _likelihood(self, position: int) -> Likelihood:
        factor = self._products.factors[position]
        return next(self._products.likelihoods(position, factor, self._sizes))[1]

    def reweigh(self, weight: float) -> float:
        before, self._weight = self._weight, weight
        return (weight - before) * (self._linear - self._quadratic * (weight + before) / 2)

    def sweep(self, rng: Generator, backward: bool) -> None:
        products, weight = self._products, self._weight
        self._sizes[-1] = weight * self._amplitude
        for position in range(len(products.factors))[:: -1 if backward else 1]:
            likelihood, factor = self._likelihood(position), products.factors[position]
            factor, terms = _update(rng, likelihood, factor, self._sizes, self._prior, backward)
            products.replace(position, factor)
        self._linear, self._quadratic = terms[0] / weight, terms[1] / weight**2

    def state(self) -> State:
        amplitudes = np.append(self._sizes[:-1], self._amplitude)
        return self._resting.extend(self._products.factors, amplitudes)


def _blended(weights: np.ndarray) -> np.ndarray:
    return _EVEN_SHARE / weights.size + (1 - _EVEN_SHARE) * weights / (weights.sum() + 1e-300)


class Components(NamedTuple):
    """Components with unit exponential factors, and rates whose Gamma prior follows the noise."""

    problem: Problem

    def order(self, state: State) -> int:
        return len(state.amplitudes)

    def log_order_prior(self, order: int) -> float:
        table = self.problem.order_prior
        assert table is not None
        return float(table[order]) if order < len(table) else -math.inf

    def select(self, state: State, components: np.ndarray) -> State:
        return state.select(components)

    def _usual_amplitude(self, state: State, parent: float | None) -> float:
        if parent is None:
            return _SHARE_OF_PRIOR * prior_scale(self.problem, state)
        return _SHARE_OF_PARENT * parent

    def propose(self, rng: Generator, state: State, from_last: bool) -> State:
        usual = self._usual_amplitude(state, state.amplitudes[-1] if from_last else None)
        factors, _ = prior_draws(rng, self.problem, state, 1)
        return state.extend(factors, usual * np.exp(rng.logistic(0.0, _PROPOSAL_SCALE, 1)))

    def log_prior_over_proposal(self, state: State, from_last: bool) -> float:
        usual = self._usual_amplitude(state, state.amplitudes[-2] if from_last else None)
        amplitude, shape = state.amplitudes[-1], self.problem.relevance_prior.shape
        # Both densities are those of the log amplitude.
        variate = prior_scale(self.problem, state) / amplitude
        log_prior = shape * math.log(variate) - variate - math.lgamma(shape)
        distance = abs(math.log(amplitude / usual)) / _PROPOSAL_SCALE
        return (
            log_prior + distance + 2 * math.log1p(math.exp(-distance)) + math.log(_PROPOSAL_SCALE)
        )

    def frailties(self, state: State) -> np.ndarray:
        return _blended((search.unique_strengths(self.problem, state) + 1e-6) ** -8.0)

    def affinities(self, state: State) -> np.ndarray:
        """One component can absorb another that resembles it in all dims but one."""
        units = [matching.unit_columns(factor)[0] for factor in state.factors]
        cosines = [unit.T @ unit for unit in units]
        alike = np.max([hadamard(cosines, [k]) for k in range(len(cosines))], axis=0)
        np.fill_diagonal(alike, 0.0)
        return _blended(alike**16 * self.frailties(state)[:, None] ** 0.25)

    def bridge(self, state: State, moving: int, weight: float) -> _Bridge:
        return _Bridge(self.problem, state, moving, weight)
