"""The RV coefficient of two modalities, under many permutations of the subjects."""

import numpy as np
from numba import njit
from scipy.linalg import orth
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from bayesfuse.kernels.adjustment import filled, residuals

_NOTHING_LEFT = 1e-7
_MOST_STEPS = 100


def similarity(
    values: np.ndarray, terms: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the subjects' inner products beyond what chance gives, at unit norm or all zero."""
    adjusted = residuals(values, terms)
    # Without this, subjects with gaps in two modalities would be small in both.
    adjusted = filled(adjusted) / np.sqrt(np.mean(~np.isnan(adjusted), axis=1, keepdims=True))
    basis = orth(np.column_stack([np.ones(len(terms)), terms]))
    adjusted -= basis @ (basis.T @ adjusted)
    products = adjusted @ adjusted.T
    size = np.linalg.norm(products)
    _subtract_expected(products, basis, strata, groups)
    left = np.linalg.norm(products)
    return products / left if left > _NOTHING_LEFT * size else np.zeros_like(products)


def _subtract_expected(
    products: np.ndarray, basis: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> None:
    """Take out the least-squares fit of H S H, where H removes the `basis`.

    S has a variance for each stratum, and a covariance for relatives in each pair of strata. No
    permutation changes S, but one does change H S H, which two modalities would seem to share.
    """
    rows, columns = np.nonzero(groups[:, None] == groups)
    low, high = np.sort([strata[rows], strata[columns]], axis=0)
    kinds = np.unique(2 * (low * (high.max() + 1) + high) + (rows == columns), return_inverse=True)[
        1
    ]
    counts = np.bincount(kinds)

    def correction(levels: np.ndarray) -> np.ndarray:
        """Return C such that H S H = S - basis C' - C basis'."""
        moved = csr_array((levels[kinds], (rows, columns))) @ basis
        return moved - basis @ (basis.T @ moved) / 2

    def totals(levels: np.ndarray) -> np.ndarray:
        lost = np.einsum("et,et->e", basis[rows], correction(levels)[columns])
        return counts * levels - 2 * np.bincount(kinds, lost)

    normal = LinearOperator((len(counts), len(counts)), totals, dtype=float)
    found = np.bincount(kinds, products[rows, columns])
    levels, _ = cg(normal, found, rtol=1e-10, maxiter=_MOST_STEPS, M=diags_array(1 / counts))
    own = correction(levels)
    products[rows, columns] -= levels[kinds]
    products += np.hstack([basis, own]) @ np.hstack([own, basis]).T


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
