"""Simulated epochs of many subjects, with two oscillations that are locked to the event."""

import numpy as np
import xarray as xr

from bayesfuse.data.arguments import check_counts
from bayesfuse.data.simulation import Seed, Simulation
from bayesfuse.data.tensor import as_tensor

# Each burst's peak channel, frequency, time and duration (the envelope's standard deviation).
_BURSTS = (("Oz", 10.0, 0.2, 0.1), ("Fz", 25.0, 0.55, 0.06))
_SFREQ, _START, _SAMPLES = 128.0, -0.75, 256


def oscillations(
    n_subjects: int = 12, n_trials: int = 60, snr_db: float = 0.0, *, random_seed: Seed = None
) -> Simulation:
    """Simulate an occipital alpha burst and a later frontal beta burst, in noise with a 1/f slope.

    The 32 channels have positions, and epochs run from -0.75 to 1.25 s at 128 Hz, in volts. Noise
    is smooth over the scalp. Each subject has their own size and phase of each burst.

    Parameters
    ----------
    n_subjects, n_trials : int
    snr_db : float
        A burst's power over the noise's, in decibels: at its peak, in a typical subject, as a
        wavelet of 7 cycles sees them.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
        The data are (channel, time, trial, subject). The truth has each burst's `channel_factor`,
        `subject_factor`, `peak_frequency` and `peak_time`.
    """
    from bayesfuse.data.simulate import eeg

    check_counts(n_subjects=n_subjects, n_trials=n_trials)
    rng, channel = np.random.default_rng(random_seed), eeg(2, random_seed=0).data["channel"]
    positions = np.transpose([channel[f"channel_{axis}"] for axis in "xyz"])
    closeness = np.exp(-np.sum((positions[:, None] - positions) ** 2, axis=2) / (2 * 0.06**2))
    mixing = np.linalg.cholesky(0.8 * closeness + 0.2 * np.eye(len(closeness)))
    times, freqs = _START + np.arange(_SAMPLES) / _SFREQ, np.fft.rfftfreq(_SAMPLES, 1 / _SFREQ)
    white = mixing @ rng.standard_normal((n_subjects, n_trials, len(closeness), _SAMPLES))
    values = np.fft.irfft(np.fft.rfft(white) * np.sqrt(10 / (freqs + 1)))
    names, frequencies, centres, durations = map(np.array, zip(*_BURSTS, strict=True))
    maps = closeness[:, [channel.values.tolist().index(name) for name in names]]
    loadings = rng.uniform(0.3, 1.7, (n_subjects, len(_BURSTS)))
    for d, (frequency, centre, duration) in enumerate(
        zip(frequencies, centres, durations, strict=True)
    ):
        width = 7 / (2 * np.pi * frequency)
        gain = np.sqrt(np.sqrt(np.pi) * width * _SFREQ / 2) * duration / np.hypot(duration, width)
        size = 10 ** (snr_db / 20) * np.sqrt(10 / (frequency + 1)) / gain
        angles = 2 * np.pi * (frequency * times + rng.random((n_subjects, 1)))
        waves = (
            loadings[:, d, None]
            * np.exp(-((times - centre) ** 2) / (2 * duration**2))
            * np.cos(angles)
        )
        values += size * maps[:, d, None] * waves[:, None, None]
    coords = {**channel.coords, "time": ("time", times, {"units": "s"})}
    data = xr.DataArray(
        1e-5 * values, coords, ("subject", "trial", "channel", "time"), attrs={"units": "V"}
    )
    truth = {
        "channel_factor": (("channel", "component"), maps / np.linalg.norm(maps, axis=0)),
        "subject_factor": (("subject", "component"), loadings / np.linalg.norm(loadings, axis=0)),
        "peak_frequency": ("component", frequencies),
        "peak_time": ("component", centres),
    }
    data = as_tensor(data, ("channel", "time", "trial", "subject"))
    return Simulation(data, xr.Dataset(truth, {dim: data[dim] for dim in ("channel", "subject")}))
