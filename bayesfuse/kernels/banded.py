"""Symmetric banded matrices inside compiled loops, where LAPACK's routines are out of reach.

Row ``i`` of a band of half-width ``w`` holds the entries ``(i, i - w)`` to ``(i, i)``, so the
diagonal is the last column. A diagonal matrix has one column, and a dense one has ``n``.
"""

import numpy as np
from numba import njit

# A pivot that rounding has made smaller than this share of its diagonal entry is held there.
SMALLEST_PIVOT = 1e-15


@njit(cache=True)
def from_dense(matrix: np.ndarray) -> np.ndarray:
    """Return the band of a dense symmetric matrix."""
    size = len(matrix)
    band = np.zeros((size, size))
    for i in range(size):
        band[i, size - 1 - i :] = matrix[i, : i + 1]
    return band


@njit(cache=True, inline="always")
def entry(band: np.ndarray, i: int, j: int) -> float:
    """Return entry (i, j), which must lie inside the band."""
    return band[max(i, j), band.shape[1] - 1 - abs(i - j)]


@njit(cache=True, fastmath=True)
def factorize(band: np.ndarray) -> None:
    """Overwrite a positive definite band with its lower Cholesky factor."""
    width = band.shape[1] - 1
    for i in range(len(band)):
        first = max(0, width - i)
        row = band[i]
        for j in range(first, width):
            above = band[i - width + j]
            left, right = row[first:j], above[first + width - j : width]
            total = row[j]
            for k in range(j - first):
                total -= left[k] * right[k]
            row[j] = total / above[width]
        pivot = row[width]
        for k in range(first, width):
            pivot -= row[k] * row[k]
        row[width] = np.sqrt(max(pivot, SMALLEST_PIVOT * row[width]))


@njit(cache=True, fastmath=True)
def solve_lower(root: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with ``inv(root) @ vector``."""
    width = root.shape[1] - 1
    for i in range(len(root)):
        total = vector[i]
        for j in range(max(0, width - i), width):
            total -= root[i, j] * vector[i - width + j]
        vector[i] = total / root[i, width]


@njit(cache=True, fastmath=True)
def solve_upper(root: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with ``inv(root.T) @ vector``."""
    width = root.shape[1] - 1
    for i in range(len(root) - 1, -1, -1):
        solved = vector[i] / root[i, width]
        vector[i] = solved
        for j in range(max(0, width - i), width):
            vector[i - width + j] -= root[i, j] * solved


@njit(cache=True, fastmath=True)
def multiply(band: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return ``matrix @ vector``."""
    width = band.shape[1] - 1
    product = np.zeros(len(vector))
    for i in range(len(vector)):
        value = vector[i]
        total = band[i, width] * value
        for j in range(max(0, width - i), width):
            total += band[i, j] * vector[i - width + j]
            product[i - width + j] += band[i, j] * value
        product[i] += total
    return product


@njit(cache=True, nogil=True)
def multiply_columns(band: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return ``matrix @ columns``."""
    product = np.empty(columns.shape)
    for d in range(columns.shape[1]):
        product[:, d] = multiply(band, columns[:, d].copy())
    return product


@njit(cache=True, fastmath=True)
def inner(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product of two vectors, without the cost of a call to BLAS."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
