"""Infinite NMF's warm start: from a given order, prune and overshoot until neither helps.

Single births can stall. With many components still to find, the noise that they add hides each
one, so several are added at once.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp, jumps, nmf_gibbs, search
from bayesfuse.kernels.cp_growth import add_fit
from bayesfuse.kernels.cp_state import Problem, State, empty_state
from bayesfuse.kernels.nmf_family import Components

_SWEEPS_A_ROUND, _MOST_ROUNDS = 10, 30
_FADE_STEPS = 40
# Changes in the whitened misfit, in squared noise thresholds.
_SETTLED, _NEEDLESS = 0.1, 0.5
_FEWEST_ADDED, _ADDED_SHARE = 2, 0.4
_FAILED_REMOVALS, _MOST_ATTEMPTS = 2, 30


def find(rng: Generator, problem: Problem, order: int) -> State:
    """Return a state near the posterior's bulk, found from `order` random components."""
    state = cp.update_noise(rng, problem, empty_state(problem), greedy=True)
    factors, _ = nmf_gibbs.prior_draws(rng, problem, state, order)
    size = float(np.abs(problem.data).mean()) / max(order, 1)
    state = _prune(rng, problem, _settle(rng, problem, state.extend(factors, np.full(order, size))))
    for _ in range(_MOST_ATTEMPTS):
        larger = _prune(rng, problem, _settle(rng, problem, _overshoot(rng, problem, state)))
        gain = _deviance(problem, state) - _deviance(problem, larger)
        if gain < _NEEDLESS * problem.threshold**2:
            return min(larger, state, key=lambda own: len(own.amplitudes))
        state = larger
    return state


def _deviance(problem: Problem, state: State) -> float:
    """Return minus twice the log likelihood, less a constant, at the noise level that suits."""
    misfit = state.energy
    if len(state.amplitudes):
        misfit -= cp.products_of(problem, state).overlap().explained(state.amplitudes)
    noise, prior = state.noise, problem.noise_prior
    volume = sum(float(scales.mean()) for scales in noise.log_scales())
    return prior.total * (math.log(max(misfit, 0.0) + 2 * prior.rate) - 2 * volume)


def _settle(rng: Generator, problem: Problem, state: State, goal: float = -math.inf) -> State:
    """Sweep until the deviance stops falling, or reaches `goal`."""
    deviance = _deviance(problem, state)
    for _ in range(_MOST_ROUNDS):
        state = nmf_gibbs.sweep(rng, problem, state, _SWEEPS_A_ROUND)
        previous, deviance = deviance, _deviance(problem, state)
        if deviance < goal or previous - deviance < _SETTLED * problem.threshold**2:
            break
    return state


def _overshoot(rng: Generator, problem: Problem, state: State) -> State:
    order = len(state.amplitudes)
    for added in range(max(_FEWEST_ADDED, int(_ADDED_SHARE * order))):
        if Components(problem).log_order_prior(order + added + 1) > -math.inf:
            state = add_fit(rng, problem, state, whiten=bool(added % 2))
    return state


def _prune(rng: Generator, problem: Problem, state: State) -> State:
    """Fade out the components that a jump would, and those whose loss the others make good."""
    family, failures = Components(problem), 0
    while failures < min(_FAILED_REMOVALS, len(state.amplitudes)):
        weakest = int(np.argsort(search.unique_strengths(problem, state))[failures])
        proposal = jumps.shrink(rng, family, state, "fade out", _FADE_STEPS, weakest)
        if proposal is None:
            break
        goal = _deviance(problem, state) + _NEEDLESS * problem.threshold**2
        smaller = _settle(rng, problem, proposal.state, goal)
        if proposal.log_ratio > 0 or _deviance(problem, smaller) < goal:
            state, failures = smaller, 0
        else:
            failures += 1
    return state
