"""The SLCM's warm start: sources are seeded one by one, made sparse, and tried for redundancy."""

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import lags, slcm, slcm_reach, slcm_seeds
from bayesfuse.kernels.slcm_evidence import earns_its_place
from bayesfuse.kernels.slcm_rotation import untangle
from bayesfuse.kernels.slcm_sources import GREEDY, PLAIN, draw_sources
from bayesfuse.kernels.slcm_state import Problem, State, channel_sizes, empty_state, to_values
from bayesfuse.kernels.slcm_transfer import fit_transfer, rate_conditional, whitened

# The order of the sources' autoregressions. The search needs them even if the model has none.
MEMORY = 8
# A lasso threshold of this share of the largest coefficient carries sources along their ridges.
_SPARSE_SHARE = 0.1
# Whether each sparse sweep refits the coefficients that it keeps, to undo their shrinkage.
_SPARSE_SWEEPS = (False, False, False, True, True)
_MOST_SWEEPS, _SETTLED_ERRORS = 20, 0.3
_WANDERING_ROUNDS, _SWEEPS_A_ROUND = 7, 4
_NOISE_ROUNDS = 2
# Seeds are the best of many chances, so they must pass the threshold by a margin.
_KEPT = 1.25
# Two sources this alike, in their series or in their transfer functions, may be one.
_SUSPECT_COSINE = 0.4
_POLISHING_SWEEPS = 3
# Under a prior that expects larger coefficients, the components that were not found matter too.
_NEGLIGIBLE_AMPLITUDE = 1e-3


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return _fill_to_cap(rng, problem, _find(rng, problem))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode, with each rate by the published update and surplus components at their floor.

    The noise and the spectra stay as drawn: in a joint mode a source would become one channel.
    """
    state = _find(rng, problem)
    for _ in range(_POLISHING_SWEEPS if len(state.rates) else 0):
        # The lasso alone would take hundreds of sweeps to undo the last draw's drift.
        _sparsify(problem, state, relaxed=True)
        draw_sources(rng, problem, state, GREEDY)
    for _ in range(_POLISHING_SWEEPS if len(state.rates) else 0):
        draw_sources(rng, problem, state, GREEDY)
        fit_transfer(problem, state)
        shape, rates = rate_conditional(problem, state)
        state.rates[:] = (shape - 1) / rates
    return _fill_to_cap(rng, problem, state)


def rehearse(problem: Problem) -> dict[str, np.ndarray]:
    """Run every compiled routine once, and return values of the right shapes."""
    rng = np.random.default_rng(0)
    state = _fill_to_cap(rng, problem, empty_state(problem))
    one = slcm.sweep(rng, problem, state.select(slice(1))._replace(surplus=0))
    draw_sources(rng, problem, one, PLAIN)
    fit_transfer(problem, one)
    _detectabilities(problem, one)
    return to_values(problem, state)


def _fill_to_cap(rng: Generator, problem: Problem, state: State) -> State:
    count, prior = problem.max_components - len(state.rates), problem.rate_prior
    (trials, size), (channels, lag_count) = problem.series_shape, problem.allowed.shape
    scale = prior.rate / prior.shape / np.sqrt(trials * size)
    transfer = rng.laplace(0.0, scale, (channels, count, lag_count)) * problem.allowed[:, None]
    rates = np.full(count, prior.shape / prior.rate)
    sources = rng.standard_normal((trials, count, size))
    is_negligible = prior.rate / prior.shape < _NEGLIGIBLE_AMPLITUDE
    return state.extend(transfer, sources, rates)._replace(surplus=count * is_negligible)


def _find(rng: Generator, problem: Problem) -> State:
    memory = max(problem.memory, min(MEMORY, problem.series_shape[1] // 4))
    state = _search(rng, problem._replace(memory=memory))
    state = state._replace(partials=state.partials[:, : problem.memory].copy())
    slcm.update_spectra(rng, problem, state, greedy=True)
    return state


def _search(rng: Generator, problem: Problem) -> State:
    state = empty_state(problem)
    for _ in range(_NOISE_ROUNDS):
        state = slcm.update_levels(rng, problem, state, greedy=True)
    rival = (
        _from_instantaneous(rng, problem) if slcm_seeds.is_instantaneous(problem, state) else None
    )
    state = _grow(rng, problem, state)
    # Where sources are too many for the cap, those that began without lags end up fitting best.
    if rival and len(state.rates) == len(rival.rates) == problem.max_components:
        return rival
    state = _settle(rng, problem, _wander(rng, problem, state))
    state = _wander(rng, problem, _settle(rng, problem, _prune(rng, problem, state), earliest=True))
    if rival is None:
        return state
    smaller, larger = sorted((rival, state), key=lambda found: len(found.rates))
    return larger if earns_its_place(rng, problem, smaller, larger) else smaller


def _from_instantaneous(rng: Generator, problem: Problem) -> State | None:
    """Search without lags first, since lags let sources on the same channels mix in many ways."""
    middle, later = problem.lag_count // 2, (problem.lag_count - 1) // 2
    if not middle or problem.allowed[:, middle].sum() < 2:
        return None
    state = _search(rng, problem._replace(allowed=problem.allowed[:, middle, None]))
    state = state._replace(
        transfer=np.pad(state.transfer, ((0, 0), (0, 0), (middle, later))),
        sources=np.pad(state.sources, ((0, 0), (0, 0), (middle, later)), "edge"),
    )
    state = _grow(rng, problem, _refit(rng, problem, state, _MOST_SWEEPS))
    slcm_seeds.place_windows(problem, state, earliest=True)
    return _refit(rng, problem, state, 2)


def _wander(rng: Generator, problem: Problem, state: State) -> State:
    """Let sources that share channels slide apart, which takes many over-relaxed sweeps."""
    for _ in range(_WANDERING_ROUNDS if len(state.rates) else 0):
        state = slcm.sweep(rng, problem, state, _SWEEPS_A_ROUND)
    return state


def _grow(rng: Generator, problem: Problem, state: State) -> State:
    """Add sources until the cap is reached, or no seed comes to anything."""
    while len(state.rates) < problem.max_components:
        for channel in slcm_seeds.promising_channels(rng, problem, state):
            grown = slcm_seeds.seed(rng, problem, state, channel)
            grown = slcm.update_levels(rng, problem, grown, greedy=True)
            grown = _refit(rng, problem, grown, _fewest_sweeps(problem))
            if earns_its_place(rng, problem, state, grown):
                grown = _settle(rng, problem, grown)
                if len(grown.rates) > len(state.rates):
                    state = grown
                    break
        else:
            break
    return state


def _prune(rng: Generator, problem: Problem, state: State) -> State:
    """Drop sources that the others can stand in for."""
    while len(state.rates):
        for suspect in _suspects(problem, state):
            reduced = _settle(rng, problem, _without(rng, problem, state, suspect))
            if not earns_its_place(rng, problem, reduced, state):
                state = reduced
                break
        else:
            break
    return state


def _settle(rng: Generator, problem: Problem, state: State, earliest: bool = False) -> State:
    """Make the sources sparse, fit them without that bias, and drop those that fade."""
    if not len(state.rates):
        return state
    state = state.select(slice(None))
    untangle(problem, state, channel_sizes(state.data))
    for relaxed in _SPARSE_SWEEPS:
        _sparsify(problem, state, relaxed)
        draw_sources(rng, problem, state, PLAIN)
        slcm.update_spectra(rng, problem, state, greedy=True)
    fit_transfer(problem, state)
    slcm_seeds.place_windows(problem, state, earliest)
    state = _refit(rng, problem, state, _MOST_SWEEPS)
    while len(state.rates) and (scores := _detectabilities(problem, state)).min() <= _KEPT:
        state = _refit(rng, problem, _without(rng, problem, state, scores.argmin()), _MOST_SWEEPS)
    return state


def _sparsify(problem: Problem, state: State, relaxed: bool) -> None:
    sizes = channel_sizes(state.data)
    largest = np.max(np.abs(state.transfer).max(axis=2) / sizes, axis=0)
    fit_transfer(problem, state, _SPARSE_SHARE * largest * sizes, relaxed)


def _without(rng: Generator, problem: Problem, state: State, d: int | np.integer) -> State:
    """Return the state less one source, with what that held in its noise."""
    state = state.select(np.arange(len(state.rates)) != d)
    return slcm.update_levels(rng, problem, state, greedy=True)


def _fewest_sweeps(problem: Problem) -> int:
    """Imputed cells hold a new source back, until they have been redrawn with it."""
    observed = 1 - problem.gaps.share if problem.gaps else 1
    return min(round(2 / observed**2), _MOST_SWEEPS)


def _refit(rng: Generator, problem: Problem, state: State, sweeps: int) -> State:
    """Sweep until the noise stops falling, since a new seed would take up what is left."""
    present, least = state.levels > 0, _SETTLED_ERRORS * np.sqrt(2 / state.data.size)
    for done in range(sweeps if len(state.rates) else 0):
        before = state.levels[present]
        slcm.update_components(rng, problem, state, PLAIN)
        state = slcm.update_levels(rng, problem, state, greedy=True)
        if (
            done + 1 >= _fewest_sweeps(problem)
            and np.log(state.levels[present] / before).mean() < least
        ):
            break
    return state


def _detectabilities(problem: Problem, state: State) -> np.ndarray:
    norms = state.norms()[:, None]
    recorded = state.sources[..., problem.lag_count - 1 :] / norms
    lagged = slcm_reach.autocovariances(recorded, state.noise_partials, problem.lag_count)
    parts = (state.transfer * norms).swapaxes(0, 1), state.rates, state.levels, lagged
    return slcm_reach.assess(problem, *(part[None] for part in parts)).detectability[0]


def _suspects(problem: Problem, state: State) -> list[int]:
    """Return the weakest source, and the weaker of the two most similar ones if they may be one."""
    filters = state.transfer * np.sqrt(state.levels)[:, None, None]
    innovations = whitened(state.sources, state.noise_partials)
    count, lag_count = len(state.rates), problem.lag_count
    gram = lags.window_gram(innovations, lag_count).reshape(count, lag_count, count, lag_count)
    products = np.abs(lags.filter_overlaps(filters, filters)).max(axis=2), np.abs(gram).max((1, 3))
    cosines = np.max([p / np.sqrt(np.outer(p.diagonal(), p.diagonal())) for p in products], axis=0)
    np.fill_diagonal(cosines, 0.0)
    pair = np.array(np.unravel_index(cosines.argmax(), cosines.shape))
    energies = products[0].diagonal() * products[1].diagonal()
    similar = [int(pair[energies[pair].argmin()])] if cosines.max() > _SUSPECT_COSINE else []
    return sorted({int(energies.argmin()), *similar})
