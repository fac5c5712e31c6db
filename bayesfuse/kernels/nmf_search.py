"""Infinite NMF's warm start: from a given order, prune and overshoot until neither helps.

Single births can stall. With many components still to find, the noise that they add hides each
one, so several are added at once.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from bayesfuse.kernels import cp, jumps, nmf_gibbs, search
from bayesfuse.kernels.cp_growth import add_fit
from bayesfuse.kernels.cp_state import Problem, State, empty_state
from bayesfuse.kernels.nmf_family import Components

_SWEEPS_A_ROUND, _MOST_ROUNDS = 10, 30
_FADE_STEPS = 40
# A change of the score below this many squared noise thresholds is no progress.
_SETTLED = 0.1
# A component costs at least this many, which is about what its draws fit of mere noise.
_LEAST_COST = 0.5
# Rows of different factors are far from independent, so their determinants overstate the cost.
_INFORMATION_WEIGHT = 0.7
_FEWEST_ADDED, _ADDED_SHARE, _MOST_OVERSHOOTS = 2, 0.4, 3
# With more factor entries for each cell, the scores mislead. Only exact jumps go further.
_SATURATED = 0.8
_FAILED_REMOVALS, _MOST_ATTEMPTS = 2, 30


def find(rng: Generator, problem: Problem, order: int) -> State:
    """Return a state near the posterior's bulk, found from `order` random components."""
    state = cp.update_noise(rng, problem, empty_state(problem), greedy=True)
    factors, _ = nmf_gibbs.prior_draws(rng, problem, state, order)
    size = float(np.abs(problem.data).mean()) / max(order, 1)
    state = _prune(rng, problem, _settle(rng, problem, state.extend(factors, np.full(order, size))))
    for _ in range(_MOST_ATTEMPTS):
        larger = _prune(rng, problem, _overshoot(rng, problem, state))
        gain = np.min(_scores(problem, state) - _scores(problem, larger))
        if gain < 2 * _SETTLED:
            return larger if gain > 0 else state
        state = larger
    return state


def _scores(problem: Problem, state: State) -> np.ndarray:
    """Return two rough values of minus twice the log evidence, in squared noise thresholds.

    Each is a draw's deviance plus a cost. The first cost is the information that the factors take
    up, which is high where the noise is low: the log determinant of each row's precision over its
    prior's. In a matrix the two factors share the directions in which components can trade. The
    second is the same for each component. A larger order must do better by both.
    """
    noise, prior, order = state.noise, problem.noise_prior, len(state.amplitudes)
    misfit, information = state.energy, 0.0
    if order:
        products = cp.products_of(problem, state)
        misfit -= products.overlap().explained(state.amplitudes)
        shared = order / 2 if sum(size > 1 for size in state.data.shape) == 2 else 0
        for position, factor in enumerate(state.factors):
            _, (_, gram, band) = next(products.likelihoods(position, factor, state.amplitudes))
            precision = gram.mean(axis=0) * band[:, -1].mean()
            relative = np.eye(order) + precision * np.outer(state.amplitudes, state.amplitudes)
            information += (
                max(len(factor) - shared, len(factor) / 2) * np.linalg.slogdet(relative)[1]
            )
    volume = sum(float(scales.mean()) for scales in noise.log_scales())
    deviance = prior.total * (math.log(max(misfit, 0.0) + 2 * prior.rate) - 2 * volume)
    costs = np.array(
        [_INFORMATION_WEIGHT * information, _LEAST_COST * order * problem.threshold**2]
    )
    return (deviance + costs) / problem.threshold**2


def _settle(rng: Generator, problem: Problem, state: State, goal: ArrayLike = -math.inf) -> State:
    """Sweep until the score stops falling, or reaches `goal`."""
    score = _scores(problem, state)
    for _ in range(_MOST_ROUNDS):
        state = nmf_gibbs.sweep(rng, problem, state, _SWEEPS_A_ROUND)
        previous, score = score, _scores(problem, state)
        if np.any(score < goal) or np.max(previous - score) < _SETTLED:
            break
    return state


def _overshoot(rng: Generator, problem: Problem, state: State) -> State:
    """Add several components, and a few times more if those find anything at all."""
    family = Components(problem)
    most = max(1, int(_SATURATED * problem.noise_prior.total / sum(problem.factor_sizes)))
    for _ in range(_MOST_OVERSHOOTS):
        order, before = len(state.amplitudes), _scores(problem, state)
        for added in range(max(_FEWEST_ADDED, int(_ADDED_SHARE * order))):
            if order + added < most and family.log_order_prior(order + added + 1) > -math.inf:
                state = add_fit(rng, problem, state, whiten=bool(added % 2))
        state = _settle(rng, problem, state)
        loss = _scores(problem, state)[1] - before[1]
        if (
            len(state.amplitudes) >= most
            or loss >= _LEAST_COST * (len(state.amplitudes) - order) / 2
        ):
            break
    return state


def _prune(rng: Generator, problem: Problem, state: State) -> State:
    """Fade out the components that a jump would, and those whose loss the others make good."""
    family, failures = Components(problem), 0
    while failures < min(_FAILED_REMOVALS, len(state.amplitudes)):
        weakest = int(np.argsort(search.unique_strengths(problem, state))[failures])
        proposal = jumps.shrink(rng, family, state, "fade out", _FADE_STEPS, weakest)
        if proposal is None:
            break
        goal = _scores(problem, state)
        smaller = _settle(rng, problem, proposal.state, goal)
        if proposal.log_ratio > 0 or np.any(_scores(problem, smaller) < goal):
            state, failures = smaller, 0
        else:
            failures += 1
    return state
