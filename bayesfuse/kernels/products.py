"""Products between a tensor and the columns of its factors."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numba import njit


@njit(cache=True)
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
    """Return the number of leading axes that unfolds a tensor into its squarest matrix."""
    return min(range(1, len(shape)), key=lambda s: math.prod(shape[:s]) + math.prod(shape[s:]))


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
    product = np.ones_like(matrices[0])
    for position, matrix in enumerate(matrices):
        if position not in skip:
            product *= matrix
    return product


@njit(cache=True, fastmath=True)
def contract_around(partial: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Contract rows that run over three axes with matching columns along the outer two."""
    size = len(partial) // (len(before) * len(after))
    result = np.zeros((size, partial.shape[1]))
    row = 0
    for b in range(len(before)):
        for i in range(size):
            for a in range(len(after)):
                for d in range(partial.shape[1]):
                    result[i, d] += partial[row, d] * before[b, d] * after[a, d]
                row += 1
    return result


class Contraction:
    """Contracts a tensor with matching columns along every axis but one.

    The axes form two groups, and one pass over the tensor serves a whole group. Visiting the
    axes in order therefore costs two passes, however many axes there are. `matrix` is the
    tensor's `unfold`, dense or sparse.
    """

    def __init__(self, matrix: Any, shape: Sequence[int]) -> None:
        self._matrix = matrix
        self._split = balanced_split(shape)
        self._contracted: list[np.ndarray] = []
        self._leading = True
        self._partial = np.empty((0, 0))

    def keep(self, axis: int, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (size of `axis`, columns) contraction over all other axes."""
        split, columns = self._split, factors[0].shape[1]
        leading = axis < split
        start, stop = (0, split) if leading else (split, len(factors))
        others = [*factors[:start], *factors[stop:]]
        if (leading, *map(id, others)) != (self._leading, *map(id, self._contracted)):
            matrix = self._matrix if leading else self._matrix.T
            self._partial = np.ascontiguousarray(matrix @ khatri_rao(others, columns))
            self._contracted, self._leading = others, leading
        if stop - start == 1:
            return self._partial
        before = khatri_rao(factors[start:axis], columns)
        after = khatri_rao(factors[axis + 1 : stop], columns)
        return contract_around(self._partial, before, after)
