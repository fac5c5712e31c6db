"""Several subjects' recordings as one array."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.timebase import times_of

# Two subjects' samples count as simultaneous within this share of a step.
_SAME_TIME = 0.01


def join_subjects(
    recordings: Mapping[Any, Any], read: Callable[[Any], xr.DataArray]
) -> xr.DataArray:
    """Return all trials along `trial`, or recordings without trials along a new dim `subject`.

    A channel that a subject lacks is NaN there.
    """
    if not recordings:
        raise ValueError("The mapping of subjects is empty. Give it as {subject: epochs}.")
    arrays = {}
    for subject, recording in recordings.items():
        try:
            arrays[subject] = _in_own_units(read(recording))
        except (ValueError, TypeError) as error:
            raise type(error)(f"Subject {subject!r}: {error}") from error
    first_name, first = next(iter(arrays.items()))
    for subject, array in arrays.items():
        _check_alike(first_name, first, subject, array)
    dim = "trial" if "trial" in first.dims else "subject"
    if dim == "subject":
        arrays = {name: array.expand_dims("subject", -1) for name, array in arrays.items()}
    arrays = {name: array.transpose(*first.dims, ...) for name, array in arrays.items()}
    dims, counts = next(iter(arrays.values())).dims, [own.sizes[dim] for own in arrays.values()]
    coords = {
        n: c.variable
        for n, c in first.coords.items()
        if c.dims and not {dim, "channel"} & set(c.dims)
    }
    tables = {dim: _slice_table(arrays, dim)}
    if "channel" in dims:
        # Each value comes from the first subject who has it.
        rows = pd.concat(_table(own, "channel") for own in arrays.values())
        tables["channel"] = rows.groupby("channel", sort=False).first().reset_index()
    for along, table in tables.items():
        for name, column in table.items():
            attrs = first[name].attrs if name in first.coords else {}
            coords[name] = xr.Variable(along, np.asarray(column), attrs)
    shape = [len(coords[name]) for name in dims]
    joined = xr.DataArray(np.full(shape, np.nan), coords, dims, attrs=first.attrs)
    for array, stop in zip(arrays.values(), np.cumsum(counts), strict=True):
        if "channel" in dims:
            array = array.reindex(channel=joined["channel"].values)
        joined.variable[{dim: slice(stop - array.sizes[dim], stop)}] = array.variable
    if "channel_type" in joined.coords and len(set(joined["channel_type"].values)) > 1:
        from bayesfuse.data.recordings import on_one_scale

        return on_one_scale(joined, is_power="frequency" in dims)
    return joined


def _in_own_units(array: xr.DataArray) -> xr.DataArray:
    """Undo the scaling of mixed channel types, since all subjects must share one."""
    if "channel_scale" not in array.coords:
        return array
    return (array * array["channel_scale"]).drop_vars("channel_scale")


def _table(array: xr.DataArray, dim: str) -> pd.DataFrame:
    return pd.DataFrame({n: c.values for n, c in array.coords.items() if c.dims == (dim,)})


def _slice_table(arrays: Mapping[Any, xr.DataArray], dim: str) -> pd.DataFrame:
    if dim == "subject":
        return pd.DataFrame({dim: list(arrays)})
    renamed = {"trial": "epoch", "subject": "trial_subject", "epoch": "trial_epoch"}
    tables = []
    for name, array in arrays.items():
        constants = {str(n): c.item() for n, c in array.coords.items() if not c.dims}
        tables.append(
            _table(array, dim)
            .assign(**constants)
            .rename(columns=renamed)
            .assign(subject=[name] * array.sizes[dim])
        )
    table = pd.concat(tables, ignore_index=True)
    return table.assign(trial=table.index)


def _check_alike(first_name: Any, first: xr.DataArray, name: Any, array: xr.DataArray) -> None:
    pair = f"Subjects {first_name!r} and {name!r}"
    if set(first.dims) != set(array.dims) or "subject" in array.dims:
        raise ValueError(
            f"{pair} have the dims {first.dims} and {array.dims}. Give every subject the same "
            "kind of recording, without a dim 'subject'."
        )
    if "time" in first.dims and min(first.sizes["time"], array.sizes["time"]) > 1:
        ours, theirs = times_of(first), times_of(array)
        steps = np.diff(ours).mean(), np.diff(theirs).mean()
        if abs(steps[0] - steps[1]) * len(ours) > _SAME_TIME * steps[0]:
            raise ValueError(
                f"{pair} have different sampling rates, {1 / steps[0]:g} and {1 / steps[1]:g}. "
                f"Resample all to one, as in epochs.resample({1 / max(steps):g})."
            )
        if len(ours) != len(theirs) or abs(ours[0] - theirs[0]) > _SAME_TIME * steps[0]:
            raise ValueError(
                f"{pair} have different times, {ours[0]:g} to {ours[-1]:g} and {theirs[0]:g} to "
                f"{theirs[-1]:g}. Crop all to the same samples, as in epochs.crop(tmin, tmax)."
            )
    for dim in set(first.dims) - {"time", "trial", "channel"}:
        if not np.array_equal(first[dim], array[dim]):
            raise ValueError(f"{pair} differ along {dim!r}. Give all the same entries there.")
    if "channel" in first.dims and not np.isin(array["channel"], first["channel"]).any():
        raise ValueError(f"{pair} share no channel name. Rename the channels alike.")
