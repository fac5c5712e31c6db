"""The RV coefficient of two modalities, under many permutations of the subjects."""

import numpy as np
from numba import njit
from scipy.linalg import orth

from bayesfuse.kernels.adjustment import filled, residuals

_NOTHING_LEFT = 1e-9


def similarity(values: np.ndarray, terms: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the subjects' inner products beyond what chance gives, at unit norm or all zero.

    Residuals on the same terms share a subspace, and relatives share their group. Both would look
    like dependence after a permutation, so the parts along those two patterns are taken out.
    """
    adjusted = residuals(values, terms)
    # Without this, subjects with gaps in two modalities would be small in both.
    adjusted = filled(adjusted) / np.sqrt(np.mean(~np.isnan(adjusted), axis=1, keepdims=True))
    basis = orth(np.column_stack([np.ones(len(terms)), terms]))

    def project(matrix: np.ndarray) -> np.ndarray:
        return matrix - basis @ (basis.T @ matrix)

    adjusted = project(adjusted)
    products, patterns = adjusted @ adjusted.T, [project(np.eye(len(groups)))]
    if len(set(groups)) < len(groups):
        related = project(project(groups[:, None] == groups).T)
        patterns.append(_without(related, patterns[0]))
    size = np.linalg.norm(products)
    for pattern in patterns:
        products = _without(products, pattern)
    left = np.linalg.norm(products)
    return products / left if left > _NOTHING_LEFT * size else np.zeros_like(products)


def _without(matrix: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    squares = np.vdot(pattern, pattern)
    return (
        matrix - np.vdot(matrix, pattern) / squares * pattern if squares > _NOTHING_LEFT else matrix
    )


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def permuted_products(first: np.ndarray, second: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Return the inner product of two symmetric matrices, the second in each of the `orders`."""
    products = np.zeros(len(orders))
    for i in range(len(first)):
        for draw in range(len(orders)):
            row, total = second[orders[draw, i]], 0.0
            for j in range(i):
                total += first[i, j] * row[np.uint64(orders[draw, j])]
            products[draw] += 2 * total + first[i, i] * row[orders[draw, i]]
    return products
