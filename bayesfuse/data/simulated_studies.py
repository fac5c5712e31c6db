"""Whole simulated studies: many subjects' EEG, and runs of fMRI."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.signal import lfilter
from scipy.stats import gamma

from bayesfuse.data.arguments import check_counts
from bayesfuse.data.simulation import Seed, Simulation, two_lobes
from bayesfuse.data.voxels import Grid

_FWHM_IN_SD = 2.355


def study(
    n_subjects: int = 20,
    shape: Sequence[int] = (16, 64, 40),
    snr_db: float = -10.0,
    *,
    condition_effect: float = 0.02,
    group_effect: float = 0.0,
    subject_sd: float = 0.025,
    effect_sd: float = 0.005,
    delay_sd: float = 0.03,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate one response in many subjects, two conditions and two groups.

    Epochs last one second. Subjects differ in latency, amplitude (by 20%), topography (by 30%) and
    noise level, and every fourth has a bad channel. The noise is smooth in time and over channels.

    Parameters
    ----------
    n_subjects : int
        They alternate between the groups "control" and "patient".
    shape : sequence of int
        Channels, samples and each subject's trials.
    snr_db : float
        The signal's power over the noise's, in decibels.
    condition_effect, group_effect : float
        How much later the response is in condition "b" than in "a", and in patients, in seconds.
    subject_sd, effect_sd, delay_sd : float
        The spread of the subjects' latencies, of their condition effects, and of single trials.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
        The data have `subject`, `group` and `condition` along `trial`. The truth has the `signal`
        and each trial's `delay`.
    """
    check_counts(n_subjects=n_subjects)
    rng, (channels, samples, each) = np.random.default_rng(random_seed), shape
    subjects, times = np.repeat(np.arange(n_subjects), each), np.arange(samples) / samples
    is_b = np.concatenate([rng.permutation(each) % 2 for _ in range(n_subjects)])
    effects = rng.normal(condition_effect, effect_sd, n_subjects)[subjects]
    delays = rng.normal(0, subject_sd, n_subjects)[subjects] + (is_b - 0.5) * effects
    delays += group_effect * (subjects % 2) + rng.normal(0, delay_sd, len(subjects))
    delays -= delays.mean()
    loadings = rng.normal(1, 0.2, n_subjects)[subjects] + rng.normal(0, 0.25, len(subjects))
    maps = gaussian_filter1d(rng.standard_normal((channels, 1 + n_subjects)), 1.0, axis=0)
    maps = (maps[:, :1] + 0.3 * maps[:, 1:])[:, subjects] * loadings
    signal = maps[:, None] * two_lobes(times[:, None] - delays, 0.5, 0.04)
    noise = rng.standard_normal(signal.shape)
    noise[:, 0] /= np.sqrt(1 - 0.8**2)
    noise = lfilter([1], [1, -0.8], noise, axis=1)
    noise = 0.2 * noise + gaussian_filter1d(noise, 1.0, axis=0)
    noise *= rng.lognormal(0, 0.2, n_subjects)[subjects] / noise.std()
    signal *= np.sqrt(10 ** (snr_db / 10) * np.mean(noise**2) / np.mean(signal**2))
    noise += signal
    for subject in range(3, n_subjects if channels > 1 else 0, 4):
        noise[rng.integers(channels), :, subjects == subject] = np.nan
    coords = {
        "channel": np.arange(channels),
        "time": ("time", times, {"units": "s"}),
        "trial": np.arange(len(subjects)),
        "subject": ("trial", [f"s{k + 1:02d}" for k in subjects]),
        "group": ("trial", np.array(["control", "patient"])[subjects % 2]),
        "condition": ("trial", np.array(["a", "b"])[is_b]),
    }
    data = xr.DataArray(noise, coords, ("channel", "time", "trial"))
    truth = {"signal": (data.dims, signal), "delay": (("trial", "component"), delays[:, None])}
    return Simulation(data, xr.Dataset(truth, data.coords))


def fmri(
    shape: Sequence[int] = (12, 12, 4),
    n_volumes: int = 100,
    n_runs: int = 4,
    amplitude: float = 1.5,
    *,
    max_delay: float = 4.0,
    t_r: float = 2.0,
    fwhm: float = 2.0,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate runs in which a fifth of the voxels respond to the same blocks, each at its delay.

    The noise has unit variance, is smooth in space, and correlates 0.3 from volume to volume.

    Parameters
    ----------
    shape : sequence of int
        The grid of 3 mm voxels.
    n_volumes, n_runs : int
    amplitude : float
        A typical response's height; 0 gives pure noise.
    max_delay : float
        Delays are uniform up to this many seconds either way.
    t_r : float
        The seconds between volumes.
    fwhm : float
        The noise's smoothness, in voxels.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Simulation
        The data are as `bayesfuse.read_nifti` gives them. The truth has the `signal`, and each
        voxel's `delay` and whether it is `responding`.
    """
    check_counts(n_volumes=n_volumes, n_runs=n_runs)
    rng, times = np.random.default_rng(random_seed), t_r * np.arange(n_volumes)
    field = gaussian_filter(rng.standard_normal(shape), 2.0).ravel()
    responding = field > np.quantile(field, 0.8)
    delays = rng.uniform(-max_delay, max_delay, len(field))
    edges = np.cumsum(rng.uniform(10, 25, 2 * int(times[-1] / 20 + 1)))
    # A block's response is the integral of the double-gamma haemodynamic response over it.
    since = (times - delays[responding, None])[..., None] - edges
    steps = (gamma.cdf(since, 6) - gamma.cdf(since, 16) / 6) @ (-1.0) ** np.arange(len(edges))
    signal = np.zeros((len(field), n_volumes, n_runs))
    heights = amplitude * rng.uniform(0.75, 1.25, (len(steps), 1, 1)) * rng.normal(1, 0.1, n_runs)
    signal[responding] = (
        heights * ((steps - steps.mean(axis=1, keepdims=True)) / np.ptp(steps))[..., None]
    )
    noise = lfilter([1], [1, -0.3], rng.standard_normal((*shape, n_volumes, n_runs)), axis=3)
    noise = gaussian_filter(noise, fwhm / _FWHM_IN_SD, mode="wrap", axes=(0, 1, 2))
    grid = Grid(tuple(shape), np.diag([3.0, 3, 3, 1]), 2, np.nonzero(np.ones(shape)))
    coords = {"voxel": np.arange(len(field)), "trial": np.arange(n_runs), **grid.coords()}
    coords["time"] = ("time", times, {"units": "s"})
    values = signal + noise.reshape(signal.shape) / noise.std()
    data = xr.DataArray(values, coords, ("voxel", "time", "trial"), attrs={"units": "%"})
    truth = {"signal": (data.dims, signal), "delay": (("voxel", "component"), delays[:, None])}
    return Simulation(data, xr.Dataset(truth | {"responding": ("voxel", responding)}, data.coords))
