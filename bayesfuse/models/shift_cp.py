"""Shift-CP: CP in which each component comes earlier or later from slice to slice."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy.special import logit

from bayesfuse.data.tensor import as_tensor
from bayesfuse.data.timebase import time_step
from bayesfuse.kernels import cp_draws, delays, lagged_search, lags
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.delay_prior import MOST_SHARING, DelayPrior
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models import design, hierarchy, noise_structure, priors, responses
from bayesfuse.models.builder import Options, build, kernel_with
from bayesfuse.models.record import Decomposition

# A shorter `max_delay`, in samples, is nearly always one given in the wrong units.
_LEAST_BOUND = 0.25


def shift_cp(
    x: object,
    max_components: int = 6,
    max_delay: float | None = None,
    delay_dim: str = "trial",
    delay_by: str | Sequence[str] = (),
    *,
    nonnegative: bool | str | Sequence[str] = (),
    prior: str = "normal",
    noise: str | Mapping[str, str] = "auto",
    hyperpriors: Hyperpriors | None = None,
) -> pm.Model:
    """Build a CP model in which every component has a delay in each trial.

    ``x[i, t, k] = sum_d strength[d] a[i, d] b_d(t - delay[k, d]) c[k, d] + noise``. Delays are
    continuous, and each component learns how widely its own are spread.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        With the dims `time` and `delay_dim`, and any others; see `bayesfuse.as_tensor`. Times
        must be evenly spaced. NaN cells are missing.
    max_components : int
        The cap on the number of components. Surplus ones shrink away.
    max_delay : float, optional
        How much earlier or later than usual a response can come, in the units of the `time`
        coordinate: samples if there is none, and seconds if it holds durations or dates. By
        default, a fifth of the epoch.
    delay_dim : str
        The dim whose entries each have a delay, such as "trial", "voxel" or "channel".
    delay_by : str or sequence of str
        Coordinates along `delay_dim`, such as "condition", "group" or "age", that have effects on
        each component's delay and amplitude; read those with `bayesfuse.contrast`. The coordinate
        "subject" gives random effects and each subject's own topographies. It is added to any
        others whenever the data have several subjects.
    nonnegative, prior, noise, hyperpriors
        As in `bayesfuse.models.cp`.

    Returns
    -------
    pymc.Model
        It names what `cp` does, `delay` (positive is later; mean zero over `delay_dim`) and
        `delay_scale`. `time_factor` is the time course at the mean delay. Over voxels, that mean
        is weighted by the squared loadings. `delay_by` adds `delay_effect` and `loading_effect`.
    """
    data, hyperpriors = as_tensor(x), hyperpriors or Hyperpriors()
    bound = responses.span_in_samples(data, "max_delay", max_delay, _LEAST_BOUND)
    responses.check_slices(data, delay_dim, "Set `delay_dim` to")
    centre, spread = float(logit(hyperpriors.delay_median)), float(hyperpriors.delay_spread)
    variables = design.describe(data, delay_dim, delay_by)
    signed = priors.signed_normal_dims(data, prior, nonnegative)
    settings: dict[str, Any] = {
        "slice_dim": delay_dim,
        "delay_prior": DelayPrior(bound, centre, spread)._asdict(),
        "delay_by": variables,
        "loading_mean_sd": float(hyperpriors.loading_mean_sd) if delay_dim in signed else 0.0,
        "subject_maps": 0,
    }
    maps = set(data.dims) - {delay_dim, "time"}
    if design.SUBJECT in variables and len(maps) == 1 and maps <= signed - {"trial"}:
        settings["subject_maps"] = data.sizes[maps.pop()]
        noise = noise_structure.separable(data, noise, {delay_dim})
        kinds = noise_structure.choose_kinds(data, noise, {delay_dim})
        if kinds[delay_dim] not in ("white", "variance") or "autoregressive" in (
            kind for dim, kind in kinds.items() if dim != "time"
        ):
            raise ValueError(
                f"`noise`: with subjects, {delay_dim!r} must have the kind 'white' or 'variance', "
                "and only 'time' may be 'autoregressive'."
            )
    options = Options(max_components, nonnegative, prior, noise, hyperpriors)
    return build(DECOMPOSITION, data, options, partial(_signal, settings), settings)


def _timing(settings: Mapping[str, Any], slice_axis: int, time_axis: int, size: int) -> Delays:
    prior, weighted = DelayPrior(**settings["delay_prior"]), settings["slice_dim"] == "voxel"
    return hierarchy.timing_around(
        Delays.empty(slice_axis, time_axis, size, prior, weighted), settings
    )


def _delays(prior: DelayPrior, dim: str, step: float, expected: Any) -> TensorVariable:
    """Add the delays to the model, and return them in samples, before their mean is removed."""
    longest, dims = prior.bound * step, (dim, "component")
    width = pm.LogitNormal(delays.WIDTH, prior.centre, prior.spread, dims="component")
    # The delays depend on the named variable, so that `pm.do` on it has an effect.
    width = pm.Deterministic("delay_scale", longest * width, dims="component") / longest
    sharing = MOST_SHARING * pm.Uniform(delays.SHARING, -1.0, 1.0, dims="component")
    common = pm.Normal(delays.COMMON, dims=dim)[:, None]
    mean, sd = expected / prior.bound + width * sharing * common, width * pt.sqrt(1 - sharing**2)
    weights = pm.TruncatedNormal(delays.WEIGHTS, mean, sd, lower=-1.0, upper=1.0, dims=dims)
    return prior.bound * weights


def _loadings(problem: Problem, settings: Mapping[str, Any]) -> TensorVariable:
    """Add the slices' factor to the model, and return it on its prior's scale."""
    prior = problem.factor_priors[cast(Delays, problem.timing).slice_axis]
    if not (settings["delay_by"] and settings["loading_mean_sd"]):
        weights = priors.weights(prior, problem.relevance_prior.laplace, prior.dim)
        return math.prod(priors.unit_profile(prior.dim, weights))
    effects, means = hierarchy.add_effects("loading", settings)
    weights = pm.Normal(prior.name, means, dims=(prior.dim, "component"))
    loadings, norms = priors.unit_profile(prior.dim, weights)
    pm.Deterministic("loading_effect", effects / norms, dims=(hierarchy.EFFECT, "component"))
    return loadings * norms


def _interpolators(lag: TensorVariable, shape: tuple[int, int, int]) -> TensorVariable:
    """Return the (component, slice, lag) filters that delay by fractional lags."""
    first = pt.clip(pt.floor(lag) - lags.TAPS_BEFORE, 0, shape[2] - lags.TAPS).astype("int64")
    taps = np.arange(lags.TAPS)
    # Each tap's polynomial, in powers of the distance past the tap that precedes the lag.
    roots = [np.delete(taps, tap) - lags.TAPS_BEFORE for tap in taps]
    coefficients = np.transpose([np.poly(own) for own in roots]) / lags.TAP_DIVISORS
    fraction, weights = (lag - first - lags.TAPS_BEFORE)[..., None], coefficients[0]
    for row in coefficients[1:]:
        weights = weights * fraction + row
    starts = shape[2] * pt.arange(shape[0] * shape[1]).reshape(shape[:2]) + first
    places = (starts[..., None] + taps).ravel()
    return pt.zeros(math.prod(shape))[places].set(weights.ravel()).reshape(shape)


def _signal(settings: Mapping[str, Any], problem: Problem, data: xr.DataArray) -> TensorVariable:
    timing, count, step = cast(Delays, problem.timing), problem.max_components, time_step(data)
    dim, middle, expected = settings["slice_dim"], timing.lag_count // 2, 0.0
    if settings["delay_by"]:
        hierarchy.add_coords(data, settings)
        effects, expected = hierarchy.add_effects("delay", settings)
        pm.Deterministic("delay_effect", step * effects, dims=(hierarchy.EFFECT, "component"))
    shifts, loadings = _delays(timing.prior, dim, step, expected), _loadings(problem, settings)
    # Silent voxels hold only their prior, so they have no say in the typical delay.
    shares = loadings**2 + priors.SMALLEST_SQUARE
    mean = (
        (shares * shifts).sum(axis=0) / shares.sum(axis=0)
        if timing.weighted
        else shifts.mean(axis=0)
    )
    pm.Deterministic("delay", step * (shifts - mean), dims=(dim, "component"))
    windows = responses.course_windows(problem, data, middle)
    typical = _interpolators(middle + mean[:, None], (count, 1, timing.lag_count)) @ windows
    priors.unit_profile("time", typical[:, 0].T)
    filters = _interpolators(middle + shifts.T, (count, timing.slice_count, timing.lag_count))
    filters = filters * loadings.T[..., None]
    squares = responses.squared_norms(filters, windows)
    return responses.signal(problem, data, filters, windows, squares)


DECOMPOSITION = Decomposition(
    name="shift_cp",
    title="Bayesian shift-CP",
    kernel=kernel_with(lagged_search.warm_start, lagged_search.point_estimate),
    relabel=cp_draws.relabel,
    sign_flips=cp_draws.sign_flips,
    measure=cp_draws.measure,
    timing=_timing,
    in_time=("time_factor", "delay"),
)
