"""Moves along the ridges of a model with a `Timing`, where Gibbs updates crawl."""

from typing import NamedTuple, cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import factor_draws, lags, shear
from bayesfuse.kernels.ard import shear_side
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.lagged_likelihood import LaggedProducts, ResponseLikelihood
from bayesfuse.kernels.timing import Timing

_SHEARS_A_SWEEP = 3


def slide(
    rng: Generator,
    timing: Timing,
    d: int,
    column: np.ndarray,
    response: ResponseLikelihood,
    here: Likelihood,
    prior_band: np.ndarray,
) -> tuple[Timing, Likelihood, np.ndarray] | None:
    """Try moving all of d's delays; return the new timing, and the course's likelihood and draw.

    An earlier course with later delays is the same signal, so the course is integrated out.
    `here` is its likelihood now, and `prior_band` its prior precision.
    """
    if not (proposal := timing.slid(rng, d)):
        return None
    moved, log_ratio = proposal
    there = response.of_course(moved.filters(column, d))
    (before, _), (after, root) = (
        factor_draws.column_evidence(each, 0, each.linear[:, 0].copy(), prior_band)
        for each in (here, there)
    )
    if not after - before + log_ratio > -rng.standard_exponential():
        return None
    course = np.zeros(there.linear.shape)
    factor_draws.draw_columns(rng, there, course, root[None], 0, False)
    return moved, there, course[:, 0]


class ShearLine(NamedTuple):
    """The log likelihood ``linear * step - curvature * step**2 / 2`` of a shear.

    The step adds e's map to d's, and takes `ratio` times as much of d's course from e's.
    """

    ratio: float
    linear: float
    curvature: float


def shear_line(state: State, products: LaggedProducts, d: int, e: int) -> ShearLine | None:
    """Return the line of a pair whose filters are alike. Nothing in that test moves along it."""
    timing, amplitudes = cast(Timing, state.timing), state.amplitudes
    filters = timing.filters(products.factors[timing.slice_axis][:, e], e)
    course = products.factors[timing.time_axis][:, d]
    own = amplitudes[d] * products.responses[d]
    borrowed = amplitudes[e] * filters @ lags.windows(course, timing.lag_count)
    overlap, square = np.vdot(own, borrowed), np.vdot(borrowed, borrowed)
    if not overlap**2 > shear.LEAST_COSINE**2 * square * np.vdot(own, own):
        return None
    change, response = (
        own - overlap / square * borrowed,
        products.response_likelihood(e, amplitudes),
    )
    weighted = np.zeros(change.shape)
    lags.add_product(response.diagonals, response.slices.weigh(change), 1.0, weighted)
    linear = np.vdot(response.linear, change) - amplitudes[e] * np.vdot(
        weighted, products.responses[e]
    )
    return ShearLine(float(overlap / square), float(linear), float(np.vdot(weighted, change)))


def shear_pairs(rng: Generator, problem: Problem, state: State, products: LaggedProducts) -> Timing:
    """Shear the maps and courses, in `products`, of some pairs of components with like filters.

    Larger components are chosen more often. The move needs exactly one map.
    """
    timing, count = cast(Timing, state.timing), len(state.amplitudes)
    pair = (*products.map_axes, timing.time_axis)
    priors = [problem.factor_priors[k] for k in pair]
    if len(pair) != 2 or count < 2 or any(prior.name in problem.frozen for prior in priors):
        return timing
    if not problem.frozen.isdisjoint(timing.signed_with(pair[0])):
        return timing
    sizes = state.amplitudes * np.linalg.norm(state.factors[timing.slice_axis], axis=0) + 1e-100
    chances = np.sqrt(np.outer(sizes, sizes)) * (1 - np.eye(count))
    for choice in rng.choice(count**2, _SHEARS_A_SWEEP, p=chances.ravel() / chances.sum()):
        d, e = divmod(int(choice), count)
        if not (line := shear_line(state, products, d, e)):
            continue
        unused, rest = np.zeros((count, count)), np.ones((count, count))
        rest[d, e] = line.ratio
        maps, courses = (
            shear_side(prior, products.factors[k], unused, state.lengths)
            for prior, k in zip(priors, pair, strict=True)
        )
        laplace = problem.relevance_prior.laplace
        plane = shear.Plane(maps, courses, rest, np.zeros((count,) * 3), 1.0, laplace)
        pull, curvature = timing.shear_terms(d, e)
        step = shear.step(rng, plane, d, e, -line.linear - pull, line.curvature + curvature, False)
        timing = timing.sheared(d, e, step)
        products.retime(timing)
        products.replace(pair[0], maps.profiles.T.copy())
        products.factors[pair[1]] = courses.profiles.T.copy()
        filters = timing.filters(products.factors[timing.slice_axis][:, e], e)
        products.replace_response(e, filters @ lags.windows(courses.profiles[e], timing.lag_count))
    return timing
