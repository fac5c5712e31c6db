"""The warm start of shift-CP and of convolutive CP.

A joint mode would let every delay chase the noise, so this search takes Gibbs sweeps throughout.
Filters start from the single spikes of a search with delays.
"""

from typing import cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp, lagged, search
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.delay_prior import DelayPrior
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.filters import Filters
from bayesfuse.kernels.lagged_growth import add_response

_ROUNDS, _SWEEPS_A_ROUND = 8, 3
_GREEDY_SWEEPS = 20
# Before the search has sparsified it, a spike stands this far above a filter's other lags.
_SPIKE = 10.0


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return search.fill_to_cap(rng, problem, _find(rng, problem))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode given drawn hyperparameters, with its surplus components at their floor."""
    state = _find(rng, problem)
    state = state.select(search.strengths(problem, state) > search.KEPT_STRENGTH)
    fixed = problem._replace(frozen=frozenset([problem.relevance_prior.name]))
    for _ in range(_GREEDY_SWEEPS if len(state.amplitudes) else 0):
        state, _ = cp.update_components(rng, fixed, state, greedy=True)
    return search.fill_to_cap(rng, problem, state)


def _settle(rng: Generator, problem: Problem, state: State, *, noise: bool = True) -> State:
    for _ in range(_ROUNDS):
        state = lagged.centre(state)
        for _ in range(_SWEEPS_A_ROUND if len(state.amplitudes) else 0):
            state, _ = cp.update_components(rng, problem, state, greedy=False)
        if noise:
            state = cp.update_noise(rng, problem, state, greedy=False)
    return state


def _find(rng: Generator, problem: Problem) -> State:
    timing = problem.timing
    if isinstance(timing, Delays):
        return search.anneal(rng, problem, search.grow(rng, problem, [add_response] * 2, _settle))
    filters = cast(Filters, timing)
    prior = DelayPrior(max(filters.lag_count - 1, 0.5) / 2, -1.0, 1.0)
    delays = Delays.empty(filters.slice_axis, filters.time_axis, filters.slice_count, prior)
    state = _as_filters(_find(rng, problem._replace(timing=delays)), filters)
    for _ in range(2):
        state = search.prune(rng, problem, _settle(rng, problem, state), _settle)
    return state


def _as_filters(state: State, filters: Filters) -> State:
    """Turn each delay into a spike, shared between the two lags that it lies between."""
    delays, factors = cast(Delays, state.timing), list(state.factors)
    middle = (filters.lag_count - 1) / 2
    distances = np.arange(filters.lag_count)[:, None] - middle - delays.delays.T[:, None]
    spikes = _SPIKE * np.maximum(1 - np.abs(distances), 0) * factors[filters.slice_axis][:, None]
    factors[filters.slice_axis] = spikes.reshape(filters.rows, len(state.amplitudes))
    first = (delays.lag_count - filters.lag_count) // 2
    size = filters.factor_sizes(state.data.shape)[filters.time_axis]
    factors[filters.time_axis] = factors[filters.time_axis][first : first + size]
    amplitudes = state.amplitudes / _SPIKE
    return state._replace(factors=tuple(factors), amplitudes=amplitudes, timing=filters)
