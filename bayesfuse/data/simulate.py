"""Simulated data, each with the truth that made it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from bayesfuse.data.tensor import as_tensor

Seed = int | np.random.Generator | None

_EEG_CHANNELS = (
    "Fp1 Fp2 AF3 AF4 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz "
    "C4 T8 CP5 CP1 CP2 CP6 P7 P3 Pz P4 P8 PO3 PO4 O1 Oz O2"
)


class Simulation(NamedTuple):
    """Simulated `data`, and the `truth`: the `signal` and its parts under the posterior's names."""

    data: xr.DataArray
    truth: xr.Dataset


def _mix(noise: xr.DataArray, factors: dict[str, np.ndarray], snr_db: float) -> Simulation:
    """Add components to the noise, scaled to a signal-to-noise ratio over the whole array."""
    truth = xr.Dataset(coords=noise.coords)
    strength = np.prod([np.linalg.norm(factor, axis=0) for factor in factors.values()], axis=0)
    order = np.argsort(-strength, kind="stable")
    for dim, factor in factors.items():
        profile = (factor / np.linalg.norm(factor, axis=0))[:, order]
        truth[f"{dim}_factor"] = ((dim, "component"), profile)
    truth["strength"] = ("component", strength[order])
    parts = list(truth.data_vars.values())
    signal = xr.dot(*parts, dim="component", optimize=True).transpose(*noise.dims)
    power = float((noise**2).mean())
    gain = np.sqrt(power * 10 ** (snr_db / 10) / float((signal**2).mean())) if len(order) else 1.0
    truth = truth.assign(strength=gain * truth["strength"], signal=gain * signal)
    truth = truth.assign(noise_sd=np.sqrt(power)).assign_coords(component=np.arange(len(order)))
    return Simulation(noise.copy(data=noise.values + truth["signal"].values), truth)


def cp(
    shape: Sequence[int] = (32, 128, 80),
    rank: int = 4,
    snr_db: float = 0.0,
    *,
    dims: Sequence[str] | None = None,
    nonnegative: bool = False,
    missing: float = 0.0,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate random factors in white noise of unit variance.

    Parameters
    ----------
    shape : sequence of int
    rank : int
        The number of components; 0 gives pure noise.
    snr_db : float
        The signal's power over the noise's, in decibels.
    dims : sequence of str, optional
        By default channel, time, trial, subject, and then ``dim_4`` and so on.
    nonnegative : bool
        Whether the factors are exponential in place of normal.
    missing : float
        The chance that a cell is NaN.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    if rank < 0:
        raise ValueError(f"`rank` must be at least 0, not {rank}.")
    if not 0 <= missing < 1:
        raise ValueError(f"`missing` must be at least 0 and below 1, not {missing}.")
    rng = np.random.default_rng(random_seed)
    usual = ["channel", "time", "trial", "subject", *(f"dim_{k}" for k in range(4, len(shape)))]
    noise = as_tensor(rng.standard_normal(shape), dims or usual[: len(shape)])
    draw = rng.standard_exponential if nonnegative else rng.standard_normal
    factors = {str(dim): draw((size, rank)) for dim, size in noise.sizes.items()}
    data, truth = _mix(noise, factors, snr_db)
    return Simulation(data.where(rng.random(shape) >= missing), truth)


def _bump(times: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-(((times - centre) / width) ** 2) / 2)


def eeg(n_trials: int = 80, snr_db: float = -5.0, *, random_seed: Seed = None) -> Simulation:
    """Simulate three evoked responses in noise that is smooth in space and time, with alpha.

    The 32 channels have positions, and epochs run from -0.2 to 0.8 s at 128 Hz, in volts. The
    late parietal response is larger in the trials whose `condition` is "target".

    Parameters
    ----------
    n_trials : int
    snr_db : float
        The signal's power over the noise's, in decibels.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    import mne

    rng = np.random.default_rng(random_seed)
    names, sfreq, samples = _EEG_CHANNELS.split(), 128.0, 128
    info = mne.create_info(names, sfreq, "eeg").set_montage("easycap-M1")
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    spatial = np.linalg.cholesky(0.97 * _bump(distances, 0.0, 0.07) + 0.03 * np.eye(len(names)))

    alpha = 0.93 * np.exp(2j * np.pi * 10 / sfreq)
    poles, zeros = [0.95, alpha, alpha.conjugate()], [0.75 * alpha, 0.75 * alpha.conjugate()]
    white = rng.standard_normal((n_trials, len(names), 3 * samples))
    noise = spatial @ lfilter(np.poly(zeros), np.poly(poles), white)[..., -samples:]
    noise *= rng.lognormal(0.0, 0.2, (n_trials, 1, 1))
    targets = rng.permutation(n_trials) < n_trials / 2
    events = np.column_stack([np.arange(n_trials), np.zeros(n_trials, int), 1 + targets])
    kinds = {name: code for name, code in (("standard", 1), ("target", 2)) if code in events[:, 2]}
    epochs = mne.EpochsArray(1e-5 * noise / noise.std(), info, events, -0.2, kinds, verbose="error")

    times = epochs.times
    maps = [_bump(distances[names.index(name)], 0.0, 0.06) for name in ("Pz", "Oz", "Fz")]
    courses = [
        _bump(times, 0.4, 0.07),
        0.7 * _bump(times, 0.1, 0.02) - _bump(times, 0.17, 0.025),
        0.7 * _bump(times, 0.55, 0.06) - _bump(times, 0.26, 0.035),
    ]
    loadings = rng.normal(1.0, 0.5, (n_trials, 3))
    loadings[:, 0] += targets - 0.5
    factors = {"channel": np.transpose(maps), "time": np.transpose(courses), "trial": loadings}
    return _mix(as_tensor(epochs), factors, snr_db)


def planted_erp(
    background: object, snr_db: float = -10.0, *, random_seed: Seed = None
) -> Simulation:
    """Add one known response to real background activity.

    Its topography is drawn from the background's spatial covariance. Its wave has two lobes, about
    60 ms wide, 0.45 s after the first sample, and its amplitudes are 1 with an sd of 0.25.

    Parameters
    ----------
    background : DataArray or MNE Epochs
        (channel, time, trial), with times in seconds, such as `datasets.eeglab_background()`.
    snr_db : float
        The response's power over the background's, in decibels.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    rng = np.random.default_rng(random_seed)
    noise = as_tensor(background, dims=("channel", "time", "trial"))
    samples = (noise - noise.mean(("time", "trial"))).fillna(0.0).values.reshape(len(noise), -1)
    times = noise["time"].values - noise["time"].values[0]
    factors = {
        "channel": samples @ rng.standard_normal((samples.shape[1], 1)),
        "time": (_bump(times, 0.48, 0.03) - 0.6 * _bump(times, 0.41, 0.03))[:, None],
        "trial": rng.normal(1.0, 0.25, (noise.sizes["trial"], 1)),
    }
    return _mix(noise, factors, snr_db)
