"""One sweep of the sparse latent causal model."""

import math

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded
from bayesfuse.kernels.autoregression_updates import Evidence, draw_partials, lagged_products
from bayesfuse.kernels.factor_draws import laplace_precisions
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise_updates import update_precision, update_shapes
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.kernels.pieces import Pieces
from bayesfuse.kernels.slcm_sources import PLAIN, Pace, draw_in_gaps, draw_sources, move, solve_rows
from bayesfuse.kernels.slcm_state import PARTIALS, RATE, SERIES, WEIGHTS, Problem, State
from bayesfuse.kernels.slcm_transfer import draw_transfer, whitened
from bayesfuse.kernels.variates import gamma

# Filtering a source and unfiltering its transfer function leaves the signal as it is. Plain Gibbs
# draws creep along such ridges, and over-relaxed ones go about (1 + c) / (1 - c) times as fast.
OVERRELAXED = Pace(-0.8)
# Surplus components follow their prior, and join a draw's sweeps only by this chance.
_SURPLUS_CHANCE = 0.2
# With more cells missing, stale imputations would hold the sweeps of one draw back.
_MUCH_MISSING = 0.3
_FIXED_COST = 160_000


def sweep(rng: Generator, problem: Problem, state: State, repeats: int = 1) -> State:
    """Update the variables that are not frozen, leaving the posterior invariant."""
    if not state.surplus:
        return _sweep_all(rng, problem, state, repeats)
    if rng.random() < _SURPLUS_CHANCE:
        state = _sweep_all(rng, problem, state, 1)
    found, surplus = (
        state.select(part) for part in (slice(-state.surplus), slice(-state.surplus, None))
    )
    rest = surplus.residual()
    found = _sweep_all(rng, problem, found._replace(data=rest).with_noise(state.noise), repeats)
    data = state.data + (found.data - rest) if problem.gaps else state.data
    return found.join(surplus)._replace(data=data, surplus=state.surplus).with_noise(found.noise)


def _sweep_all(rng: Generator, problem: Problem, state: State, repeats: int) -> State:
    state = state.select(slice(None))
    for repeat in range(repeats, 0, -1):
        update_components(rng, problem, state, OVERRELAXED)
        if repeat == 1 or (problem.gaps and problem.gaps.share > _MUCH_MISSING):
            state = update_levels(rng, problem, state)
    return state


def cost(problem: Problem) -> int:
    """Return roughly the work of one sweep, in cells of complete data under white noise."""
    return 4 * problem.data.size + _FIXED_COST


def update_components(rng: Generator, problem: Problem, state: State, pace: Pace) -> None:
    """Redraw the sources, the transfer functions and the rates in place."""
    count = len(state.rates)
    if count and SERIES not in problem.frozen:
        draw_sources(rng, problem, state, pace)
    if count:
        draw_transfer(rng, problem, state, pace)
    for d in range(count if count > 1 and problem.frozen.isdisjoint((SERIES, WEIGHTS)) else 0):
        # A shear changes what the precisions rest on only if the rates cannot follow the norms.
        if d == 0 or RATE in problem.frozen:
            rates = np.repeat(state.rates * state.norms(), problem.lag_count)
            rows = state.transfer.reshape(len(state.transfer), -1)
            precisions = laplace_precisions(rng, rows, rates, False).reshape(state.transfer.shape)
        shear(rng, problem, state, d, precisions, pace)


def shear_conditional(
    state: State, d: int, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear term and the precision of the multiples that `shear` adds.

    `precisions` are those of the coefficients, in their scale mixture.
    """
    innovations = whitened(state.sources, state.partials[d])
    return _shear_terms(innovations, state.transfer, precisions, d)


@njit(cache=True, fastmath=True)
def _shear_terms(
    innovations: np.ndarray, transfer: np.ndarray, precisions: np.ndarray, d: int
) -> tuple[np.ndarray, np.ndarray]:
    channels, count, lag_count = transfer.shape
    linear, precision = np.zeros(count - 1), np.zeros((count - 1, count - 1))
    for m in range(count - 1):
        e = m + (m >= d)
        for trial in innovations:
            linear[m] -= banded.inner(trial[d], trial[e])
            for n in range(count - 1):
                precision[m, n] += banded.inner(trial[e], trial[n + (n >= d)])
        for i, lag in np.ndindex(channels, lag_count):
            weight = precisions[i, e, lag] * transfer[i, d, lag]
            linear[m] += weight * transfer[i, e, lag]
            precision[m, m] += weight * transfer[i, d, lag]
    return linear, precision


def shear(
    rng: Generator, problem: Problem, state: State, d: int, precisions: np.ndarray, pace: Pace
) -> None:
    """Add multiples of the others to source `d`, and take them out of the transfer functions.

    The signal stays as it is, so only the priors hold this move, however clean the data.
    """
    linear, precision = shear_conditional(state, d, precisions)
    normals, multiples = (
        pace.spread * rng.standard_normal((1, len(linear))),
        np.zeros(len(linear) + 1),
    )
    (drawn,) = solve_rows(banded.from_dense(precision), pace.pull * linear[None], normals)
    multiples[:d], multiples[d + 1 :] = drawn[:d], drawn[d:]
    if move(rng, problem, state, d, (slice(None), slice(None)), multiples @ state.sources, pace):
        state.transfer[:] -= multiples[:, None] * state.transfer[:, d, None]


def series_evidence(series: np.ndarray, order: int) -> Evidence:
    """Return what one source's (trial, time) series say of its partial autocorrelations."""
    products = lagged_products(np.ascontiguousarray(series), order)
    return Evidence(products, np.zeros_like(products), float(len(series)), series.shape[1])


def stretch_conditional(state: State, d: int) -> tuple[float, float]:
    """Return the Gamma shape and rate of the square of a factor on a source's Gaussian series."""
    innovations = whitened(state.sources[:, d], state.partials[d])
    return innovations.size / 2, float(np.vdot(innovations, innovations)) / 2


def update_spectra(rng: Generator, problem: Problem, state: State, greedy: bool = False) -> None:
    """Redraw in place each source's autoregression, and the norm that the model divides out."""
    for d, partials in enumerate(state.partials):
        if problem.memory and PARTIALS not in problem.frozen:
            evidence = series_evidence(state.sources[:, d], problem.memory)
            draw_partials(rng, partials, evidence, greedy)
        if SERIES not in problem.frozen:
            factor = math.sqrt(gamma(rng, *stretch_conditional(state, d), greedy))
            state.sources[:, d] *= factor
            state.transfer[:, d] /= factor


def update_levels(rng: Generator, problem: Problem, state: State, greedy: bool = False) -> State:
    """Update the sources' spectra in place, and return the state with new gaps and noise."""
    update_spectra(rng, problem, state, greedy)
    gaps = None if IMPUTED in problem.frozen else problem.gaps
    if gaps:
        state = state._replace(data=state.data.copy())
        if problem.long_gaps is not None and SERIES not in problem.frozen:
            draw_in_gaps(rng, problem, state, PLAIN)
    residual = state.residual()
    if gaps and gaps.blocks:
        signal = state.data - residual
        impute(rng, state.noise, gaps.blocks, residual)
        np.add(signal, residual, out=state.data, where=gaps.missing)
    prior, frozen = problem.noise_prior, problem.frozen
    noise, misfit = update_shapes(rng, prior, state.noise, Pieces.whole(residual), frozen, greedy)
    return state.with_noise(update_precision(rng, prior, noise, misfit, frozen, greedy))
