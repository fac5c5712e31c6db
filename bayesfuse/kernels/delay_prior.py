"""The prior of the delays, and the conditionals of its variables. Delays are in samples.

A component's delays are normal with its own `scale`, and cut off at the bound. They correlate by
its `sharing` with one standard normal series that all components have in `common`: in a slow trial
several responses are late together, and each then helps to time the others. A sharing can
have either sign, so that delays of which the data say nothing follow no other component's.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.variates import slice_step

# Closer than this to the common series, delays and that series would pin each other.
MOST_SHARING = 0.95


class DelayPrior(NamedTuple):
    """The `bound` of the delays, and the normal prior of the log odds of a scale's share of it."""

    bound: float
    centre: float
    spread: float


class Centres(NamedTuple):
    """What sets the means of a component's delays: the `common` series, and its own effects."""

    common: np.ndarray
    expected: np.ndarray


@njit(cache=True, inline="always")
def log_mass(mean: float, sd: float, bound: float) -> float:
    """Return the log probability that a normal variate lies within the bound."""
    near, far = (bound - abs(mean)) / sd / 2**0.5, (bound + abs(mean)) / sd / 2**0.5
    return 0.0 if near > 6 else math.log(max(math.erfc(-near) - math.erfc(far), 1e-300) / 2)


@njit(cache=True)
def total_log_mass(centres: Centres, scale: float, sharing: float, bound: float) -> float:
    """Return the sum of `log_mass` over one component's delays."""
    sd, total = scale * math.sqrt(1 - sharing**2), 0.0
    for k in range(len(centres.common)):
        total += log_mass(centres.expected[k] + scale * sharing * centres.common[k], sd, bound)
    return total


@njit(cache=True)
def log_density(
    delays: np.ndarray, centres: Centres, scale: float, sharing: float, prior: DelayPrior
) -> float:
    """Return the log prior of one component's delays and of the log of its scale."""
    if not (scale < prior.bound and abs(sharing) < MOST_SHARING):
        return -np.inf
    sd, rest = scale * math.sqrt(1 - sharing**2), 1 - scale / prior.bound
    score = (math.log(scale / prior.bound / rest) - prior.centre) / prior.spread
    total = -score * score / 2 - math.log(rest) - len(delays) * math.log(sd)
    for k in range(len(delays)):
        mean = centres.expected[k] + scale * sharing * centres.common[k]
        total -= ((delays[k] - mean) / sd) ** 2 / 2
    return total - total_log_mass(centres, scale, sharing, prior.bound)


Given = tuple[np.ndarray, Centres, float, DelayPrior]


@njit(cache=True)
def _of_scale(log_scale: float, given: Given) -> float:
    delays, centres, sharing, prior = given
    return log_density(delays, centres, math.exp(log_scale), sharing, prior)


@njit(cache=True)
def _of_sharing(sharing: float, given: Given) -> float:
    delays, centres, scale, prior = given
    return log_density(delays, centres, scale, sharing, prior)


@njit(cache=True)
def draw_spread(
    rng: Generator,
    delays: np.ndarray,
    centres: Centres,
    scale: float,
    sharing: float,
    prior: DelayPrior,
) -> tuple[float, float]:
    """Return one component's new scale and sharing, given its delays."""
    log_scale = slice_step(rng, _of_scale, (delays, centres, sharing, prior), math.log(scale), 2.0)
    scale = math.exp(log_scale)
    return scale, slice_step(rng, _of_sharing, (delays, centres, scale, prior), sharing, 1.0)


@njit(cache=True)
def common_conditional(
    delays: np.ndarray, scales: np.ndarray, sharings: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the common series' means and precision, were there no bound."""
    linear, precision = np.zeros(delays.shape[1]), 1.0
    for d in range(len(delays)):
        weight = sharings[d] / (1 - sharings[d] ** 2)
        precision += weight * sharings[d]
        for k in range(len(linear)):
            linear[k] += weight * delays[d, k] / scales[d]
    return linear / precision, precision


@njit(cache=True)
def bound_correction(
    value: float, expected: np.ndarray, scales: np.ndarray, sharings: np.ndarray, bound: float
) -> float:
    """Return what the bound adds to the log conditional of one value of the common series."""
    total = 0.0
    for d in range(len(scales)):
        sd = scales[d] * math.sqrt(1 - sharings[d] ** 2)
        total -= log_mass(expected[d] + scales[d] * sharings[d] * value, sd, bound)
    return total


@njit(cache=True)
def draw_common(
    rng: Generator,
    delays: np.ndarray,
    centres: Centres,
    scales: np.ndarray,
    sharings: np.ndarray,
    bound: float,
) -> np.ndarray:
    """Return a new common series, by proposing from `common_conditional`.

    Here `centres` has a row of expected delays for each component.
    """
    common = centres.common.copy()
    means, precision = common_conditional(delays - centres.expected, scales, sharings)
    for k in range(len(common)):
        proposal = means[k] + rng.standard_normal() / math.sqrt(precision)
        given = (centres.expected[:, k], scales, sharings, bound)
        gain = bound_correction(proposal, *given) - bound_correction(common[k], *given)
        if gain > -rng.standard_exponential():
            common[k] = proposal
    return common
