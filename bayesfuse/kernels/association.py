"""The RV coefficient of two modalities, under many permutations of the subjects."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import orth
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from bayesfuse.kernels.adjustment import filled, residuals

_NOTHING_LEFT = 1e-7
_MOST_STEPS = 100
# A matrix product does about this many multiplications in the time of one scattered lookup.
_PRODUCTS_PER_LOOKUP = 10
_CACHED_VALUES = 2**17


class Similarity(NamedTuple):
    """A `matrix` of subjects: `factors` diag(`signs`) `factors`', and a part that never moves."""

    matrix: np.ndarray
    factors: np.ndarray
    signs: np.ndarray


def similarity(
    values: np.ndarray, terms: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> Similarity | None:
    """Return the subjects' inner products beyond what chance gives, at unit norm, if any."""
    adjusted = residuals(values, terms)
    # Without this, subjects with gaps in two modalities would be small in both.
    adjusted = filled(adjusted) / np.sqrt(np.mean(~np.isnan(adjusted), axis=1, keepdims=True))
    basis = orth(np.column_stack([np.ones(len(terms)), terms]))
    adjusted -= basis @ (basis.T @ adjusted)
    products = adjusted @ adjusted.T
    size = np.linalg.norm(products)
    correction = _subtract_expected(products, basis, strata, groups)
    if (left := np.linalg.norm(products)) <= _NOTHING_LEFT * size:
        return None
    factors = np.hstack([adjusted * np.sqrt(2), basis + correction, basis - correction])
    signs = np.where(np.arange(factors.shape[1], 0, -1) > basis.shape[1], 1.0, -1.0)
    return Similarity(products / left, factors / np.sqrt(2 * left), signs)


def _subtract_expected(
    products: np.ndarray, basis: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Take out the least-squares fit of H S H, where H removes the `basis`; return C, as below.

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
    return own


def permuted_products(first: Similarity, second: Similarity, orders: np.ndarray) -> np.ndarray:
    """Return the matrices' inner product, with the second's subjects in each of the `orders`."""
    if len(first.signs) * len(second.signs) > _PRODUCTS_PER_LOOKUP * len(first.matrix) / 2:
        return _by_entries(first.matrix, second.matrix, orders)

    def moving_part(factors: np.ndarray) -> np.ndarray:
        return first.signs @ (first.factors.T @ factors) ** 2 @ second.signs

    fixed = np.vdot(first.matrix, second.matrix) - moving_part(second.factors)
    batches = np.array_split(orders, -(-orders.size * len(second.signs) // _CACHED_VALUES))
    return fixed + np.concatenate([moving_part(second.factors.take(own, 0)) for own in batches])


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _by_entries(first: np.ndarray, second: np.ndarray, orders: np.ndarray) -> np.ndarray:
    products = np.zeros(len(orders))
    for i in range(len(first)):
        for draw in range(len(orders)):
            row, total = second[orders[draw, i]], 0.0
            for j in range(i):
                total += first[i, j] * row[np.uint64(orders[draw, j])]
            products[draw] += 2 * total + first[i, i] * row[orders[draw, i]]
    return products
