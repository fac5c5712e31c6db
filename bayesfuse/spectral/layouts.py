"""Time-frequency maps in other layouts: unfolded for a decomposition, or as MNE's objects."""

from typing import Any

import mne
import numpy as np
import xarray as xr

from bayesfuse.data.maps import PLANE, plane_dim
from bayesfuse.data.recordings import POSITIONS
from bayesfuse.data.tensor import without_multiindex
from bayesfuse.data.timebase import time_step
from bayesfuse.spectral.epochs import COUNT
from bayesfuse.spectral.measures import MEASURES


def unfold(measure: xr.DataArray, keep_edges: bool = False) -> xr.DataArray:
    """Join frequency and time into one dim, so that a component can be any image over them.

    Parameters
    ----------
    measure : xarray.DataArray
        One of `event_related_measures`, or the size of any other time-frequency map.
    keep_edges : bool
        Whether to keep the points that an epoch's ends affect.

    Returns
    -------
    xarray.DataArray
        (channel, time_frequency) and any other dims, for `bayesfuse.models.cp`. `frequency` and
        `time` are coordinates along the new dim.
    """
    if not isinstance(measure, xr.DataArray) or not set(PLANE) <= set(measure.dims):
        raise ValueError(
            "`measure` must be one array with the dims frequency and time, as in measures['itpc']."
        )
    unfolded = without_multiindex(measure.stack(time_frequency=PLANE))
    if "edge" in unfolded.coords and not keep_edges:
        if unfolded["edge"].all():
            raise ValueError(
                "An epoch's ends affect every point. Use fewer `n_cycles`, or `keep_edges`."
            )
        unfolded = unfolded.isel(time_frequency=~unfolded["edge"].values)
    return unfolded.transpose("channel", "time_frequency", ..., missing_dims="ignore")


def fold(unfolded: xr.DataArray) -> xr.DataArray:
    """Undo `unfold`, for the data, their reconstruction or a factor.

    Parameters
    ----------
    unfolded : xarray.DataArray
        With `frequency` and `time` as coordinates along one dim.

    Returns
    -------
    xarray.DataArray
        With those as its last dims, and NaN at the points that were left out.
    """
    if not isinstance(unfolded, xr.DataArray) or (dim := plane_dim(unfolded)) is None:
        raise ValueError(
            "`unfolded` must be an array with frequency and time along one of its dims."
        )
    along = [name for name, own in unfolded.coords.items() if dim in own.dims and name not in PLANE]
    folded = unfolded.drop_vars(along).set_index({dim: PLANE}).unstack(dim).sortby(list(PLANE))
    return folded.assign_coords(
        {name: folded[name].assign_attrs(unfolded[name].attrs) for name in PLANE}
    )


def _info(array: xr.DataArray) -> mne.Info:
    names, coords = [str(name) for name in array["channel"].values], array["channel"].coords
    types = coords["channel_type"].values.tolist() if "channel_type" in coords else "eeg"
    info = mne.create_info(names, 1 / time_step(array), types)
    if all(name in coords for name in POSITIONS):
        info["dev_head_t"] = mne.transforms.Transform("meg", "head")
        for channel, position in zip(
            info["chs"], np.transpose([coords[n] for n in POSITIONS]), strict=True
        ):
            channel["loc"][:3] = position
    return info


def to_mne(array: xr.DataArray, info: mne.Info | None = None) -> Any:
    """Return a measure as MNE's ``AverageTFR``, or every epoch's coefficients as ``EpochsTFR``.

    Parameters
    ----------
    array : xarray.DataArray
        With the dims channel, frequency and time, and perhaps trial. Channels of mixed types go
        back to their own units.
    info : mne.Info, optional
        That of the recording, for what the array does not hold, such as MEG coils' orientations.

    Returns
    -------
    mne.time_frequency.AverageTFRArray or mne.time_frequency.EpochsTFRArray
    """
    dims = set(array.dims) if isinstance(array, xr.DataArray) else set()
    if dims - {"trial"} != {"channel", *PLANE}:
        raise ValueError(
            "`array` must be one measure with the dims channel, frequency and time, and perhaps "
            "trial. Select one, as in measures['ersp'].sel(condition=...)."
        )
    name, mode = array.attrs.get("measure"), array.attrs.get("baseline_mode", "mean")
    power = (MEASURES[name][1] if name in MEASURES else int("trial" in dims)) * (mode == "mean")
    scaled = array * array["channel_scale"] ** power if "channel_scale" in array.coords else array
    values = scaled.transpose(..., "channel", *PLANE).values.copy()
    with mne.use_log_level("error"):
        if info is None:
            info = _info(array)
        else:
            decim, names = round(info["sfreq"] * time_step(array)), array["channel"].values.tolist()
            info = (
                mne.EvokedArray(np.zeros((info["nchan"], 1)), info).pick(names).decimate(decim).info
            )
        plane = (info, values, array["time"].values, array["frequency"].values)
        if "trial" not in dims:
            count = int(array[COUNT].max()) if COUNT in array.coords else 1
            options = {"nave": count, "comment": array.attrs.get("long_name"), "method": "morlet"}
            return mne.time_frequency.AverageTFRArray(*plane, **options)
        labels = (
            array["condition"].values if "condition" in array.coords else np.ones(len(values), int)
        )
        kinds, codes = np.unique(labels.astype(str), return_inverse=True)
        events = np.column_stack([np.arange(len(codes)), np.zeros_like(codes), 1 + codes])
        event_id = {str(kind): 1 + k for k, kind in enumerate(kinds)}
        return mne.time_frequency.EpochsTFRArray(
            *plane, method="morlet", events=events, event_id=event_id
        )
