"""The noise's parameters and the observed data, as PyMC variables."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.exceptions import ImputationWarning
from pytensor.tensor import TensorVariable

from bayesfuse.kernels.noise import PRECISION, Noise, NoisePrior
from bayesfuse.kernels.noise_axes import (
    AutoregressiveAxis,
    CovarianceAxis,
    VarianceAxis,
    WhiteAxis,
    along,
)
from bayesfuse.models.priors import VagueGamma

OBSERVED = "x"


class _White:
    """One axis of the noise over its present slices. Methods work on a tensor's last axis."""

    def __init__(self, axis: Any) -> None:
        self.axis = axis

    def add_parameter(self, prior: NoisePrior) -> TensorVariable:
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
    def add_parameter(self, prior: NoisePrior) -> TensorVariable:
        shape = prior.level_shape
        levels = pm.Gamma(self.axis.names[0], alpha=shape, beta=shape, dims=self.axis.dim)
        return levels[np.flatnonzero(self.axis.present)]


class _Covariance(_White):
    """A Wishart precision with mean I, by the Bartlett decomposition of its Cholesky factor."""

    def add_parameter(self, prior: NoisePrior) -> TensorVariable:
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

    def _inverse(self, root: TensorVariable) -> TensorVariable:
        return pt.linalg.solve_triangular(root, np.eye(self.axis.rank), lower=True)

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.sum(self._inverse(parameter) ** 2) / self.axis.present.sum()

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        return 2 * pt.log(pt.diag(parameter)).sum()

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        axis = self.axis
        whitener = axis.basis[axis.present] @ parameter
        if axis.null_basis.size:
            null = axis.null_basis[axis.present] * pt.sqrt(pt.sum(parameter**2) / axis.rank)
            whitener = pt.concatenate([whitener, null], axis=1)
        return pt.tensordot(tensor, whitener, 1)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        basis = self.axis.basis[self.axis.present]
        return pt.tensordot(tensor, basis @ self._inverse(parameter) @ basis.T, 1)


class _Autoregressive(_White):
    def add_parameter(self, prior: NoisePrior) -> TensorVariable:
        lags = f"{self.axis.dim}_noise_lag"
        pm.modelcontext(None).add_coord(lags, 1 + np.arange(len(self.axis.partials)))
        return pm.Uniform(self.axis.names[0], -1.0, 1.0, dims=lags)

    def _whitener(self, partials: TensorVariable) -> TensorVariable:
        order = len(self.axis.partials)
        # One tap more than the order stays zero, for the entries outside the band.
        taps = np.arange(order + 2)
        filters = [pt.as_tensor(1.0 * (taps == 0))]
        for m in range(1, order + 1):
            mirror = 1.0 * (np.add.outer(taps, taps) == m)
            filters.append(filters[-1] - partials[m - 1] * pt.dot(mirror, filters[-1]))
        gains = pt.exp(np.triu(np.ones((order + 1, order))) @ pt.log1p(-(partials**2)) / 2)
        samples = pt.arange(self.axis.rank)
        lags = samples[:, None] - samples
        lags = pt.switch((lags < 0) | (lags > order), order + 1, lags)
        return (gains[:, None] * pt.stack(filters))[pt.minimum(samples, order)[:, None], lags]

    def mean_variance(self, parameter: TensorVariable) -> TensorVariable:
        return pt.exp(-pt.log1p(-(parameter**2)).sum())

    def log_determinant(self, parameter: TensorVariable) -> TensorVariable:
        return pt.sum((1 + np.arange(len(self.axis.partials))) * pt.log1p(-(parameter**2)))

    def whiten(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        return pt.tensordot(tensor, self._whitener(parameter).T, 1)

    def colour(self, tensor: TensorVariable, parameter: TensorVariable) -> TensorVariable:
        identity = pt.eye(self.axis.rank)
        inverse = pt.linalg.solve_triangular(self._whitener(parameter), identity, lower=True)
        return pt.tensordot(tensor, inverse.T, 1)


_SYMBOLIC: dict[type[WhiteAxis], type[_White]] = {
    WhiteAxis: _White,
    VarianceAxis: _Variance,
    CovarianceAxis: _Covariance,
    AutoregressiveAxis: _Autoregressive,
}


class _SeparableNormal:
    """The distribution of a tensor whose covariance is the Kronecker product of its axes'."""

    def __init__(self, axes: Sequence[_White]) -> None:
        self.axes = axes

    def _apply(self, method: str, tensor: TensorVariable, parameters: Any) -> TensorVariable:
        for axis, parameter in zip(self.axes, parameters, strict=True):
            tensor = getattr(axis, method)(pt.moveaxis(tensor, 0, -1), parameter)
        return tensor

    def dist(self, mean: TensorVariable, sd: TensorVariable, *rest: Any) -> TensorVariable:
        return mean + sd * self._apply("colour", pm.Normal.dist(shape=mean.shape), rest[:-1])

    def logp(
        self, value: TensorVariable, mean: TensorVariable, sd: TensorVariable, *parameters: Any
    ) -> TensorVariable:
        count = math.prod(axis.axis.rank for axis in self.axes)
        log_determinant = sum(
            count / axis.axis.rank * axis.log_determinant(parameter)
            for axis, parameter in zip(self.axes, parameters, strict=True)
        )
        energy = pt.sum(self._apply("whiten", value - mean, parameters) ** 2) / sd**2
        return (log_determinant - energy - count * pt.log(2 * np.pi * sd**2)) / 2

    def support_point(self, rv: Any, size: Any, mean: TensorVariable, *_: Any) -> TensorVariable:
        return mean


def observe(
    x: xr.DataArray, signal: TensorVariable, noise: Noise, prior: NoisePrior, scale: float
) -> None:
    """Add the noise and the data to the model. `signal` has the dims and units of `x`."""
    by_dim = {axis.dim: axis for axis in noise.axes}
    axes = [_SYMBOLIC[type(by_dim[str(dim)])](by_dim[str(dim)]) for dim in x.dims]
    precision = VagueGamma(PRECISION, alpha=prior.shape, beta=prior.rate)
    parameters = [axis.add_parameter(prior) for axis in axes]
    gain = pt.sqrt(math.prod(a.mean_variance(p) for a, p in zip(axes, parameters, strict=True)))
    # The data depend on the named variable, so that `pm.do` on it has an effect.
    sd = pm.Deterministic("noise_sd", scale * gain / pt.sqrt(precision)) / gain

    values = x.values
    for position, axis in enumerate(axes):
        if not axis.axis.present.all():
            kept = np.flatnonzero(axis.axis.present)
            values, signal = values.take(kept, position), pt.take(signal, kept, position)
    dims = x.dims if values.shape == x.shape else None
    observed = ~np.isnan(values)
    if noise.correlated:
        distribution = _SeparableNormal(axes)
        cells = ",".join(f"n{k}" for k in range(x.ndim))
        shapes = [",".join(f"p{k}{j}" for j in range(p.ndim)) for k, p in enumerate(parameters)]
        with warnings.catch_warnings(action="ignore", category=ImputationWarning):
            pm.CustomDist(
                OBSERVED,
                signal,
                sd,
                *parameters,
                dist=distribution.dist,
                logp=distribution.logp,
                support_point=distribution.support_point,
                signature=f"({cells}),(),({'),('.join(shapes)})->({cells})",
                class_name="SeparableNormal",
                observed=values,
                dims=dims,
            )
        return
    for position, parameter in enumerate(parameters):
        if axes[position].axis.names:
            sd = sd / pt.sqrt(along(parameter, position, x.ndim))
    if observed.all():
        pm.Normal(OBSERVED, signal, sd, observed=values, dims=dims)
    else:
        cells_seen = np.flatnonzero(observed)
        sd = pt.broadcast_to(sd, values.shape).ravel()[cells_seen] if noise.learned else sd
        pm.Normal(OBSERVED, signal.ravel()[cells_seen], sd, observed=values[observed])
