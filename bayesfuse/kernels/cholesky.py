"""Cholesky's method in place, on the leading corner of a buffer.

For the tiny matrices of inner loops, where a call to LAPACK costs more than the arithmetic.
"""

import numpy as np
from numba import njit


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def factorise(matrix: np.ndarray, size: int) -> float:
    """Replace the lower triangle by its Cholesky factor, and return that factor's determinant."""
    determinant = 1.0
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(total) if i == j else total / matrix[j, j]
        determinant *= matrix[i, i]
    return determinant


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def solve_lower(factor: np.ndarray, vector: np.ndarray, size: int) -> float:
    """Divide `vector` by the factor, and return the result's sum of squares."""
    squares = 0.0
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total / factor[i, i]
        squares += vector[i] ** 2
    return squares


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def solve_upper(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Divide `vector` by the factor's transpose."""
    for i in range(size - 1, -1, -1):
        vector[i] /= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]
