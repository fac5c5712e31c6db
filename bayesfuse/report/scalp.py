"""Scalp maps, from the sensor positions that a fit carries."""

import mne
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from bayesfuse.data.recordings import POSITIONS

# With mixed sensors, the first of these types that has enough positions is shown.
_SCALP_TYPES = ("eeg", "csd", "mag", "grad", "hbo")
_FEWEST_SENSORS = 5


def mapped_channels(channel: xr.DataArray) -> np.ndarray:
    """Return the indices of the channels that a map shows; none if there can be no map."""
    if all(name in channel.coords for name in POSITIONS):
        placed = np.all([np.isfinite(channel[name].values) for name in POSITIONS], axis=0)
        types = channel["channel_type"].values if "channel_type" in channel.coords else "eeg"
        for kind in _SCALP_TYPES:
            if np.sum(chosen := placed & (types == kind)) >= _FEWEST_SENSORS:
                return np.flatnonzero(chosen)
    return np.array([], int)


def _layout(channel: xr.DataArray) -> tuple[mne.Info, float, np.ndarray, np.ndarray]:
    """Return the distinct places, the head's radius, the channels shown, and each one's place."""
    chosen = mapped_channels(channel)
    positions = np.column_stack([channel[name].values[chosen] for name in POSITIONS])
    places, place_of = np.unique(positions.round(4), axis=0, return_inverse=True)
    names = [str(k) for k in range(len(places))]
    with mne.use_log_level("error"):
        montage = mne.channels.make_dig_montage(
            dict(zip(names, places, strict=True)), coord_frame="head"
        )
        info = mne.create_info(names, 1.0, "eeg").set_montage(montage)
    return info, float(np.median(np.linalg.norm(places, axis=1))), chosen, place_of


def draw_scalp(ax: Axes, channel: xr.DataArray, values: np.ndarray) -> AxesImage:
    """Draw values between -1 and 1. Sensors that share a place show their root mean square."""
    info, radius, chosen, place_of = _layout(channel)
    counts = np.bincount(place_of)
    if counts.max() > 1:
        shown = np.sqrt(np.bincount(place_of, values[chosen] ** 2) / counts)
    else:
        shown = np.bincount(place_of, values[chosen])
    with mne.use_log_level("error"):
        image, _ = mne.viz.plot_topomap(
            shown, info, axes=ax, show=False, cmap="RdBu_r", vlim=(-1, 1), sphere=radius, res=96
        )
    return image


def draw_sensors(
    ax: Axes, channel: xr.DataArray, values: np.ndarray, sizes: np.ndarray, norm: Normalize
) -> PathCollection:
    """Colour the sensors whose value is not NaN, as dots with `sizes` from 0 to 1."""
    info, radius, chosen, place_of = _layout(channel)
    with mne.use_log_level("error"):
        mne.viz.plot_sensors(info, axes=ax, show=False, sphere=radius, pointsize=2, linewidth=0)
    x, y = np.asarray(ax.collections[0].get_offsets())[place_of].T
    areas = 12 + 70 * sizes[chosen]
    return ax.scatter(
        x, y, areas, values[chosen], cmap="viridis", norm=norm, clip_on=False, zorder=5
    )
