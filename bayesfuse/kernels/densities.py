"""The log density of a residual, split into one term for each whitened value.

The noise factorises into conditionals, each of one value given those before it. Under independent
noise those values are the cells. Under correlated noise they are the innovations, in the subspace
that the data occupy.
"""

import math
from dataclasses import replace

import numpy as np

from bayesfuse.kernels import missing
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import CovarianceAxis

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def within(noise: Noise, position: int, subspace: CovarianceAxis) -> Noise:
    """Return the noise with an independent axis replaced by its marginal in a subspace."""
    basis, variances = subspace.basis, noise.axes[position].variances
    root = np.linalg.cholesky(np.linalg.inv(basis.T @ (variances[:, None] * basis)))
    return noise.with_axis(position, replace(subspace, root=root))


def log_densities(noise: Noise, residual: np.ndarray) -> np.ndarray:
    """Return terms that sum to the log density of a complete residual.

    They have the residual's shape, but for a covariance's axis, which has its rank. Those of
    absent slices mean nothing.
    """
    occupied = tuple(
        slice(axis.rank if isinstance(axis, CovarianceAxis) else None) for axis in noise.axes
    )
    terms = noise.whiten(residual)[occupied]
    np.square(terms, out=terms)
    terms *= -noise.precision / 2
    first, *others = noise.log_scales()
    terms += first + (math.log(noise.precision) / 2 - _LOG_ROOT_TWO_PI)
    terms += sum(others)
    return terms


def fill(noise: Noise, blocks: missing.Blocks, residual: np.ndarray, passes: int) -> None:
    """Move a residual's missing cells, in place, towards their mean given the others."""
    rng, certain = np.random.default_rng(0), noise.with_precision(1e200)
    for _ in range(passes):
        missing.impute(rng, certain, blocks, residual)


def marginalise(noise: Noise, blocks: missing.Blocks, terms: np.ndarray) -> None:
    """Turn the terms of a filled residual into those of its observed cells, in place.

    That takes away the density of the missing cells at their mean. It is exact where a slab has
    one rectangle of them, and otherwise treats the rectangles as independent.
    """
    peaks = missing.log_peaks(noise, blocks)
    leading = [len(axis.present) for axis in noise.axes if not axis.correlated]
    terms -= peaks.reshape(*leading, *(1,) * (terms.ndim - len(leading))) * (
        len(peaks) / terms.size
    )
