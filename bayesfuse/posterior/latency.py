"""When each component came in each trial, and how large it was."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import rankdata

from bayesfuse.data.timebase import time_step, times_of
from bayesfuse.kernels import cp_draws, lags
from bayesfuse.kernels.peaks import refined_peaks
from bayesfuse.kernels.subject_maps import SUBJECT_FACTOR
from bayesfuse.models.design import SUBJECT
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

_FEWEST_PAIRS = 3
# Free filters are searched for a peak only where the responses reach this share of their size.
_PEAK_STRETCH = 0.25


def slice_dim(fit: Fit) -> str:
    """Return the dim along which responses are listed: that of the delays, or else `trial`."""
    dim = fit.settings.get("slice_dim", "trial")
    if not {dim, "time"} <= set(fit.dims):
        raise ValueError(f"This needs a fit with the dims 'time' and 'trial', not {fit.dims}.")
    return dim


def peak_site(fit: Fit, component: int) -> dict[str, int]:
    """Return the position, in each remaining dim, at which a component is largest."""
    others = [dim for dim in fit.dims if dim not in ("time", slice_dim(fit))]
    means = (fit.factor(dim).sel(component=component).mean(SAMPLE_DIMS) for dim in others)
    return {dim: int(np.abs(mean.values).argmax()) for dim, mean in zip(others, means, strict=True)}


def _at_site(fit: Fit, component: int, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return (draw, 1 or slice): the maps' value at the `peak_site`, or each subject's there."""
    product = np.ones((len(draws["strength"]), 1))
    for dim, position in peak_site(fit, component).items():
        if SUBJECT_FACTOR in draws:
            subjects = fit.settings["delay_by"][SUBJECT]["codes"]
            return draws[SUBJECT_FACTOR][:, subjects, position, 0]
        product = product * draws[f"{dim}_factor"][:, position]
    return product


def _course_peaks(fit: Fit, draws: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return (draw, 1): the place of one time course's peak, and its height at a unit loading."""
    places, heights = _own_peaks([draws["time_factor"].transpose(2, 0, 1)])
    timing = fit.timing()
    return places.T, heights.T * (
        cp_draws.gains(timing, draws, fit.dims) if timing else draws["strength"]
    )


def peak_gains(fit: Fit, component: int) -> np.ndarray:
    """Return (draw, 1 or slice): what turns a loading into a peak amplitude."""
    draws = fit.select(component=[component]).draws()
    return _course_peaks(fit, draws)[1] * _at_site(fit, component, draws)


def single_trials(fit: Fit, component: int) -> dict[str, np.ndarray]:
    """Return draws of each slice's peak latency and amplitude, and of its delay if it has one."""
    dim, timing, draws = slice_dim(fit), fit.timing(), fit.select(component=[component]).draws()
    times = times_of(fit.data)
    if timing and "delay" not in draws:
        envelope = fit.profile("time").sel(component=component).mean(SAMPLE_DIMS).values
        first, last = np.flatnonzero(envelope >= _PEAK_STRETCH * envelope.max())[[0, -1]]
        drawn = cp_draws.responses(timing, draws, fit.dims)
        places, heights = _own_peaks(waves[..., max(first - 1, 0) : last + 2] for waves in drawn)
        latencies = np.interp(max(first - 1, 0) + places, np.arange(len(times)), times)
        found = {"delay": latencies - latencies.mean(axis=1, keepdims=True)}
    else:
        places, heights = _course_peaks(fit, draws)
        heights = heights * draws[f"{dim}_factor"][..., 0]
        found = {"delay": draws["delay"][..., 0]} if timing else {}
        latencies = np.interp(places, np.arange(len(times)), times)
        latencies = latencies + found.get("delay", np.zeros(heights.shape))
    heights = heights * _at_site(fit, component, draws)
    return found | {"peak_latency": latencies, "peak_amplitude": heights}


def _own_peaks(groups: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return (group, wave) places and signed heights, for groups of (1, wave, sample).

    All are maxima, or all minima, whichever are the larger.
    """
    both = np.array([[refined_peaks(sign * waves[0]) for sign in (1, -1)] for waves in groups])
    minima = int(np.sum(both[:, :, 1] ** 2, axis=(0, 2)).argmax())
    return both[:, minima, 0], (-1) ** minima * both[:, minima, 1]


def require_delays(fit: Fit) -> None:
    """Refuse a fit whose responses come at one time in every slice."""
    if not fit.decomposition.timing:
        raise ValueError(
            f"A fit of {fit.decomposition.title} has no delays. Build the model with "
            "bf.models.shift_cp or bf.models.conv_cp."
        )


def delay_draws(fit: Fit, component: int) -> np.ndarray:
    """Return one component's delays as (draw, slice)."""
    require_delays(fit)
    if "delay" not in fit.posterior:
        return single_trials(fit, component)["delay"]
    values = fit.posterior["delay"].sel(component=component).values
    return values.reshape(-1, values.shape[-1])


def trial_table(idata: xr.DataTree, components: int | Sequence[int] | None = None) -> pd.DataFrame:
    """Return each trial's delay, peak latency and peak amplitude, ready for further statistics.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP, convolutive CP, or CP with the dims `time` and `trial`.
    components : int or sequence of int, optional
        By default, the active ones.

    Returns
    -------
    pandas.DataFrame
        A row for each `component` and `trial` (or entry of the model's `delay_dim`), with the
        trial's coordinates. `delay`, `peak_latency` and `peak_amplitude` are posterior means, each
        with ``_sd``, and ``_lower`` and ``_upper`` for its 90% interval. The peak is the
        component's largest lobe, and its amplitude is in the data's units at the `peak_channel`.
        In convolutive CP the delay is the peak's latency less its mean; CP has none.
    """
    fit = Fit(idata)
    dim, tables = slice_dim(fit), []
    chosen = fit.active_components() if components is None else fit.checked(components)
    # Without an active component the table has no rows, but it still has its columns.
    for component in chosen or fit.posterior["component"].values[:1].tolist():
        columns: dict[str, Any] = {"component": component, dim: fit.data[dim].values}
        for name, draws in single_trials(fit, component).items():
            lower, upper = np.quantile(draws, INTERVAL, axis=0)
            columns |= {name: draws.mean(axis=0), f"{name}_sd": draws.std(axis=0)}
            columns |= {f"{name}_lower": lower, f"{name}_upper": upper}
        for other, position in peak_site(fit, component).items():
            columns[f"peak_{other}"] = fit.data[other].values[position]
        for label, coordinate in fit.data.coords.items():
            if coordinate.dims == (dim,) and label != dim:
                columns[f"{dim}_{label}" if label in columns else str(label)] = coordinate.values
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True).iloc[: None if chosen else 0]


def latency_corrected(idata: xr.DataTree, component: int = 0) -> xr.DataArray:
    """Return the data with each trial moved by one component's posterior mean delay.

    Their mean over trials shows that component unsmeared. It also lines up whatever noise
    resembles the component, so for a weak one prefer the fitted `time_factor`.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP or convolutive CP.
    component : int

    Returns
    -------
    xarray.DataArray
        Labelled as the data. Samples that would come from outside the epoch, or from beside a
        missing cell, are NaN; xarray's `mean` skips them.
    """
    fit = Fit(idata)
    if np.ndim(component):
        raise ValueError(f"`component` must be one component, not {component!r}.")
    shifts = delay_draws(fit, fit.checked(component)[0]).mean(axis=0) / time_step(fit.data)
    moved = fit.data.transpose(slice_dim(fit), ..., "time").copy()
    samples = np.arange(moved.sizes["time"])
    for values, shift in zip(moved.values, shifts, strict=True):
        values[:] = lags.delayed(values, -shift)
        values[..., (samples + shift < -0.5) | (samples + shift > samples[-1] + 0.5)] = np.nan
    return moved.transpose(*fit.dims)


def covariate_values(fit: Fit, covariate: Any) -> np.ndarray:
    """Return a number for each slice, or NaN, from a coordinate's name or from the values."""
    dim = slice_dim(fit)
    if isinstance(covariate, str):
        known = [name for name, coordinate in fit.data.coords.items() if coordinate.dims == (dim,)]
        if covariate not in known:
            raise ValueError(f"`covariate` {covariate!r} is not among the coordinates {known}.")
        covariate = fit.data[covariate]
    elif isinstance(covariate, xr.DataArray) and dim in covariate.indexes:
        covariate = covariate.reindex({dim: fit.data[dim]})
    elif isinstance(covariate, pd.Series) and fit.data.indexes[dim].isin(covariate.index).all():
        covariate = covariate.loc[fit.data.indexes[dim]]
    values = np.asarray(covariate)
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if values.dtype.kind not in "biuf" or values.shape != (fit.data.sizes[dim],):
        raise ValueError(
            f"`covariate` must hold one number for each of the {fit.data.sizes[dim]} entries of "
            f"{dim!r}, but it holds {values.dtype} in the shape {values.shape}."
        )
    seen = fit.data.notnull().any([other for other in fit.dims if other != dim]).values
    values = np.where(seen & np.isfinite(values), values, np.nan)
    if np.isfinite(values).sum() < _FEWEST_PAIRS or np.nanmin(values) == np.nanmax(values):
        raise ValueError(f"`covariate` needs at least {_FEWEST_PAIRS} values, not all the same.")
    return values


def delay_correlation(
    idata: xr.DataTree, covariate: Any, method: str = "spearman", random_seed: int = 0
) -> xr.DataArray:
    """Return the posterior of the correlation between each component's delay and a covariate.

    Each draw of the delays is correlated with the covariate, with the trials weighted at random
    (a Bayesian bootstrap). The spread thus covers both how unsure each delay is and how few the
    trials are. The covariate took no part in the fit, so unsure delays pull the result towards
    zero.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP or convolutive CP.
    covariate : str or array-like
        A coordinate along the trials, such as "reaction_time", or a value for each trial. Trials
        in which it is NaN are left out.
    method : {"spearman", "pearson"}
    random_seed : int
        Seeds the trials' weights.

    Returns
    -------
    xarray.DataArray
        (chain, draw, component).
    """
    if method not in ("spearman", "pearson"):
        raise ValueError(f"`method` must be 'spearman' or 'pearson', not {method!r}.")
    fit = Fit(idata)
    values, template = covariate_values(fit, covariate), fit.posterior["strength"]
    known, count = np.isfinite(values), template.shape[0] * template.shape[1]
    weights = np.random.default_rng(random_seed).dirichlet(np.ones(known.sum()), count)

    def standardised(rows: np.ndarray) -> np.ndarray:
        rows = rankdata(rows, axis=-1) if method == "spearman" else rows
        rows = np.sqrt(weights) * (rows - np.sum(weights * rows, axis=1, keepdims=True))
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)

    target = standardised(values[known])
    correlations = [
        np.vecdot(standardised(delay_draws(fit, component)[:, known]), target)
        for component in template["component"].values
    ]
    shaped = np.transpose(correlations).reshape(template.shape)
    return xr.DataArray(shaped, template.coords, template.dims, name="delay_correlation")
