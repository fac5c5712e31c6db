"""Updates of the SLCM's transfer functions and their rates, given the sources."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import ard, autoregression, lags
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood, laplace_precisions
from bayesfuse.kernels.slcm_sources import Pace
from bayesfuse.kernels.slcm_state import RATE, WEIGHTS, Problem, State, by_trial
from bayesfuse.kernels.variates import gamma

_MOST_LASSO_PASSES, _LASSO_TOLERANCE = 100, 1e-3


class Regression(NamedTuple):
    """The likelihood of the coefficients, whose columns run over components and then lags.

    For channel i its logarithm is ``cross[i] @ b - levels[i] * b @ gram @ b / 2``.
    """

    cross: np.ndarray
    gram: np.ndarray
    levels: np.ndarray

    def of_component(self, transfer: np.ndarray, d: int, allowed: np.ndarray) -> Likelihood:
        """Return the likelihood of one transfer function, given the others."""
        own = slice(d * transfer.shape[2], (d + 1) * transfer.shape[2])
        gram = self.gram[own, own].copy()
        others = transfer.reshape(len(transfer), -1) @ self.gram[:, own] - transfer[:, d] @ gram
        linear = allowed * (self.cross[:, own] - self.levels[:, None] * others)
        grams = gram[None] if allowed.all() else gram * allowed[:, None] * allowed[..., None]
        return Likelihood(linear, grams, self.levels[:, None])


def regression_of(state: State) -> Regression:
    """Return the data's products with the lagged sources, and those sources' own."""
    channels, count, lag_count = state.transfer.shape
    weighted, cross = by_trial(state.weighted), np.zeros((channels, count * lag_count))
    for (trials, times), windows in lags.stacked_windows(state.sources, lag_count):
        cross += np.sum(weighted[trials, :, times] @ windows.swapaxes(1, 2), axis=0)
    return Regression(state.noise.precision * cross, _whitened_gram(state), state.levels)


def _whitened_gram(state: State) -> np.ndarray:
    """Whitening commutes with a lag, except in the first samples, which have their own filters."""
    lag_count, order = state.transfer.shape[2], len(state.noise_partials)
    filters = autoregression.whitening_filters(state.noise_partials)
    steady = whitened(state.sources, state.noise_partials)[..., order:]
    gram = lags.window_gram(np.ascontiguousarray(steady), lag_count)
    if order:
        first = lags.windows(state.sources[..., : order + lag_count - 1], lag_count)
        rows = autoregression.whiten(filters[None], first.reshape(-1, order), False)
        head = rows.reshape(len(first), -1, order)
        gram += (head @ head.swapaxes(1, 2)).sum(axis=0)
    return gram


def whitened(series: np.ndarray, partials: np.ndarray) -> np.ndarray:
    """Return the innovations along the last axis, under one autoregression."""
    filters = autoregression.whitening_filters(partials)[None]
    rows = np.ascontiguousarray(series).reshape(-1, series.shape[-1])
    return autoregression.whiten(filters, rows, False).reshape(series.shape)


def rate_conditional(problem: Problem, state: State) -> tuple[float, np.ndarray]:
    """Return the rates' Gamma shape and rates, given the transfer functions."""
    coefficients = state.transfer.swapaxes(1, 2)[problem.allowed] * state.norms()
    return ard.relevance_conditional(problem.rate_prior[:], coefficients, 0.0)


def draw_transfer(rng: Generator, problem: Problem, state: State, pace: Pace) -> None:
    """Redraw in place each transfer function, through its scale mixture, and then the rates."""
    regression, norms = regression_of(state), state.norms()
    for d, rate in enumerate(state.rates * norms if WEIGHTS not in problem.frozen else ()):
        likelihood = regression.of_component(state.transfer, d, problem.allowed)
        filters = state.transfer[:, d].copy()
        precisions = laplace_precisions(rng, filters, np.full(filters.shape[1], rate), False)
        entries = ard.EntryPrior(np.zeros((1, filters.shape[1])), precisions)
        drawn = ard.draw_factor(
            rng, likelihood, NO_SPECTRUM, filters, entries, False, False, pace.carried
        )
        state.transfer[:, d] = drawn * problem.allowed
    if RATE in problem.frozen:
        return
    if WEIGHTS not in problem.frozen:
        state.rates[:] = gamma(rng, *rate_conditional(problem, state), False)
    prior = problem.rate_prior
    linear, gram = amplitude_likelihood(regression, state)
    amplitudes = ard.draw_amplitudes(
        rng, 1 / state.rates, linear, gram, (prior.shape, prior.rate, 1.0)
    )
    state.transfer[:] *= (amplitudes * state.rates)[:, None]
    state.rates[:] = 1 / amplitudes


def amplitude_likelihood(regression: Regression, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear and quadratic terms of the reciprocal rates, with the weights fixed."""
    channels, count, lag_count = state.transfer.shape
    unit = (state.transfer * state.rates[:, None]).reshape(channels, -1)
    products = regression.gram * (unit.T @ (regression.levels[:, None] * unit))
    linear = np.sum(regression.cross * unit, axis=0).reshape(count, lag_count).sum(axis=1)
    return linear, products.reshape(count, lag_count, count, lag_count).sum(axis=(1, 3))


def fit_transfer(
    problem: Problem, state: State, floors: np.ndarray | None = None, relaxed: bool = False
) -> None:
    """Set each transfer function to its lasso estimate, in place.

    Coefficients below the (channel, component) `floors` go to zero, whatever the rate. The others
    shrink by as much, unless the fit is `relaxed`.
    """
    regression, norms = regression_of(state), state.norms()
    for d, rate in enumerate(state.rates * norms):
        linear, grams, _ = regression.of_component(state.transfer, d, problem.allowed)
        filters, penalties = state.transfer[:, d].copy(), np.full(linear.shape, rate)
        if floors is not None:
            curvatures = regression.levels * grams.diagonal(axis1=1, axis2=2).max()
            raised = np.maximum(penalties, (floors[:, d] * curvatures)[:, None])
            _lasso(linear, grams, regression.levels, raised, filters)
            penalties[filters == 0] = np.inf
        if floors is None or relaxed:
            _lasso(linear, grams, regression.levels, penalties, filters)
        state.transfer[:, d] = filters


@njit(cache=True)
def _lasso(
    linear: np.ndarray,
    grams: np.ndarray,
    levels: np.ndarray,
    penalties: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Solve each row's lasso in place, by coordinate descent."""
    for i, row in enumerate(rows):
        gram = grams[min(i, len(grams) - 1)]
        for _ in range(_MOST_LASSO_PASSES):
            gain = 0.0
            for j in range(len(row)):
                curvature, pull, old = levels[i] * gram[j, j], linear[i, j], row[j]
                for m in range(len(row)):
                    pull -= (m != j) * levels[i] * gram[j, m] * row[m]
                excess = abs(pull) - penalties[i, j]
                row[j] = np.sign(pull) * excess / curvature if excess > 0 < curvature else 0.0
                gain += curvature * (row[j] - old) ** 2
            if gain < _LASSO_TOLERANCE:
                break
