"""Normal residuals with missing entries, given their precision: densities and imputation."""

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.cholesky import factorise, solve_lower, solve_upper
from bayesfuse.kernels.dependence_moves import compiled


@compiled
def _condition(
    precision: np.ndarray,
    residual: np.ndarray,
    gaps: np.ndarray,
    root: np.ndarray,
    pull: np.ndarray,
) -> tuple[int, float, float]:
    """Zero the residual's NaNs and list them in `gaps`; factorise their precision into `root`.

    Returns their number, the root's determinant, and the square of their conditional mean in the
    root's coordinates. That mean is left in `pull`.
    """
    count = 0
    for i in range(len(residual)):
        if np.isnan(residual[i]):
            residual[i], gaps[count] = 0.0, i
            count += 1
    for i in range(count):
        for j in range(i + 1):
            root[i, j] = precision[gaps[i], gaps[j]]
        total = 0.0
        for j in range(len(residual)):
            total -= precision[gaps[i], j] * residual[j]
        pull[i] = total
    determinant = factorise(root, count)
    return count, determinant, solve_lower(root, pull, count)


@compiled
def impute(
    rng: Generator, values: np.ndarray, mean: np.ndarray, precision: np.ndarray, out: np.ndarray
) -> None:
    """Draw the NaNs of (subject, feature) given the rest, into `out`."""
    width = len(precision)
    gaps, root, pull = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
    residuals = values - mean
    for subject in range(len(values)):
        count, _, _ = _condition(precision, residuals[subject], gaps, root, pull)
        for i in range(count):
            pull[i] += rng.standard_normal()
        solve_upper(root, pull, count)
        for i in range(count):
            out[subject, gaps[i]] = mean[subject, gaps[i]] + pull[i]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def log_likelihood(
    values: np.ndarray, design: np.ndarray, effects: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Return the density of what each subject has, as (draw, subject)."""
    width = values.shape[1]
    gaps, root, pull = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
    result = np.empty((len(effects), len(values)))
    for draw in range(len(effects)):
        precision, residuals = precisions[draw], values - design @ effects[draw]
        whole = factorise(precision.copy(), width)
        for subject in range(len(values)):
            count, part, squares = _condition(precision, residuals[subject], gaps, root, pull)
            constant = (width - count) * np.log(2 * np.pi)
            result[draw, subject] = np.log(whole / part) + (squares - constant) / 2
        weighted = residuals @ precision
        for subject in range(len(values)):
            squares = 0.0
            for i in range(width):
                squares += weighted[subject, i] * residuals[subject, i]
            result[draw, subject] -= squares / 2
    return result
