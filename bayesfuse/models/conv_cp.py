"""Convolutive CP: CP in which each trial sees a component through a sparse filter of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.data.tensor import as_tensor
from bayesfuse.kernels import cp_draws, lagged_search
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.filters import Filters
from bayesfuse.kernels.hyperpriors import Hyperpriors
from bayesfuse.models import priors, responses
from bayesfuse.models.builder import Options, build, kernel_with
from bayesfuse.models.record import Decomposition


def conv_cp(
    x: object,
    max_components: int = 6,
    max_lag: float | None = None,
    *,
    nonnegative: bool | str | Sequence[str] = (),
    prior: str = "normal",
    noise: str | Mapping[str, str] = "auto",
    hyperpriors: Hyperpriors | None = None,
) -> pm.Model:
    """Build a CP model in which a component can change its shape, or recur, in each trial.

    ``x[i, t, k] = sum_d strength[d] a[i, d] sum_lag b_d(t - lag) f[k, lag, d] + noise``. Every
    coefficient of the filters f has a learned precision of its own, so most shrink away. The
    data determine only the convolution of b and f: read it with `bayesfuse.reconstruct` or
    `bayesfuse.trial_table`.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        With the dims `time` and `trial`, and any others; see `bayesfuse.as_tensor`. Times must
        be evenly spaced. NaN cells are missing.
    max_components : int
        The cap on the number of components. Surplus ones shrink away.
    max_lag : float, optional
        The filters' length, from the earliest occurrence of a response to the latest. Units are
        as for `shift_cp`'s `max_delay`. By default, a fifth of the epoch.
    nonnegative, prior, noise, hyperpriors
        As in `bayesfuse.models.cp`. A non-negative `trial` dim means non-negative filters.

    Returns
    -------
    pymc.Model
        It names what `cp` does, and `trial_filter`. `time_factor` is the time course at lag zero.
        `trial_factor` and `time_envelope` are the responses' size in each trial and at each time.
    """
    data, hyperpriors = as_tensor(x), hyperpriors or Hyperpriors()
    lag_count = responses.count_lags(data, max_lag)
    responses.check_slices(data, "trial", "Give that name to")
    settings = {
        "slice_dim": "trial",
        "lag_count": lag_count,
        "filter_dof": float(hyperpriors.filter_dof),
    }
    options = Options(max_components, nonnegative, prior, noise, hyperpriors)
    return build(DECOMPOSITION, data, options, _signal, settings)


def _timing(settings: Mapping[str, Any], slice_axis: int, time_axis: int, size: int) -> Filters:
    axes = (slice_axis, time_axis, size, settings["lag_count"])
    return Filters(*axes, "trial_weights", settings["filter_dof"])


def _signal(problem: Problem, data: xr.DataArray) -> TensorVariable:
    timing, dims = cast(Filters, problem.timing), ("trial", "lag", "component")
    responses.add_lags(data, timing.lag_count)
    family = (
        pm.HalfStudentT if problem.factor_priors[timing.slice_axis].nonnegative else pm.StudentT
    )
    weights = family(timing.name, nu=timing.dof, sigma=1.0, dims=dims)
    windows = responses.course_windows(problem, data, timing.lag_count - 1)
    filters = weights.transpose(2, 0, 1)
    squares = responses.squared_norms(filters, windows)
    _, course_norms = priors.unit_profile("time", windows[:, 0].T)
    _, response_norms = priors.unit_profile("trial", pt.sqrt(squares + priors.SMALLEST_SQUARE))
    pm.Deterministic("trial_filter", weights * (course_norms / response_norms), dims=dims)
    power = pt.maximum(pt.sum(((filters.mT @ filters) @ windows) * windows, axis=1).T, 0.0)
    envelope = pt.sqrt(power + priors.SMALLEST_SQUARE) / response_norms
    pm.Deterministic("time_envelope", envelope, dims=("time", "component"))
    return responses.signal(problem, data, filters, windows, squares)


DECOMPOSITION = Decomposition(
    name="conv_cp",
    title="Bayesian convolutive CP",
    kernel=kernel_with(lagged_search.warm_start, lagged_search.point_estimate),
    relabel=cp_draws.relabel,
    sign_flips=cp_draws.sign_flips,
    measure=cp_draws.measure,
    timing=_timing,
    in_time=("time_envelope",),
)
