"""Figures of results, as matplotlib figures. A fit's intervals are the central 90%."""

from collections.abc import Sequence

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from bayesfuse.data.maps import plane_dims
from bayesfuse.data.voxels import grid_of
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.posterior.residuals import residual_check
from bayesfuse.posterior.signal import reconstruct
from bayesfuse.report.brain import delays, draw_slices
from bayesfuse.report.fusion_plots import (
    correlations,
    fusion_errors,
    hidden_grid,
    hypotheses,
    learning_curves,
    permutation_null,
)
from bayesfuse.report.images import draw_image, image_axes
from bayesfuse.report.labels import literal, unit_of
from bayesfuse.report.latency import filters, latencies
from bayesfuse.report.orders import draw_order_shares, order_paths
from bayesfuse.report.profiles import draw_profile, place_along, scaled_profiles
from bayesfuse.report.scalp import draw_scalp, mapped_channels
from bayesfuse.report.sources import flows, sources
from bayesfuse.report.style import COLOURS, WIDTH, message, styled
from bayesfuse.report.time_frequency import draw_component_plane, time_frequency
from bayesfuse.sampling.convergence import chain_agreement, in_words
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

__all__ = [
    "average",
    "components",
    "correlations",
    "delays",
    "filters",
    "flows",
    "fusion_errors",
    "hidden_grid",
    "hypotheses",
    "latencies",
    "learning_curves",
    "order",
    "permutation_null",
    "residuals",
    "sources",
    "sparsity",
    "time_frequency",
    "traces",
]

_MOST_TRACES = 7
_AVERAGED_DRAWS_A_CHAIN = 25


@styled
def components(idata: xr.DataTree, components: int | Sequence[int] | None = None) -> Figure:
    """Draw a row for each component: scalp map, time course, trial loadings and other profiles.

    Frequency and time together make an image, and so does a dim with the coordinates `row` and
    `column`, or `y` and `x`. Where the chains found different components, only the commonest
    version is drawn, and the row's title names its chains.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit. One of an SLCM is drawn by `sources`.
    components : int or sequence of int, optional
        By default, those that are active in at least half of the draws.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    if fit.decomposition.parts:
        return sources(idata, components)
    chosen = fit.active_components() if components is None else fit.checked(components)
    if not chosen:
        return message("No component stands out from the noise.")
    agreement = chain_agreement(fit.select(component=chosen).idata)
    disputed = agreement["found_by"][~agreement["same"]]
    dims = sorted((d for d in fit.dims if fit.data.sizes[d] > 1), key=lambda d: d != "channel")
    plane = plane_dims(fit.data)
    plane = plane if set(plane) <= set(dims) else ()
    dims = [dim for dim in dims if dim not in plane[1:]]
    on_scalp = "channel" in dims and len(mapped_channels(fit.data["channel"])) > 0
    square = [(dim == "channel" and on_scalp) or image_axes(fit.data[dim]) for dim in dims]
    widths = [0.55 if is_square else 1.0 for is_square in square]
    figure, rows = plt.subplots(
        len(chosen),
        len(dims),
        figsize=(WIDTH, (2.6 if plane else 2) * len(chosen)),
        width_ratios=widths,
        squeeze=False,
    )
    for row, component in zip(rows, chosen, strict=True):
        part, title = fit, f"Component {component}" if len(chosen) > 1 else ""
        if component in disputed:
            part = fit.select(chain=disputed[component])
            title = f"{title}\nOnly {in_words(disputed[component], 'chain')}".strip()
        row[0].set_title(title)
        profiles = scaled_profiles(part, component)
        for ax, dim in zip(row, dims, strict=True):
            profile = profiles[dim]
            if dim == "channel" and on_scalp:
                mean = profile.draws.mean(axis=(0, 1))
                image = draw_scalp(ax, profile.coordinate, mean / np.abs(mean).max())
                figure.colorbar(image, ax=ax, ticks=[-1, 0, 1], shrink=0.6, aspect=12)
            elif dim in plane:
                draw_component_plane(ax, part, component)
            elif grid := grid_of(profile.coordinate):
                mean = profile.draws.mean(axis=(0, 1))
                draw_slices(ax, grid, mean, mean, profile.label)
            elif image_axes(profile.coordinate):
                draw_image(ax, profile.coordinate, profile.draws.mean(axis=(0, 1)), profile.label)
            else:
                draw_profile(ax, profile, legend=component == chosen[0])
    return figure


def _by_component(ax: Axes, fit: Fit, values: xr.DataArray, legend: bool = False) -> None:
    if fit.decomposition.kernel.jumps and fit.active().any():
        values = values.where(fit.active()).dropna("component", how="all")
    middle, lower, upper = values.quantile([0.5, *INTERVAL], SAMPLE_DIMS).values
    labels = values["component"].values
    active = np.isin(labels, fit.active_components())
    for own, colour, name in ((active, COLOURS[0], "active"), (~active, "0.55", "not active")):
        if own.any():
            ax.vlines(labels[own], lower[own], upper[own], colour, linewidth=1)
            ax.plot(labels[own], middle[own], "o", color=colour, markersize=4, label=name)
    ax.set_xlabel("component")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if legend:
        ax.legend(handletextpad=0)


@styled
def order(idata: xr.DataTree) -> Figure:
    """Draw the order's posterior, chain by chain, and the two tests that a component must pass.

    Where the order is a variable, each chain's path through the orders replaces the tests.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    if fit.decomposition.kernel.jumps:
        return order_paths(idata)
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(WIDTH, 2.6))
    draw_order_shares(left, fit, "active components")
    panels = (
        (middle, "detectability", 1.0, 1e-2, "Against the noise", "strength / noise threshold"),
        (right, "signal_share", fit.settings["min_share"], 1e-6, "Against the signal", "share"),
    )
    for ax, name, limit, floor, title, label in panels:
        _by_component(ax, fit, fit.posterior[name].clip(floor), legend=ax is right)
        ax.axhline(limit, color=COLOURS[1], linewidth=0.8, linestyle="--")
        ax.set(yscale="log", title=title, ylabel=label)
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return figure


@styled
def sparsity(idata: xr.DataTree) -> Figure:
    """Draw each component's share of negligible coefficients, and a Laplace prior's rates.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    has_rate = "rate" in fit.posterior
    figure, (axes,) = plt.subplots(1, 1 + has_rate, figsize=(WIDTH, 2.2), squeeze=False)
    _by_component(axes[0], fit, fit.posterior["sparsity"], legend=True)
    axes[0].set(ylabel="negligible coefficients", ylim=(-0.03, 1.03))
    axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    if has_rate:
        _by_component(axes[1], fit, fit.posterior["rate"])
        axes[1].set(ylabel="Laplace rate", yscale="log")
    return figure


@styled
def traces(idata: xr.DataTree) -> Figure:
    """Draw ArviZ's traces of the noise level and of the leading active components' strengths.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    unit, posterior = unit_of(fit.data), fit.posterior
    series = {
        f"strength {component}": posterior["strength"].sel(component=component, drop=True)
        for component in fit.active_components()[:_MOST_TRACES]
    } | {"noise sd": posterior["noise_sd"]}
    scaled = {
        literal(unit.after(k)): v.reset_coords(drop=True) * unit.scale for k, v in series.items()
    }
    columns = 3 if len(scaled) in (5, 6) else min(len(scaled), 4)
    collection = az.plot_trace(
        xr.DataTree.from_dict({"posterior": xr.Dataset(scaled)}),
        backend="matplotlib",
        col_wrap=columns,
        figure_kwargs={"figsize": (WIDTH, 1.9 * -(-len(scaled) // columns))},
        visuals={"trace": {"linewidth": 0.4, "alpha": 0.8}, "divergence": False},
    )
    return collection.viz["figure"].item()


@styled
def average(idata: xr.DataTree) -> Figure:
    """Draw each channel's trial average: of the data, of the fitted signal and of what is left.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit to data with the dims `time` and `trial`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = Fit(idata)
    data = fit.data
    if not {"time", "trial"} <= set(data.dims):
        raise ValueError(f"An average needs the dims time and trial, but these are {data.dims}.")
    draws = fit.posterior["draw"].values
    few = fit.select(draw=draws[:: -(-len(draws) // _AVERAGED_DRAWS_A_CHAIN)].tolist())
    unit, signal = unit_of(data), reconstruct(few.idata).where(data.notnull())
    figure, axes = plt.subplots(1, 3, figsize=(WIDTH, 2.4), sharey=True)
    parts = {"Data": data, "Fitted signal": signal, "Residual": data - signal}
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        curves = part.mean("trial").transpose("time", ...).values.reshape(data.sizes["time"], -1)
        curves = curves[:, :: -(-curves.shape[1] // 128)]
        ax.plot(place_along(ax, data["time"]), unit.scale * curves, color=COLOURS[0], lw=0.4)
        ax.set_title(title)
        ax.margins(x=0)
    axes[0].set_ylabel(literal(unit.name or "amplitude"))
    return figure


@styled
def residuals(idata: xr.DataTree, check: xr.Dataset | None = None) -> Figure:
    """Draw the residuals' statistics over the range that the fitted noise would give.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    check : xarray.Dataset, optional
        The result of `bayesfuse.residual_check`, if you have it already.

    Returns
    -------
    matplotlib.figure.Figure
    """
    data = Fit(idata).at_knots().data
    check, unit = residual_check(idata) if check is None else check, unit_of(data)
    dims = [str(dim) for dim in data.dims if data.sizes[dim] > 1]
    count = 1 + ("autocorrelation" in check) + len(dims)
    columns = 3 if count > 4 else count
    rows = -(-count // columns)
    figure = plt.figure(figsize=(WIDTH, 2.3 * rows))
    axes = iter([figure.add_subplot(rows, columns, k + 1) for k in range(count)])

    def compare(ax: Axes, places: np.ndarray, statistic: xr.DataArray, label: str) -> None:
        observed, replicated = statistic.transpose("source", "replicate", ...).values
        band = np.quantile(replicated, INTERVAL, axis=0)
        ax.fill_between(places, *band, color=COLOURS[0], alpha=0.3, lw=0)
        ax.plot(places, replicated.mean(axis=0), color=COLOURS[0], lw=0.8, label="fitted noise")
        ax.plot(places, observed.mean(axis=0), color="black", lw=1, label="residuals")
        ax.set_ylabel(literal(label))

    ax, quantiles = next(axes), unit.scale * check["quantiles"]
    expected = quantiles.sel(source="replicated").mean("replicate").values
    compare(ax, expected, quantiles, unit.after("quantile"))
    ax.set_xlabel(literal(unit.after("quantile of fitted noise")))
    ax.legend()
    if "autocorrelation" in check:
        ax = next(axes)
        compare(ax, check["time_lag"].values, check["autocorrelation"], "autocorrelation")
        ax.set_xlabel("lag (samples)")
    for ax, dim in zip(axes, dims, strict=True):
        compare(
            ax, place_along(ax, check[dim]), unit.scale * check[f"{dim}_rms"], unit.after("RMS")
        )
        ax.set_ylim(bottom=0)
    return figure
