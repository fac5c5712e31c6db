"""The signal of a model in which each slice sees a time course through its own filter."""

import math
import numbers
from typing import cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.data.timebase import time_step, times_of
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.subject_maps import SubjectDelays
from bayesfuse.kernels.timing import Timing
from bayesfuse.models import hierarchy, priors

PADDED_TIME = "padded_time"

_DEFAULT_SHARE = 0.2


def span_in_samples(x: xr.DataArray, name: str, span: float | None, least: float) -> float:
    """Check a longest delay or lag, and return it in samples. None is a fifth of the epoch."""
    step, size = time_step(x), x.sizes["time"]
    if span is None:
        return max(_DEFAULT_SHARE * size, least)
    if isinstance(span, bool) or not isinstance(span, numbers.Real) or not 0 <= span < math.inf:
        raise ValueError(f"`{name}` must be a positive number, in units of `time`, not {span!r}.")
    samples, times = float(span) / step, times_of(x)
    if samples >= size - 1:
        raise ValueError(
            f"`{name}` is {span:g}, but the epoch is only {times[-1] - times[0]:g} long. It is in "
            f"the units of the `time` coordinate, which runs from {times[0]:g} to {times[-1]:g}."
        )
    if np.array_equal(times, np.arange(size)) and samples < 1 and (span or least):
        raise ValueError(
            f"`{name}` is {span:g}, but the `time` coordinate only counts samples. Give `{name}` "
            f"in samples, or set real times: x.assign_coords(time=numpy.arange({size}) / sfreq)."
        )
    if samples < least * (1 - 1e-6):
        raise ValueError(
            f"`{name}` is {span:g}, but samples are {step:g} apart. It is in the units of the "
            f"`time` coordinate, and must be at least {least * step:g}."
        )
    return samples


def check_slices(x: xr.DataArray, dim: str, argument: str) -> None:
    """Refuse a dim along which the time course cannot vary, and dims that the model needs."""
    if taken := [name for name in (PADDED_TIME, "lag") if name in x.dims]:
        raise ValueError(f"This model has its own dim {taken[0]!r}. Rename that dim of `x`.")
    choices = [name for name, size in x.sizes.items() if name != "time" and size > 1]
    if dim not in choices:
        raise ValueError(
            f"The time course is to vary along {dim!r}, but `x` has no such dim with 2 or more "
            f"entries. {argument} one of {choices}."
        )


def add_padded_time(data: xr.DataArray, lag_count: int, lead: int) -> None:
    """Add the dim of the samples that `lag_count` lags can show, from `lead` before the data."""
    samples = np.arange(data.sizes["time"] + lag_count - 1) - lead
    pm.modelcontext(None).add_coord(PADDED_TIME, times_of(data)[0] + time_step(data) * samples)


def add_lags(data: xr.DataArray, lag_count: int) -> None:
    """Add the dim `lag`, which runs from zero in the units of time."""
    pm.modelcontext(None).add_coord("lag", time_step(data) * np.arange(lag_count))


def count_lags(data: xr.DataArray, max_lag: float | None) -> int:
    """Check a builder's `max_lag`, and return the number of whole lags from zero up to it."""
    return math.floor(span_in_samples(data, "max_lag", max_lag, 1.0 if max_lag else 0.0) + 1e-6) + 1


def windows(courses: TensorVariable, lag_count: int, size: int) -> TensorVariable:
    """Return (..., lag, sample): what `size` samples show of padded courses at each lag."""
    return courses[..., np.add.outer(np.arange(lag_count)[::-1], np.arange(size))]


def course_windows(problem: Problem, data: xr.DataArray, lead: int) -> TensorVariable:
    """Add the padded time courses to the model, and return (component, lag, sample).

    The padding starts `lead` samples before the epoch.
    """
    timing, size = cast(Timing, problem.timing), data.sizes["time"]
    add_padded_time(data, timing.lag_count, lead)
    prior = problem.factor_priors[timing.time_axis]
    courses = priors.weights(prior, problem.relevance_prior.laplace, PADDED_TIME)
    return windows(courses.T, timing.lag_count, size)


def squared_norms(filters: TensorVariable, windows: TensorVariable) -> TensorVariable:
    """Return (slice, component): each response's sum of squares, without forming the responses."""
    return pt.maximum(pt.sum((filters @ (windows @ windows.mT)) * filters, axis=2).T, 0.0)


def signal(
    problem: Problem,
    data: xr.DataArray,
    filters: TensorVariable,
    windows: TensorVariable,
    squares: TensorVariable,
) -> TensorVariable:
    """Add the other factors and `strength`, and return the sum of the components.

    `filters` is (component, slice, lag), and `squares` is their `squared_norms`.
    """
    timing, count = cast(Timing, problem.timing), problem.max_components
    norms = pt.sqrt(squares.sum(axis=0) + priors.SMALLEST_SQUARE)
    strength = problem.scale * priors.amplitudes(problem.relevance_prior) * norms
    others, responses = timing.other_axes(data.ndim), filters @ windows
    axes = [*others, timing.slice_axis, timing.time_axis]
    if isinstance(timing, SubjectDelays):
        own, sizes = hierarchy.add_subject_maps(problem.factor_priors[others[0]], timing, squares)
        strength = pm.Deterministic("strength", strength * sizes, dims="component")
        tensor = ((own * (strength / norms)) @ responses.transpose(1, 0, 2)).transpose(1, 0, 2)
    else:
        maps, strength = priors.plain_factors(problem, others, strength)
        tensor = priors.khatri_rao(strength / norms, maps, count) @ responses.reshape((count, -1))
        tensor = tensor.reshape([problem.data.shape[k] for k in axes])
    return tensor.transpose([axes.index(k) for k in problem.user_order])
