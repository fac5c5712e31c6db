"""The warm start of shift-CP and of convolutive CP.

A joint mode would let every delay chase the noise, so this search takes Gibbs sweeps throughout.
"""

import math

from numpy.random import Generator

from bayesfuse.kernels import cp, lagged, search
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.filter_growth import add_filtered, place_filters
from bayesfuse.kernels.lagged_growth import add_response

_ROUNDS, _SWEEPS_A_ROUND = 8, 3
# A round that gains less than this share of the threshold's square is the last.
_SETTLED, _STRONG = 0.03, 2.0
_GREEDY_SWEEPS, _CONVERGED = 20, 1e-3


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return search.fill_to_cap(rng, problem, _find(rng, problem))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode given drawn hyperparameters, with its surplus components at their floor."""
    state = _find(rng, problem)
    state = state.select(search.strengths(problem, state) > search.KEPT_STRENGTH)
    fixed = problem._replace(frozen=frozenset([problem.relevance_prior.name]))
    misfit = math.inf
    for _ in range(_GREEDY_SWEEPS if len(state.amplitudes) else 0):
        state, overlap = cp.update_components(rng, fixed, state, greedy=True)
        previous, misfit = misfit, search.misfit(state, overlap)
        if abs(previous - misfit) < _CONVERGED * problem.threshold**2:
            break
    return search.fill_to_cap(rng, problem, state)


def _settle(rng: Generator, problem: Problem, state: State, *, noise: bool = True) -> State:
    if not len(state.amplitudes):
        for _ in range(_ROUNDS if noise else 0):
            state = cp.update_noise(rng, problem, state, greedy=False)
        return state
    for completed in range(_ROUNDS):
        misfits = []
        state = lagged.centre(state)
        for _ in range(_SWEEPS_A_ROUND):
            state, overlap = cp.update_components(rng, problem, state, greedy=False)
            misfits.append(search.misfit(state, overlap))
        is_settled = completed and misfits[0] - misfits[-1] < _SETTLED * problem.threshold**2
        if problem.needs_residual:
            # A weak component grows only as fast as the noise stops accounting for it.
            weakest = search.strengths(problem, state, overlap.gram).min()
            is_settled = is_settled and completed > 1 and weakest > _STRONG
            state = cp.update_noise(rng, problem, state, greedy=False) if noise else state
        elif noise:
            state = cp.update_level(rng, problem, state, overlap, greedy=False)
        if is_settled:
            break
    return state


def _find(rng: Generator, problem: Problem) -> State:
    return search.anneal(rng, problem, _grow(rng, problem))


def _grow(rng: Generator, problem: Problem) -> State:
    # The tactic is random, so it gets a second chance.
    if isinstance(problem.timing, Delays):
        return search.grow(rng, problem, [add_response] * 2, _settle)
    return place_filters(rng, problem, search.grow(rng, problem, [add_filtered] * 2, _settle))
