"""Automatic relevance determination: a factor and its components' amplitudes, together.

Every factor has a prior of unit scale, and a component's amplitude is its relevance to the
power of -1/2 (a precision; normal factors) or -1 (a rate; Laplace factors). While one factor is
updated it carries the amplitudes, which makes the relevance's Gamma prior conjugate. Each dim
takes that role in turn, so scale also moves freely between the factors.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import factor_draws, smoothness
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


class FactorPrior(NamedTuple):
    """The prior of one dim's factor."""

    dim: str
    nonnegative: bool
    smooth: smoothness.SmoothPrior | None

    @property
    def name(self) -> str:
        """The PyMC model's name for the factor."""
        return f"{self.dim}_weights"

    @property
    def length_name(self) -> str:
        """The PyMC model's name for the correlation lengths."""
        return f"{self.dim}_smoothness"


def relevance_conditional(prior: RelevancePrior, scaled: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the relevances' Gamma shape and rates, given a factor that carries the amplitudes."""
    if prior.laplace:
        return prior.shape + len(scaled), prior.rate + np.abs(scaled).sum(axis=0)
    return prior.shape + len(scaled) / 2, prior.rate + column_dots(scaled, scaled) / 2


def _draw_factor(
    rng: Generator,
    likelihood: Likelihood,
    spectrum: Spectrum | None,
    scaled: np.ndarray,
    relevance: np.ndarray,
    laplace: bool,
    nonnegative: bool,
    greedy: bool,
) -> np.ndarray:
    if nonnegative:
        unused = np.zeros_like(relevance)
        precisions, rates = (unused, relevance) if laplace else (relevance, unused)
        return factor_draws.draw_nonnegative(rng, likelihood, scaled, precisions, rates, greedy)
    if laplace:
        precisions = factor_draws.laplace_precisions(rng, scaled, relevance, greedy)
    else:
        precisions = relevance[None]
    if likelihood.band.shape[1] > 1 and (laplace or spectrum is None):
        return factor_draws.draw_correlated(rng, likelihood, scaled, precisions, greedy)
    carried = 0.0 if greedy else _OVERRELAXATION
    normals = np.zeros(scaled.shape) if greedy else rng.standard_normal(scaled.shape)
    normals *= math.sqrt(1 - carried**2)
    linear = (1 - carried) * likelihood.linear
    if spectrum is None or laplace:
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
        laplace, nonnegative = relevance_prior.laplace, prior.nonnegative
        scaled = _draw_factor(
            rng, likelihood, spectrum, scaled, relevance, laplace, nonnegative, greedy
        )
        if learn:
            relevance = gamma(rng, *relevance_conditional(relevance_prior, scaled), greedy)
    if learn:
        amplitudes = relevance ** (-1 / relevance_prior.power)
    return scaled / amplitudes, amplitudes, lengths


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
