"""Figures of time-frequency maps."""

from collections.abc import Hashable

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bayesfuse.data.maps import PLANE, plane_dim, plane_dims
from bayesfuse.report.labels import entry_name, literal, unit_of
from bayesfuse.report.scalp import draw_scalp, mapped_channels
from bayesfuse.report.style import WIDTH, styled
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit
from bayesfuse.spectral.layouts import fold
from bayesfuse.spectral.measures import MEASURES

# The value of no change under each baseline mode.
_UNCHANGED = {"ratio": 1.0, "logratio": 0.0, "percent": 0.0, "zscore": 0.0, "mean": 0.0}
_MOST_PANELS = 24


def draw_plane(
    ax: Axes, plane: xr.DataArray, label: str, limits: tuple[float, float], colours: str
) -> None:
    """Draw a (frequency, time) image, with its `edge` veiled."""
    plane = plane.sortby(list(PLANE)).transpose(*PLANE)
    units = [unit_of(plane[name]) for name in reversed(PLANE)]
    x, y = (
        unit.scale * plane[name].values for unit, name in zip(units, reversed(PLANE), strict=True)
    )
    mesh = ax.pcolormesh(
        x, y, plane.values, cmap=colours, vmin=limits[0], vmax=limits[1], rasterized=True
    )
    if "edge" in plane.coords:
        veil = np.where(plane["edge"].transpose(*PLANE), 0.0, np.nan)
        ax.pcolormesh(x, y, veil, cmap="Greys", vmin=0, vmax=1, alpha=0.6, rasterized=True)
    if len(y) > 2 and y[0] > 0 and np.diff(y)[-1] > 2 * np.diff(y)[0]:
        ax.set(yscale="log", ylim=(y[0], y[-1]))
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        ax.minorticks_off()
    ax.figure.colorbar(mesh, ax=ax, aspect=18, label=literal(label))
    ax.set(xlabel=literal(units[0].after("time")), ylabel=literal(units[1].after("frequency")))


def component_plane(fit: Fit, component: int) -> xr.DataArray:
    """Return a component's mean (frequency, time) image, at the peak of each of its other dims."""
    image = fit.posterior["strength"].sel(component=component, drop=True).mean(SAMPLE_DIMS)
    for dim in fit.dims:
        mean = fit.profile(dim).sel(component=component, drop=True).mean(SAMPLE_DIMS)
        image = image * (
            mean if dim in plane_dims(fit.data) else mean.values[np.abs(mean.values).argmax()]
        )
    if plane_dim(fit.data):
        return fold(image)
    return (
        image.assign_coords(edge=fit.data["edge"].variable) if "edge" in fit.data.coords else image
    )


def draw_component_plane(ax: Axes, fit: Fit, component: int) -> None:
    """Draw `component_plane`, in the data's units."""
    unit = unit_of(fit.data)
    image = unit.scale * component_plane(fit, component)
    label = unit.after(f"peak {fit.data.attrs.get('long_name', 'size')}")
    draw_plane(
        ax, image, label, *_limits(float(abs(image).max()), 0.0 if image.min() < 0 else None)
    )


def _limits(reach: float, centre: float | None) -> tuple[tuple[float, float], str]:
    if centre is None:
        return (0.0, reach), "viridis"
    return (centre - reach, centre + reach), "RdBu_r"


def _draw_measure(
    axes: np.ndarray,
    shown: xr.DataArray,
    whole: xr.DataArray,
    channel: Hashable,
    significant: xr.DataArray | None,
) -> None:
    """Draw one group's image at a channel, and perhaps the scalp at that image's peak."""
    unit, centre = unit_of(shown), _UNCHANGED.get(shown.attrs.get("baseline_mode", ""))
    reach = unit.scale * float(
        _change(whole.sel(channel=channel) if "channel" in whole.dims else whole).max()
    )
    plane = shown.sel(channel=channel) if "channel" in shown.dims else shown
    label = unit.after(str(shown.attrs.get("long_name", shown.name or "size")))
    draw_plane(axes[0], unit.scale * plane, label, *_limits(reach, centre))
    if significant is not None:
        marks = (
            significant.sel({n: plane[n] for n in significant.dims})
            .sortby(list(PLANE))
            .transpose(*PLANE)
        )
        if marks.any() and min(marks.shape) > 1:
            x, y = (unit_of(marks[name]).scale * marks[name].values for name in reversed(PLANE))
            axes[0].contour(
                x,
                y,
                marks.values.astype(float),
                [0.5],
                colors="black" if centre is not None else "white",
                linewidths=0.8,
            )
    if len(axes) > 1 and _clear(plane).notnull().any():
        change = _change(plane)
        peak = dict(
            zip(change.dims, np.unravel_index(np.nanargmax(change), change.shape), strict=True)
        )
        values = (shown.isel(peak) - (centre or 0)).fillna(0).values
        draw_scalp(axes[1], shown["channel"], values / (np.abs(values).max() or 1))
        axes[1].set_title(
            "\n".join(entry_name(shown[name], int(peak[name])) for name in PLANE), loc="center"
        )


def _clear(values: xr.DataArray) -> xr.DataArray:
    has_clear = "edge" in values.coords and not values["edge"].all()
    return values.where(~values["edge"]) if has_clear else values


def _change(values: xr.DataArray) -> xr.DataArray:
    """Return how far a measure is from no change. A mean phase passes zero by chance alone."""
    change = _clear(values) - _UNCHANGED.get(values.attrs.get("baseline_mode", ""), 0)
    return change if values.attrs.get("measure") == "avwt" else abs(change)


def _strongest_channel(measure: xr.DataArray) -> Hashable:
    if "reference" in measure.attrs and measure.sizes["channel"] > 1:
        measure = measure.drop_sel(channel=measure.attrs["reference"], errors="ignore")
    return _change(measure).max(set(measure.dims) - {"channel"}).to_series().idxmax()


@styled
def time_frequency(
    measures: xr.DataArray | xr.Dataset,
    channel: Hashable | None = None,
    significant: xr.DataArray | None = None,
) -> Figure:
    """Draw each measure at one channel, beside the scalp map at the image's peak.

    Points that an epoch's ends affect are veiled. Each condition or subject has its own panel.

    Parameters
    ----------
    measures : xarray.Dataset or xarray.DataArray
        The result of `bayesfuse.spectral.event_related_measures`, one of its measures, or any map
        over frequency and time. Of a complex one, such as `erpcoh`'s, the size is drawn.
    channel : label, optional
        By default, where each measure is strongest.
    significant : xarray.DataArray of bool, optional
        The points to outline, as in ``correct(rayleigh_test(measures)) < 0.05``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    arrays = (
        [measures[n] for n in MEASURES if n in measures]
        if isinstance(measures, xr.Dataset)
        else [measures]
    )
    if not (arrays and isinstance(arrays[0], xr.DataArray) and set(PLANE) <= set(arrays[0].dims)):
        raise ValueError(
            "`measures` must have the dims frequency and time, as bf.spectral's results do."
        )
    first = arrays[0]
    groups = {dim: size for dim, size in first.sizes.items() if dim not in ("channel", *PLANE)}
    cells = [dict(zip(groups, cell, strict=True)) for cell in np.ndindex(*groups.values())]
    if (count := len(arrays) * len(cells)) > _MOST_PANELS:
        raise ValueError(
            f"That would be {count} panels, and the limit is {_MOST_PANELS}. Select one measure, "
            f"or select or average over {list(groups)}."
        )
    has_channels = "channel" in first.dims
    if channel is not None and channel not in (
        names := first["channel"].values.tolist() if has_channels else []
    ):
        raise ValueError(f"`channel` is {channel!r}, but the channels are {names}.")
    widths = [1.0, 0.45] if has_channels and len(mapped_channels(first["channel"])) else [1.0]
    columns = min(count, 2)
    rows = -(-count // columns)
    size = (WIDTH, (2.0 if columns > 1 else 3.2) * rows)
    figure, axes = plt.subplots(
        rows, columns * len(widths), figsize=size, width_ratios=widths * columns, squeeze=False
    )
    panels = iter(axes.reshape(-1, len(widths)))
    for array in arrays:
        array = abs(array).assign_attrs(array.attrs) if array.dtype.kind == "c" else array
        own = _strongest_channel(array) if has_channels and channel is None else channel
        for cell, panel in zip(cells, panels, strict=False):
            _draw_measure(panel, array.isel(cell), array, own, significant)
            where = [str(own)] * has_channels + [
                entry_name(array[dim], k) for dim, k in cell.items()
            ]
            panel[0].set_title(literal(", ".join(where)))
    for ax in np.ravel(list(panels)):
        ax.set_axis_off()
    return figure
