"""The observed data, as a PyMC variable."""

import warnings
from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.exceptions import ImputationWarning
from pytensor.tensor import TensorVariable

from bayesfuse.kernels.noise import PRECISION
from bayesfuse.kernels.noise_axes import along
from bayesfuse.kernels.observation import Observation
from bayesfuse.kernels.sources import SourceNoise
from bayesfuse.models.noise_distributions import SeparableNormal, SourceNormal
from bayesfuse.models.priors import VagueGamma

OBSERVED = "x"
# A fit's name for constants that were taken off the data before they were modelled.
OFFSET = "data_offset"


def noise_precision(problem: Observation) -> TensorVariable:
    """Return the noise's overall precision, and add it to the model if it is not there yet."""
    model, prior = pm.modelcontext(None), problem.noise_prior
    if PRECISION not in model.named_vars:
        VagueGamma(PRECISION, alpha=prior.shape, beta=prior.rate)
    return model[PRECISION]


def observe(
    x: xr.DataArray,
    signal: TensorVariable,
    problem: Observation,
    renamed: Mapping[str, str] | None = None,
) -> None:
    """Add the noise and the data to the model. `signal` has the dims and units of `x`.

    `renamed` gives the model's name for a dim of which `x` holds only some entries.
    """
    noise, prior = problem.unit_noise, problem.noise_prior
    model_dims = tuple((renamed or {}).get(str(dim), dim) for dim in x.dims)
    scale, user_order = problem.scale, problem.user_order
    family = SourceNormal if isinstance(noise, SourceNoise) else SeparableNormal
    distribution = family(noise, user_order)
    precision = noise_precision(problem)
    parameters = [
        axis.add_parameter(prior, model_dims[user_order.index(k)])
        for k, axis in enumerate(distribution.axes)
    ]
    gain = pt.sqrt(distribution.mean_variance(parameters))
    # The data depend on the named variable, so that `pm.do` on it has an effect.
    sd = pm.Deterministic("noise_sd", scale * gain / pt.sqrt(precision)) / gain

    if problem.dither is not None:
        signal = signal - problem.dither.transpose(user_order)
    values = x.values
    for position, k in enumerate(user_order):
        if not noise.axes[k].present.all():
            kept = np.flatnonzero(noise.axes[k].present)
            values, signal = values.take(kept, position), pt.take(signal, kept, position)
    dims = model_dims if values.shape == x.shape else None
    observed = ~np.isnan(values)
    # PyMC would copy an array twice, and in double precision.
    given = pt.constant(values) if dims and observed.all() else values
    if noise.correlated or problem.imputed:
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
                class_name=family.__name__,
                observed=given,
                dims=dims,
            )
        return
    for position, k in enumerate(user_order):
        if noise.axes[k].names:
            sd = sd / pt.sqrt(along(parameters[k], position, x.ndim))
    if observed.all():
        pm.Normal(OBSERVED, signal, sd, observed=given, dims=dims)
    else:
        cells_seen = np.flatnonzero(observed)
        sd = pt.broadcast_to(sd, values.shape).ravel()[cells_seen] if noise.learned else sd
        pm.Normal(OBSERVED, signal.ravel()[cells_seen], sd, observed=values[observed])
