"""One sweep of the sparse latent causal model."""

import math

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels.autoregression_updates import Evidence, draw_partials, lagged_products
from bayesfuse.kernels.factor_draws import laplace_precisions
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise_updates import update_precision, update_shapes
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.kernels.slcm_sources import Pace, draw_in_gaps, draw_sources, move
from bayesfuse.kernels.slcm_state import PARTIALS, SERIES, WEIGHTS, Problem, State
from bayesfuse.kernels.slcm_transfer import draw_transfer, whitened
from bayesfuse.kernels.variates import gamma

# Filtering a source and unfiltering its transfer function leaves the signal as it is. Plain Gibbs
# draws creep along such ridges, and over-relaxed ones go about (1 + c) / (1 - c) times as fast.
OVERRELAXED = Pace(-0.8)
PLAIN = Pace(0.0)
# A source with less power than this, against the noise, is redrawn only by this chance.
_SILENT_POWER, _SILENT_CHANCE = 1e-6, 0.1


def sweep(rng: Generator, problem: Problem, state: State, repeats: int = 1) -> State:
    """Update every variable that is not frozen, leaving the posterior invariant."""
    state = state.select(slice(None))
    for repeat in range(repeats, 0, -1):
        update_components(rng, problem, state, OVERRELAXED)
        if repeat == 1 or problem.gaps:
            state = update_levels(rng, problem, state)
    return state


def cost(problem: Problem) -> int:
    """Return roughly the work of one sweep, in cells of complete data under white noise."""
    return problem.data.size * 4


def _awake(rng: Generator, state: State) -> list[int]:
    """Choose sources by their transfer functions, which no update of a source changes."""
    powers = state.levels @ np.sum(state.transfer**2, axis=2)
    chosen = (powers > _SILENT_POWER) | (rng.random(len(powers)) < _SILENT_CHANCE)
    return np.flatnonzero(chosen).tolist()


def update_components(rng: Generator, problem: Problem, state: State, pace: Pace) -> None:
    """Redraw the sources, the transfer functions and the rates in place."""
    if SERIES not in problem.frozen and (chosen := _awake(rng, state)):
        draw_sources(rng, problem, state, chosen, pace)
    draw_transfer(rng, problem, state, pace)
    if problem.frozen.isdisjoint((SERIES, WEIGHTS)) and len(state.rates) > 1:
        for d in range(len(state.rates)):
            if d in _awake(rng, state):
                shear(rng, problem, state, d, pace)


def shear_conditional(
    state: State, d: int, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear term and the precision of the multiples that `shear` adds.

    `precisions` are those of the coefficients, in their scale mixture.
    """
    innovations = whitened(state.sources, state.partials[d])
    gram = np.sum(innovations @ innovations.swapaxes(1, 2), axis=0)
    filters = state.transfer[:, d, None]
    linear = np.sum(precisions * filters * state.transfer, axis=(0, 2)) - gram[d]
    precision = gram + np.diag(np.sum(precisions * filters**2, axis=(0, 2)))
    others = np.arange(len(gram)) != d
    return linear[others], precision[others][:, others]


def shear(rng: Generator, problem: Problem, state: State, d: int, pace: Pace) -> None:
    """Add multiples of the others to source `d`, and take them out of the transfer functions.

    The signal stays as it is, so only the priors hold this move, however clean the data.
    """
    rates = (state.rates * state.norms())[:, None]
    precisions = laplace_precisions(rng, state.transfer, rates, False)
    linear, precision = shear_conditional(state, d, precisions)
    root = np.linalg.cholesky(precision)
    pull = pace.pull * np.linalg.solve(root, linear) + pace.spread * rng.standard_normal(len(root))
    multiples = np.insert(np.linalg.solve(root.T, pull), d, 0.0)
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
        if SERIES not in problem.frozen:
            draw_in_gaps(rng, problem, state, _awake(rng, state), PLAIN)
    residual = state.residual()
    if gaps and gaps.blocks:
        signal = state.data - residual
        impute(rng, state.noise, gaps.blocks, residual)
        np.add(signal, residual, out=state.data, where=gaps.missing)
    prior, frozen = problem.noise_prior, problem.frozen
    noise, misfit = update_shapes(rng, prior, state.noise, residual, frozen, greedy)
    return state.with_noise(update_precision(rng, prior, noise, misfit, frozen, greedy))
