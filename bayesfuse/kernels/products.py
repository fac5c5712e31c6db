"""Products between a tensor and the columns of its factors."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def _khatri_rao_pair(slow: np.ndarray, fast: np.ndarray) -> np.ndarray:
    columns = slow.shape[1]
    product = np.empty((len(slow) * len(fast), columns))
    for i in range(len(slow)):
        for j in range(len(fast)):
            for d in range(columns):
                product[i * len(fast) + j, d] = slow[i, d] * fast[j, d]
    return product


def khatri_rao(factors: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """Return the column-wise Kronecker product, with rows in C order."""
    if not factors:
        return np.ones((1, columns))
    return reduce(_khatri_rao_pair, map(np.ascontiguousarray, factors))


def balanced_split(shape: Sequence[int]) -> int:
    """Return the number of leading axes that unfolds a tensor into its squarest matrix.

    A row costs more than a column, so rows are rather long than many.
    """
    return min(range(1, len(shape)), key=lambda s: 4 * math.prod(shape[:s]) + math.prod(shape[s:]))


def unfold(tensor: np.ndarray) -> np.ndarray:
    """View a tensor as its squarest matrix."""
    return tensor.reshape(math.prod(tensor.shape[: balanced_split(tensor.shape)]), -1)


def compose(factors: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of the outer products of the factors' columns."""
    shape = [len(factor) for factor in factors]
    split = balanced_split(shape)
    left = khatri_rao(factors[:split], len(weights))
    right = khatri_rao(factors[split:], len(weights)) * weights
    return (left @ right.T).reshape(shape)


def column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of matching columns."""
    return np.vecdot(left.T, right.T)


def hadamard(matrices: Sequence[np.ndarray], skip: Sequence[int] = ()) -> np.ndarray:
    """Multiply matrices entry by entry, leaving out those at the positions in `skip`."""
    kept = [matrix for position, matrix in enumerate(matrices) if position not in skip]
    if len(kept) < 2:
        return kept[0].copy() if kept else np.ones_like(matrices[0])
    return reduce(np.multiply, kept)
