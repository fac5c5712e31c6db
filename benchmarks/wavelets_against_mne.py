"""All five wavelet measures beside MNE's power and ITC, and the memory that they take.

Both run warm, as whole calls. MNE gets its best `n_jobs`, with its workers already started.
"""

import argparse
import timeit
import tracemalloc
from functools import partial

import numpy as np
import xarray as xr
from mne.time_frequency import tfr_array_morlet

import bayesfuse as bf

SFREQ = 256.0
SHAPES = {"small": (8, 256, 20), "usual": (64, 512, 100), "long": (20, 3000, 70)}


def epochs_of(shape: tuple[int, int, int]) -> xr.DataArray:
    channels, samples, trials = shape
    values = np.random.default_rng(0).standard_normal((trials, channels, samples))
    return xr.DataArray(values, {"time": np.arange(samples) / SFREQ}, ("trial", "channel", "time"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="also run 128 x 1024 x 1000")
    freqs = np.linspace(4, 43, 40)
    measures = partial(
        bf.spectral.event_related_measures, freqs=freqs, n_cycles=freqs / 2, progressbar=False
    )
    for name, shape in SHAPES.items():
        x = epochs_of(shape)
        peer = partial(
            tfr_array_morlet,
            x.values,
            SFREQ,
            freqs,
            freqs / 2,
            output="avg_power_itc",
            verbose="error",
        )
        ours, theirs = measures(x), peer(n_jobs=2)
        error = max(
            np.abs(ours["ersp"].values / theirs.real - 1).max(),
            np.abs(ours["itpc"].values - theirs.imag).max() / theirs.imag.max(),
        )
        seconds = min(timeit.repeat(partial(measures, x), number=1, repeat=3))
        best, jobs = min(
            (min(timeit.repeat(partial(peer, n_jobs=n), number=1, repeat=2)), n) for n in (2, 1)
        )
        print(
            f"{name} {shape}: {seconds:.2f} s; MNE takes {best / seconds:.1f} times that with "
            f"n_jobs={jobs}. Largest relative difference {error:.0e}."
        )
    if parser.parse_args().memory:
        x = epochs_of((128, 1024, 1000))
        tracemalloc.start()
        seconds = timeit.timeit(partial(measures, x), number=1)
        peak = tracemalloc.get_traced_memory()[1]
        print(f"128 x 1024 x 1000: {seconds:.0f} s, and {peak / 1e9:.2f} GB beyond the input.")


if __name__ == "__main__":
    main()
