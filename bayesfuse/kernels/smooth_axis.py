"""Noise that is alike in neighbouring voxels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesfuse.kernels.noise_axes import VarianceAxis


def sparse_whitener(places: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the lower triangular matrix that has `weights` at `places` in each row."""
    rows = np.repeat(np.arange(len(places)), places.shape[1])
    return sparse.csr_array((weights.ravel(), (rows, places.ravel())), shape=(len(places),) * 2)


@dataclass(frozen=True, eq=False)
class SmoothAxis(VarianceAxis):
    """A fixed regression on earlier neighbours, whose innovations have learned `precisions`.

    `places` and `weights` are its (voxel, term) whitening filter, and `sizes` the voxels'
    variances at precisions of one.
    """

    places: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray

    correlated = True

    @cached_property
    def condition(self) -> float:
        return float(np.mean(np.abs(self.weights).sum(axis=1) ** 2 * self.sizes))

    @cached_property
    def whitener(self) -> sparse.csr_array:
        """A square root of the precision matrix."""
        gains = np.sqrt(self.present * self.precisions)
        return sparse_whitener(self.places, self.weights * gains[:, None])

    @cached_property
    def _precision(self) -> sparse.csr_array:
        return (self.whitener.T @ self.whitener).tocsr()

    @cached_property
    def band(self) -> np.ndarray:
        lower = sparse.tril(self._precision)
        reach = int(np.max(self.places[:, :1] - self.places))
        band = np.zeros((len(self.present), reach + 1))
        band[lower.row, reach - lower.row + lower.col] = lower.data
        return band

    @cached_property
    def variances(self) -> np.ndarray:
        """The variances, were each voxel's neighbours at its own precision."""
        return self.sizes / self.precisions

    @property
    def log_scales(self) -> np.ndarray:
        return np.log(self.precisions) / 2 + np.log(self.weights[:, 0])

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        return self._precision @ columns

    def whiten(self, tensor: np.ndarray, axis: int, transpose: bool = False) -> np.ndarray:
        matrix = self.whitener.T.tocsr() if transpose else self.whitener
        slabs = tensor.reshape(-1, *tensor.shape[axis:][:1], int(np.prod(tensor.shape[axis + 1 :])))
        if slabs.shape[2] == 1:
            return np.ascontiguousarray(slabs[..., 0] @ matrix.T).reshape(tensor.shape)
        return np.array([matrix @ slab for slab in slabs]).reshape(tensor.shape)

    def colour(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        rows = np.moveaxis(tensor, axis, 0)
        scaled = rows.reshape(len(rows), -1) / np.sqrt(self.precisions)[:, None]
        solved = spsolve_triangular(sparse_whitener(self.places, self.weights), scaled)
        return np.ascontiguousarray(np.moveaxis(solved.reshape(rows.shape), 0, axis))
