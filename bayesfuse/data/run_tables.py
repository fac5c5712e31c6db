"""What comes with an fMRI run beside its images: events, confounds and slice times."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesfuse.data import cells
from bayesfuse.data.sheets import Sheet, open_sheet


def read_events(table: Any, argument: str) -> pd.DataFrame:
    """Return a BIDS events table, with `trial_type` as `condition` and numbers as numbers."""
    sheet = open_sheet(table, "events", argument, ["onset"])
    if not sheet.find("onset"):
        raise ValueError(f"{argument} needs a column 'onset', but has {sheet.listing()}.")
    names = {sheet.find(name): name for name in ("onset", "duration")}
    names[sheet.find("condition") or sheet.find("trial_type")] = "condition"
    columns = {}
    for column, own in sheet.cells.items():
        name = names.get(column, column)
        if name in ("onset", "duration") or (name != "condition" and cells.is_mostly_numeric(own)):
            columns[name] = cells.numbers(sheet.only([column]), None)[:, 0]
        else:
            columns[name] = cells.categories(own)
    if np.isnan(columns["onset"]).any():
        raise ValueError(f"{sheet.place(int(np.isnan(columns['onset']).argmax()))} has no onset.")
    return pd.DataFrame(columns).infer_objects()


def read_confounds(table: Any, volumes: int, argument: str) -> np.ndarray:
    """Return (volume, confound). An empty cell, as in a derivative's first row, is the mean."""
    if isinstance(table, np.ndarray):
        values = np.array(table, float).reshape(len(table), -1)
    elif isinstance(table, pd.DataFrame | pd.Series):
        values = cells.numbers(Sheet(pd.DataFrame(table), argument), None)
    else:
        values = cells.numbers(open_sheet(table, "confounds", argument, []), None)
    if len(values) != volumes:
        raise ValueError(
            f"{argument} has {len(values)} rows, and its run has {volumes} volumes. Give a row for "
            "each volume, below a header; read a file without a header with numpy.loadtxt."
        )
    values = values[:, np.isfinite(values).any(axis=0)]
    if values.shape[1] > volumes / 2:
        raise ValueError(
            f"{argument} has {values.shape[1]} columns for {volumes} volumes, which would remove "
            "most of the signal. Select some, such as the six of head motion."
        )
    return np.where(np.isfinite(values), values, np.nanmean(values, axis=0))


def read_slice_times(times: Any, shape: tuple[int, ...], t_r: float) -> np.ndarray:
    """Return each place's time after its volume's start, shaped to broadcast over the image."""
    direction = "k"
    if isinstance(times, str | PathLike):
        sidecar = json.loads(Path(times).read_bytes())
        if "SliceTiming" not in sidecar:
            raise ValueError(f"`slice_times`: {times} has no SliceTiming. Give the times yourself.")
        times, direction = sidecar["SliceTiming"], sidecar.get("SliceEncodingDirection", "k")
    axis, times = "ijk".index(direction[0]), np.asarray(times, float)
    if times.shape != (shape[axis],) or not np.all((times >= 0) & (times < t_r)):
        raise ValueError(
            f"`slice_times` must hold, for each of the {shape[axis]} slices, the seconds after the "
            f"start of its volume, from 0 to under {t_r:g}; it holds {times.tolist()}."
        )
    times = times[::-1] if direction.endswith("-") else times
    return np.expand_dims(times, tuple({0, 1, 2} - {axis}))
