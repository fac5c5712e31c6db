"""MNE's objects as labelled arrays."""

from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr
from mne.defaults import DEFAULTS
from mne.time_frequency import BaseTFR

POSITIONS = ("channel_x", "channel_y", "channel_z")


def from_mne(recording: Any, picks: Any, borrow: bool) -> xr.DataArray:
    """Return Epochs, Raw, Evoked or TFR as (channel, [frequency,] time, [trial]).

    If the caller may `borrow`, the result shares the memory of Epochs that need no change.
    """
    if not isinstance(recording, mne.BaseEpochs | mne.io.BaseRaw | mne.Evoked | BaseTFR):
        raise TypeError(
            f"The data are MNE's {type(recording).__name__}. Pass Epochs, Raw, Evoked or TFR."
        )
    with mne.use_log_level("error"):
        if borrow and (view := _view_of(recording)) is not None:
            return view
        recording = recording.copy()
        if isinstance(recording, mne.BaseEpochs):
            recording.load_data()
            if not len(recording):
                raise ValueError("The epochs are empty: all were dropped. See their `drop_log`.")
        try:
            recording.pick("data" if picks is None else picks, exclude="bads")
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"`picks`={picks!r} selects no usable channel. Choose among the types "
                f"{sorted(set(recording.get_channel_types()))} or the names. ({error})"
            ) from error
        values = recording.get_data(picks="all", **_keep_bads(recording))
    dims = ["channel", *["frequency"] * isinstance(recording, BaseTFR), "time"]
    coords = {"time": ("time", recording.times, {"units": "s"}), **_channels(recording.info)}
    if isinstance(recording, BaseTFR):
        coords["frequency"] = ("frequency", recording.freqs, {"units": "Hz"})
    if isinstance(recording, mne.BaseEpochs | mne.time_frequency.EpochsTFR):
        dims.insert(0, "trial")
        coords |= _trials(recording, taken={*coords, "channel_scale"})
    if values.ndim != len(dims):
        raise ValueError("The TFR has a taper axis. Compute it with output='power'.")
    tensor = xr.DataArray(values, dims=dims, coords=coords)
    if not isinstance(recording, mne.Evoked | BaseTFR):
        _blank_bad_spans(tensor, recording)
    tensor = tensor.transpose(..., "trial", missing_dims="ignore")
    return on_one_scale(tensor, is_power=isinstance(recording, BaseTFR))


def _view_of(epochs: Any) -> xr.DataArray | None:
    """Return loaded epochs as they lie in memory, if their good data channels are in one run."""
    if not (isinstance(epochs, mne.BaseEpochs) and epochs.preload and len(epochs)):
        return None
    notes = epochs.annotations.description if epochs.annotations else ()
    if any(map(_is_bad, notes)):
        return None
    one_sample = mne.EvokedArray(np.ones((epochs.info["nchan"], 1)), epochs.info)
    channels = from_mne(one_sample, None, borrow=False)["channel"]
    picks = mne.pick_channels(epochs.ch_names, channels.values.tolist(), ordered=True)
    if "channel_scale" in channels.coords or np.ptp(picks) + 1 != len(picks):
        return None
    coords: dict[Any, Any] = {"time": ("time", epochs.times, {"units": "s"}), **channels.coords}
    coords |= _trials(epochs, taken={*map(str, coords), "channel_scale"})
    values = epochs.get_data(copy=False)[:, picks[0] : picks[-1] + 1]
    tensor = xr.DataArray(values, coords, ("trial", "channel", "time"))
    return on_one_scale(tensor.transpose(..., "trial"), is_power=False)


def _is_bad(description: str) -> bool:
    return description.lower().startswith("bad")


def _keep_bads(recording: Any) -> dict[str, Any]:
    # After `pick`, a bad channel is still there only if the user asked for it.
    return {"exclude": ()} if isinstance(recording, BaseTFR) else {}


def _channels(info: mne.Info) -> dict[str, Any]:
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    positions[~positions.any(axis=1)] = np.nan
    types = np.array(info.get_channel_types())
    in_device_frame = np.isin(types, ["mag", "grad"])
    if in_device_frame.any() and info["dev_head_t"] is not None:
        positions[in_device_frame] = mne.transforms.apply_trans(
            info["dev_head_t"], positions[in_device_frame]
        )
    coords: dict[str, Any] = {"channel": info["ch_names"], "channel_type": ("channel", types)}
    if np.isfinite(positions).any():
        for name, position in zip(POSITIONS, positions.T, strict=True):
            coords[name] = ("channel", position, {"units": "m"})
    return coords


def _trials(epochs: Any, taken: set[str]) -> dict[str, Any]:
    names = {code: name for name, code in epochs.event_id.items()}
    conditions = np.array([names.get(code, str(code)) for code in epochs.events[:, 2]])
    metadata = pd.DataFrame() if epochs.metadata is None else epochs.metadata
    events = "event" if "condition" in metadata else "condition"
    coords: dict[str, Any] = {"trial": np.array(epochs.selection), events: ("trial", conditions)}
    for column, values in metadata.items():
        name = f"trial_{column}" if column in {*taken, *coords} else str(column)
        if pd.api.types.is_numeric_dtype(values) and values.hasnans:
            values = values.astype(float)
        coords[name] = ("trial", np.asarray(values))
    return coords


def _blank_bad_spans(tensor: xr.DataArray, recording: Any) -> None:
    """Set to NaN the samples under annotations that MNE itself would reject."""
    notes = recording.annotations
    if not notes:
        return
    is_bad = list(map(_is_bad, notes.description))
    # MNE places annotations in epochs without their channels, so each carries its index instead.
    notes.description = np.arange(len(notes)).astype(str)
    if isinstance(recording, mne.BaseEpochs):
        pieces, spans = tensor.values, recording.get_annotations_per_epoch()
    else:
        onsets = notes.onset - recording.first_time
        pieces = tensor.values[None]
        spans = [list(zip(onsets, notes.duration, notes.description, strict=True))]
    sfreq, start = recording.info["sfreq"], recording.times[0]
    for piece, piece_spans in zip(pieces, spans, strict=True):
        for onset, duration, index in piece_spans:
            if is_bad[int(index)]:
                first, stop = (
                    max(0, round((t - start) * sfreq)) for t in (onset, onset + duration)
                )
                named = notes.ch_names[int(index)] or recording.ch_names
                piece[np.isin(recording.ch_names, named), first:stop] = np.nan


def on_one_scale(tensor: xr.DataArray, is_power: bool) -> xr.DataArray:
    """Name the units of one type of channel, or divide mixed types by their own sizes."""
    types = tensor["channel_type"].values
    if len(set(types)) == 1:
        units = None if is_power else DEFAULTS["si_units"].get(types[0])
        return tensor.assign_attrs(units=units) if units else tensor
    scales = np.ones(len(types))
    for kind in set(types):
        values = np.abs(tensor.values[types == kind])
        if np.any(values > 0):
            scales[types == kind] = np.sqrt(np.nanmean(values**2))
    tensor = tensor.assign_coords(channel_scale=("channel", scales))
    return tensor.copy(data=(tensor / tensor["channel_scale"]).values)
