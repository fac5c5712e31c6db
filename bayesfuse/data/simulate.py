"""Simulated data, each with the truth that made it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from bayesfuse.data.simulated_modalities import modalities as modalities
from bayesfuse.data.simulated_oscillations import oscillations as oscillations
from bayesfuse.data.simulated_sources import slcm as slcm
from bayesfuse.data.simulated_studies import fmri as fmri
from bayesfuse.data.simulated_studies import study as study
from bayesfuse.data.simulation import Seed, Simulation, bump, two_lobes
from bayesfuse.data.tensor import as_tensor

_EEG_CHANNELS = (
    "Fp1 Fp2 AF3 AF4 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz "
    "C4 T8 CP5 CP1 CP2 CP6 P7 P3 Pz P4 P8 PO3 PO4 O1 Oz O2"
)


def _mix(
    noise: xr.DataArray,
    factors: dict[str, np.ndarray],
    snr_db: float,
    courses: np.ndarray | None = None,
    **by_trial: np.ndarray,
) -> Simulation:
    """Add components to the noise, scaled to a signal-to-noise ratio over the whole array.

    `courses`, as (time, trial, component), take the place of the time factor in the signal.
    `by_trial` are more arrays of (trial, component) for the truth.
    """
    parts = {dim: xr.DataArray(factor, dims=(dim, "component")) for dim, factor in factors.items()}
    truth = xr.Dataset({name: (("trial", "component"), v) for name, v in by_trial.items()})
    for dim, part in parts.items():
        truth[f"{dim}_factor"] = part / np.sqrt((part**2).sum(dim))
    if courses is not None:
        parts["time"] = xr.DataArray(courses, dims=("time", "trial", "component"))
    squares = xr.dot(*(part**2 for part in parts.values()), dim=noise.dims, optimize=True)
    signal = xr.dot(*parts.values(), dim="component", optimize=True).transpose(*noise.dims)
    power, rank = float((noise**2).mean()), squares.size
    gain = np.sqrt(power * 10 ** (snr_db / 10) / float((signal**2).mean())) if rank else 1.0
    truth = truth.assign(strength=gain * np.sqrt(squares), signal=gain * signal)
    truth = truth.isel(component=np.argsort(-squares.values, kind="stable"))
    truth = truth.assign(noise_sd=np.sqrt(power)).assign_coords(component=np.arange(rank))
    data = noise.copy(data=noise.values + truth["signal"].values)
    return Simulation(data, truth.assign_coords(noise.coords))


def _jitter(
    rng: np.random.Generator,
    waves: Callable[[np.ndarray], np.ndarray],
    noise: xr.DataArray,
    times: np.ndarray,
    delay_sd: float | np.ndarray,
    offsets: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return delays of mean zero, and the delayed `waves`, whose last axis is the component."""
    if not np.min(delay_sd) >= 0:
        raise ValueError(f"`delay_sd` must be at least 0, not {np.min(delay_sd)}.")
    shape = (noise.sizes["trial"], waves(times[:, None]).shape[1])
    delays = delay_sd * rng.standard_normal(shape) + np.reshape(offsets, (-1, 1))
    delays -= delays.mean(axis=0)
    return delays, waves(times[:, None, None] - delays)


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


def _white_epochs(rng: np.random.Generator, shape: Sequence[int]) -> xr.DataArray:
    noise = as_tensor(rng.standard_normal(shape), ("channel", "time", "trial"))
    return noise.assign_coords(time=("time", np.arange(shape[1]) / shape[1], {"units": "s"}))


def shift_cp(
    shape: Sequence[int] = (16, 128, 60),
    rank: int = 2,
    snr_db: float = 0.0,
    *,
    delay_sd: float = 0.04,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate two-lobed waves, each with its own delay in each trial, in white noise.

    Epochs last one second. Topographies are random, and amplitudes are 1 with an sd of 0.3.

    Parameters
    ----------
    shape : sequence of int
        Channels, samples and trials.
    rank : int
        The number of components.
    snr_db : float
        The signal's power over the noise's, in decibels.
    delay_sd : float
        The spread of the delays, in seconds.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    rng = np.random.default_rng(random_seed)
    noise = _white_epochs(rng, shape)
    times, peaks = noise["time"].values, 0.3 + 0.45 * (np.arange(rank) + rng.random(rank)) / rank
    waves = partial(two_lobes, peak=peaks, width=rng.uniform(0.02, 0.045, rank))
    factors = {
        "channel": rng.standard_normal((shape[0], rank)),
        "time": waves(times[:, None]),
        "trial": rng.normal(1.0, 0.3, (shape[2], rank)),
    }
    delays, courses = _jitter(rng, waves, noise, times, delay_sd)
    return _mix(noise, factors, snr_db, courses, delay=delays)


def echoes(
    shape: Sequence[int] = (16, 128, 60), snr_db: float = 0.0, *, random_seed: Seed = None
) -> Simulation:
    """Simulate one response that occurs twice in each trial, in white noise.

    Epochs last one second. The first occurrence comes up to 40 ms late, and the second 50 to
    150 ms after it, at 0.3 to 1 times its size. The truth holds that `gap` and `echo_size`.

    Parameters
    ----------
    shape : sequence of int
        Channels, samples and trials.
    snr_db : float
        The signal's power over the noise's, in decibels.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    rng = np.random.default_rng(random_seed)
    noise = _white_epochs(rng, shape)
    times, wave = noise["time"].values[:, None], partial(two_lobes, peak=0.35, width=0.02)
    onset, gap, size = rng.uniform((0, 0.05, 0.3), (0.04, 0.15, 1), (shape[2], 1, 3)).transpose(
        2, 0, 1
    )
    courses = wave(times[:, None] - onset) + size * wave(times[:, None] - onset - gap)
    factors = {
        "channel": rng.standard_normal((shape[0], 1)),
        "time": wave(times),
        "trial": rng.normal(1.0, 0.3, (shape[2], 1)),
    }
    return _mix(noise, factors, snr_db, courses, gap=gap, echo_size=size)


def eeg(
    n_trials: int = 80, snr_db: float = -5.0, *, delay_sd: float = 0.0, random_seed: Seed = None
) -> Simulation:
    """Simulate three evoked responses in noise that is smooth in space and time, with alpha.

    The 32 channels have positions, and epochs run from -0.2 to 0.8 s at 128 Hz, in volts. The
    late parietal response is larger in the trials whose `condition` is "target", and a trial's
    `reaction_time` follows that response's delay.

    Parameters
    ----------
    n_trials : int
    snr_db : float
        The signal's power over the noise's, in decibels.
    delay_sd : float
        The spread, in seconds, of the parietal response's delay. The frontal response has half
        of it, and the early occipital one a quarter.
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
    spatial = np.linalg.cholesky(0.97 * bump(distances, 0.0, 0.07) + 0.03 * np.eye(len(names)))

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
    maps = [bump(distances[names.index(name)], 0.0, 0.06) for name in ("Pz", "Oz", "Fz")]
    loadings = rng.normal(1.0, 0.5, (n_trials, 3))
    loadings[:, 0] += targets - 0.5
    factors = {"channel": np.transpose(maps), "time": _evoked(times[:, None]), "trial": loadings}
    noise = as_tensor(epochs)
    delays, courses = _jitter(rng, _evoked, noise, times, delay_sd * np.array([1.0, 0.25, 0.5]))
    reaction_times = 0.45 + delays[:, 0] + rng.normal(0.0, 0.03, n_trials)
    noise = noise.assign_coords(reaction_time=("trial", reaction_times, {"units": "s"}))
    return _mix(noise, factors, snr_db, courses, delay=delays)


def _evoked(times: np.ndarray) -> np.ndarray:
    """Return the parietal, occipital and frontal waves along the last axis."""
    positive = bump(times, np.array([0.4, 0.1, 0.55]), np.array([0.07, 0.02, 0.06]))
    negative = bump(times, np.array([0.0, 0.17, 0.26]), np.array([1.0, 0.025, 0.035]))
    return positive * [1.0, 0.7, 0.7] - negative * [0.0, 1.0, 1.0]


def planted_erp(
    background: object,
    snr_db: float = -10.0,
    *,
    delay_sd: float = 0.04,
    offsets: np.ndarray | float = 0.0,
    random_seed: Seed = None,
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
    delay_sd : float
        The spread of its delays, in seconds.
    offsets : array of float
        What to add to each trial's delay, such as an effect of its condition.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
    """
    rng = np.random.default_rng(random_seed)
    noise = as_tensor(background, dims=("channel", "time", "trial"))
    samples = (noise - noise.mean(("time", "trial"))).fillna(0.0).values.reshape(len(noise), -1)
    times = noise["time"].values - noise["time"].values[0]
    wave = partial(two_lobes, peak=0.48, width=0.03)
    factors = {
        "channel": samples @ rng.standard_normal((samples.shape[1], 1)),
        "time": wave(times[:, None]),
        "trial": rng.normal(1.0, 0.25, (noise.sizes["trial"], 1)),
    }
    delays, courses = _jitter(rng, wave, noise, times, delay_sd, offsets)
    return _mix(noise, factors, snr_db, courses, delay=delays)
