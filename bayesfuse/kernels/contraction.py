"""Contractions of a tensor with matching columns along every axis but one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit

from bayesfuse.kernels import passes
from bayesfuse.kernels.products import khatri_rao, unfold


class Stored(NamedTuple):
    """A tensor, and the same in single precision where that makes a pass over it quicker."""

    exact: np.ndarray
    rounded: np.ndarray

    @classmethod
    def of(cls, tensor: np.ndarray) -> Self:
        """Return both forms, which are one array if it is small or in single precision."""
        is_small = tensor.size < passes.SMALL
        return cls(tensor, tensor if is_small else tensor.astype(np.float32, copy=False))

    def in_type(self, dtype: Any) -> np.ndarray:
        """Return the form that suits products in one precision."""
        return self.rounded if dtype is np.float32 else self.exact


@njit(cache=True, fastmath=True, nogil=True)
def _outer_rows(slow: np.ndarray, fast: np.ndarray, result: np.ndarray) -> None:
    for d in range(len(result)):
        column = fast[:, d].copy()
        for i in range(len(slow)):
            gain, target = slow[i, d], result[d, i * len(fast) :]
            for j in range(len(fast)):
                target[j] = gain * column[j]


def outer_rows(factors: Sequence[np.ndarray], dtype: Any = float) -> np.ndarray:
    """Return the transpose of `khatri_rao`."""
    *slow, fast = factors
    if not slow:
        return np.ascontiguousarray(fast.T, dtype)
    rows = np.empty((fast.shape[1], math.prod(map(len, factors))), dtype)
    _outer_rows(np.ascontiguousarray(khatri_rao(slow, len(rows))), np.ascontiguousarray(fast), rows)
    return rows


def contract_around(partial: np.ndarray, factors: Sequence[np.ndarray], kept: int) -> np.ndarray:
    """Contract each row, which runs over all the factors' axes, with its column of all but one."""
    count, before, after = len(partial), factors[:kept], factors[kept + 1 :]
    size, leading = len(factors[kept]), math.prod(map(len, before))
    if after:
        inner = khatri_rao(after, count)
        partial = partial.reshape(count, leading * size, len(inner)) @ inner.T[:, :, None].copy()
    if before:
        partial = khatri_rao(before, count).T[:, None].copy() @ partial.reshape(
            count, leading, size
        )
    return np.ascontiguousarray(partial.reshape(count, size).T)


class Contraction:
    """Contracts a tensor with matching columns along every axis but one.

    The axes form two groups, and one pass over the tensor serves a whole group. Visiting the
    axes in order therefore costs two passes, however many axes there are. `matrix` is the
    tensor, dense or sparse, with the leading group along its rows. Products are formed in `dtype`.
    """

    def __init__(self, matrix: Any, shape: Sequence[int], dtype: Any = float) -> None:
        self._matrix, self._shape, self.dtype = matrix, shape, dtype
        sizes = (math.prod(shape[:split]) for split in range(1, len(shape)))
        self._split = 1 + list(sizes).index(matrix.shape[0])
        self._last: tuple[Any, np.ndarray] = (None, np.empty(0))

    @classmethod
    def of(cls, tensor: np.ndarray, dtype: Any = float) -> "Contraction":
        """Return the contraction of a dense tensor."""
        return cls(unfold(tensor), tensor.shape, dtype)

    @property
    def ready_axis(self) -> int:
        """An axis that the last pass serves, or the first."""
        return 0 if self._last[0] is None or self._last[0][0] else len(self._shape) - 1

    def _pass(self, leading: bool, others: Sequence[np.ndarray]) -> np.ndarray:
        """Return a row over one group for each column of the other group's factors."""
        product = passes.dots if leading else passes.sums
        return product(self._matrix, outer_rows(others, self.dtype))

    def _partial(self, leading: bool, factors: Sequence[np.ndarray]) -> np.ndarray:
        others = factors[self._split :] if leading else factors[: self._split]
        key = (leading, *(factor.tobytes() for factor in others))
        if key != self._last[0]:
            self._last = (key, self._pass(leading, others))
        return self._last[1]

    def keep(self, axis: int, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (size of `axis`, columns) contraction over all other axes."""
        partial = self._partial(axis < self._split, factors)
        if axis < self._split:
            return contract_around(partial, factors[: self._split], axis)
        return contract_around(partial, factors[self._split :], axis - self._split)

    def along_first(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the tensor's product with each column of the first factor, as a row."""
        if self._split == 1:
            return self._partial(False, factors)
        matrix = self._matrix.reshape(self._shape[0], -1)
        return passes.sums(matrix, outer_rows(factors[:1], self.dtype))

    def core(self, factors: Sequence[np.ndarray], first: int, second: int) -> np.ndarray:
        """Return [f, i, j]: the product with `first`'s column i, `second`'s j and the others' f."""
        # `labels` names the column indices so far, which precede the axes still to contract.
        count, label_of = factors[0].shape[1], {first: "i", second: "j"}
        core, labels = self.along_first(factors), label_of.get(0, "f")
        for position, factor in enumerate(factors[1:], 1):
            label = label_of.get(position, "f")
            if label in labels:
                core = core.reshape(*(count,) * len(labels), len(factor), -1)
                core = np.einsum(f"{labels}nb,nf->{labels}b", core, factor)
            elif position == len(factors) - 1:
                core, labels = core.reshape(-1, len(factor)) @ factor, labels + label
            else:
                core = factor.T @ core.reshape(count ** len(labels), len(factor), -1)
                labels += label
        return core.reshape((count,) * 3).transpose([labels.index(label) for label in "fij"])
