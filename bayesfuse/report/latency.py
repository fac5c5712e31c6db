"""Figures of when a component came in each trial."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

from bayesfuse.data.timebase import times_of
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.posterior.latency import (
    covariate_values,
    delay_correlation,
    delay_draws,
    latency_corrected,
    peak_site,
    single_trials,
    slice_dim,
)
from bayesfuse.report.labels import Unit, entry_name, literal, unit_of
from bayesfuse.report.style import COLOURS, WIDTH, styled
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

_REACTION_TIME_NAMES = ("reactiontime", "responsetime", "rt")
# The image averages over this share of the trials, as ERP images usually do.
_SMOOTHED_SHARE = 1 / 20
_MOST_VECTOR_POINTS = 500


def usual_covariate(fit: Fit) -> str | None:
    """Return the name of a coordinate that holds reaction times, if there is a usable one."""
    for name in map(str, fit.data.coords):
        if "".join(filter(str.isalpha, name.lower())) in _REACTION_TIME_NAMES:
            try:
                covariate_values(fit, name)
            except ValueError:
                continue
            return name
    return None


def time_unit(fit: Fit) -> Unit:
    """Return the unit in which to show times and delays."""
    time = fit.data["time"]
    if time.dtype.kind in "mM":
        time = xr.DataArray(times_of(fit.data), attrs={"units": "s"})
    return unit_of(time)


def _image(ax: Axes, rows: np.ndarray, places: np.ndarray, label: str) -> None:
    limit, step = (
        np.nanquantile(np.abs(rows), 0.995),
        np.diff(places).mean() if len(places) > 1 else 1,
    )
    extent = (places[0] - step / 2, places[-1] + step / 2, -0.5, len(rows) - 0.5)
    image = ax.imshow(
        rows, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", origin="lower", extent=extent
    )
    bar = plt.colorbar(image, ax=ax, aspect=25, pad=0.02)
    bar.ax.set_title(literal(label), fontsize=8, loc="center")


def _draw_sorted_trials(ax: Axes, fit: Fit, trials: np.ndarray, peaks: np.ndarray) -> None:
    time, unit, dim = time_unit(fit), unit_of(fit.data), slice_dim(fit)
    seen, width = np.isfinite(trials), 1 + 2 * int(_SMOOTHED_SHARE * len(trials) / 2 + 0.5)
    sums, counts = (uniform_filter1d(a, width, axis=0) for a in (np.nan_to_num(trials), 1.0 * seen))
    smoothed = np.where(seen, unit.scale * sums / np.maximum(counts, 1e-9), np.nan)
    _image(ax, smoothed, time.scale * times_of(fit.data), unit.name)
    ax.plot(
        time.scale * peaks, np.arange(len(peaks)), color="black", lw=1, scalex=False, scaley=False
    )
    ax.set(xlabel=literal(time.after("time")), ylabel=literal(f"{dim}, sorted by delay"))


def _draw_averages(ax: Axes, fit: Fit, plain: xr.DataArray, corrected: xr.DataArray) -> None:
    time, unit, dim = time_unit(fit), unit_of(fit.data), slice_dim(fit)
    ax.axhline(0, color="0.7", linewidth=0.6)
    for trials, colour, name in ((plain, "0.45", "plain"), (corrected, COLOURS[0], "corrected")):
        places, mean = time.scale * times_of(fit.data), unit.scale * trials.mean(dim)
        ax.plot(places, mean, color=colour, lw=1.2, label=name)
    ax.set(xlabel=literal(time.after("time")), ylabel=literal(unit.name or "amplitude"), xmargin=0)
    ax.legend(handlelength=1)


def _draw_delays(ax: Axes, fit: Fit, component: int, delays: np.ndarray, covariate: Any) -> None:
    time, means = time_unit(fit), delays.mean(axis=0)
    places: np.ndarray
    if covariate is None:
        places, label = means.argsort().argsort(), f"{slice_dim(fit)}, sorted by delay"
        ax.set_title("Delays")
    else:
        source = fit.data[covariate] if isinstance(covariate, str) else covariate
        places = covariate_values(fit, covariate)
        unit = unit_of(
            xr.DataArray(places[np.isfinite(places)], attrs=getattr(source, "attrs", {}))
        )
        name = str(getattr(source, "name", None) or "covariate").replace("_", " ")
        places, label = unit.scale * places, unit.after(name)
        ax.set_title(f"Spearman {correlation_in_words(fit, component, covariate)}")
    dense = len(means) > _MOST_VECTOR_POINTS
    lower, upper = time.scale * np.quantile(delays, INTERVAL, axis=0)
    ax.vlines(places, lower, upper, COLOURS[0], lw=0.8, alpha=0.4, rasterized=dense)
    ax.plot(places, time.scale * means, "o", color=COLOURS[0], ms=2.5, rasterized=dense)
    ax.set(xlabel=literal(label), ylabel=literal(time.after("delay")))


def correlation_in_words(fit: Fit, component: int, covariate: Any) -> str:
    """Return a delay's rank correlation with a covariate, as in "0.55 (0.41 to 0.68)"."""
    draws = delay_correlation(fit.select(component=[component]).idata, covariate)
    lower, upper = np.quantile(draws, INTERVAL)
    return f"{float(draws.mean()):z.2f} ({lower:z.2f} to {upper:z.2f})"


@styled
def latencies(idata: xr.DataTree, component: int = 0, covariate: Any = None) -> Figure:
    """Draw the trials sorted by delay, their plain and corrected averages, and the delays.

    The trials are the data at the component's peak channel, averaged over a twentieth of their
    neighbours, with the fitted peak as a line.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP or convolutive CP.
    component : int
    covariate : str or array-like, optional
        What to draw the delays against, as in `bayesfuse.delay_correlation`. By default, a
        coordinate such as `reaction_time` or `rt` if there is one.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    corrected, delays = latency_corrected(idata, component), delay_draws(fit, component)
    covariate = usual_covariate(fit) if covariate is None else covariate
    if covariate is not None:
        covariate_values(fit, covariate)
    site, order = peak_site(fit, component), delays.mean(axis=0).argsort()
    trials = fit.data.isel(site).transpose(..., "time")
    peaks = single_trials(fit, component)["peak_latency"].mean(axis=0)
    figure, axes = plt.subplots(1, 3, figsize=(WIDTH, 2.7))
    _draw_sorted_trials(axes[0], fit, trials.values[order], peaks[order])
    _draw_averages(axes[1], fit, trials, corrected.isel(site))
    _draw_delays(axes[2], fit, component, delays, covariate)
    place = ", ".join(
        entry_name(fit.data[dim], k) for dim, k in site.items() if fit.data.sizes[dim] > 1
    )
    for ax, title in zip(axes, ("Data", "Average"), strict=False):
        ax.set_title(literal(f"{title} at {place}" if place else title))
    return figure


@styled
def filters(idata: xr.DataTree, component: int = 0) -> Figure:
    """Draw a component's time course, each trial's filter, and the responses that they make.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of convolutive CP.
    component : int

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    if "trial_filter" not in fit.posterior:
        raise ValueError("Only a fit of bf.models.conv_cp has filters. Use bf.plot.latencies.")
    fit = fit.select(component=fit.checked(component))
    time, unit = time_unit(fit), unit_of(fit.data)
    means = fit.posterior[["time_factor", "trial_filter"]].mean(SAMPLE_DIMS).isel(component=0)
    signal = fit.data.copy(data=fit.predict(fit.draws(200))).isel(peak_site(fit, component))
    order, times = (
        delay_draws(fit, component).mean(axis=0).argsort(),
        time.scale * times_of(fit.data),
    )
    figure, (course, weights, responses) = plt.subplots(1, 3, figsize=(WIDTH, 2.7))
    course.plot(times, means["time_factor"], lw=1.2)
    course.set(title="Time course at lag 0", xlabel=literal(time.after("time")), xmargin=0)
    _image(weights, means["trial_filter"].values[order], time.scale * means["lag"].values, "")
    weights.set(title="Filters", xlabel=literal(time.after("lag")), ylabel="trial, sorted by delay")
    _image(
        responses, unit.scale * signal.transpose("trial", "time").values[order], times, unit.name
    )
    responses.set(title="Fitted responses", xlabel=literal(time.after("time")))
    return figure
