"""The noise's structure along one dim. Separable noise is their Kronecker product.

A slice that is not `present` has no observed cell, and its noise has precision zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from bayesfuse.kernels import autoregression, banded
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Spectrum
from bayesfuse.kernels.products import column_dots

# Up to this length, one dense product with many series is faster than filtering them twice.
_LONGEST_DENSE = 160


def along(vector: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    """Shape a vector so that it broadcasts along one axis."""
    return vector.reshape((-1,) + (1,) * (ndim - axis - 1))


@dataclass(frozen=True, eq=False)
class WhiteAxis:
    """Independent noise of one level."""

    dim: str
    present: np.ndarray

    correlated = False

    @property
    def names(self) -> tuple[str, ...]:
        """The PyMC model's names for the parameters."""
        return ()

    def values(self) -> dict[str, np.ndarray]:
        """Return the parameters under their `names`."""
        return {}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Return this axis with the parameters that `values` holds."""
        return self

    @cached_property
    def rank(self) -> int:
        """The number of directions in which the noise varies."""
        return int(self.present.sum())

    @cached_property
    def band(self) -> np.ndarray:
        """The precision matrix, as a band."""
        return self.present[:, None].astype(float)

    @cached_property
    def variances(self) -> np.ndarray:
        """The covariance matrix's diagonal."""
        return np.ones(len(self.present))

    @property
    def log_scales(self) -> np.ndarray:
        """Terms, one for each whitened value, that sum to half the precision's log determinant."""
        return -np.log(self.variances) / 2

    @property
    def condition(self) -> float:
        """Roughly how many times more the precision weighs one direction than another.

        Levels do not count, since rounding errors follow them.
        """
        return 1.0

    @cached_property
    def spectrum(self) -> Spectrum:
        """The precision's eigenvalues and eigenvectors, if it is dense."""
        return NO_SPECTRUM

    @cached_property
    def is_identity(self) -> bool:
        """Whether the precision matrix is the identity, whatever the parameters."""
        return not self.names and bool(self.present.all())

    def part(self, slices: slice) -> Self:
        """Return some slices of an independent axis."""
        return replace(self, present=self.present[slices])

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        """Multiply columns by the precision matrix. The result may be `columns` itself."""
        return columns if self.is_identity else self.band * columns

    def squared_norms(self, columns: np.ndarray) -> np.ndarray:
        """Return each column's squared norm after whitening."""
        return column_dots(columns, self.weigh(columns))

    def levels(self, axis: int, ndim: int) -> np.ndarray:
        """Return a diagonal precision, shaped to broadcast along one axis."""
        return along(self.band, axis, ndim)

    def whiten(self, tensor: np.ndarray, axis: int, transpose: bool = False) -> np.ndarray:
        """Multiply one axis of a tensor by a square root of the precision matrix."""
        return tensor if self.is_identity else tensor * np.sqrt(self.levels(axis, tensor.ndim))

    def weigh_along(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        """Multiply one axis of a tensor by the precision matrix."""
        return self.whiten(self.whiten(tensor, axis), axis, transpose=True)

    def colour(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        """Give white noise this covariance along one axis."""
        return tensor * along(np.sqrt(self.variances), axis, tensor.ndim)


@dataclass(frozen=True, eq=False)
class VarianceAxis(WhiteAxis):
    """Independent noise, with a relative precision for each slice."""

    precisions: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return (f"{self.dim}_noise_precision",)

    def values(self) -> dict[str, np.ndarray]:
        return {self.names[0]: self.precisions}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        return replace(self, precisions=np.array(values[self.names[0]]))

    def times(self, ratio: float) -> Self:
        """Return this axis with its precision multiplied by `ratio`."""
        return replace(self, precisions=self.precisions * ratio)

    def part(self, slices: slice) -> Self:
        return replace(self, present=self.present[slices], precisions=self.precisions[slices])

    @cached_property
    def band(self) -> np.ndarray:
        return (self.present * self.precisions)[:, None]

    @cached_property
    def variances(self) -> np.ndarray:
        return 1 / self.precisions


@dataclass(frozen=True, eq=False)
class CovarianceAxis(WhiteAxis):
    """A full covariance inside the subspace that the data occupy.

    There the precision is ``root @ root.T``, in the coordinates that ``basis.T`` gives and
    `mixing` takes back. In the directions of `null_basis` the data are constant (after an average
    reference, say), so they tell nothing about the noise; the mean precision holds the signal to
    them there.
    """

    basis: np.ndarray
    mixing: np.ndarray
    null_basis: np.ndarray
    root: np.ndarray

    correlated = True

    @property
    def names(self) -> tuple[str, ...]:
        return (f"{self.dim}_noise_pivot", f"{self.dim}_noise_coupling")

    def values(self) -> dict[str, np.ndarray]:
        below = np.tri(self.rank, k=-1, dtype=bool)
        return dict(zip(self.names, (np.diag(self.root) ** 2, self.root[below]), strict=True))

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        pivots, couplings = (values[name] for name in self.names)
        root = np.diag(np.sqrt(pivots))
        root[np.tri(self.rank, k=-1, dtype=bool)] = couplings
        return replace(self, root=root)

    def times(self, ratio: float) -> Self:
        """Return this axis with its precision multiplied by `ratio`."""
        return replace(self, root=self.root * np.sqrt(ratio))

    @cached_property
    def rank(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def null_precision(self) -> float:
        """The precision in the directions of `null_basis`."""
        return float(np.sum(self.root**2) / self.rank)

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """The inverse of `root`."""
        return dtrtri(self.root, lower=1)[0]

    @cached_property
    def whitener(self) -> np.ndarray:
        """A square root of the precision: the occupied directions' rows, then the null ones'."""
        null_rows = np.sqrt(self.null_precision) * self.null_basis.T
        return np.vstack([(self.basis @ self.root).T, null_rows])

    @cached_property
    def precision(self) -> np.ndarray:
        """The dense precision matrix."""
        return self.whitener.T @ self.whitener

    @cached_property
    def spectrum(self) -> Spectrum:
        eigenvalues, eigenvectors = np.linalg.eigh(self.precision)
        return np.maximum(eigenvalues, 0), np.ascontiguousarray(eigenvectors)

    @cached_property
    def band(self) -> np.ndarray:
        return banded.from_dense(self.precision)

    @cached_property
    def condition(self) -> float:
        return float(np.sum(self.root**2) * np.sum(self.inverse_root**2)) / self.rank**2

    @cached_property
    def variances(self) -> np.ndarray:
        return np.sum((self.mixing @ self.inverse_root.T) ** 2, axis=1)

    @property
    def log_scales(self) -> np.ndarray:
        volume = np.linalg.slogdet(self.basis.T @ self.basis)[1] / 2
        return np.log(np.diag(self.root)) + volume / self.rank

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        return self.precision @ columns

    def weigh_along(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        return _transform(self.precision, tensor, axis)

    def whiten(self, tensor: np.ndarray, axis: int, transpose: bool = False) -> np.ndarray:
        return _transform(self.whitener.T if transpose else self.whitener, tensor, axis)

    def colour(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        return _transform(
            self.mixing @ self.inverse_root.T, tensor.take(range(self.rank), axis), axis
        )


@dataclass(frozen=True, eq=False)
class AutoregressiveAxis(WhiteAxis):
    """A stationary autoregression with unit innovations. It is the last axis, and all present."""

    partials: np.ndarray

    correlated = True

    @property
    def names(self) -> tuple[str, ...]:
        return (f"{self.dim}_noise_pacf",)

    def values(self) -> dict[str, np.ndarray]:
        return {self.names[0]: self.partials}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        return replace(self, partials=np.array(values[self.names[0]]))

    @cached_property
    def typical(self) -> np.ndarray:
        """The partial autocorrelations that `band`, `whiten` and `colour` use."""
        return self.partials

    @cached_property
    def band(self) -> np.ndarray:
        return autoregression.precision_band(self.typical, len(self.present))

    @cached_property
    def variances(self) -> np.ndarray:
        return np.full(len(self.present), 1 / np.prod(1 - self.typical**2))

    @cached_property
    def condition(self) -> float:
        """The variance over the least level of the spectrum, for the series with the most."""
        rows = np.atleast_2d(self.partials)
        taps = [autoregression.whitening_filters(own)[-1] for own in rows]
        gains = np.abs(np.fft.rfft(taps, 4 * len(taps[0]))).max(axis=1) ** 2
        return float(np.max(gains / np.prod(1 - rows**2, axis=1)))

    @property
    def log_scales(self) -> np.ndarray:
        """As for any axis, with a row for each row of `partials`."""
        order, size = self.partials.shape[-1], len(self.present)
        return np.log1p(-(self.partials**2)) @ np.tri(order, size) / 2

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        return banded.multiply_columns(self.band, np.ascontiguousarray(columns))

    def weigh_along(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        size = len(self.present)
        if size > _LONGEST_DENSE or tensor.size < size**3:
            return super().weigh_along(tensor, axis)
        return (_rows(tensor) @ self.weigh(np.eye(size))).reshape(tensor.shape)

    def whiten(self, tensor: np.ndarray, axis: int, transpose: bool = False) -> np.ndarray:
        size = len(self.present)
        if size <= _LONGEST_DENSE // 2 and tensor.size >= 4 * size**2:
            return (_rows(tensor) @ (self._dense.T if transpose else self._dense)).reshape(
                tensor.shape
            )
        return self._filtered(_rows(tensor), transpose).reshape(tensor.shape)

    def _filtered(self, rows: np.ndarray, transpose: bool) -> np.ndarray:
        filters = autoregression.whitening_filters(self.typical)[None]
        return autoregression.whiten(filters, rows, transpose)

    @cached_property
    def _dense(self) -> np.ndarray:
        return self._filtered(np.eye(len(self.present)), False)

    def colour(self, tensor: np.ndarray, axis: int) -> np.ndarray:
        filters = autoregression.whitening_filters(self.typical)[None]
        return autoregression.colour(filters, _rows(tensor)).reshape(tensor.shape)


@dataclass(frozen=True, eq=False)
class SourceAxis(AutoregressiveAxis):
    """An autoregression for each source, which are the rows of `partials`."""

    @cached_property
    def typical(self) -> np.ndarray:
        return self.partials.mean(axis=0)

    @cached_property
    def filters(self) -> np.ndarray:
        """Each source's `whitening_filters`."""
        return np.array([autoregression.whitening_filters(own) for own in self.partials])

    @cached_property
    def gains(self) -> np.ndarray:
        """Each source's standard deviation, at unit innovations."""
        return np.prod(1 - self.partials**2, axis=1) ** -0.5

    def filter(self, series: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Whiten (..., source, sample) in time, each source by its own filter."""
        return autoregression.whiten(self.filters, _rows(series), transpose).reshape(series.shape)

    def unfilter(self, innovations: np.ndarray) -> np.ndarray:
        """Undo `filter`."""
        return autoregression.colour(self.filters, _rows(innovations)).reshape(innovations.shape)


def _rows(tensor: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(tensor).reshape(-1, tensor.shape[-1])


def _transform(matrix: np.ndarray, tensor: np.ndarray, axis: int) -> np.ndarray:
    if axis == tensor.ndim - 1:
        return tensor @ matrix.T
    flat = tensor.reshape(*tensor.shape[: axis + 1], -1)
    return (matrix @ flat).reshape(*tensor.shape[:axis], len(matrix), *tensor.shape[axis + 1 :])
