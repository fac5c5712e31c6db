"""Time courses under a smoothness prior whose correlation length is learned.

The prior is a critically damped autoregression of order four, whose spectrum falls as the eighth
power of frequency. Short lengths give white noise. Under a gentler slope a course keeps fine detail
that is only noise, and delays that lock on to it have intervals that are too narrow.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import autoregression, banded
from bayesfuse.kernels.factor_draws import (
    PASSES,
    Likelihood,
    column_evidence,
    column_linear,
    draw_columns,
)
from bayesfuse.kernels.variates import slice_step

ORDER = 4
# The damping never falls below this, or the precision's entries would outrun double precision.
LEAST_DAMPING = 1 / 20


class SmoothPrior(NamedTuple):
    """The log-normal prior of the length, and the Gamma prior of the course's precision."""

    log_median: float
    spread: float
    shape: float
    rate: float


@njit(cache=True)
def _process(length: float) -> tuple[np.ndarray, float]:
    """Return the partial autocorrelations, and the innovations' precision at unit variance."""
    pole, taps = np.exp(-1 / length - LEAST_DAMPING), np.ones(ORDER + 1)
    for lag in range(ORDER):
        taps[lag + 1] = -pole * taps[lag] * (ORDER - lag) / (lag + 1)
    partials, gain = np.empty(ORDER), 1.0
    # The Levinson-Durbin recursion, backwards.
    for order in range(ORDER, 0, -1):
        partial = partials[order - 1] = -taps[order]
        gain /= 1 - partial * partial
        for lag in range(order // 2 + 1):
            early, late = taps[lag], taps[order - lag]
            taps[lag] = (early + partial * late) / (1 - partial * partial)
            taps[order - lag] = (late + partial * early) / (1 - partial * partial)
    return partials, gain


@njit(cache=True)
def prior_band(length: float, size: int) -> np.ndarray:
    """Return the banded precision of a time course of unit variance."""
    partials, gain = _process(length)
    return gain * autoregression.precision_band(partials, size)


@njit(cache=True)
def _log_prior(log_length: float, size: int, prior: SmoothPrior) -> float:
    """Return the length's log prior plus the log normaliser of `prior_band`."""
    partials, gain = _process(np.exp(log_length))
    normaliser = size * np.log(gain) + autoregression.log_determinant(partials)
    return (normaliser - ((log_length - prior.log_median) / prior.spread) ** 2) / 2


@njit(cache=True)
def roughness(length: float, course: np.ndarray) -> float:
    """Return ``course @ prior_band @ course``."""
    partials, gain = _process(length)
    innovations = np.zeros(len(course))
    autoregression.add_filtered(autoregression.whitening_filters(partials), course, innovations)
    return gain * banded.inner(innovations, innovations)


@njit(cache=True)
def length_log_density(log_length: float, arguments: tuple[np.ndarray, SmoothPrior]) -> float:
    """Return the log conditional of a length given its course, the precision integrated out."""
    course, prior = arguments
    rate = prior.rate + roughness(np.exp(log_length), course) / 2
    shape = prior.shape + len(course) / 2
    return _log_prior(log_length, len(course), prior) - shape * np.log(rate)


@njit(cache=True)
def marginal(
    likelihood: Likelihood,
    d: int,
    linear: np.ndarray,
    length: float,
    precision: float,
    prior: SmoothPrior,
) -> tuple[float, np.ndarray]:
    """Return the log conditional of log length and log precision, the course integrated out.

    The course's `column_root` comes with it.
    """
    size = len(linear)
    density, root = column_evidence(likelihood, d, linear, precision * prior_band(length, size))
    density += (prior.shape + size / 2) * np.log(precision) - prior.rate * precision
    return density + _log_prior(np.log(length), size, prior), root


@njit(cache=True, nogil=True)
def draw_smooth(
    rng: Generator,
    terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    factor: np.ndarray,
    lengths: np.ndarray,
    precisions: np.ndarray,
    settings: tuple[float, float, float, float],
    learn: bool,
    greedy: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update the time courses and, if `learn`, their lengths and precisions.

    `terms` are the fields of a `Likelihood`, and `settings` those of a `SmoothPrior`.

    Given its course a length can hardly move, since the fine detail that would tell lengths
    apart was drawn from the prior. So it is updated with the course integrated out as well.
    """
    factor, lengths, precisions = factor.copy(), lengths.copy(), precisions.copy()
    (size, count), likelihood, prior = factor.shape, Likelihood(*terms), SmoothPrior(*settings)
    roots = np.empty((count, size, max(likelihood.band.shape[1], ORDER + 1)))
    for d in range(count):
        if learn:
            course = factor[:, d].copy()
            lengths[d] = np.exp(
                slice_step(rng, length_log_density, (course, prior), np.log(lengths[d]), 2.0)
            )
            rate = prior.rate + roughness(lengths[d], course) / 2
            precisions[d] = rng.standard_gamma(prior.shape + size / 2) / rate
        linear = column_linear(likelihood, factor, d)
        density, root = marginal(likelihood, d, linear, lengths[d], precisions[d], prior)
        if learn:
            # The data fix the innovations' size best, and that stays put at the steepest slope.
            stretch = rng.standard_normal() * np.exp(rng.uniform(-2.5, -0.5))
            length = lengths[d] * np.exp(stretch)
            precision = precisions[d] * np.exp((1 - 2 * ORDER) * rng.random() * stretch)
            proposed, proposed_root = marginal(likelihood, d, linear, length, precision, prior)
            if proposed - density > -rng.standard_exponential():
                lengths[d], precisions[d], root = length, precision, proposed_root
        roots[d] = root
        draw_columns(rng, likelihood, factor, roots[d : d + 1], d, greedy)
    for _ in range(PASSES - 1 if count > 1 else 0):
        draw_columns(rng, likelihood, factor, roots, 0, greedy)
    return factor, lengths, precisions
