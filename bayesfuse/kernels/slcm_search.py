"""The SLCM's warm start: sources are seeded one by one, made sparse, and tried for redundancy."""

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import lags, slcm, slcm_reach, slcm_seeds
from bayesfuse.kernels.slcm import PLAIN
from bayesfuse.kernels.slcm_sources import Pace, draw_sources
from bayesfuse.kernels.slcm_state import Problem, State, by_trial, empty_state, to_values
from bayesfuse.kernels.slcm_transfer import fit_transfer, whitened

# The order of the sources' autoregressions. The search needs them even if the model has none.
MEMORY = 8
# A lasso threshold of this share of the largest coefficient carries sources along their ridges.
_SPARSE_SHARE = 0.1
_SPARSE_SWEEPS, _PLAIN_SWEEPS = 4, 3
_FAILED_SEEDS = 2
# Two sources this alike, in their series or in their transfer functions, may be one.
_SUSPECT_COSINE = 0.3
_POLISHING_SWEEPS = 4
_GREEDY = Pace(0.0, greedy=True)


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return _fill_to_cap(rng, problem, _find(rng, problem))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode, with its surplus components at their floor.

    The noise and the spectra stay as drawn: in a joint mode a source would become one channel.
    """
    state = _find(rng, problem)
    for _ in range(_POLISHING_SWEEPS if len(state.rates) else 0):
        draw_sources(rng, problem, state, range(len(state.rates)), _GREEDY)
        fit_transfer(problem, state)
    return _fill_to_cap(rng, problem, state)


def rehearse(problem: Problem) -> dict[str, np.ndarray]:
    """Run every compiled routine once, and return values of the right shapes."""
    rng = np.random.default_rng(0)
    state = _fill_to_cap(rng, problem, empty_state(problem))
    one = slcm.sweep(rng, problem, state.select(slice(1)))
    draw_sources(rng, problem, one, [0], PLAIN)
    fit_transfer(problem, one)
    _detectabilities(problem, one)
    return to_values(problem, state)


def _fill_to_cap(rng: Generator, problem: Problem, state: State) -> State:
    count, prior = problem.max_components - len(state.rates), problem.rate_prior
    (trials, size), (channels, lag_count) = problem.series_shape, problem.allowed.shape
    scale = prior.rate / prior.shape / np.sqrt(trials * size)
    transfer = rng.laplace(0.0, scale, (channels, count, lag_count)) * problem.allowed[:, None]
    rates = np.full(count, prior.shape / prior.rate)
    return state.extend(transfer, rng.standard_normal((trials, count, size)), rates)


def _find(rng: Generator, problem: Problem) -> State:
    memory = max(problem.memory, min(MEMORY, problem.series_shape[1] // 4))
    coloured = problem._replace(memory=memory)
    state = empty_state(coloured)
    for _ in range(_PLAIN_SWEEPS):
        state = slcm.update_levels(rng, coloured, state, greedy=True)
    state = _grow(rng, coloured, state, _FAILED_SEEDS)
    while (suspect := _suspect(coloured, state)) is not None:
        reduced = _settle(rng, coloured, state.select(np.arange(len(state.rates)) != suspect))
        reduced = _grow(rng, coloured, reduced, 1)
        if len(reduced.rates) >= len(state.rates):
            break
        state = reduced
    state = _settle(rng, coloured, _settle(rng, coloured, state), earliest=True)
    state = state._replace(partials=state.partials[:, : problem.memory].copy())
    slcm.update_spectra(rng, problem, state, greedy=True)
    return state


def _grow(rng: Generator, problem: Problem, state: State, patience: int) -> State:
    """Add sources until the cap is reached, or `patience` seeds have come to nothing."""
    while patience and len(state.rates) < problem.max_components:
        seeded = slcm_seeds.seed(rng, problem, state)
        grown = _settle(rng, problem, slcm.update_levels(rng, problem, seeded, greedy=True))
        patience -= len(grown.rates) <= len(state.rates)
        state = grown if len(grown.rates) >= len(state.rates) else state
    return state


def _settle(rng: Generator, problem: Problem, state: State, earliest: bool = False) -> State:
    """Make the sources sparse, fit them without that bias, and drop those that fade."""
    if not len(state.rates):
        return slcm.update_levels(rng, problem, state, greedy=True)
    state = _refit(rng, problem, state.select(slice(None)), 1)
    sizes = np.sqrt(np.sum(by_trial(state.data) ** 2, axis=(0, 2)))[:, None] + 1e-150
    for _ in range(_SPARSE_SWEEPS):
        largest = np.max(np.abs(state.transfer).max(axis=2) / sizes, axis=0)
        fit_transfer(problem, state, _SPARSE_SHARE * largest * sizes)
        draw_sources(rng, problem, state, range(len(state.rates)), PLAIN)
        slcm.update_spectra(rng, problem, state, greedy=True)
    fit_transfer(problem, state)
    slcm_seeds.place_windows(problem, state, earliest)
    state = _refit(rng, problem, state, _PLAIN_SWEEPS)
    return state.select(_detectabilities(problem, state) > 1)


def _refit(rng: Generator, problem: Problem, state: State, sweeps: int) -> State:
    for _ in range(sweeps):
        slcm.update_components(rng, problem, state, PLAIN)
        state = slcm.update_levels(rng, problem, state, greedy=True)
    return state


def _detectabilities(problem: Problem, state: State) -> np.ndarray:
    norms = state.norms()[:, None]
    recorded = state.sources[..., problem.lag_count - 1 :] / norms
    lagged = slcm_reach.autocovariances(recorded, state.noise_partials, problem.lag_count)
    parts = (state.transfer * norms).swapaxes(0, 1), state.rates, state.levels, lagged
    return slcm_reach.assess(problem, *(part[None] for part in parts)).detectability[0]


def _suspect(problem: Problem, state: State) -> int | None:
    """Return the weaker of the two most similar sources, if they may be one."""
    if len(state.rates) < 2:
        return None
    filters = state.transfer * np.sqrt(state.levels)[:, None, None]
    innovations = whitened(state.sources, state.noise_partials)
    count, lag_count = len(state.rates), problem.lag_count
    gram = lags.window_gram(innovations, lag_count).reshape(count, lag_count, count, lag_count)
    products = np.abs(lags.filter_overlaps(filters, filters)).max(axis=2), np.abs(gram).max((1, 3))
    cosines = np.max([p / np.sqrt(np.outer(p.diagonal(), p.diagonal())) for p in products], axis=0)
    np.fill_diagonal(cosines, 0.0)
    pair = np.array(np.unravel_index(cosines.argmax(), cosines.shape))
    energies = products[0].diagonal() * products[1].diagonal()
    return int(pair[energies[pair].argmin()]) if cosines.max() > _SUSPECT_COSINE else None
