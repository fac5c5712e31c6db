"""Profiles whose entries are the pixels of an image."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesfuse.report.labels import is_numeric, literal

# Names of the vertical and the horizontal coordinate, and where the first row goes.
_AXES = {("row", "column"): "upper", ("row", "col"): "upper", ("y", "x"): "lower"}
_LEAST_FILLED = 0.1


def image_axes(coordinate: xr.DataArray) -> tuple[str, str] | None:
    """Return the two coordinates that place a dim's entries on a grid, if it has such."""
    for names in _AXES:
        own = [coordinate.coords.get(name) for name in names]
        if all(c is not None and c.ndim == 1 and is_numeric(c) for c in own):
            places = pd.MultiIndex.from_arrays([coordinate[name].values for name in names])
            if places.is_unique and len(places) >= _LEAST_FILLED * np.prod(places.levshape):
                return names if min(places.levshape) > 1 else None
    return None


def draw_image(ax: Axes, coordinate: xr.DataArray, values: np.ndarray, label: str) -> None:
    """Draw a value for each entry of a dim that has `image_axes`."""
    names = image_axes(coordinate)
    assert names
    places = pd.MultiIndex.from_arrays([coordinate[name].values for name in names])
    grid, top = pd.Series(values, places).unstack(), np.abs(values).max()
    colours, bottom = ("RdBu_r", -top) if values.min() < 0 else ("magma", 0)
    mesh = ax.pcolormesh(
        grid.columns, grid.index, grid, cmap=colours, vmin=bottom, vmax=top, rasterized=True
    )
    ax.set(ylabel=names[0], xlabel=names[1], aspect="equal")
    ax.yaxis.set_inverted(_AXES[names] == "upper")
    ax.figure.colorbar(mesh, ax=ax, label=literal(label), aspect=14, ticks=MaxNLocator(4))
