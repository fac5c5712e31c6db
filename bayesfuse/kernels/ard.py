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
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.missing import redraw_samples
from bayesfuse.kernels.products import column_dots
from bayesfuse.kernels.variates import gamma, slice_step

# A joint draw of rows has this correlation with the last (Adler, 1981). That nearly doubles the
# effective sample size of a mean, and costs that of a variance a sixth.
_OVERRELAXATION = -0.3
# Wide enough, in log amplitude, to carry a surplus component from its floor up to the noise.
_AMPLITUDE_SLICE_WIDTH = 20.0

# The eigenvalues and eigenvectors of a dense noise precision.
Spectrum = tuple[np.ndarray, np.ndarray]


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


def relevance_conditional(
    prior: RelevancePrior, scaled: np.ndarray, pooling: float
) -> tuple[float, np.ndarray]:
    """Return the relevances' Gamma shape and rates, given a factor that carries the amplitudes."""
    if prior.laplace:
        return prior.shape + len(scaled), prior.rate + np.abs(scaled).sum(axis=0)
    squares = column_dots(scaled, scaled)
    if pooling:
        squares -= pooling * scaled.sum(axis=0) ** 2
    return prior.shape + len(scaled) / 2, prior.rate + squares / 2


def entry_prior(
    rng: Generator,
    prior: FactorPrior,
    laplace: bool,
    scaled: np.ndarray,
    relevance: np.ndarray,
    greedy: bool,
) -> EntryPrior:
    """Draw what makes the entries independent and (half) normal: a mean, or their precisions."""
    zeros = np.zeros((1, len(relevance)))
    if laplace and prior.nonnegative:
        return EntryPrior(-relevance[None], zeros)
    if laplace:
        return EntryPrior(zeros, factor_draws.laplace_precisions(rng, scaled, relevance, greedy))
    if not prior.mean_sd:
        return EntryPrior(zeros, relevance[None])
    pooling = prior.pooling(len(scaled))
    means = pooling * scaled.sum(axis=0)
    if not greedy:
        means += rng.normal(0.0, np.sqrt(pooling / relevance))
    return EntryPrior((means * relevance)[None], relevance[None])


def draw_factor(
    rng: Generator,
    likelihood: Likelihood,
    spectrum: Spectrum | None,
    scaled: np.ndarray,
    entries: EntryPrior,
    nonnegative: bool,
    greedy: bool,
    carried: float = _OVERRELAXATION,
) -> np.ndarray:
    """Redraw a factor in the way that its noise and its prior allow.

    Rows that are drawn jointly keep the correlation `carried` with their old values.
    """
    likelihood = likelihood._replace(linear=likelihood.linear + entries.linear)
    precisions = entries.precisions
    if nonnegative:
        return factor_draws.draw_nonnegative(
            rng, likelihood, scaled, precisions, greedy, factor_draws.PASSES, False
        )
    if likelihood.band.shape[1] > 1 and (len(precisions) > 1 or spectrum is None):
        return factor_draws.draw_correlated(rng, likelihood, scaled, precisions, greedy)
    carried = 0.0 if greedy else carried
    normals = np.zeros(scaled.shape) if greedy else rng.standard_normal(scaled.shape)
    normals *= math.sqrt(1 - carried**2)
    linear = (1 - carried) * likelihood.linear
    if spectrum is None or len(precisions) > 1:
        rows = Likelihood(linear, likelihood.gram, likelihood.band)
        return carried * scaled + factor_draws.draw_rows(rows, precisions, normals)
    eigenvalues, rotation = spectrum
    rows = Likelihood(rotation.T @ linear, likelihood.gram, eigenvalues[:, None])
    return carried * scaled + rotation @ factor_draws.draw_rows(rows, precisions, normals)


def update_factor(
    rng: Generator,
    prior: FactorPrior,
    relevance_prior: RelevancePrior,
    likelihood: Likelihood,
    spectrum: Spectrum | None,
    factor: np.ndarray,
    amplitudes: np.ndarray,
    lengths: np.ndarray,
    learn: bool,
    greedy: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the new factor and, changed only if `learn`, the amplitudes and lengths.

    `likelihood` is that of the factor times the amplitudes.
    """
    scaled, relevance = factor * amplitudes, amplitudes**-relevance_prior.power
    if prior.smooth is not None:
        scaled, lengths, relevance = smoothness.draw_smooth(
            rng, likelihood, scaled, lengths, relevance, prior.smooth, learn and not greedy, greedy
        )
    else:
        entries = entry_prior(rng, prior, relevance_prior.laplace, scaled, relevance, greedy)
        scaled = draw_factor(rng, likelihood, spectrum, scaled, entries, prior.nonnegative, greedy)
        pooling = prior.pooling(len(scaled))
        if pooling:
            precisions = relevance * pooling / prior.mean_sd**2
            factor_draws.draw_offsets(rng, likelihood, scaled, precisions, greedy)
        if learn:
            relevance = gamma(rng, *relevance_conditional(relevance_prior, scaled, pooling), greedy)
    if learn:
        amplitudes = relevance ** (-1 / relevance_prior.power)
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
            drawn += entry_prior(rng, prior, laplace, factor, np.ones(len(lengths)), False).linear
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
