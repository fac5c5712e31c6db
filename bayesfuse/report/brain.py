"""Maps over voxels, as slices side by side."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfuse.data.timebase import times_of
from bayesfuse.data.voxels import Grid, grid_of
from bayesfuse.posterior.delay_maps import delay_map
from bayesfuse.report.labels import literal
from bayesfuse.report.latency import time_unit
from bayesfuse.report.profiles import place_along
from bayesfuse.report.style import COLOURS, WIDTH, message, styled
from bayesfuse.sampling.fit import Fit

_MOST_SLICES, _SLICES_A_ROW = 6, 3


def _mosaic(grid: Grid, values: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """Return some slices, cropped to the mask, with the first axis across and the second up."""
    across, up = (slice(own.min(), own.max() + 1) for own in grid.indices[:2])
    tiles = grid.volume(values)[across, up, slices].T
    # Left is on the left and the front is up, as far as the grid's first two axes follow those.
    tiles = np.flip(tiles, tuple(2 - k for k in (0, 1) if grid.affine[k, k] < 0))
    columns = 2 if len(tiles) == 4 else min(len(tiles), _SLICES_A_ROW)
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 1), (0, 1)), constant_values=np.nan)
    return np.block([list(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])


def draw_slices(
    ax: Axes,
    grid: Grid,
    values: np.ndarray,
    weights: np.ndarray,
    label: str,
    colours: str = "RdBu_r",
) -> None:
    """Draw the slices that hold most of `weights`. Voxels whose value is NaN are grey."""
    totals = np.bincount(grid.indices[2], weights**2 + 1e-300)
    slices = np.sort(np.argsort(-totals)[: min(_MOST_SLICES, np.count_nonzero(totals))])
    sizes = np.linalg.norm(grid.affine[:3, :2], axis=0)
    style = {"origin": "lower", "aspect": sizes[1] / sizes[0], "interpolation": "none"}
    ax.imshow(_mosaic(grid, np.zeros(len(values)), slices), "Greys", vmin=-1, vmax=4, **style)  # type: ignore[arg-type]
    limit = np.nanmax(np.abs(values))
    image = ax.imshow(_mosaic(grid, values, slices), colours, vmin=-limit, vmax=limit, **style)  # type: ignore[arg-type]
    ax.set(xticks=[], yticks=[], xlabel=f"slice {', '.join(map(str, slices))}")
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, ax=ax, label=literal(label), shrink=0.8, ticks=MaxNLocator(4))


@styled
def delays(idata: xr.DataTree, component: int = 0) -> Figure:
    """Draw a component's delays where the data inform them, and the early and late responses.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP with ``delay_dim="voxel"``.
    component : int

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit, found = Fit(idata), delay_map(idata, component)
    if found["informed"].sum() < 2:
        return message("The data inform no delay of this component.")
    unit, (dim,) = time_unit(fit), found["delay"].dims
    values, loadings = unit.scale * found["delay"].values, found["loading"].values
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 2.9))
    if grid := grid_of(found):
        weights = loadings * found["informed"].values
        draw_slices(left, grid, values, weights, unit.after("delay"), "Spectral_r")
    else:
        left.plot(place_along(left, found[dim]), values, "o", ms=2.5, rasterized=True)
        left.set_ylabel(literal(unit.after("delay")))
    left.set_title(literal(f"Delays of {int(found['informed'].sum())} informed {dim}s"))
    series = fit.data.mean(set(fit.dims) - {dim, "time"}).transpose(dim, "time").fillna(0).values
    early, late = np.nanquantile(values, [1 / 3, 2 / 3])
    for own, name, colour in zip(
        (values <= early, values >= late), ("earliest", "latest"), COLOURS, strict=False
    ):
        course = loadings[own] @ series[own] / np.abs(loadings[own]).sum()
        right.plot(
            unit.scale * times_of(fit.data), course, color=colour, lw=1, label=f"{name} third"
        )
    right.set(xlabel=literal(unit.after("time")), title="Mean of the data", xmargin=0)
    right.set_ylabel(literal(fit.data.attrs.get("units", "amplitude")))
    right.margins(y=0.2)
    right.legend(ncols=2, loc="upper right")
    return figure
