"""How CP treats wavelet maps, whose neighbouring points share their noise.

A map holds about one independent value for each two standard deviations of its wavelet, in time
and in frequency. So the likelihood sees only such knots, and factors are interpolated between them.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import median_abs_deviation
from threadpoolctl import threadpool_limits

from bayesfuse.data.maps import PLANE, plane_dim
from bayesfuse.kernels.locking import to_amplitude
from bayesfuse.models import noise_structure

# The noise in the size of two coefficients this many standard deviations apart correlates 0.09.
_SPACING = 2.2
# Interpolation takes a factor to be this smooth, in the distance between knots.
_SMOOTHNESS, _NUGGET = 0.8, 1e-9
# Along a dim of its own, time is spaced for this quantile of the wavelets' widths.
_NARROW = 0.25
_CURVATURE = 0.55
_MOST_WEIGHTS = 50_000_000
_FEWEST_KNOTS, _BURST_DIRECTIONS, _BURST_DEVIATIONS = 20, 5, 3.5
# The amplitude behind a locking of 0.93, beyond which its noise grows with it.
_LINEARISED, _STRONG_AMPLITUDE = "linearised", 1.8


class Knots(NamedTuple):
    """The entries of a dim that the likelihood sees, and the (entry, knot) map back to all."""

    entries: np.ndarray
    interpolation: np.ndarray


class View(NamedTuple):
    """Data as a likelihood takes them: with kinds of noise, and perhaps at `knots` less a `floor`.

    With a `basis`, the channels' covariance is held to the one that it whitens.
    """

    data: xr.DataArray
    kinds: dict[str, str]
    knots: Mapping[str, Knots] = {}
    floor: xr.DataArray | None = None
    basis: np.ndarray | None = None

    def at_knots(self, array: xr.DataArray) -> xr.DataArray:
        """Return the entries of an array that the likelihood sees."""
        return array.isel(
            {dim: own.entries for dim, own in self.knots.items()}, missing_dims="ignore"
        )


def view_of(x: xr.DataArray) -> View:
    """Return how to take a wavelet map."""
    data, floor = _linearised(x) if _is_locking(x) else (x, None)
    view = View(data, {}, _choose_knots(x), floor)
    seen = view.at_knots(data)
    kinds, basis = _kinds(seen), None
    if kinds.get("channel") == "variance" and (basis := _quiet_basis(seen)) is not None:
        kinds["channel"] = "covariance"
    return view._replace(kinds=kinds, basis=basis)


def is_wavelet_map(x: xr.DataArray) -> bool:
    """Return whether the data come from `bayesfuse.spectral`, and still know their wavelets."""
    if not ({"n_cycles", *PLANE} <= set(x.coords) and x["time"].dtype.kind in "iuf"):
        return False
    # A dim that stacks more than the plane holds each of its points many times.
    return (
        not plane_dim(x)
        or not pd.MultiIndex.from_arrays([x[n].values for n in PLANE]).has_duplicates
    )


def _is_locking(x: xr.DataArray) -> bool:
    """Return whether a wavelet map is one of phase locking, as it was computed."""
    is_named = x.attrs.get("measure", x.name) in ("itpc", "erpcoh")
    return is_named and 0 <= float(x.min()) <= float(x.max()) <= 1 + 1e-6


def _linearised(locking: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the amplitude behind phase locking, and the floor that noise alone gives that."""
    name = f"linearised {locking.attrs.get('long_name', 'ITPC')}"
    amplitude = locking.copy(data=to_amplitude(locking.values))
    amplitude.attrs = {"measure": _LINEARISED, "long_name": name}
    if "n_epochs" not in locking.coords:
        return amplitude, xr.DataArray(amplitude.variable.median())
    count = locking["n_epochs"].variable.clip(min=2)
    # The mean of a Rayleigh variable, and what few epochs and the curve add to it.
    return amplitude, xr.DataArray((math.pi / (4 * count)) ** 0.5 * (1 + _CURVATURE / count))


def _spaced(places: np.ndarray) -> np.ndarray:
    """Return the entries nearest to a grid with a spacing of at least one, over their range."""
    count = int(np.ptp(places) + 1e-9)
    grid = np.linspace(places.min(), places.max(), count + 1) if count else [np.median(places)]
    return np.unique(np.abs(np.subtract.outer(grid, places)).argmin(axis=1))


def _knots(entries: np.ndarray, squared_distances: np.ndarray) -> Knots:
    """`squared_distances` are (entry, knot), in the spacing of the knots."""
    kernel = np.exp(-squared_distances / (2 * _SMOOTHNESS**2))
    weights = np.linalg.solve(kernel[entries].T + _NUGGET * np.eye(len(entries)), kernel.T).T
    # Rows that sum to one keep a flat factor flat, except far from every knot.
    return Knots(entries, weights / np.maximum(weights.sum(axis=1, keepdims=True), 0.5))


def _along(places: np.ndarray) -> Knots:
    entries = _spaced(places)
    return _knots(entries, np.subtract.outer(places, places[entries]) ** 2)


def _frequency_places(frequencies: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    distinct, first, position = np.unique(frequencies, return_index=True, return_inverse=True)
    widths = _SPACING * distinct / cycles[first]
    return np.cumsum([0, *(2 * np.diff(distinct) / (widths[1:] + widths[:-1]))])[position]


def _choose_knots(x: xr.DataArray) -> dict[str, Knots]:
    """Return the knots of each dim of a wavelet map that has more entries than it needs."""
    frequencies, cycles = (np.ravel(own) for own in xr.broadcast(x["frequency"], x["n_cycles"]))
    rows, times = _frequency_places(frequencies, cycles), np.ravel(x["time"])
    widths = _SPACING * cycles / (2 * np.pi * frequencies)
    if dim := plane_dim(x):
        levels, chosen = np.unique(rows), []
        for level in levels[_spaced(levels)]:
            own = np.flatnonzero(rows == level)
            chosen.append(own[_spaced(times[own] / widths[own])])
        entries = np.sort(np.concatenate(chosen))
        if len(entries) * len(rows) > _MOST_WEIGHTS:
            raise ValueError(
                f"`x` has {len(rows)} time-frequency points for {len(entries)} independent ones, "
                f"and their product may be at most {_MOST_WEIGHTS:,}. Raise `decim`, or select "
                "fewer frequencies or times."
            )
        across = np.subtract.outer(rows, rows[entries])
        along = np.subtract.outer(times, times[entries]) / widths[entries]
        knots = {dim: _knots(entries, across**2 + along**2)}
    else:
        places = {"frequency": rows, "time": times / np.quantile(widths, _NARROW)}
        knots = {dim: _along(own) for dim, own in places.items() if dim in x.dims}
    return {dim: own for dim, own in knots.items() if 1 < len(own.entries) < x.sizes[dim]}


def _kinds(seen: xr.DataArray) -> dict[str, str]:
    """Return the kinds of noise for a map's knots: as usual, and a level for each slice."""
    kinds = noise_structure.choose_kinds(seen, "auto", set())
    if set(kinds.values()) == {"white"} and "channel" in kinds:
        return kinds
    replaced = {"sources": "autoregressive", "white": "variance"}
    # Weak locking has the same noise everywhere, and a level for each knot would hide faint bursts.
    is_even = seen.attrs.get("measure") == _LINEARISED and seen.max() < _STRONG_AMPLITUDE
    plane = plane_dim(seen) if is_even else None
    return {
        dim: kind if dim == plane or seen.sizes[dim] == 1 else replaced.get(kind, kind)
        for dim, kind in kinds.items()
    }


def _quiet_basis(seen: xr.DataArray) -> np.ndarray | None:
    """Return a matrix that whitens the channels at the knots where no burst stands out.

    It serves where repeats are too few to learn a covariance, which would swallow the bursts.
    """
    if not 1 < seen.sizes.get("channel", 0) <= noise_structure.MOST_COVARIANCE_CHANNELS:
        return None
    from sklearn.covariance import ledoit_wolf

    rows = seen.transpose(..., "channel").values.reshape(-1, seen.sizes["channel"])
    present = ~np.isnan(rows).all(axis=0)
    rows = rows[:, present][~np.isnan(rows[:, present]).any(axis=1)]
    if len(rows) < _FEWEST_KNOTS or not np.ptp(rows, axis=0).all():
        return None
    rows = (rows - np.median(rows, axis=0)) / np.abs(rows).max()
    # Rounding depends on the number of threads, and the same seed must give the same fit.
    with threadpool_limits(1):
        scores = rows @ np.linalg.svd(rows, full_matrices=False)[2][:_BURST_DIRECTIONS].T
        limits = _BURST_DEVIATIONS * median_abs_deviation(scores, scale="normal")
        quiet = rows[np.all(np.abs(scores) <= limits, axis=1)]
        if len(quiet) < _FEWEST_KNOTS:
            return None
        variances, directions = np.linalg.eigh(ledoit_wolf(quiet)[0])
    return np.eye(len(present))[:, present] @ directions * np.sqrt(variances.mean() / variances)
