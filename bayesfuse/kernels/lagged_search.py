"""The warm start of shift-CP and of convolutive CP.

A joint mode would let every delay chase the noise, so this search takes Gibbs sweeps throughout.
"""

from numpy.random import Generator

from bayesfuse.kernels import cp, lagged, search
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.filter_growth import add_filtered, place_filters
from bayesfuse.kernels.lagged_growth import add_response

_ROUNDS, _SWEEPS_A_ROUND = 8, 3
_GREEDY_SWEEPS = 20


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
    return search.anneal(rng, problem, _grow(rng, problem))


def _grow(rng: Generator, problem: Problem) -> State:
    # The tactic is random, so it gets a second chance.
    if isinstance(problem.timing, Delays):
        return search.grow(rng, problem, [add_response] * 2, _settle)
    return place_filters(rng, problem, search.grow(rng, problem, [add_filtered] * 2, _settle))
