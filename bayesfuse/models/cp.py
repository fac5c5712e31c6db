"""CP (PARAFAC) with automatic relevance determination."""

import math
import numbers
from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.data.tensor import as_tensor
from bayesfuse.kernels import cp_draws, cp_search, cp_state
from bayesfuse.kernels.cp import cost, sweep
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models import likelihood, noise_structure, priors
from bayesfuse.models.record import Decomposition, Kernel, attach_blueprint

MOST_COMPONENTS = 200

# Keeps a unit-norm factor and its gradient finite at PyMC's default start, which is zero.
_SMALLEST_SQUARE = 1e-60


def cp(
    x: object,
    max_components: int = 10,
    nonnegative: bool | str | Sequence[str] = (),
    prior: str = "normal",
    noise: str | Mapping[str, str] = "auto",
    *,
    hyperpriors: Hyperpriors | None = None,
) -> pm.Model:
    """Build a CP model that learns how many of its components the data need.

    For three dims, ``x[i, t, k] = sum_d strength[d] a[i, d] b[t, d] c[k, d] + noise``.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        Two or more dims; see `bayesfuse.as_tensor`. NaN cells are missing.
    max_components : int
        The cap on the number of components, at most 200. Surplus ones shrink away.
    nonnegative : bool, str or sequence of str
        The dims whose factors cannot be negative, or True for all.
    prior : {"normal", "laplace"}
        The factors' prior. Laplace factors are sparser. Where a factor is non-negative these
        are the half-normal and the exponential.
    noise : {"auto", "white"} or mapping
        "auto" learns an autoregression along `time`, a covariance across `channel` and a level
        for each `trial` or `voxel`, where the data allow, and learns how smooth each normal
        time course is. "white" does none of that. A mapping gives dims the kinds "white",
        "variance", "covariance" or "autoregressive".
    hyperpriors : Hyperpriors, optional
        The fixed numbers in the priors.

    Returns
    -------
    pymc.Model
        It names ``<dim>_factor``, `strength` and `noise_sd`, and observes `x`.
    """
    data = as_tensor(x)
    if sum(size > 1 for size in data.shape) < 2:
        raise ValueError(
            f"`x` has the shape {dict(data.sizes)}, which is one-dimensional. A decomposition "
            "needs at least 2 dims with more than one entry."
        )
    if not isinstance(max_components, numbers.Integral) or not (
        1 <= int(max_components) <= MOST_COMPONENTS
    ):
        raise ValueError(
            f"`max_components` must be a whole number from 1 to {MOST_COMPONENTS}, "
            f"not {max_components!r}."
        )
    hyperpriors = hyperpriors or Hyperpriors()
    kinds = noise_structure.choose_kinds(data, noise)
    unit_noise = noise_structure.unit_noise(data, kinds)
    dims = [axis.dim for axis in unit_noise.axes]
    factor_priors, relevance_prior = priors.choose_priors(
        data, dims, prior, nonnegative, noise != "white", hyperpriors
    )
    gaps, noise_prior = noise_structure.gaps_and_prior(data, unit_noise, hyperpriors)
    scale = hyperpriors.scale or _root_mean_square(data.values)
    user_order = tuple(dims.index(str(dim)) for dim in data.dims)
    problem = cp_state.Problem(
        cp_state.arrange(data.values, user_order, scale),
        scale,
        user_order,
        gaps,
        factor_priors,
        relevance_prior,
        noise_prior,
        unit_noise,
        int(max_components),
    )
    coords = {str(dim): data[dim].values for dim in data.dims}
    with pm.Model(coords=coords | {"component": np.arange(max_components)}, model=None) as model:
        likelihood.observe(data, _signal(problem, data), unit_noise, noise_prior, scale)
    nonnegative_dims = [factor.dim for factor in factor_priors if factor.nonnegative]
    settings = {"prior": prior, "nonnegative": nonnegative_dims, "noise": kinds}
    attach_blueprint(model, DECOMPOSITION, problem, data, settings)
    return model


def _root_mean_square(values: np.ndarray) -> float:
    largest = np.nanmax(np.abs(values))
    return float(largest * np.sqrt(np.nanmean((values / largest) ** 2)))


def _signal(problem: cp_state.Problem, data: xr.DataArray) -> TensorVariable:
    count = problem.max_components
    strength = problem.scale * priors.amplitudes(problem.relevance_prior)
    profiles = []
    for size, position in zip(data.shape, problem.user_order, strict=True):
        prior = problem.factor_priors[position]
        weights = priors.weights(prior, problem.relevance_prior.laplace, (size, count))
        norms = pt.sqrt(pt.sum(weights**2, axis=0) + _SMALLEST_SQUARE)
        strength = strength * norms
        dims = (prior.dim, "component")
        profiles.append(pm.Deterministic(f"{prior.dim}_factor", weights / norms, dims=dims))
    leading = pm.Deterministic("strength", strength, dims="component")[None]
    for position, profile in enumerate(profiles[:-1]):
        rows = math.prod(data.shape[: position + 1])
        leading = (leading[:, None] * profile).reshape((rows, count))
    return (leading @ profiles[-1].T).reshape(data.shape)


DECOMPOSITION = Decomposition(
    name="cp",
    title="Bayesian CP",
    kernel=Kernel(
        cp_search.warm_start,
        cp_search.point_estimate,
        cp_search.rehearse,
        sweep,
        cp_state.to_values,
        cp_state.from_values,
        cp_state.freeze,
        cp_draws.monitor,
        cost,
    ),
    relabel=cp_draws.relabel,
    sign_flips=cp_draws.sign_flips,
    measure=cp_draws.measure,
    predict=cp_draws.predict,
)
