"""The priors of factors and their relevances, as PyMC variables."""

import math
from collections.abc import Sequence, Set
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import GammaRV

from bayesfuse.kernels.ard import FactorPrior, RelevancePrior
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.hyperpriors import VAGUE_SHAPE, Hyperpriors
from bayesfuse.kernels.smoothness import LEAST_DAMPING, ORDER, SmoothPrior
from bayesfuse.models.noise_structure import SHORTEST_SERIES

_SMALLEST_AMPLITUDE = 1e-8
# Keeps a unit-norm factor and its gradient finite at PyMC's default start, which is zero.
SMALLEST_SQUARE = 1e-60


class _VagueGammaRV(GammaRV):
    pass


class VagueGamma(pm.Gamma):
    """A Gamma distribution that starts samplers at one, since its mean is absurdly large."""

    rv_op = _VagueGammaRV()

    def support_point(rv: TensorVariable, *_: Any) -> TensorVariable:
        return pt.ones_like(rv)


def relevance_prior(hyperpriors: Hyperpriors, laplace: bool) -> RelevancePrior:
    """Return the prior of the components' rates, if `laplace`, or else of their precisions."""
    rate = hyperpriors.relevance_rate or _SMALLEST_AMPLITUDE ** (1 if laplace else 2)
    return RelevancePrior(float(hyperpriors.relevance_shape or VAGUE_SHAPE), float(rate), laplace)


def _nonnegative_dims(
    x: xr.DataArray, prior: str, request: bool | str | Sequence[str]
) -> list[str]:
    if prior not in ("normal", "laplace"):
        raise ValueError(f"`prior` must be 'normal' or 'laplace', not {prior!r}.")
    if isinstance(request, bool):
        return list(map(str, x.dims)) if request else []
    dims = [request] if isinstance(request, str) else list(request)
    if unknown := [dim for dim in dims if dim not in x.dims]:
        raise ValueError(f"`nonnegative` names the unknown dims {unknown}. Choose from {x.dims}.")
    return dims


def signed_normal_dims(
    x: xr.DataArray, prior: str, nonnegative: bool | str | Sequence[str]
) -> set[str]:
    """Return the dims whose factors are normal, and not held to one sign."""
    bounded = _nonnegative_dims(x, prior, nonnegative)
    return {str(dim) for dim in x.dims if prior == "normal" and dim not in bounded}


def choose_priors(
    x: xr.DataArray,
    dims: Sequence[str],
    prior: str,
    nonnegative: bool | str | Sequence[str],
    smooth: bool,
    repeats: Set[str],
    hyperpriors: Hyperpriors,
) -> tuple[tuple[FactorPrior, ...], RelevancePrior]:
    """Check a builder's arguments, and return the priors of the factors of `dims`.

    Along the dims in `repeats`, a component's normal loadings have a learned mean.
    """
    nonnegative = _nonnegative_dims(x, prior, nonnegative)
    laplace = prior == "laplace"
    relevance = relevance_prior(hyperpriors, laplace)
    smooth_prior = None
    if smooth and not laplace and x.sizes.get("time", 0) >= SHORTEST_SERIES:
        smooth_prior = SmoothPrior(
            math.log(hyperpriors.smoothness_median),
            float(hyperpriors.smoothness_spread),
            relevance.shape,
            relevance.rate,
        )
    priors = []
    for dim in dims:
        bounded = dim in nonnegative
        is_smooth = dim == "time" and not bounded
        has_mean = dim in repeats and x.sizes[dim] > 1 and not (bounded or laplace)
        mean_sd = float(hyperpriors.loading_mean_sd) if has_mean else 0.0
        priors.append(FactorPrior(dim, bounded, smooth_prior if is_smooth else None, mean_sd))
    return tuple(priors), relevance


def amplitudes(prior: RelevancePrior) -> TensorVariable:
    """Add each component's relevance to the model, and return the amplitudes."""
    relevance = VagueGamma(prior.name, alpha=prior.shape, beta=prior.rate, dims="component")
    return relevance ** (-1 / prior.power)


def weights(prior: FactorPrior, laplace: bool, dim: str) -> TensorVariable:
    """Add a factor whose rows lie along `dim`, on a unit scale, to the model."""
    dims = (dim, "component")
    shape = [len(pm.modelcontext(None).coords[name]) for name in dims]
    if prior.mean_sd:
        return pm.CustomDist(
            prior.name,
            pt.zeros(shape),
            prior.mean_sd,
            dist=_pooled_dist,
            logp=_pooled_logp,
            support_point=_at_mean,
            signature="(k,d),()->(k,d)",
            class_name="PooledNormal",
            dims=dims,
        )
    if prior.smooth is not None:
        lengths = pm.LogNormal(
            prior.length_name, prior.smooth.log_median, prior.smooth.spread, dims="component"
        )
        return pm.CustomDist(
            prior.name,
            pt.zeros(shape),
            lengths,
            dist=_smooth_dist,
            logp=_smooth_logp,
            support_point=_at_mean,
            signature="(t,d),(d)->(t,d)",
            class_name="SmoothNormal",
            dims=dims,
        )
    if prior.nonnegative:
        return (pm.Exponential if laplace else pm.HalfNormal)(prior.name, 1.0, dims=dims)
    return (pm.Laplace if laplace else pm.Normal)(prior.name, 0.0, 1.0, dims=dims)


def unit_profile(dim: str, weights: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Add ``<dim>_factor`` to the model, and return it with the norms that it was divided by."""
    norms = pt.sqrt(pt.sum(weights**2, axis=0) + SMALLEST_SQUARE)
    return pm.Deterministic(f"{dim}_factor", weights / norms, dims=(dim, "component")), norms


def _interpolated_profile(
    prior: FactorPrior, laplace: bool
) -> tuple[TensorVariable, TensorVariable]:
    """Add a factor at its knots and ``<dim>_factor`` at every entry, and return the knots' part."""
    pm.modelcontext(None).add_coord(f"{prior.dim}_knot", prior.knots)
    at_knots = weights(prior, laplace, f"{prior.dim}_knot")
    _, norms = unit_profile(prior.dim, prior.at_every_entry(at_knots))
    return at_knots / norms, norms


def plain_factors(
    problem: Problem, positions: Sequence[int], norms: TensorVariable
) -> tuple[list[TensorVariable], TensorVariable]:
    """Add some of the factors, and `strength`, which is their norms times those of all else."""
    profiles: list[TensorVariable] = []
    laplace = problem.relevance_prior.laplace
    for prior in (problem.factor_priors[k] for k in positions):
        if prior.knots is None:
            profile, own = unit_profile(prior.dim, weights(prior, laplace, prior.dim))
        else:
            profile, own = _interpolated_profile(prior, laplace)
        profiles, norms = [*profiles, profile], norms * own
    return profiles, pm.Deterministic("strength", norms, dims="component")


def plain_signal(problem: Problem, amplitudes: TensorVariable) -> TensorVariable:
    """Add every factor and `strength`, and return the sum of the components."""
    (*leading, last), strength = plain_factors(problem, problem.user_order, amplitudes)
    rows = khatri_rao(strength, leading, strength.shape[0])
    return (rows @ last.T).reshape([problem.data.shape[k] for k in problem.user_order])


def khatri_rao(
    gains: TensorVariable, profiles: Sequence[TensorVariable], count: int | TensorVariable
) -> TensorVariable:
    """Return the column-wise Kronecker product of the profiles, times a gain for each column."""
    rows = gains[None]
    for profile in profiles:
        rows = (rows[:, None] * profile).reshape((-1, count))
    return rows


def _pooled_logp(
    loadings: TensorVariable, centre: TensorVariable, mean_sd: TensorVariable
) -> TensorVariable:
    deviations, widening = loadings - centre, 1 + loadings.shape[0] * mean_sd**2
    pooled = (mean_sd * deviations.sum(axis=0)) ** 2 / widening - pt.log(widening)
    return pm.logp(pm.Normal.dist(), deviations).sum() + pooled.sum() / 2


def _pooled_dist(centre: TensorVariable, mean_sd: TensorVariable, size: Any) -> TensorVariable:
    return pm.Normal.dist(centre + pm.Normal.dist(0.0, mean_sd, shape=centre.shape[1:]), 1.0)


def _smooth_innovations(
    courses: TensorVariable, lengths: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Return the innovations along the first axis, and the log Jacobian of that map."""
    pole, size = pt.exp(-1 / lengths - LEAST_DAMPING), courses.shape[0]
    filters = [[math.comb(ORDER, lag) * (-pole) ** lag for lag in range(ORDER + 1)]]
    for _ in range(ORDER):
        taps = filters[0]
        pairs = zip(taps[:-1], taps[::-1], strict=False)
        filters.insert(
            0, [(tap - taps[-1] * mirror) / (1 - taps[-1] ** 2) for tap, mirror in pairs]
        )
    # The first samples are predicted by the lower orders.
    parts, variance, log_jacobian = [], 1.0, 0.0
    for order, taps in enumerate(filters):
        stop = size if order == ORDER else order + 1
        variance = variance * (1 - taps[-1] ** 2) if order else pt.ones_like(pole)
        errors = sum(tap * courses[order - lag : stop - lag] for lag, tap in enumerate(taps))
        parts.append(errors / pt.sqrt(variance))
        log_jacobian -= (stop - order) * pt.log(variance).sum() / 2
    return pt.concatenate(parts), log_jacobian


def _smooth_logp(
    courses: TensorVariable, mean: TensorVariable, lengths: TensorVariable
) -> TensorVariable:
    innovations, log_jacobian = _smooth_innovations(courses - mean, lengths)
    return pm.logp(pm.Normal.dist(), innovations).sum() + log_jacobian


def _smooth_dist(mean: TensorVariable, lengths: TensorVariable, size: Any) -> TensorVariable:
    whiteners, _ = _smooth_innovations(pt.eye(mean.shape[0])[:, :, None], lengths)
    innovations = pm.Normal.dist(shape=mean.T.shape)
    courses = pt.linalg.solve_triangular(
        whiteners.transpose(2, 0, 1), innovations, lower=True, b_ndim=1
    )
    return mean + courses.T


def _at_mean(rv: TensorVariable, size: Any, mean: TensorVariable, *_: Any) -> TensorVariable:
    return mean
