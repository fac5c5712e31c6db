"""Simulated recordings in which a few sources reach the channels at various lags."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from bayesfuse.data.arguments import check_counts
from bayesfuse.data.simulation import Seed, Simulation

# Samples that are discarded, so that the sources start stationary.
_RUN_IN = 500


def slcm(
    shape: Sequence[int] = (64, 2000),
    rank: int = 4,
    snr_db: float = 10.0,
    *,
    reach: int = 12,
    max_lag: int = 7,
    drivers: int = 0,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate AR(1) sources that each reach some channels at one lag, in white unit noise.

    Each source's coefficient lies between 0.5 and 0.9. Its gains have random signs and sizes
    within a factor of three, and its channels are drawn on their own, so sources may share some.

    Parameters
    ----------
    shape : sequence of int
        The numbers of channels and samples, and perhaps of trials.
    rank : int
        The number of sources; 0 gives pure noise.
    snr_db : float
        The signal's power over the noise's, in decibels.
    reach : int
        The number of channels that each source reaches.
    max_lag : int
        Lags are drawn from 0 to this many samples.
    drivers : int
        How many of the sources are channels themselves. Such a channel is one of the first, holds
        nothing else, not even noise, and reaches its other channels at lags from 1 up.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
        The truth has `transfer`, `source`, `strength` and `signal`; whether a source `reaches` a
        channel and at what `channel_lag` (NaN if not); and whether it `is_driver`.
    """
    check_counts(least=0, rank=rank, max_lag=max_lag, drivers=drivers)
    if len(shape) not in (2, 3):
        raise ValueError(f"`shape` must be (channels, samples) or have trials too, not {shape}.")
    channels, size, *trials = shape
    if drivers > (rank if max_lag else 0) or not 2 <= reach <= channels - drivers:
        raise ValueError(
            f"`drivers` must be at most `rank` and needs a `max_lag`, and `reach` must be from 2 "
            f"to the number of other channels. They are {drivers} and {reach}."
        )
    rng = np.random.default_rng(random_seed)
    transfer = np.zeros((channels, max_lag + 1, rank))
    series = rng.standard_normal((_RUN_IN + max_lag + size, *trials, rank))
    for d in range(rank):
        series[..., d] = lfilter([1.0], [1.0, -rng.uniform(0.5, 0.9)], series[..., d], axis=0)
        reached = drivers + rng.choice(channels - drivers, reach, replace=False)
        lags = rng.integers(int(d < drivers), max_lag + 1, reach)
        if d < drivers:
            reached[0], lags[0] = d, 0
        transfer[reached, lags, d] = rng.choice([-1.0, 1.0], reach) * rng.uniform(0.5, 1.5, reach)
    series = series[_RUN_IN:] / np.sqrt(
        np.sum(series[-size:] ** 2, axis=tuple(range(len(shape) - 1)))
    )
    signal = np.zeros(shape)
    for lag in range(max_lag + 1):
        signal += np.tensordot(transfer[:, lag], series[max_lag - lag :][:size], (1, -1))
    gain = np.sqrt(10 ** (snr_db / 10) / np.mean(signal**2)) if rank else 1.0
    noise = rng.standard_normal(shape)
    noise[:drivers] = 0.0

    dims, reaches = ("channel", "time", "trial")[: len(shape)], transfer.any(axis=1)
    strength = gain * np.linalg.norm(transfer, axis=(0, 1))
    truth = xr.Dataset(
        {
            "transfer": (("channel", "lag", "component"), gain * transfer),
            "source": ((*dims[1:], "component"), series[max_lag:]),
            "strength": ("component", strength),
            "signal": (dims, gain * signal),
            "noise_sd": 1.0,
            "reaches": (("channel", "component"), reaches),
            "channel_lag": (
                ("channel", "component"),
                np.where(reaches, np.abs(transfer).argmax(axis=1), np.nan),
            ),
            "is_driver": ("component", np.arange(rank) < drivers),
        }
    ).isel(component=np.argsort(-strength))
    truth = truth.assign_coords({dim: np.arange(length) for dim, length in truth.sizes.items()})
    return Simulation((truth["signal"] + noise).rename(None), truth)
