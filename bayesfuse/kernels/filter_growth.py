"""How the warm start of convolutive CP proposes a component, and places its filters."""

import itertools
from typing import cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp, lagged, lags, search
from bayesfuse.kernels.cp_state import Problem, State, empty_state, residual_of
from bayesfuse.kernels.delay_prior import DelayPrior
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.filters import Filters
from bayesfuse.kernels.lagged_growth import add_response

# Before sweeps have sparsified it, a spike stands this far above a filter's other lags.
_SPIKE = 10.0
_SWEEPS_A_TRIAL = 8
_MOST_STEPS = 8
# A step must explain this share of the noise threshold's square, which chance seldom does.
_WORTHWHILE = 0.15


def add_filtered(rng: Generator, problem: Problem, state: State) -> State:
    """Add a response with one delay in each slice, as filters adjusted to the residual."""
    filters, residual = cast(Filters, problem.timing), residual_of(problem, state)
    prior = DelayPrior(max(filters.lag_count - 1, 0.5) / 2, -1.0, 1.0)
    delays = Delays.empty(filters.slice_axis, filters.time_axis, filters.slice_count, prior)
    delayed = problem._replace(timing=delays, data=residual)
    alone = add_response(rng, delayed, empty_state(delayed).with_noise(state.noise))
    return state.join(place_filters(rng, problem, _as_filters(alone, filters)))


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


def _refit(rng: Generator, problem: Problem, state: State) -> tuple[State, float]:
    for _ in range(_SWEEPS_A_TRIAL):
        state, overlap = cp.update_components(rng, problem, state, greedy=False)
    return state, search.misfit(state, overlap)


def _moved(state: State, d: int, earlier: int) -> State:
    timing, factors = cast(Filters, state.timing), [factor.copy() for factor in state.factors]
    columns, courses = factors[timing.slice_axis], factors[timing.time_axis]
    columns[:, d] = timing.rolled(columns[:, d], earlier)
    courses[:, d] = lags.delayed(courses[:, d], earlier)
    return state._replace(factors=tuple(factors))


def place_filters(rng: Generator, problem: Problem, state: State) -> State:
    """Step each component's window of lags either way, for as long as that fits better.

    No sweep can find a part of a response that lies just outside the window.
    """
    if not len(state.amplitudes):
        return state
    state, _ = _refit(rng, problem, state)
    state, misfit = _refit(rng, problem, lagged.centre(state))
    step = max(1, cast(Filters, state.timing).lag_count // _MOST_STEPS)
    for d, earlier in itertools.product(range(len(state.amplitudes)), (step, -step)):
        for _ in range(_MOST_STEPS):
            tried, new_misfit = _refit(rng, problem, _moved(state, d, earlier))
            if new_misfit > misfit - _WORTHWHILE * problem.threshold**2:
                break
            state, misfit = tried, new_misfit
    return state
