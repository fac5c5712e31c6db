"""Conditionals of the noise, given a residual."""

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.linalg import solve_triangular

from bayesfuse.kernels.noise import PRECISION, Noise
from bayesfuse.kernels.noise_axes import (
    AutoregressiveAxis,
    CovarianceAxis,
    VarianceAxis,
    along,
)
from bayesfuse.kernels.pieces import WHOLE, Pieces
from bayesfuse.kernels.variates import gamma, slice_step

Exchange = tuple[float, float, float, float]
Piece = tuple[slice, np.ndarray]


class NoisePrior(NamedTuple):
    """The noise's hyperpriors, and the number of observed values that each level rests on.

    Other priors whose scale follows ``sd = precision**-0.5`` add ``sd**a * exp(-b * sd)`` to the
    precision's conditional, and `tie` is (a, b).
    """

    shape: float
    rate: float
    level_shape: float
    covariance_dof: float
    slice_counts: tuple[np.ndarray, ...]
    tie: tuple[float, float] = (0.0, 0.0)

    @property
    def total(self) -> float:
        """The number of independent values in the data."""
        return float(self.slice_counts[0].sum())


def precision_conditional(prior: NoisePrior, misfit: float) -> tuple[float, float]:
    """Return the Gamma shape and rate of the precision, given the whitened residual's energy."""
    return prior.shape + prior.total / 2, prior.rate + max(misfit, 0.0) / 2


def update_precision(
    rng: Generator, prior: NoisePrior, noise: Noise, misfit: float, frozen: Set[str], greedy: bool
) -> Noise:
    """Update the overall precision unless it is frozen, given the whitened residual's energy."""
    if PRECISION in frozen:
        return noise
    if greedy or not prior.tie[0]:
        return noise.with_precision(gamma(rng, *precision_conditional(prior, misfit), greedy))
    arguments = shift_conditional(prior, noise.precision, misfit)
    return noise.with_precision(noise.precision / _draw_exchange(rng, arguments))


def shift_conditional(prior: NoisePrior, precision: float, misfit: float) -> Exchange:
    """Return the arguments of `exchange_log_density` for a change of the precision alone."""
    shape, rate = precision_conditional(prior, misfit)
    return _with_tie(prior, precision, -shape, 0.0, rate)


def level_conditional(
    prior: NoisePrior, noise: Noise, position: int, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gamma shapes and rates of an axis's levels, given its slices' whitened squares."""
    sums = sums / cast(VarianceAxis, noise.axes[position]).precisions
    shape = prior.level_shape + prior.slice_counts[position] / 2
    return shape, prior.level_shape + noise.precision * sums / 2


def covariance_scatter(
    axis: CovarianceAxis, position: int, whitened: Iterable[np.ndarray]
) -> np.ndarray:
    """Return S such that the pieces' energy under any precision P is ``trace(P @ S)``."""
    scatter: Any = 0.0
    for piece in whitened:
        slabs = piece.reshape(math.prod(piece.shape[:position]), piece.shape[position], -1)
        if slabs.shape[2] < slabs.shape[1]:
            slabs = slabs.swapaxes(0, 1).reshape(1, slabs.shape[1], -1)
        scatter += (slabs @ slabs.swapaxes(1, 2)).sum(axis=0)
    rank = axis.rank
    outside = np.trace(scatter[rank:, rank:]) / (axis.null_precision * rank)
    return axis.inverse_root.T @ scatter[:rank, :rank] @ axis.inverse_root + outside * np.eye(rank)


def covariance_conditional(
    prior: NoisePrior, noise: Noise, scatter: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the Wishart degrees of freedom and inverse scale of the covariance's inverse."""
    dof = len(scatter) + prior.covariance_dof
    return dof + prior.total / len(scatter), dof * np.eye(len(scatter)) + noise.precision * scatter


def _draw_wishart_root(
    rng: Generator, dof: float, inverse_scale: np.ndarray, greedy: bool
) -> np.ndarray:
    size = len(inverse_scale)
    if greedy:
        bartlett = math.sqrt(dof) * np.eye(size)
    else:
        bartlett = np.tril(rng.standard_normal((size, size)), -1)
        bartlett += np.diag(np.sqrt(rng.chisquare(dof - np.arange(size))))
    # An upper root of the inverse scale keeps the result lower triangular.
    upper = np.linalg.cholesky(inverse_scale[::-1, ::-1])[::-1, ::-1]
    return solve_triangular(upper.T, bartlett, lower=True, check_finite=False)


@njit(cache=True)
def exchange_log_density(shift: float, arguments: Exchange) -> float:
    """Return the log density of moving ``exp(shift)`` from the precision into one axis."""
    power, axis_rate, precision_rate, tie_rate = arguments
    tied = tie_rate * np.exp(shift / 2)
    return power * shift - axis_rate * np.exp(shift) - precision_rate * np.exp(-shift) - tied


def _with_tie(
    prior: NoisePrior, precision: float, power: float, axis_rate: float, rate: float
) -> Exchange:
    tie_power, tie_rate = prior.tie
    return power + tie_power / 2, axis_rate, rate * precision, tie_rate / math.sqrt(precision)


@njit(cache=True)
def _draw_exchange(rng: Generator, arguments: Exchange) -> float:
    shift = 0.0
    for _ in range(3):
        shift = slice_step(rng, exchange_log_density, arguments, shift, 4.0)
    return np.exp(shift)


def exchange_conditional(
    prior: NoisePrior, precision: float, axis: VarianceAxis | CovarianceAxis
) -> Exchange:
    """Return the arguments of `exchange_log_density`."""
    if isinstance(axis, VarianceAxis):
        power = prior.level_shape * len(axis.precisions)
        rate = prior.level_shape * float(axis.precisions.sum())
    else:
        power = (axis.rank + prior.covariance_dof) * axis.rank / 2
        rate = power * axis.null_precision
    return _with_tie(prior, precision, power - prior.shape, rate, prior.rate)


def _exchange_scale(rng: Generator, prior: NoisePrior, noise: Noise, position: int) -> Noise:
    """Trade scale between the precision and one axis: the data see only their product."""
    axis = noise.axes[position]
    if not isinstance(axis, VarianceAxis | CovarianceAxis):
        return noise
    ratio = _draw_exchange(rng, exchange_conditional(prior, noise.precision, axis))
    return noise.with_axis(position, axis.times(ratio)).with_precision(noise.precision / ratio)


def _rescaled(pieces: Pieces, gains: Sequence[tuple[int, np.ndarray]]) -> Iterator[Piece]:
    """Yield the pieces times some gains, each along the axis at its position."""
    for cut, piece in pieces:
        own = [along(gain if k else gain[cut], k, piece.ndim) for k, gain in gains]
        yield cut, piece * math.prod(own) if own else piece


def _slice_sums(pieces: Iterable[Piece], position: int, size: int) -> np.ndarray:
    sums = np.zeros(size)
    for cut, piece in pieces:
        others = tuple(k for k in range(piece.ndim) if k != position)
        sums[WHOLE if position else cut] += piece.sum(axis=others)
    return sums


def update_shapes(
    rng: Generator,
    prior: NoisePrior,
    noise: Noise,
    residual: Pieces,
    frozen: Set[str],
    greedy: bool,
) -> tuple[Noise, float]:
    """Update every axis that is not frozen; also return the whitened residual's new energy."""
    free = [k for k, axis in enumerate(noise.axes) if axis.names and frozen.isdisjoint(axis.names)]
    if isinstance(noise.axes[-1], AutoregressiveAxis) and len(noise.axes) - 1 in free:
        noise, whitened = noise.update_memory(rng, residual, prior.total, greedy)
    else:
        whitened = noise.whiten_pieces(residual)

    levelled = [k for k in free if isinstance(noise.axes[k], VarianceAxis)]
    kept = max(levelled, default=0) + 1

    def sum_squares(_: slice, piece: np.ndarray) -> np.ndarray:
        if piece.ndim == kept:
            return piece**2
        rows = piece.reshape(*piece.shape[:kept], -1)
        return np.vecdot(rows, rows)

    if any(isinstance(noise.axes[k], CovarianceAxis) for k in free):
        whitened = whitened.remembered()
    squares = whitened.map(sum_squares).remembered()
    ratios: list[tuple[int, np.ndarray]] = []
    misfit = None
    for position in free:
        axis = noise.axes[position]
        if isinstance(axis, VarianceAxis):
            sums = _slice_sums(_rescaled(squares, ratios), position, len(axis.present))
            precisions = gamma(rng, *level_conditional(prior, noise, position, sums), greedy)
            ratios.append((position, precisions / axis.precisions))
            misfit = float(sums @ ratios[-1][1])
            noise = noise.with_axis(position, replace(axis, precisions=precisions))
        elif isinstance(axis, CovarianceAxis):
            pieces = _rescaled(whitened, [(k, np.sqrt(ratio)) for k, ratio in ratios])
            scatter = covariance_scatter(axis, position, (piece for _, piece in pieces))
            root = _draw_wishart_root(rng, *covariance_conditional(prior, noise, scatter), greedy)
            misfit = float(np.sum(root * (scatter @ root)))
            noise = noise.with_axis(position, replace(axis, root=root))
    if misfit is None:
        misfit = sum(float(piece.sum()) for _, piece in squares)

    energy = misfit * noise.precision
    if PRECISION not in frozen:
        for position in free:
            noise = _exchange_scale(rng, prior, noise, position)
    return noise, energy / noise.precision
