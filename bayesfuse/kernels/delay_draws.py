"""Draws of one component's delays, in samples, given the data.

The likelihood is that of the component's filters, whose middle lag is a delay of zero.
"""

import math

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded, delay_prior
from bayesfuse.kernels.delay_prior import Centres, DelayPrior
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.lags import TAPS, interpolate
from bayesfuse.kernels.variates import positive_normal, slice_step

_SLICE_WIDTH = 2.0
# A log density times this has its draws at its mode.
_SHARPNESS = 1e4
_GREEDY_STEPS = 6


# One slice: (linear term of its filter, lags' Gram matrix, its noise precision, room for taps).
Slice = tuple[np.ndarray, np.ndarray, float, np.ndarray]
# The prior of its loading: (linear term, precision, whether it is non-negative).
Loading = tuple[float, float, bool]
# Both, then its delay's prior (mean, sd, bound), and a power to raise the density to.
Conditional = tuple[Slice, Loading, tuple[float, float, float], float]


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
def _loading_terms(one: Slice, loading: Loading, first: int) -> tuple[float, float]:
    """Return the loading's linear term and precision, with the slice's taps placed at `first`."""
    (linear, gram, level, taps), (pull, precision, _) = one, loading
    seen = linear[first:]
    for m in range(TAPS):
        pull += seen[m] * taps[m]
    return pull, precision + max(level * _bilinear(gram, first, taps, first, taps), 1e-200)


@njit(cache=True, inline="always")
def _log_integral(pull: float, precision: float, nonnegative: bool) -> float:
    """Return the log integral of ``exp(pull * x - precision * x**2 / 2)``, less a constant."""
    score = pull / math.sqrt(precision)
    if not nonnegative:
        return (score * score - math.log(precision)) / 2
    if score < -30:
        return -math.log(-pull * math.sqrt(2 * math.pi)) - 1 / score / score
    return (score * score - math.log(precision)) / 2 + math.log(math.erfc(-score / 2**0.5) / 2)


@njit(cache=True, inline="always")
def _log_weight(given: Conditional, delay: float, first: int) -> float:
    one, loading, (mean, sd, _), sharpness = given
    pull, precision = _loading_terms(one, loading, first)
    return sharpness * (_log_integral(pull, precision, loading[2]) - ((delay - mean) / sd) ** 2 / 2)


@njit(cache=True, inline="always")
def _place(one: Slice, delay: float) -> int:
    return interpolate(len(one[0]) // 2 + delay, one[3])


@njit(cache=True)
def delay_log_density(delay: float, given: Conditional) -> float:
    """Return the log conditional of one slice's delay, with its loading integrated out."""
    if abs(delay) > given[2][2]:
        return -np.inf
    return _log_weight(given, delay, _place(given[0], delay))


@njit(cache=True)
def _jump(rng: Generator, delay: float, given: Conditional, room: np.ndarray) -> float:
    """Draw among all delays that lie whole samples from this one, so as to cross between modes."""
    first, bound = _place(given[0], delay), given[2][2]
    lowest, highest = math.ceil(-bound - delay), math.floor(bound - delay)
    weights = room[: highest - lowest + 1]
    for n in range(len(weights)):
        weights[n] = _log_weight(given, delay + lowest + n, first + lowest + n)
    best, total = weights.max(), 0.0
    for n in range(len(weights)):
        # Beyond this a weight is lost in the rounding of the total.
        total += math.exp(weights[n] - best) if weights[n] > best - 40 else 0.0
        weights[n] = total
    height, step = total * rng.random(), 0
    while step < len(weights) - 1 and weights[step] <= height:
        step += 1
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
        weight = (n != k) * banded.entry(band, k, n)
        if weight:
            first = interpolate(len(others) // 2 + delays[n], taps)
            for m in range(TAPS):
                others[first + m] += weight * loadings[n] * taps[m]
    return linear[k] - np.dot(gram[0], others)


@njit(cache=True, nogil=True)
def draw_delays(
    rng: Generator,
    likelihood: Likelihood,
    delays: np.ndarray,
    loadings: np.ndarray,
    loading_prior: tuple[np.ndarray, np.ndarray, bool],
    prior: tuple[np.ndarray, float, float],
    greedy: bool,
) -> None:
    """Redraw in place each slice's delay together with its loading.

    The priors are as in `Conditional`, with a mean for each slice, and with the loading's terms
    for all slices or for each.
    """
    (_, gram, band), (means, sd, bound) = likelihood, prior
    pulls, precisions, nonnegative = loading_prior
    taps, room = np.empty(TAPS), np.empty(gram.shape[1])
    for k in range(len(delays)):
        one = (slice_linear(likelihood, delays, loadings, k), gram[0], band[k, -1], taps)
        loading = (pulls[k % len(pulls)], precisions[k % len(precisions)], nonnegative)
        given = (one, loading, (means[k], sd, bound), _SHARPNESS if greedy else 1.0)
        delay = _jump(rng, delays[k], given, room)
        for _ in range(_GREEDY_STEPS if greedy else 1):
            delay = slice_step(rng, delay_log_density, given, delay, _SLICE_WIDTH)
        pull, precision = _loading_terms(one, loading, _place(one, delay))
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
            weight = band[k, reach - k + n]
            if weight:
                overlap = _bilinear(gram[0], firsts[k], taps[k], firsts[n], taps[n])
                precision[k, reach - k + n] = weight * overlap
    return pulls, precision


# (likelihood, loadings, the delays' own parts on a unit scale, their centres, the prior)
Standardised = tuple[Likelihood, np.ndarray, np.ndarray, Centres, DelayPrior]


@njit(cache=True)
def _delays_of(given: Standardised, scale: float, sharing: float) -> np.ndarray:
    _, _, own, (common, expected), _ = given
    return expected + scale * (sharing * common + math.sqrt(1 - sharing**2) * own)


@njit(cache=True)
def spread_log_density(given: Standardised, scale: float, sharing: float) -> float:
    """Return the log conditional of the log scale and the sharing, when the delays follow them."""
    likelihood, loadings, _, centres, prior = given
    if abs(sharing) >= delay_prior.MOST_SHARING:
        return -np.inf
    delays = _delays_of(given, scale, sharing)
    if np.abs(delays).max() > prior.bound:
        return -np.inf
    pulls, precision = loading_terms(likelihood, delays)
    density = banded.inner(loadings, pulls - banded.multiply(precision, loadings) / 2)
    density += len(delays) * math.log(scale * math.sqrt(1 - sharing**2))
    return density + delay_prior.log_density(delays, centres, scale, sharing, prior)


@njit(cache=True)
def _of_scale(log_scale: float, given: tuple[Standardised, float]) -> float:
    return spread_log_density(given[0], math.exp(log_scale), given[1])


@njit(cache=True)
def _of_sharing(sharing: float, given: tuple[Standardised, float]) -> float:
    return spread_log_density(given[0], given[1], sharing)


@njit(cache=True)
def respread(
    rng: Generator,
    likelihood: Likelihood,
    loadings: np.ndarray,
    delays: np.ndarray,
    centres: Centres,
    scale: float,
    sharing: float,
    prior: DelayPrior,
) -> tuple[float, float]:
    """Return a new scale and sharing, and move the delays with them, in place.

    Where the data say little about the delays, they and their prior would pin each other.
    """
    # Rounding must not carry a delay that lies on the bound past it.
    own = (delays * (1 - 1e-13) - centres.expected) / scale - sharing * centres.common
    given = (likelihood, loadings, own / math.sqrt(1 - sharing**2), centres, prior)
    scale = math.exp(slice_step(rng, _of_scale, (given, sharing), math.log(scale), 2.0))
    sharing = slice_step(rng, _of_sharing, (given, scale), sharing, 2.0)
    for k, delay in enumerate(_delays_of(given, scale, sharing)):
        delays[k] = min(max(delay, -prior.bound), prior.bound)
    return scale, sharing
