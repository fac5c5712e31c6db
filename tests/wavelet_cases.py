"""Epochs whose wavelet measures are known."""

import numpy as np
import xarray as xr

SFREQ = 200.0
TIMES = np.arange(-200, 200) / SFREQ
FREQS = np.array([10.0, 20.0, 40.0])
QUIET = {"progressbar": False}


def epochs_of(values):
    """Label (channel, trial, time) values."""
    coords = {
        "channel": [f"c{k}" for k in range(len(values))],
        "time": ("time", TIMES, {"units": "s"}),
    }
    return xr.DataArray(values, coords, ("channel", "trial", "time"))


def noise(channels=3, trials=20, seed=0):
    return epochs_of(np.random.default_rng(seed).standard_normal((channels, trials, len(TIMES))))


def bursts(phases, frequency=20.0, time=0.3):
    """Return a burst with each of the phases, along a last axis."""
    envelope = np.exp(-((TIMES - time) ** 2) / (2 * 0.08**2))
    return envelope * np.cos(2 * np.pi * frequency * (TIMES - time) + np.asarray(phases)[..., None])
