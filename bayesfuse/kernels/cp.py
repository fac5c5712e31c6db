"""One Gibbs sweep of CP, with or without a `Timing`.

With `greedy`, each update takes its conditional's centre in place of a draw. That is the
optimiser of the warm start.
"""

import itertools
import math

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import ard, lagged, shear, subject_draws
from bayesfuse.kernels.cp_likelihood import FactorProducts, Overlap
from bayesfuse.kernels.cp_state import Problem, State, residual_of
from bayesfuse.kernels.lagged_likelihood import LaggedProducts
from bayesfuse.kernels.lagged_sources import LaggedSourceProducts
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise_updates import update_precision, update_shapes
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.source_likelihood import SourceProducts
from bayesfuse.kernels.sources import SourceNoise
from bayesfuse.kernels.subject_draws import SubjectProducts
from bayesfuse.kernels.subject_maps import SubjectDelays

# The noise's shape costs several sweeps of the factors, and the data pin it down far better.
# It is updated in every second draw, and in as few as every sixth as the data grow.
_SHAPE_CHANCES, _CELLS_A_SHAPE_UPDATE = (1 / 6, 1 / 2), 400_000
# Imputed cells are redrawn with it: in every sweep, unless the data are larger than this.
_CELLS_AN_IMPUTATION = 2_400_000


def products_of(problem: Problem, state: State) -> FactorProducts | LaggedProducts:
    """Return the products of a state, in the form that its noise and its timing need."""
    by_source = isinstance(state.noise, SourceNoise)
    if isinstance(state.timing, SubjectDelays):
        return SubjectProducts(state)
    if state.timing:
        return (LaggedSourceProducts if by_source else LaggedProducts)(state)
    return (SourceProducts if by_source else FactorProducts)(problem, state)


def sweep(rng: Generator, problem: Problem, state: State, repeats: int = 1) -> State:
    """Update every variable that is not frozen, leaving the posterior invariant."""
    for _ in range(repeats):
        state, overlap = update_components(rng, problem, state, greedy=False)
        state = follow_with_noise(rng, problem, state, overlap, repeats)
    return state


def follow_with_noise(
    rng: Generator, problem: Problem, state: State, overlap: Overlap, repeats: int
) -> State:
    """End one of a draw's `repeats` sweeps: update the precision, and at times all the noise."""
    rarest, oftenest = _SHAPE_CHANCES
    chance = min(oftenest, max(rarest, _CELLS_A_SHAPE_UPDATE / problem.data.size)) / repeats
    if problem.imputed:
        chance = max(rarest, _CELLS_AN_IMPUTATION / problem.data.size)
    if (problem.imputed or state.noise.learned) and (chance >= 1 or rng.random() < chance):
        return update_noise(rng, problem, state, greedy=False)
    misfit = state.energy - overlap.explained(state.amplitudes)
    return _update_precision(rng, problem, state, misfit, greedy=False)


def cost(problem: Problem) -> int:
    """Return roughly the work of one sweep, in cells of complete data under white noise."""
    extras = (1 + problem.unit_noise.correlated) * (3 if problem.gaps else 1)
    return problem.data.size * extras * (4 if problem.timing else 1)


def update_components(
    rng: Generator, problem: Problem, state: State, greedy: bool
) -> tuple[State, Overlap]:
    """Update the factors and amplitudes; also return the new components' products."""
    products = products_of(problem, state)
    positions = list(range(state.data.ndim))
    if isinstance(products, LaggedProducts):
        state = lagged.update_responses(rng, problem, state, products, greedy)
        positions = products.map_axes
    else:
        _shear_pairs(rng, problem, state, products, greedy)
    relevance = problem.relevance_prior
    amplitudes, lengths = state.amplitudes.copy(), state.lengths.copy()
    for position in positions:
        prior = problem.factor_priors[position]
        if prior.name in problem.frozen:
            continue
        learn = problem.frozen.isdisjoint((relevance.name, prior.length_name))
        # A map cannot carry the amplitudes alone while the subjects' deviations scale with them.
        learn = learn and not isinstance(products, SubjectProducts)
        factor = products.factors[position].copy()
        for group, likelihood in products.likelihoods(position, factor, amplitudes):
            factor[:, group], amplitudes[group], lengths[group] = ard.update_factor(
                rng,
                prior,
                relevance,
                likelihood,
                products.spectrum(position),
                factor[:, group],
                amplitudes[group],
                lengths[group],
                learn,
                greedy,
            )
        products.replace(position, factor)
    state = state._replace(amplitudes=amplitudes, lengths=lengths)
    if isinstance(products, SubjectProducts):
        state = subject_draws.update_maps(rng, problem, state, products, greedy)
    overlap = products.overlap()
    if not greedy and relevance.name not in problem.frozen:
        linear, gram = (state.noise.precision * term for term in overlap)
        hyperprior = (relevance.shape, relevance.rate, relevance.power)
        amplitudes = ard.draw_amplitudes(rng, amplitudes, linear, gram, hyperprior)
    state = state._replace(factors=tuple(products.factors), amplitudes=amplitudes)
    if isinstance(products, SubjectProducts) and not greedy:
        state = subject_draws.trade_scales(rng, problem, state)
    return state, overlap


def _update_precision(
    rng: Generator, problem: Problem, state: State, misfit: float, greedy: bool
) -> State:
    noise = update_precision(rng, problem.noise_prior, state.noise, misfit, problem.frozen, greedy)
    return state._replace(noise=noise)


def update_noise(rng: Generator, problem: Problem, state: State, greedy: bool) -> State:
    """Update the imputed cells and all of the noise."""
    residual = residual_of(problem, state)
    if problem.imputed and IMPUTED not in problem.frozen:
        state = _impute(rng, problem, state, residual)
    noise, misfit = update_shapes(
        rng, problem.noise_prior, state.noise, residual, problem.frozen, greedy
    )
    del residual
    return _update_precision(rng, problem, state.with_noise(noise), misfit, greedy)


def _impute(rng: Generator, problem: Problem, state: State, residual: np.ndarray) -> State:
    """Redraw the missing cells, in the state's data and, in place, in `residual`."""
    gaps, prior = problem.gaps, problem.factor_priors[-1]
    assert gaps and gaps.blocks
    impute(rng, state.noise, gaps.blocks, residual)
    if len(gaps.blank) and prior.name not in problem.frozen and not problem.timing:
        # Imputed cells would pin the time courses where nothing was observed. With the
        # residual held fixed in their place, those samples follow their prior.
        laplace = problem.relevance_prior.laplace
        *others, last = state.factors
        last = ard.redraw_from_prior(rng, prior, laplace, last, state.lengths, gaps.blank)
        state = state._replace(factors=(*others, last))
    if state.timing:
        state = state._replace(timing=state.timing.redraw_unseen(rng, gaps.missing, problem.frozen))
    data = state.signal()
    data += residual
    np.copyto(data, problem.data, where=~gaps.missing)
    return state._replace(data=data)


def _shear_pairs(
    rng: Generator, problem: Problem, state: State, products: FactorProducts, greedy: bool
) -> None:
    """Shear the factors in `products`, for every two dims in which that can help."""
    priors, shape = problem.factor_priors, state.data.shape
    free = [k for k, prior in enumerate(priors) if prior.name not in problem.frozen]
    outer = np.outer(state.amplitudes, state.amplitudes)
    weighted = None if problem.masked else state.weighted
    for pair in itertools.combinations([k for k in free if shape[k] > 1], 2):
        rest = outer * hadamard(products.grams, pair)
        if not shear.similar_pairs(rest).any():
            continue
        if math.prod(shape[k] for k in pair) == state.data.size:
            # In a matrix the signal does not change at all.
            precision, core = 0.0, np.zeros((len(rest),) * 3)
        else:
            if weighted is None:
                weighted = state.noise.weigh(_complete(rng, problem, state, greedy))
            core = products.pair_core(weighted, *pair) * state.amplitudes[:, None, None]
            precision, core = state.noise.precision, np.ascontiguousarray(core)
        first, second = (
            ard.shear_side(priors[k], products.factors[k], products.grams[k], state.lengths)
            for k in pair
        )
        plane = shear.Plane(first, second, rest, core, precision, problem.relevance_prior.laplace)
        products.shear(rng, pair, plane, state.amplitudes, greedy)
        for position, side in zip(pair, (first, second), strict=True):
            products.replace(position, side.profiles.T.copy())


def _complete(rng: Generator, problem: Problem, state: State, greedy: bool) -> np.ndarray:
    """Draw the cells that are left out, for the use of one move that needs complete data."""
    assert problem.masked
    missing, completed = problem.masked.missing, state.signal()
    np.copyto(completed, state.data, where=~missing)
    if not greedy:
        cells = np.unravel_index(np.flatnonzero(missing), missing.shape)
        variances = [axis.variances[i] for axis, i in zip(state.noise.axes, cells, strict=True)]
        completed[cells] += rng.normal(0.0, np.sqrt(hadamard(variances) / state.noise.precision))
    return completed
