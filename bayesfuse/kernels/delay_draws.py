"""Conditionals of one component's delays and of their scale, all in samples.

The likelihood is that of the component's filters, whose middle lag is a delay of zero.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.lags import TAPS, interpolate
from bayesfuse.kernels.variates import positive_normal, slice_step

_SLICE_WIDTH = 2.0
# A log density times this has its draws at its mode.
_SHARPNESS = 1e4
_GREEDY_STEPS = 6


class DelayPrior(NamedTuple):
    """Delays are normal within ``+-bound``, and their scale is log-normal."""

    bound: float
    log_median: float
    spread: float


# One slice: (linear term of its filter, lags' Gram matrix, its noise precision, linear term and
# precision of its loading's prior, whether that is non-negative, delay scale, bound, sharpness,
# room for taps).
Slice = tuple[np.ndarray, np.ndarray, float, float, float, bool, float, float, float, np.ndarray]


@njit(cache=True, fastmath=True, inline="always")
def _bilinear(gram: np.ndarray, i: int, left: np.ndarray, j: int, right: np.ndarray) -> float:
    total = 0.0
    for m in range(TAPS):
        row, inner = gram[i + m, j:], 0.0
        for n in range(TAPS):
            inner += row[n] * right[n]
        total += left[m] * inner
    return total


@njit(cache=True, fastmath=True, inline="always")
def _loading_terms(one: Slice, first: int) -> tuple[float, float]:
    """Return the loading's linear term and precision, with the slice's taps placed at `first`."""
    linear, gram, level, pull, precision, _, _, _, _, taps = one
    seen = linear[first:]
    for m in range(TAPS):
        pull += seen[m] * taps[m]
    return pull, precision + max(level * _bilinear(gram, first, taps, first, taps), 1e-200)


@njit(cache=True, inline="always")
def _log_integral(pull: float, precision: float, nonnegative: bool) -> float:
    """Return the log of the integral of ``exp(pull * x - precision * x**2 / 2)``, less a constant."""
    score = pull / math.sqrt(precision)
    if not nonnegative:
        return (score * score - math.log(precision)) / 2
    if score < -30:
        return -math.log(-pull * math.sqrt(2 * math.pi)) - 1 / score / score
    return (score * score - math.log(precision)) / 2 + math.log(math.erfc(-score / 2**0.5) / 2)


@njit(cache=True)
def delay_log_density(delay: float, one: Slice) -> float:
    """Return the log conditional of one slice's delay, with its loading integrated out."""
    linear, _, _, _, _, nonnegative, scale, bound, sharpness, taps = one
    if abs(delay) > bound:
        return -np.inf
    pull, precision = _loading_terms(one, interpolate(len(linear) // 2 + delay, taps))
    return sharpness * (_log_integral(pull, precision, nonnegative) - (delay / scale) ** 2 / 2)


@njit(cache=True)
def _jump(rng: Generator, delay: float, one: Slice, room: np.ndarray) -> float:
    """Draw among all delays that lie whole samples from this one, so as to cross between modes."""
    linear, _, _, _, _, nonnegative, scale, bound, sharpness, taps = one
    first = interpolate(len(linear) // 2 + delay, taps)
    lowest, highest = math.ceil(-bound - delay), math.floor(bound - delay)
    weights = room[: highest - lowest + 1]
    for n in range(len(weights)):
        pull, precision = _loading_terms(one, first + lowest + n)
        prior = ((delay + lowest + n) / scale) ** 2 / 2
        weights[n] = sharpness * (_log_integral(pull, precision, nonnegative) - prior)
    best, total = weights.max(), 0.0
    for n in range(len(weights)):
        # Beyond this a weight is lost in the rounding of the total.
        total += math.exp(weights[n] - best) if weights[n] > best - 40 else 0.0
        weights[n] = total
    step = min(np.searchsorted(weights, total * rng.random(), side="right"), len(weights) - 1)
    return min(max(delay + lowest + step, -bound), bound)


@njit(cache=True)
def slice_linear(
    likelihood: Likelihood, delays: np.ndarray, loadings: np.ndarray, k: int
) -> np.ndarray:
    """Return the linear term of slice k's filter, given the slices that its noise couples it to."""
    linear, gram, band = likelihood
    reach = band.shape[1] - 1
    if not reach:
        return linear[k]
    others, taps = np.zeros(linear.shape[1]), np.empty(TAPS)
    for n in range(max(0, k - reach), min(len(band), k + reach + 1)):
        first = interpolate(len(others) // 2 + delays[n], taps)
        for m in range(TAPS):
            others[first + m] += (n != k) * banded.entry(band, k, n) * loadings[n] * taps[m]
    return linear[k] - np.dot(gram[0], others)


@njit(cache=True)
def draw_delays(
    rng: Generator,
    likelihood: Likelihood,
    delays: np.ndarray,
    loadings: np.ndarray,
    prior_linear: np.ndarray,
    prior_precisions: np.ndarray,
    nonnegative: bool,
    scale: float,
    bound: float,
    greedy: bool,
) -> None:
    """Redraw in place each slice's delay together with its loading."""
    _, gram, band = likelihood
    taps, room = np.empty(TAPS), np.empty(gram.shape[1])
    sharpness = _SHARPNESS if greedy else 1.0
    for k in range(len(delays)):
        linear = slice_linear(likelihood, delays, loadings, k)
        pull = prior_linear[min(k, len(prior_linear) - 1)]
        precision = prior_precisions[min(k, len(prior_precisions) - 1)]
        one = (linear, gram[0], band[k, -1], pull, precision, nonnegative, scale, bound, sharpness, taps)
        delay = _jump(rng, delays[k], one, room)
        for _ in range(_GREEDY_STEPS if greedy else 1):
            delay = slice_step(rng, delay_log_density, one, delay, _SLICE_WIDTH)
        pull, precision = _loading_terms(one, interpolate(len(linear) // 2 + delay, taps))
        delays[k] = delay
        if greedy:
            loadings[k] = max(pull, 0.0) / precision if nonnegative else pull / precision
        elif nonnegative:
            loadings[k] = positive_normal(rng, pull, precision)
        else:
            loadings[k] = (pull + math.sqrt(precision) * rng.standard_normal()) / precision


@njit(cache=True, fastmath=True)
def loading_terms(likelihood: Likelihood, delays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear term and the banded precision of the loadings, given the delays."""
    linear, gram, band = likelihood
    reach = band.shape[1] - 1
    taps, firsts = np.empty((len(delays), TAPS)), np.empty(len(delays), np.int64)
    pulls, precision = np.empty(len(delays)), np.zeros(band.shape)
    for k in range(len(delays)):
        firsts[k] = interpolate(linear.shape[1] // 2 + delays[k], taps[k])
        pulls[k] = banded.inner(taps[k], linear[k, firsts[k] :])
        for n in range(max(0, k - reach), k + 1):
            overlap = _bilinear(gram[0], firsts[k], taps[k], firsts[n], taps[n])
            precision[k, reach - k + n] = band[k, reach - k + n] * overlap
    return pulls, precision


@njit(cache=True)
def scale_log_density(log_scale: float, arguments: tuple[float, float, float, DelayPrior]) -> float:
    """Return the log conditional of the log scale.

    The arguments are the number of delays, the power of the scale that their density is divided
    by, their sum of squares, and the prior.
    """
    count, power, squares, prior = arguments
    scale = math.exp(log_scale)
    density = -(((log_scale - prior.log_median) / prior.spread) ** 2 + squares / scale**2) / 2
    return density - power * log_scale - count * math.log(math.erf(prior.bound / scale / 2**0.5))


@njit(cache=True)
def stretch_log_density(
    log_scale: float, arguments: tuple[Likelihood, np.ndarray, np.ndarray, DelayPrior]
) -> float:
    """Return the log conditional of the log scale, when the delays stretch with it."""
    likelihood, standardised, loadings, prior = arguments
    delays = standardised * math.exp(log_scale)
    if np.abs(delays).max() > prior.bound:
        return -np.inf
    pulls, precision = loading_terms(likelihood, delays)
    fit = banded.inner(loadings, pulls - banded.multiply(precision, loadings) / 2)
    return fit + scale_log_density(log_scale, (float(len(delays)), 0.0, 0.0, prior))


@njit(cache=True)
def draw_scale(
    rng: Generator,
    likelihood: Likelihood,
    delays: np.ndarray,
    loadings: np.ndarray,
    scale: float,
    prior: DelayPrior,
) -> float:
    """Return a new scale, and stretch the delays in place.

    Given the delays the scale can hardly move if the data say little about them, so a second
    update holds their ratio to it instead.
    """
    count = float(len(delays))
    given = (count, count, banded.inner(delays, delays), prior)
    log_scale = slice_step(rng, scale_log_density, given, math.log(scale), 2.0)
    standardised = delays / math.exp(log_scale)
    stretched = (likelihood, standardised, loadings, prior)
    scale = math.exp(slice_step(rng, stretch_log_density, stretched, log_scale, 2.0))
    for k in range(len(delays)):
        delays[k] = min(max(standardised[k] * scale, -prior.bound), prior.bound)
    return scale
