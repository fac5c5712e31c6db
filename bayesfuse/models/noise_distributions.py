"""The noise's parameters and distributions, as PyTensor graphs."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.sparse.linalg import spsolve_triangular

from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import (
    AutoregressiveAxis,
    CovarianceAxis,
    SourceAxis,
    VarianceAxis,
    WhiteAxis,
)
from bayesfuse.kernels.noise_updates import NoisePrior
from bayesfuse.kernels.smooth_axis import SmoothAxis, sparse_whitener

# A longer series is filtered tap by tap, since a dense matrix grows with the square of its length.
_LONGEST_DENSE = 256


class _White:
    """One axis of the noise over its present slices. Methods work on a tensor's last axis."""

    def __init__(self, axis: Any) -> None:
        self.axis = axis

    def add_parameter(self, prior: NoisePrior, own_dim: Hashable) -> TensorVariable:
        return pt.ones(self.axis.rank)

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.mean(1 / parameter)

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        return pt.log(parameter).sum()

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        return tensor * pt.sqrt(parameter)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        return tensor / pt.sqrt(parameter)


class _Variance(_White):
    def add_parameter(self, prior: NoisePrior, own_dim: Hashable) -> TensorVariable:
        shape = prior.level_shape
        levels = pm.Gamma(self.axis.names[0], alpha=shape, beta=shape, dims=own_dim)
        return levels[np.flatnonzero(self.axis.present)]


class _Smooth(_Variance):
    def __init__(self, axis: Any) -> None:
        super().__init__(axis)
        self.places = (np.cumsum(axis.present) - 1)[axis.places[axis.present]]
        self.weights, self.sizes = axis.weights[axis.present], axis.sizes[axis.present]

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.mean(self.sizes / parameter)

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        return pt.log(parameter).sum() + 2 * np.log(self.weights[:, 0]).sum()

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        terms = zip(self.places.T, self.weights.T, strict=True)
        return sum(tensor[..., places] * weights for places, weights in terms) * pt.sqrt(parameter)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        whitener = sparse_whitener(self.places, self.weights)

        # Only draws from the prior need this, and PyTensor has no sparse solver.
        @pytensor.wrap_py(itypes=[pt.dmatrix], otypes=[pt.dmatrix])
        def solve(columns: np.ndarray) -> np.ndarray:
            return spsolve_triangular(whitener, columns)

        rows = (tensor / pt.sqrt(parameter)).reshape((-1, len(self.places)))
        return solve(pt.dmatrix.filter_variable(rows.T)).T.reshape(tensor.shape)


class _Covariance(_White):
    """A Wishart precision with mean I, by the Bartlett decomposition of its Cholesky factor."""

    def __init__(self, axis: Any) -> None:
        super().__init__(axis)
        self.basis, self.mixing = axis.basis[axis.present], axis.mixing[axis.present]
        self.null_basis = axis.null_basis[axis.present]

    def add_parameter(self, prior: NoisePrior, own_dim: Hashable) -> TensorVariable:
        rank, dim = self.axis.rank, self.axis.dim
        dof, below = rank + prior.covariance_dof, np.tril_indices(rank, -1)
        model = pm.modelcontext(None)
        model.add_coord(f"{dim}_direction", np.arange(rank))
        model.add_coord(f"{dim}_pair", np.arange(len(below[0])))
        pivot, coupling = self.axis.names
        shapes = (dof - np.arange(rank)) / 2
        pivots = pm.Gamma(pivot, alpha=shapes, beta=dof / 2, dims=f"{dim}_direction")
        couplings = pm.Normal(coupling, 0.0, dof**-0.5, dims=f"{dim}_pair")
        return pt.diag(pt.sqrt(pivots)) + pt.zeros((rank, rank))[below].set(couplings)

    def inverse(self, root: TensorVariable) -> TensorVariable:
        return pt.linalg.solve_triangular(root, np.eye(self.axis.rank), lower=True)

    def null_rows(self, tensor: TensorVariable, root: TensorVariable) -> TensorVariable:
        return pt.tensordot(tensor, self.null_basis, 1) * pt.sqrt(pt.sum(root**2) / self.axis.rank)

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.sum((self.inverse(parameter) @ self.mixing.T) ** 2) / len(self.mixing)

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        volume = 2 * np.log(np.linalg.svdvals(self.basis)).sum()
        return volume + 2 * pt.log(pt.diag(parameter)).sum()

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        whitened = pt.tensordot(tensor, self.basis @ parameter, 1)
        if not self.null_basis.size:
            return whitened
        return pt.concatenate([whitened, self.null_rows(tensor, parameter)], axis=-1)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        return pt.tensordot(tensor, self.inverse(parameter) @ self.mixing.T, 1)


class Autoregressive(_White):
    """One autoregression or, with a leading axis of the parameter, one for each source.

    The tensors of the latter are (source, series, sample).
    """

    def add_parameter(self, prior: NoisePrior, own_dim: Hashable) -> TensorVariable:
        model, lags = pm.modelcontext(None), f"{self.axis.dim}_noise_lag"
        model.add_coord(lags, 1 + np.arange(self.axis.partials.shape[-1]))
        dims = [lags]
        if self.axis.partials.ndim == 2:
            model.add_coord("noise_source", np.arange(len(self.axis.partials)))
            dims.insert(0, "noise_source")
        return pm.Uniform(self.axis.names[0], -1.0, 1.0, dims=dims)

    def filters(self, partials: TensorVariable) -> TensorVariable:
        """Return the whitening filter of each order, as (..., order, tap)."""
        order = self.axis.partials.shape[-1]
        # One tap more than the order stays zero, for the entries outside the band.
        taps = np.arange(order + 2)
        filters = [pt.ones_like(partials[..., 0, None]) * (taps == 0)]
        for m in range(1, order + 1):
            mirror = 1.0 * (np.add.outer(taps, taps) == m)
            filters.append(filters[-1] - partials[..., m - 1, None] * pt.dot(filters[-1], mirror))
        gains = pt.exp(pt.dot(pt.log1p(-(partials**2)), np.tri(order, order + 1)) / 2)
        return gains[..., None] * pt.stack(filters, axis=-2)

    def whitener(self, partials: TensorVariable, size: int | None = None) -> TensorVariable:
        """Return the dense matrix that whitens a series, or its first `size` samples."""
        order, samples = self.axis.partials.shape[-1], pt.arange(size or self.axis.rank)
        lags = samples[:, None] - samples
        lags = pt.switch((lags < 0) | (lags > order), order + 1, lags)
        return self.filters(partials)[..., pt.minimum(samples, order)[:, None], lags]

    def inverse(self, partials: TensorVariable, size: int | None = None) -> TensorVariable:
        identity = pt.eye(size or self.axis.rank)
        return pt.linalg.solve_triangular(self.whitener(partials, size), identity, lower=True)

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.exp(-pt.log1p(-(parameter**2)).sum(axis=-1))

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        lags = 1 + np.arange(self.axis.partials.shape[-1])
        return pt.mean(pt.sum(lags * pt.log1p(-(parameter**2)), axis=-1))

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        if self.axis.rank <= _LONGEST_DENSE:
            return tensor @ self.whitener(parameter).mT
        order, size = self.axis.partials.shape[-1], self.axis.rank
        taps = self.filters(parameter)[..., order, None, None, :]
        later = sum(taps[..., k] * tensor[..., order - k : size - k] for k in range(order + 1))
        first = tensor[..., :order] @ self.whitener(parameter, order).mT
        return pt.concatenate([first, later], axis=-1)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        if self.axis.rank <= _LONGEST_DENSE:
            return tensor @ self.inverse(parameter).mT
        order = self.axis.partials.shape[-1]
        first = tensor[..., :order] @ self.inverse(parameter, order).mT

        def step(innovation: Any, recent: Any, taps: Any) -> tuple[Any, Any]:
            value = innovation - pt.sum(recent * taps, axis=-1)
            return pt.concatenate([recent[..., 1:], value[..., None]], axis=-1), value

        _, later = pytensor.scan(
            step,
            sequences=pt.moveaxis(tensor[..., order:], -1, 0),
            outputs_info=[first, None],
            non_sequences=self.filters(parameter)[..., order, None, order:0:-1],
            return_updates=False,
        )
        return pt.concatenate([first, pt.moveaxis(later, 0, -1)], axis=-1)


_SYMBOLIC: dict[type[WhiteAxis], type[_White]] = {
    WhiteAxis: _White,
    VarianceAxis: _Variance,
    SmoothAxis: _Smooth,
    CovarianceAxis: _Covariance,
    AutoregressiveAxis: Autoregressive,
    SourceAxis: Autoregressive,
}


class SeparableNormal:
    """The distribution of a tensor whose covariance is the Kronecker product of its axes'.

    The axes and their parameters are in the kernel's order; `user_order` transposes that back.
    """

    def __init__(self, noise: Noise, user_order: Sequence[int]) -> None:
        self.axes: list[Any] = [_SYMBOLIC[type(axis)](axis) for axis in noise.axes]
        self._user_order = list(user_order)

    def _apply(self, method: str, tensor: TensorVariable, parameters: Any) -> TensorVariable:
        """Transform as many leading axes as there are parameters, moving each to the end."""
        for axis, parameter in zip(self.axes, parameters, strict=False):
            tensor = getattr(axis, method)(pt.moveaxis(tensor, 0, -1), parameter)
        return tensor

    def _colour(self, white: TensorVariable, parameters: Any) -> TensorVariable:
        return self._apply("colour", white, parameters)

    def _energy(self, residual: TensorVariable, parameters: Any) -> TensorVariable:
        return pt.sum(self._apply("whiten", residual, parameters) ** 2)

    def mean_variance(self, parameters: Any) -> TensorVariable:
        """Return the cells' mean variance at a precision of one."""
        return math.prod(a.mean_variance(p) for a, p in zip(self.axes, parameters, strict=False))

    def dist(self, mean: TensorVariable, sd: TensorVariable, *rest: Any) -> TensorVariable:
        """Return a random tensor. The last argument is PyMC's `size`."""
        white = pm.Normal.dist(shape=[axis.axis.rank for axis in self.axes])
        return mean + sd * self._colour(white, rest[:-1]).transpose(self._user_order)

    def logp(
        self, value: TensorVariable, mean: TensorVariable, sd: TensorVariable, *parameters: Any
    ) -> TensorVariable:
        """Return the log density."""
        count = math.prod(axis.axis.rank for axis in self.axes)
        log_determinant = sum(
            count / axis.axis.rank * axis.log_determinant(parameter)
            for axis, parameter in zip(self.axes, parameters, strict=True)
        )
        residual = (value - mean).transpose(np.argsort(self._user_order).tolist())
        energy = self._energy(residual, parameters) / sd**2
        return (log_determinant - energy - count * pt.log(2 * np.pi * sd**2)) / 2

    def support_point(self, rv: Any, size: Any, mean: TensorVariable, *_: Any) -> TensorVariable:
        """Return the mean."""
        return mean


class SourceNormal(SeparableNormal):
    """The same, but with each source filtered in time by its own autoregression."""

    def _flat(self, method: str, tensor: TensorVariable, parameters: Any) -> TensorVariable:
        """Transform the independent axes, and return (channel, sample, all of those)."""
        tensor = self._apply(method, tensor, parameters[:-2])
        return tensor.reshape((tensor.shape[0], self.axes[-1].axis.rank, -1))

    def _colour(self, white: TensorVariable, parameters: Any) -> TensorVariable:
        (space, time), (root, partials) = self.axes[-2:], parameters[-2:]
        innovations = pt.tensordot(
            space.inverse(root).T, self._flat("colour", white, parameters), 1
        )
        tensor = pt.tensordot(space.mixing, time.inverse(partials) @ innovations, 1)
        leading = [axis.axis.rank for axis in self.axes[:-2]]
        return pt.moveaxis(tensor, 2, 0).reshape((*leading, len(space.mixing), time.axis.rank))

    def _energy(self, residual: TensorVariable, parameters: Any) -> TensorVariable:
        (space, time), (root, partials) = self.axes[-2:], parameters[-2:]
        residual = self._flat("whiten", residual, parameters)
        innovations = time.whitener(partials) @ pt.tensordot(space.basis.T, residual, 1)
        energy = pt.sum(pt.tensordot(root.T, innovations, 1) ** 2)
        if space.null_basis.size:
            energy += pt.sum(space.null_rows(pt.moveaxis(residual, 0, -1), root) ** 2)
        return energy

    def mean_variance(self, parameters: Any) -> TensorVariable:
        (space, time), (root, partials) = self.axes[-2:], parameters[-2:]
        at_once = space.mean_variance(root / pt.sqrt(time.mean_variance(partials))[:, None])
        return super().mean_variance(parameters[:-2]) * at_once
