"""One Gibbs sweep of CP, with or without a `Timing`.

With `greedy`, each update takes its conditional's centre in place of a draw. That is the
optimiser of the warm start.
"""

import itertools

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import ard, lagged, shear, subject_draws
from bayesfuse.kernels.contraction import Contraction
from bayesfuse.kernels.cp_likelihood import FactorProducts, Overlap
from bayesfuse.kernels.cp_state import Problem, State, residual_of, residual_pieces
from bayesfuse.kernels.lagged_likelihood import LaggedProducts
from bayesfuse.kernels.lagged_sources import LaggedSourceProducts
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise_updates import update_precision, update_shapes
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.kernels.pieces import Pieces
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.source_likelihood import SourceProducts
from bayesfuse.kernels.sources import SourceNoise
from bayesfuse.kernels.subject_draws import SubjectProducts
from bayesfuse.kernels.subject_maps import SubjectDelays

# The noise's shape costs several sweeps of the factors, and the data pin it down far better.
# It is updated in every second draw, and in as few as every sixth as the data grow.
_SHAPE_CHANCES, _CELLS_A_SHAPE_UPDATE = (1 / 6, 1 / 2), 400_000
# Larger data have few draws, of many sweeps each. Those update it in every twelfth sweep.
_THINNED_CELLS = 2**24
# Imputed cells are redrawn with it: in every sweep, unless the data are larger than this.
_CELLS_AN_IMPUTATION = 2_400_000
# Components below this share of the noise threshold's square are no reason to shear.
_AUDIBLE = 0.01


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
    if problem.data.size > _THINNED_CELLS:
        chance = max(chance, rarest / 2)
    if problem.imputed:
        chance = max(rarest, _CELLS_AN_IMPUTATION / problem.data.size)
    if problem.needs_residual and (chance >= 1 or rng.random() < chance):
        return update_noise(rng, problem, state, greedy=False)
    return update_level(rng, problem, state, overlap, greedy=False)


def update_level(
    rng: Generator, problem: Problem, state: State, overlap: Overlap, greedy: bool
) -> State:
    """Update the noise's overall precision alone, which needs no pass over the data."""
    misfit = state.energy - overlap.explained(state.amplitudes)
    return _update_precision(rng, problem, state, misfit, greedy)


def cost(problem: Problem) -> int:
    """Return roughly the work of one sweep, in cells of complete data under white noise."""
    extras = (1 + problem.unit_noise.correlated) * (3 if problem.gaps else 1)
    return problem.data.size * extras * (4 if problem.timing else 1)


def update_components(
    rng: Generator, problem: Problem, state: State, greedy: bool
) -> tuple[State, Overlap]:
    """Update the factors and amplitudes; also return the new components' products."""
    products = products_of(problem, state)
    # On clean real data, searches that settle the short factors first end in better modes.
    positions = list(range(state.data.ndim))[:: -1 if greedy and not state.noise.correlated else 1]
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
    if problem.imputed and IMPUTED not in problem.frozen:
        whole = residual_of(problem, state)
        state, residual = _impute(rng, problem, state, whole), Pieces.whole(whole)
        del whole
    else:
        residual = residual_pieces(problem, state)
    noise, misfit = update_shapes(
        rng, problem.noise_prior, state.noise, residual, problem.frozen, greedy
    )
    del residual
    state = _update_precision(rng, problem, state._replace(noise=noise), misfit, greedy)
    if state.timing or not len(state.amplitudes):
        return state.with_noise(state.noise, None if state.timing else misfit)
    # The products that the next sweep needs anyway give the data's energy. Until then, the last
    # one serves to choose their precision.
    state = state.with_noise(state.noise, max(state.energy, misfit))
    explained = products_of(problem, state).overlap().explained(state.amplitudes)
    return state._replace(energy=misfit + explained)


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
    least = _AUDIBLE * problem.threshold**2 / state.noise.precision
    weighted: Contraction | None = None if problem.masked else products.data
    for pair in itertools.combinations([k for k in free if shape[k] > 1], 2):
        rest = outer * hadamard(products.grams, pair)
        cells = shape[pair[0]] * shape[pair[1]]
        if not shear.is_worthwhile(rest, least / cells):
            continue
        if cells == state.data.size:
            # In a matrix the signal does not change at all.
            precision, core = 0.0, np.zeros((len(rest),) * 3)
        else:
            if weighted is None:
                weighted = Contraction.of(state.noise.weigh(_complete(rng, problem, state, greedy)))
            core = weighted.core(products.factors, *pair) * state.amplitudes[:, None, None]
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
