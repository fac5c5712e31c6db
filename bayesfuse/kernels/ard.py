"""Automatic relevance determination: a factor and its components' amplitudes, together.

Every factor has a prior of unit scale, and a component's amplitude is its relevance to the
power of -1/2 (a precision; normal factors) or -1 (a rate; Laplace factors). While one factor is
updated it carries the amplitudes, which makes the relevance's Gamma prior conjugate. Each dim
takes that role in turn, so scale also moves freely between the factors.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import factor_draws, shear, smoothness
from bayesfuse.kernels.factor_draws import Likelihood, Spectrum
from bayesfuse.kernels.missing import redraw_samples
from bayesfuse.kernels.variates import slice_step

# A joint draw of rows has this correlation with the last (Adler, 1981). That nearly doubles the
# effective sample size of a mean, and costs that of a variance a sixth.
OVERRELAXATION = -0.3
# Wide enough, in log amplitude, to carry a surplus component from its floor up to the noise.
_AMPLITUDE_SLICE_WIDTH = 20.0

# A factor's prior in compiled code: (Laplace, non-negative, its pooling, the sd of its mean).
Family = tuple[bool, bool, float, float]


class RelevancePrior(NamedTuple):
    """The Gamma prior of the relevances, and the family of the factors."""

    shape: float
    rate: float
    laplace: bool

    @property
    def name(self) -> str:
        """The PyMC model's name for the relevances."""
        return "rate" if self.laplace else "precision"

    @property
    def power(self) -> float:
        """A relevance is its amplitude to the power of minus this."""
        return 1.0 if self.laplace else 2.0


def weights_name(dim: str) -> str:
    """Return the PyMC model's name for one dim's factor, on its unit scale."""
    return f"{dim}_weights"


class FactorPrior(NamedTuple):
    """The prior of one dim's factor.

    A normal factor's entries share a mean, which is normal with the sd `mean_sd` and is
    integrated out. If the data hold only some `knots` of the user's dim, the factor is at those,
    and `interpolation` (entry, knot) gives the rest.
    """

    dim: str
    nonnegative: bool
    smooth: smoothness.SmoothPrior | None
    mean_sd: float = 0.0
    knots: np.ndarray | None = None
    interpolation: np.ndarray | None = None

    def at_every_entry(self, factor: Any) -> Any:
        """Return a factor, as an array or a symbolic one, at the entries between its knots too."""
        if self.interpolation is None:
            return factor
        values = self.interpolation @ factor
        return values * (values > 0) if self.nonnegative else values

    def pooling(self, size: int) -> float:
        """Return the weight of a column's sum in the estimate of its mean."""
        return self.mean_sd**2 / (1 + size * self.mean_sd**2)

    def family(self, laplace: bool, size: int) -> Family:
        """Return the prior of `size` rows."""
        return laplace, self.nonnegative, self.pooling(size), self.mean_sd

    @property
    def name(self) -> str:
        """The PyMC model's name for the factor."""
        return weights_name(self.dim)

    @property
    def length_name(self) -> str:
        """The PyMC model's name for the correlation lengths."""
        return f"{self.dim}_smoothness"


class EntryPrior(NamedTuple):
    """A log prior of ``linear * x - precisions * x**2 / 2`` for each entry.

    Each array has one row for all rows of the factor, or one for each.
    """

    linear: np.ndarray
    precisions: np.ndarray


@njit(cache=True, fastmath=True)
def relevance_conditional(
    prior: tuple[float, float, bool], scaled: np.ndarray, pooling: float
) -> tuple[float, np.ndarray]:
    """Return the relevances' Gamma shape and rates, given a factor that carries the amplitudes."""
    (shape, rate, laplace), (size, count) = prior, scaled.shape
    rates, sums = np.full(count, rate), np.zeros(count)
    for i in range(size):
        for d in range(count):
            rates[d] += abs(scaled[i, d]) if laplace else scaled[i, d] ** 2 / 2
            sums[d] += scaled[i, d]
    for d in range(0 if laplace else count):
        rates[d] = max(rate, rates[d] - pooling * sums[d] ** 2 / 2)
    return shape + (size if laplace else size / 2), rates


@njit(cache=True)
def entry_prior(
    rng: Generator, family: Family, scaled: np.ndarray, relevance: np.ndarray, greedy: bool
) -> EntryPrior:
    """Draw what makes the entries independent and (half) normal: a mean, or their precisions."""
    laplace, nonnegative, pooling, _ = family
    linear, precisions = np.zeros((1, len(relevance))), np.zeros((1, len(relevance)))
    if laplace and not nonnegative:
        return EntryPrior(linear, factor_draws.laplace_precisions(rng, scaled, relevance, greedy))
    for d, own in enumerate(relevance):
        if laplace:
            linear[0, d] = -own
            continue
        precisions[0, d] = own
        if pooling:
            linear[0, d] = own * pooling * scaled[:, d].sum()
            linear[0, d] += 0.0 if greedy else np.sqrt(own * pooling) * rng.standard_normal()
    return EntryPrior(linear, precisions)


@njit(cache=True, nogil=True)
def draw_factor(
    rng: Generator,
    likelihood: Likelihood,
    spectrum: Spectrum,
    scaled: np.ndarray,
    entries: EntryPrior,
    nonnegative: bool,
    greedy: bool,
    carried: float,
) -> np.ndarray:
    """Redraw a factor in the way that its noise and its prior allow.

    Rows that are drawn jointly keep the correlation `carried` with their old values.
    """
    (size, count), (shifts, precisions), (eigenvalues, rotation) = scaled.shape, entries, spectrum
    linear, gram, band = np.empty((size, count)), likelihood.gram, likelihood.band
    for i in range(size):
        for d in range(count):
            linear[i, d] = likelihood.linear[i, d] + shifts[min(i, len(shifts) - 1), d]
    tilted = Likelihood(linear, gram, band)
    if nonnegative:
        passes = factor_draws.PASSES
        return factor_draws.draw_nonnegative(rng, tilted, scaled, precisions, greedy, passes, False)
    rotates = len(rotation) > 0 and len(precisions) == 1
    if band.shape[1] > 1 and not rotates:
        return factor_draws.draw_correlated(rng, tilted, scaled, precisions, greedy)
    carried = 0.0 if greedy else carried
    normals, spread = np.zeros((size, count)), math.sqrt(1 - carried**2)
    for i in range(size):
        for d in range(count):
            linear[i, d] *= 1 - carried
            normals[i, d] = 0.0 if greedy else spread * rng.standard_normal()
    if rotates:
        tilted = Likelihood(np.dot(rotation.T, linear), gram, eigenvalues.reshape(size, 1))
    drawn = factor_draws.draw_rows(tilted, precisions, normals)
    drawn = np.dot(rotation, drawn) if rotates else drawn
    for i in range(size):
        for d in range(count):
            drawn[i, d] += carried * scaled[i, d]
    return drawn


@njit(cache=True, nogil=True)
def _update_plain(
    rng: Generator,
    family: Family,
    hyperprior: tuple[float, float, bool],
    terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    spectrum: Spectrum,
    scaled: np.ndarray,
    relevance: np.ndarray,
    learn: bool,
    greedy: bool,
) -> np.ndarray:
    """Return a new factor that is not smooth, and if `learn` redraw its relevances in place."""
    (_, nonnegative, pooling, mean_sd), likelihood = family, Likelihood(*terms)
    entries = entry_prior(rng, family, scaled, relevance, greedy)
    scaled = draw_factor(
        rng, likelihood, spectrum, scaled, entries, nonnegative, greedy, OVERRELAXATION
    )
    if pooling:
        factor_draws.draw_offsets(rng, likelihood, scaled, relevance, pooling / mean_sd**2, greedy)
    shape, rates = relevance_conditional(hyperprior, scaled, pooling)
    for d in range(len(rates) if learn else 0):
        relevance[d] = (shape if greedy else rng.standard_gamma(shape)) / rates[d]
    return scaled


def update_factor(
    rng: Generator,
    prior: FactorPrior,
    relevance_prior: RelevancePrior,
    likelihood: Likelihood,
    spectrum: Spectrum,
    factor: np.ndarray,
    amplitudes: np.ndarray,
    lengths: np.ndarray,
    learn: bool,
    greedy: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the new factor and, changed only if `learn`, the amplitudes and lengths.

    `likelihood` is that of the factor times the amplitudes.
    """
    power = relevance_prior.power
    scaled, relevance = np.multiply(factor, amplitudes, order="C"), amplitudes**-power
    # Plain tuples enter compiled code several times faster than named ones.
    terms: Any = tuple(map(np.ascontiguousarray, likelihood))
    if prior.smooth is not None:
        scaled, lengths, relevance = smoothness.draw_smooth(
            rng, terms, scaled, lengths, relevance, prior.smooth[:], learn and not greedy, greedy
        )
    else:
        priors = (prior.family(relevance_prior.laplace, len(factor)), relevance_prior[:])
        scaled = _update_plain(rng, *priors, terms, spectrum, scaled, relevance, learn, greedy)
    if learn:
        amplitudes = relevance ** (-1 / power)
    return scaled / amplitudes, amplitudes, lengths


def normal_band(prior: FactorPrior, length: float, size: int) -> np.ndarray:
    """Return the banded prior precision of a normal column, but for what a learned mean adds."""
    return np.ones((size, 1)) if prior.smooth is None else smoothness.prior_band(length, size)


def shear_side(
    prior: FactorPrior, factor: np.ndarray, gram: np.ndarray, lengths: np.ndarray
) -> shear.Side:
    """Return a copy of one factor, with what `shear` needs to know about it."""
    size, distinct = len(factor), lengths if prior.smooth else lengths[:1]
    bands = np.array([normal_band(prior, length, size) for length in distinct])
    return shear.Side(factor.T.copy(), gram.copy(), bands, prior.pooling(size), prior.nonnegative)


def redraw_from_prior(
    rng: Generator,
    prior: FactorPrior,
    laplace: bool,
    factor: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Return a factor with some rows drawn from their prior, given the other rows."""
    factor = factor.copy()
    if prior.smooth is None:
        drawn = (rng.laplace if laplace else rng.normal)(size=factor[rows].shape)
        if prior.mean_sd:
            family = prior.family(laplace, len(factor))
            drawn += entry_prior(rng, family, factor, np.ones(len(lengths)), False).linear
        factor[rows] = np.abs(drawn) if prior.nonnegative else drawn
        return factor
    for d, length in enumerate(lengths):
        band = smoothness.prior_band(length, len(factor))
        factor[:, d] = redraw_samples(rng, band, factor[:, d], rows)
    return factor


@njit(cache=True)
def amplitude_log_density(
    log_amplitude: float, arguments: tuple[float, float, float, float, float]
) -> float:
    """Return the log conditional of one log amplitude, given every factor."""
    linear, curvature, shape, rate, power = arguments
    amplitude = np.exp(log_amplitude)
    log_prior = -power * shape * log_amplitude - rate * np.exp(-power * log_amplitude)
    return log_prior + amplitude * (linear - curvature * amplitude / 2)


@njit(cache=True)
def draw_amplitudes(
    rng: Generator,
    amplitudes: np.ndarray,
    linear: np.ndarray,
    gram: np.ndarray,
    prior: tuple[float, float, float],
) -> np.ndarray:
    """Update the amplitudes given every factor, which lets surplus ones range over decades."""
    amplitudes = amplitudes.copy()
    shape, rate, power = prior
    for d in range(len(amplitudes)):
        start = np.log(amplitudes[d])
        amplitudes[d] = 0.0
        pull = linear[d] - np.sum(gram[d] * amplitudes)
        arguments = (pull, gram[d, d], shape, rate, power)
        amplitudes[d] = np.exp(
            slice_step(rng, amplitude_log_density, arguments, start, _AMPLITUDE_SLICE_WIDTH)
        )
    return amplitudes
