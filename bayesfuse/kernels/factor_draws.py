"""Draws of one factor from its conditional: by rows, by columns or entry by entry."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded
from bayesfuse.kernels.variates import positive_normal, unit_wald

# Passes over a factor that is not drawn jointly. They cost little beside a pass over the data.
PASSES = 3
_ROWS_A_BATCH = 128

# The eigenvalues and eigenvectors of a dense noise precision.
Spectrum = tuple[np.ndarray, np.ndarray]
NO_SPECTRUM: Spectrum = (np.empty(0), np.empty((0, 0)))


class Likelihood(NamedTuple):
    """The likelihood as a function of one factor F, with the other factors held fixed.

    Its logarithm is ``sum(linear * F) - sum(P[i, j] * F[i] @ gram[i] @ F[j]) / 2``, where P is
    the noise precision along the factor's dim, held as `band`. `gram` has one matrix for all
    rows or, if cells are missing and P is diagonal, one for each.
    """

    linear: np.ndarray
    gram: np.ndarray
    band: np.ndarray


@njit(cache=True, fastmath=True, error_model="numpy")
def _solve_batch(precisions: np.ndarray, values: np.ndarray, normals: np.ndarray) -> None:
    """Turn linear terms into Gaussian draws, for many small systems along the last axis.

    With that axis innermost, the Cholesky factorisations run side by side in vector registers.
    """
    count, batch = values.shape
    for d in range(count):
        floor = banded.SMALLEST_PIVOT * precisions[d, d]
        for e in range(d + 1):
            target = precisions[d, e]
            for f in range(e):
                left, right = precisions[d, f], precisions[e, f]
                for i in range(batch):
                    target[i] -= left[i] * right[i]
            if e < d:
                for i in range(batch):
                    target[i] *= precisions[e, e, i]
                for i in range(batch):
                    values[d, i] -= target[i] * values[e, i]
            else:
                # The diagonal holds its reciprocal.
                for i in range(batch):
                    target[i] = 1 / np.sqrt(max(target[i], floor[i]))
                    values[d, i] *= target[i]
    for d in range(count - 1, -1, -1):
        for i in range(batch):
            values[d, i] = (values[d, i] + normals[d, i]) * precisions[d, d, i]
        for e in range(d):
            for i in range(batch):
                values[e, i] -= precisions[d, e, i] * values[d, i]


@njit(cache=True, fastmath=True)
def draw_rows(
    likelihood: Likelihood, prior_precisions: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Draw each row jointly, given a diagonal noise precision and independent normal priors.

    `prior_precisions` has one row for all rows of the factor, or one for each. `normals` are
    standard normal variates, or zeros for the conditional's mean.
    """
    linear, gram, band = likelihood
    size, count = linear.shape
    factor = np.empty((size, count))
    gram_step, prior_step = int(len(gram) > 1), int(len(prior_precisions) > 1)
    for start in range(0, size, _ROWS_A_BATCH):
        batch = min(_ROWS_A_BATCH, size - start)
        precisions = np.empty((count, count, batch))
        values, variates = np.empty((count, batch)), np.empty((count, batch))
        for d in range(count):
            for e in range(d + 1):
                for i in range(batch):
                    precisions[d, e, i] = band[start + i, 0] * gram[gram_step * (start + i), d, e]
            for i in range(batch):
                precisions[d, d, i] += prior_precisions[prior_step * (start + i), d]
                values[d, i], variates[d, i] = linear[start + i, d], normals[start + i, d]
        _solve_batch(precisions, values, variates)
        for i in range(batch):
            for d in range(count):
                factor[start + i, d] = values[d, i]
    return factor


@njit(cache=True, fastmath=True)
def column_linear(likelihood: Likelihood, factor: np.ndarray, d: int) -> np.ndarray:
    """Return the linear term of column `d`'s likelihood, given the other columns."""
    linear, gram, band = likelihood
    others = np.zeros(len(factor))
    for i in range(len(factor)):
        weights = gram[min(i, len(gram) - 1), d]
        total = 0.0
        for e in range(factor.shape[1]):
            total += (e != d) * weights[e] * factor[i, e]
        others[i] = total
    result = banded.multiply(band, others)
    for i in range(len(factor)):
        result[i] = linear[i, d] - result[i]
    return result


@njit(cache=True, fastmath=True)
def column_root(likelihood: Likelihood, d: int, prior_band: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of column `d`'s conditional precision."""
    _, gram, band = likelihood
    width = max(band.shape[1], prior_band.shape[1])
    root = np.zeros((len(band), width))
    for i in range(len(band)):
        weight = gram[min(i, len(gram) - 1), d, d]
        for j in range(band.shape[1]):
            root[i, width - band.shape[1] + j] = weight * band[i, j]
        for j in range(prior_band.shape[1]):
            root[i, width - prior_band.shape[1] + j] += prior_band[i, j]
    banded.factorize(root)
    return root


@njit(cache=True)
def column_evidence(
    likelihood: Likelihood, d: int, linear: np.ndarray, prior_band: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log integral over column `d`, less its prior's normaliser, and its root."""
    root, solved = column_root(likelihood, d, prior_band), linear.copy()
    banded.solve_lower(root, solved)
    return banded.inner(solved, solved) / 2 - np.log(root[:, -1]).sum(), root


@njit(cache=True)
def draw_columns(
    rng: Generator,
    likelihood: Likelihood,
    factor: np.ndarray,
    roots: np.ndarray,
    first: int,
    greedy: bool,
) -> None:
    """Redraw in place the columns from `first` on, one for each `column_root` in `roots`."""
    for k in range(len(roots)):
        column = column_linear(likelihood, factor, first + k)
        banded.solve_lower(roots[k], column)
        if not greedy:
            for i in range(len(column)):
                column[i] += rng.standard_normal()
        banded.solve_upper(roots[k], column)
        for i in range(len(column)):
            factor[i, first + k] = column[i]


@njit(cache=True)
def draw_correlated(
    rng: Generator,
    likelihood: Likelihood,
    factor: np.ndarray,
    prior_precisions: np.ndarray,
    greedy: bool,
) -> np.ndarray:
    """Draw column by column, given correlated noise and a normal prior for each entry."""
    factor = factor.copy()
    roots = np.empty((factor.shape[1], len(factor), likelihood.band.shape[1]))
    prior_band = np.empty((len(factor), 1))
    for d in range(len(roots)):
        for i in range(len(factor)):
            prior_band[i, 0] = prior_precisions[min(i, len(prior_precisions) - 1), d]
        roots[d] = column_root(likelihood, d, prior_band)
    for _ in range(PASSES if len(roots) > 1 else 1):
        draw_columns(rng, likelihood, factor, roots, 0, greedy)
    return factor


@njit(cache=True)
def draw_nonnegative(
    rng: Generator,
    likelihood: Likelihood,
    factor: np.ndarray,
    prior_precisions: np.ndarray,
    greedy: bool,
    passes: int,
    backward: bool,
) -> np.ndarray:
    """Draw entry by entry, given half-normal precisions for all rows or for each.

    `backward` visits the entries in the reverse order.
    """
    _, gram, band = likelihood
    factor = factor.copy()
    (size, count), reach = factor.shape, band.shape[1] - 1
    gram_step, prior_step = int(len(gram) > 1), int(len(prior_precisions) > 1)
    for visit in range(passes * count):
        d = count - 1 - visit % count if backward else visit % count
        linear = column_linear(likelihood, factor, d)
        column = factor[:, d].copy()
        for _ in range(PASSES if reach else 1):
            for k in range(size):
                i = size - 1 - k if backward else k
                weight, pull = gram[gram_step * i, d, d], linear[i]
                if reach:
                    for j in range(max(0, i - reach), min(size, i + reach + 1)):
                        if j != i:
                            pull -= weight * banded.entry(band, i, j) * column[j]
                precision = prior_precisions[prior_step * i, d] + max(weight * band[i, reach], 0.0)
                if not greedy:
                    column[i] = positive_normal(rng, pull, precision)
                else:
                    column[i] = pull / precision if pull > 0 and precision > 0 else 0.0
        for i in range(size):
            factor[i, d] = column[i]
    return factor


@njit(cache=True)
def offset_conditional(
    likelihood: Likelihood, factor: np.ndarray, d: int, prior_precision: float
) -> tuple[float, float]:
    """Return the linear term and the precision of a constant added to column `d`.

    `prior_precision` is the eigenvalue of the column's prior precision along that constant.
    """
    _, gram, band = likelihood
    pull, reach = column_linear(likelihood, factor, d), banded.multiply(band, np.ones(len(band)))
    linear = precision = 0.0
    for i in range(len(factor)):
        weight = gram[min(i, len(gram) - 1), d, d] * reach[i] + prior_precision
        linear, precision = linear + pull[i] - weight * factor[i, d], precision + weight
    return linear, precision


@njit(cache=True)
def draw_offsets(
    rng: Generator,
    likelihood: Likelihood,
    factor: np.ndarray,
    relevance: np.ndarray,
    looseness: float,
    greedy: bool,
) -> None:
    """Move each column as a whole, in place: with weak data its mean and entries pin each other.

    Along a constant, the prior precision is `looseness` times the relevance.
    """
    for d in range(factor.shape[1]):
        linear, precision = offset_conditional(likelihood, factor, d, looseness * relevance[d])
        if not greedy:
            linear += np.sqrt(precision) * rng.standard_normal()
        for i in range(len(factor)):
            factor[i, d] += linear / precision


@njit(cache=True)
def laplace_precisions(
    rng: Generator, factor: np.ndarray, rates: np.ndarray, greedy: bool
) -> np.ndarray:
    """Draw each entry's precision in the Laplace prior's mixture of normals."""
    precisions = np.empty(factor.shape)
    for i in range(len(factor)):
        for d, rate in enumerate(rates):
            mean = 1 / max(abs(factor[i, d]) * rate, 1e-9)
            precisions[i, d] = rate**2 * (mean if greedy else unit_wald(rng, mean))
    return precisions
