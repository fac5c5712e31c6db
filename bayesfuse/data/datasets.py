"""Real data, from the folder named by ``BAYESFUSE_DATA`` or else downloaded once, by checksum."""

import os
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import h5py
import mne
import numpy as np
import pandas as pd
import pooch
import xarray as xr
from pymatreader import read_mat

from bayesfuse.data.tensor import as_tensor

_PYMVPA = "PyMVPA/PyMVPA/20f0335f98bbb59a0e11bc0b7a469edf8681a9a1/mvpa2/data"
# The first prefix that fits a file's name is replaced by its place on GitHub.
_SOURCES = {
    "eeglab": "sccn/eeglab/94b8557aa27484c4e2cb4775315802d420b93f32/sample_data",
    "amino": "andrewssobral/nway/a6dc5b3970ef395c03fc7e6dc1ea2fc105185b86",
    "swimmer": "BouchardLab/pyuoi/25e47655a07895f206c2e3ee3b259421c144a05d/src/pyuoi/data",
    "haxby/mask.nii.gz": f"{_PYMVPA}/mask.nii.gz",
    "haxby": f"{_PYMVPA}/haxby2001/sub001/BOLD",
}


def _local(name: str) -> Path | None:
    folder = os.environ.get("BAYESFUSE_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def _fetch(name: str) -> Path:
    if path := _local(name):
        return path
    checksums = resources.files("bayesfuse.data").joinpath("checksums.txt").read_text("utf-8")
    prefix = next(prefix for prefix in _SOURCES if name.startswith(prefix))
    url = f"https://raw.githubusercontent.com/{_SOURCES[prefix]}{name.removeprefix(prefix)}"
    checksum = dict(line.split() for line in checksums.splitlines())[name]
    target = pooch.os_cache("bayesfuse") / name
    try:
        return Path(pooch.retrieve(url, checksum, target.name, target.parent, progressbar=True))
    except OSError as error:
        raise FileNotFoundError(
            f"Could not download {url}. Save it as {name} in a folder, and name that folder in "
            "the environment variable BAYESFUSE_DATA."
        ) from error


def _eeglab_set(stem: str) -> Path:
    _fetch(f"eeglab/{stem}.fdt")
    return _fetch(f"eeglab/{stem}.set")


def eeglab_epochs() -> mne.BaseEpochs:
    """Return EEGLAB's visual attention task (Makeig et al., 1999): 80 trials from -1 to 2 s.

    Returns
    -------
    mne.Epochs
        30 EEG and 2 EOG channels at 128 Hz. The metadata hold the stimulus's `position` and the
        `reaction_time` in seconds, which is NaN in the six trials without a button press.
    """
    path = _eeglab_set("eeglab_data_epochs_ica")
    contents = read_mat(path)
    trials = contents.get("EEG", contents)["epoch"]
    rows = []
    for fields in zip(*(trials[f"event{k}"] for k in ("type", "latency", "position")), strict=True):
        kinds, latencies, positions = map(np.atleast_1d, fields)
        # A press that follows the next stimulus answers that one.
        later = np.flatnonzero(latencies > 0)[:1]
        presses = latencies[later][kinds[later] == "rt"]
        position = int(positions[np.abs(latencies).argmin()])
        rows.append((position, presses[0] / 1000 if len(presses) else np.nan))
    with mne.use_log_level("error"):
        epochs = mne.read_epochs_eeglab(path)
        epochs.metadata = pd.DataFrame(rows, columns=["position", "reaction_time"])
    epochs.events[:, 2] = epochs.metadata["position"]
    epochs.event_id = {f"position {k}": int(k) for k in np.unique(epochs.events[:, 2])}
    return epochs


def eeglab_trials() -> xr.DataArray:
    """Return the EEG of `eeglab_epochs` from -0.2 to 0.8 s, with the baseline removed.

    Returns
    -------
    xarray.DataArray
        30 channels x 128 samples x 80 trials, in volts.
    """
    trials = as_tensor(eeglab_epochs().apply_baseline((-0.2, 0.0), verbose="error"))
    return trials.sel(time=(trials["time"] >= -0.2) & (trials["time"] < 0.8))


def eeglab_background() -> xr.DataArray:
    """Return the second before each stimulus of `eeglab_epochs`, for `simulate.planted_erp`.

    Returns
    -------
    xarray.DataArray
        30 channels x 128 samples x 80 trials, in volts, with times that start at 0.
    """
    background = as_tensor(eeglab_epochs()).isel(time=slice(128))
    times = background["time"]
    return background.assign_coords(time=times.copy(data=times.values - times.values[0]))


def eeglab_raw() -> mne.io.BaseRaw:
    """Return the recording of `eeglab_epochs` as one series, joined from pieces of 3 s.

    Returns
    -------
    mne.io.Raw
        Annotated with the stimuli ("square") and the button presses ("rt").
    """
    path = _eeglab_set("eeglab_data")
    return mne.io.read_raw_eeglab(path, eog="auto", preload=True, verbose="error")


def amino() -> xr.DataArray:
    """Return the fluorescence of five mixtures of three amino acids (C. Andersson and R. Bro).

    Returns
    -------
    xarray.DataArray
        5 `mixture` x 201 `emission` x 61 `excitation` wavelengths. The coordinates `tryptophan`,
        `tyrosine` and `phenylalanine` hold each mixture's molar concentrations.
    """
    contents = read_mat(_fetch("amino/claus.mat"))
    acids = zip(("tryptophan", "tyrosine", "phenylalanine"), contents["y"].T, strict=True)
    coords = {name: ("mixture", values, {"units": "M"}) for name, values in acids}
    coords["emission"] = ("emission", contents["EmAx"].astype(float), {"units": "nm"})
    coords["excitation"] = ("excitation", contents["ExAx"].astype(float), {"units": "nm"})
    return as_tensor(xr.DataArray(contents["X"], coords, ("mixture", "emission", "excitation")))


def swimmer() -> xr.DataArray:
    """Return stick figures whose four limbs take four positions each (Donoho and Stodden, 2003).

    Returns
    -------
    xarray.DataArray
        1024 `pixel` (32 x 32, with coordinates `row` and `column`) x 256 `image`, of 0 and 1.
    """
    with h5py.File(_fetch("swimmer/Swimmer.h5")) as file:
        figures = as_tensor(file["Y"][:].reshape(32 * 32, -1) > 1, dims=("pixel", "image"))
    rows, columns = np.divmod(figures["pixel"].values, 32)
    return figures.assign_coords(row=("pixel", rows), column=("pixel", columns))


class HaxbyFiles(NamedTuple):
    """The NIfTI file and the events table of each run, and the brain mask."""

    runs: list[Path]
    events: list[Path]
    mask: Path


def haxby() -> HaxbyFiles:
    """Return one slice of block-design fMRI (Haxby et al., 2001; CC BY-SA 3.0).

    Returns
    -------
    HaxbyFiles
        12 runs of 121 volumes, 2.5 s apart.
    """
    folders = [f"haxby/task001_run{run:03d}" for run in range(1, 13)]
    return HaxbyFiles(
        [_fetch(f"{folder}/bold_1slice.nii.gz") for folder in folders],
        [_fetch(f"{folder}/bold_events.tsv") for folder in folders],
        _fetch("haxby/mask.nii.gz"),
    )


def mlsp2014() -> dict[str, Path]:
    """Return the MLSP 2014 schizophrenia challenge's training set (Silva et al., 2014).

    Its terms allow no automatic download: get it from Kaggle.

    Returns
    -------
    dict
        The CSV files of the features ("fmri", "smri") and of the "labels", for 86 people.
    """
    files = {"fmri": "train_FNC.csv", "smri": "train_SBM.csv", "labels": "train_labels.csv"}
    paths = {key: path for key, name in files.items() if (path := _local(f"mlsp2014/{name}"))}
    if len(paths) < len(files):
        raise FileNotFoundError(
            f"Download {', '.join(files.values())} from Kaggle's MLSP 2014 Schizophrenia "
            "Classification Challenge into a folder mlsp2014, and name the folder above it in "
            "the environment variable BAYESFUSE_DATA."
        )
    return paths
