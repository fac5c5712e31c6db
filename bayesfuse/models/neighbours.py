"""How each voxel's noise follows that of its neighbours, estimated once from the data.

Each voxel is regressed on a few neighbours that precede it (Vecchia, 1988). The series are
differenced in time first, which leaves little of a haemodynamic signal.
"""

import math

import numpy as np
import xarray as xr

from bayesfuse.data.voxels import grid_of
from bayesfuse.kernels.pieces import evenly, largest_size

_STEPS = (
    *((0, 0, 1), (0, 1, 0), (1, 0, 0), (0, 0, 2), (0, 2, 0), (2, 0, 0)),
    *((0, 1, 1), (0, 1, -1), (1, 0, 1), (1, 0, -1), (1, 1, 0), (1, -1, 0)),
)
# A neighbour is at most so many places back that a banded Cholesky factor takes this much work.
_BANDED_WORK, _LEAST_REACH = 5e7, 64
_LEAST_CORRELATION = 0.1
# Smoothed images are nearly singular. This keeps voxels loose enough to be updated one at a time.
_NUGGET = 0.03
_MOST_SAMPLES, _FEWEST_SAMPLES, _FEWEST_PAIRS, _PROBED, _BATCH = 1000, 30, 30, 500, 1000


def _series(x: xr.DataArray, dim: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's steps in time at unit norm, zero where missing, and their sizes."""
    values = x.transpose(dim, ...).values
    later = np.arange(values[0].size).reshape(values.shape[1:])
    earlier = None
    if x.sizes.get("time", 0) > 1 and dim != "time":
        later = np.moveaxis(later, x.transpose(dim, ...).get_axis_num("time") - 1, -1)
        earlier, later = later[..., :-1].ravel(), later[..., 1:]
    chosen = evenly(np.arange(later.size), 1, _MOST_SAMPLES)

    def at(places: np.ndarray) -> np.ndarray:
        return values[:, *np.unravel_index(places.ravel()[chosen], values.shape[1:])]

    rows = np.subtract(at(later), 0 if earlier is None else at(earlier), dtype=float, order="C")
    counts, rows = np.isfinite(rows).sum(axis=1), np.nan_to_num(rows, copy=False)
    rows /= largest_size(rows) or 1.0
    norms = np.sqrt(np.vecdot(rows, rows))
    rows /= np.where(norms > 0, norms, 1.0)[:, None]
    return rows, norms / np.sqrt(np.maximum(counts, 1))


def _correlation(series: np.ndarray, others: np.ndarray, quantile: float) -> float:
    """Return a quantile of the voxels' correlations with `others`, in which -1 is none."""
    own = np.flatnonzero(others >= 0)
    if len(own) < min(_FEWEST_PAIRS, len(series) / 2):
        return -math.inf
    own = own[:: -(-len(own) // _PROBED)]
    return float(np.quantile(np.vecdot(series[own], series[others[own]]), quantile))


def _neighbours(x: xr.DataArray, dim: str, series: np.ndarray, quantile: float) -> np.ndarray:
    """Return (voxel, neighbour), with -1 for none. Without a grid, their noise shows them."""
    voxels = np.arange(len(series))
    reach = min(len(series) - 1, max(_LEAST_REACH, int(math.sqrt(_BANDED_WORK / len(series)))))
    if (grid := grid_of(x)) and x["voxel_i"].dims == (dim,):
        places = np.pad(np.nan_to_num(grid.volume(voxels), nan=-1), 2, constant_values=-1)
        found = [
            places[tuple(np.add(grid.indices, 2 - np.c_[list(s)]))].astype(int) for s in _STEPS
        ]
        found = [np.where((own < voxels) & (own >= voxels - reach), own, -1) for own in found]
    else:
        found = [np.maximum(voxels - step, -1) for step in range(1, reach + 1)]
    # What distant voxels share is a component, and not smoothness.
    distant = max(_correlation(series, (voxels + len(voxels) // 2) % len(voxels), 0.5), 0.0)
    excess = np.array([_correlation(series, own, quantile) for own in found]) - distant
    best = [k for k in np.argsort(-excess)[: len(_STEPS)] if excess[k] > _LEAST_CORRELATION]
    return np.array([found[k] for k in best], int).reshape(-1, len(series)).T


def is_smooth(x: xr.DataArray, dim: str) -> bool:
    """Return whether the data's fast changes are alike in most pairs of neighbouring voxels."""
    series, _ = _series(x, dim)
    enough = series.shape[1] >= _FEWEST_SAMPLES and len(series) > _FEWEST_PAIRS
    return enough and _neighbours(x, dim, series, 0.25).size > 0


def whitening(x: xr.DataArray, dim: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (voxel, term) places and weights that whiten, and each voxel's relative variance.

    The first term is the voxel itself. A neighbour that is absent has a weight of zero.
    """
    series, sizes = _series(x, dim)
    usable, neighbours = sizes > 0, _neighbours(x, dim, series, 0.5)
    sizes = np.where(usable, sizes / np.median(sizes[usable]), 1.0) if usable.any() else sizes + 1
    real = np.c_[
        np.ones(len(series), bool), (neighbours >= 0) & usable[neighbours] & usable[:, None]
    ]
    places = np.c_[np.arange(len(series)), neighbours]
    places, weights = np.where(real, places, places[:, :1]), np.empty(real.shape)
    shrinkage = min(0.5, _NUGGET + real.shape[1] / series.shape[1] / 2)
    for start in range(0, len(series), _BATCH):
        own = slice(start, start + _BATCH)
        rows = series[places[own]] * real[own, :, None]
        identity = np.eye(real.shape[1])
        correlations = np.where(identity, 1.0, (1 - shrinkage) * rows @ rows.swapaxes(1, 2))
        first = np.linalg.solve(correlations, identity[0])
        weights[own] = first / np.sqrt(first[:, :1])
    return places, weights / sizes[places], sizes**2
