"""The update of the responses in a model with a `Timing`: each one's filters, then its course."""

from typing import cast

from numpy.random import Generator

from bayesfuse.kernels import ard, lagged_ridges, lags
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import NO_SPECTRUM
from bayesfuse.kernels.lagged_likelihood import LaggedProducts
from bayesfuse.kernels.timing import Priors, Timing

# A slide costs as much as an update of the course, and what it moves matters little.
_SLIDE_CHANCE = 0.25


def update_responses(
    rng: Generator, problem: Problem, state: State, products: LaggedProducts, greedy: bool
) -> State:
    """Return the state with new filters and time courses, which `products` records too."""
    timing, relevance = cast(Timing, state.timing), problem.relevance_prior
    slices, time = timing.slice_axis, timing.time_axis
    priors = Priors(problem.factor_priors[slices], relevance, problem.frozen)
    course_prior = problem.factor_priors[time]
    learn = problem.frozen.isdisjoint((relevance.name, course_prior.length_name))
    normal = not (course_prior.nonnegative or relevance.laplace)
    slides = normal and not greedy and problem.frozen.isdisjoint(timing.names)
    if not greedy:
        timing = lagged_ridges.shear_pairs(rng, problem, state, products)
    columns, courses = products.factors[slices].copy(), products.factors[time].copy()
    amplitudes, lengths = state.amplitudes.copy(), state.lengths.copy()
    for d in range(len(amplitudes)):
        response, own = products.response_likelihood(d, amplitudes), slice(d, d + 1)
        likelihood = response.of_filters(lags.windows(courses[:, d], timing.lag_count))
        timing, columns[:, d], amplitudes[d] = timing.update(
            rng, priors, likelihood, d, columns[:, d], amplitudes[d], greedy
        )
        filters = timing.filters(columns[:, d], d)
        if course_prior.name not in problem.frozen:
            likelihood = response.of_course(filters)
            if slides and rng.random() < _SLIDE_CHANCE:
                band = ard.normal_band(course_prior, lengths[d], len(courses)) / amplitudes[d] ** 2
                if slid := lagged_ridges.slide(
                    rng, timing, d, columns[:, d], response, likelihood, band
                ):
                    timing, likelihood, course = slid
                    filters, courses[:, d] = (
                        timing.filters(columns[:, d], d),
                        course / amplitudes[d],
                    )
            courses[:, own], amplitudes[own], lengths[own] = ard.update_factor(
                rng,
                course_prior,
                relevance,
                likelihood,
                NO_SPECTRUM,
                courses[:, own],
                amplitudes[own],
                lengths[own],
                learn,
                greedy,
            )
        products.replace_response(d, filters @ lags.windows(courses[:, d], timing.lag_count))
    products.factors[slices], products.factors[time] = columns, courses
    factors = tuple(products.factors)
    timing = timing if greedy else timing.update_shared(rng, problem.frozen)
    return state._replace(factors=factors, amplitudes=amplitudes, lengths=lengths, timing=timing)


def centre(state: State) -> State:
    """Slide each time course so that its filters lie in the middle of the lags.

    The signal changes only at the epoch's ends, which is good enough for a warm start.
    """
    timing, factors = cast(Timing, state.timing), [factor.copy() for factor in state.factors]
    columns, courses = factors[timing.slice_axis], factors[timing.time_axis]
    for d in range(len(state.amplitudes)):
        timing, columns[:, d], earlier = timing.centred(columns[:, d], d)
        courses[:, d] = lags.delayed(courses[:, d], earlier)
    return state._replace(factors=tuple(factors), timing=timing)
