"""All five wavelet measures beside MNE's power and ITC, at its best `n_jobs`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from mne.time_frequency import tfr_array_morlet
from race import Race, quickest

import bayesfuse as bf

SFREQ = 256.0
SHAPES = ((8, 256, 20), (64, 512, 100), (20, 3000, 70))
FREQS = np.linspace(4, 43, 40)


def results(seed: int) -> Iterator[Race]:
    measures = partial(bf.spectral.event_related_measures, n_cycles=FREQS / 2, progressbar=False)
    peer = partial(tfr_array_morlet, output="avg_power_itc", verbose="error")
    for channels, samples, trials in SHAPES:
        values = np.random.default_rng(seed).standard_normal((trials, channels, samples))
        x = xr.DataArray(values, {"time": np.arange(samples) / SFREQ}, ("trial", "channel", "time"))
        ours, seconds = quickest(3, measures, x, FREQS)
        runs = [
            quickest(2, partial(peer, n_jobs=n), values, SFREQ, FREQS, FREQS / 2) for n in (2, 1)
        ]
        theirs, best = min(runs, key=lambda run: run[1])
        gap = max(
            np.abs(ours["ersp"].values / theirs.real - 1).max(),
            np.abs(ours["itpc"].values - theirs.imag).max() / theirs.imag.max(),
        )
        task = f"event_related_measures, {channels} x {samples} x {trials}"
        yield Race(task, "MNE", seconds, best, f"they differ by {gap:.0e}", bool(gap < 1e-3))
