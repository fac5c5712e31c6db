"""Infinite NMF within one order: CP's sweep, under a prior whose scale follows the noise."""

import math

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp
from bayesfuse.kernels.cp_likelihood import Overlap
from bayesfuse.kernels.cp_state import Problem, State


def prior_scale(problem: Problem, state: State) -> float:
    """Return the rate of the Gamma prior of the components' rates."""
    return problem.relevance_prior.rate / math.sqrt(state.noise.precision)


def prior_draws(
    rng: Generator, problem: Problem, state: State, count: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the factors and amplitudes of new components."""
    factors = [rng.standard_exponential((size, count)) for size in problem.factor_sizes]
    rates = rng.standard_gamma(problem.relevance_prior.shape, count)
    return factors, prior_scale(problem, state) / np.maximum(rates, 1e-50)


def given(problem: Problem, state: State) -> Problem:
    """Return the CP problem that has this state's conditionals."""
    shape, rate, _ = prior = problem.relevance_prior
    tie = (shape * len(state.amplitudes), rate * float(np.sum(1 / state.amplitudes)))
    return problem._replace(
        relevance_prior=prior._replace(rate=prior_scale(problem, state)),
        noise_prior=problem.noise_prior._replace(tie=tie),
    )


def sweep(rng: Generator, problem: Problem, state: State, repeats: int) -> State:
    """Update all but the order, leaving the posterior invariant."""
    overlap = Overlap(np.empty(0), np.empty((0, 0)))
    for _ in range(repeats):
        if len(state.amplitudes):
            state, overlap = cp.update_components(rng, given(problem, state), state, greedy=False)
        state = cp.follow_with_noise(rng, given(problem, state), state, overlap, repeats)
    return state
