"""Single-trial latencies: shift-CP beside tensortools, peak picking and a Woody filter.

tensortools is told the rank, and keeps the best of five starts. On the EEGLAB trials each method's
latencies are correlated with reaction times, which none of them sees. On a response planted in the
same recording's background, they are set against the truth.
"""

from collections.abc import Callable, Iterator
from functools import partial

import joblib
import numpy as np
import xarray as xr
from race import CORES, QUIET, Race, by_error, quickest, timed
from scipy.signal import butter, sosfiltfilt
from scipy.stats import spearmanr
from tensortools.cpwarp import fit_shifted_cp

import bayesfuse as bf

MAX_DELAY, STARTS = 0.2, 5
# (shape, rank, SNR in dB)
CASES = (((16, 128, 60), 2, 0.0), ((32, 200, 100), 3, -5.0), ((64, 256, 200), 2, -5.0))
# The single-channel methods do best on smoothed data.
LOW_PASS = 8.0


def step_of(data: xr.DataArray) -> float:
    return float(data["time"].diff("time").mean())


def smoothed(trials: xr.DataArray) -> np.ndarray:
    low_pass = butter(4, LOW_PASS, fs=1 / step_of(trials), output="sos")
    return sosfiltfilt(low_pass, trials.transpose("trial", "time").values)


def peak_picking(trials: xr.DataArray, peak: float) -> np.ndarray:
    inside = np.abs(trials["time"].values - peak) <= MAX_DELAY
    return trials["time"].values[inside][smoothed(trials)[:, inside].argmax(axis=1)]


def woody(trials: xr.DataArray, peak: float) -> np.ndarray:
    """Align each trial to the average by covariance, and average again until nothing moves."""
    step, inside = (
        step_of(trials),
        np.flatnonzero(np.abs(trials["time"].values - peak) <= MAX_DELAY),
    )
    lags = np.arange(-round(MAX_DELAY / step), round(MAX_DELAY / step) + 1)
    windows = smoothed(trials).take(inside + lags[:, None], axis=1, mode="clip")
    chosen = np.full(len(windows), len(lags) // 2)
    for _ in range(50):
        template = windows[np.arange(len(windows)), chosen].mean(axis=0)
        previous, chosen = chosen, (windows @ (template - template.mean())).argmax(axis=1)
        if np.array_equal(previous, chosen):
            break
    return step * lags[chosen]


def one_restart(values: np.ndarray, rank: int, share: float, seed: int) -> tuple[float, np.ndarray]:
    np.random.seed(seed)  # noqa: NPY002 (tensortools draws from the global generator)
    signed = {"u_nonneg": False, "v_nonneg": False}
    fit = fit_shifted_cp(values.copy(), rank, max_shift_axis0=share, boundary="wrap", **signed)
    return fit.loss_hist[-1], fit.u_s


def tensortools(data: xr.DataArray, rank: int) -> np.ndarray:
    """Return the shifts of the restart with the least loss; its `n_restarts` keeps the last."""
    values = (data / data.std()).transpose("trial", "channel", "time").values
    share = MAX_DELAY / (step_of(data) * data.sizes["time"])
    jobs = (joblib.delayed(one_restart)(values, rank, share, seed) for seed in range(STARTS))
    return step_of(data) * min(joblib.Parallel(CORES)(jobs), key=lambda fit: fit[0])[1]


def posterior(data: xr.DataArray) -> np.ndarray:
    idata = bf.sample(bf.models.shift_cp(data, max_delay=MAX_DELAY), cores=CORES, **QUIET)
    return idata["posterior"]["delay"].mean(("chain", "draw")).values.T


def point_estimate(data: xr.DataArray, noise: str = "auto") -> np.ndarray:
    model = bf.models.shift_cp(data, max_delay=MAX_DELAY, noise=noise)
    return bf.find_map(model, **QUIET)["delay"].values.T


def delay_error(found: np.ndarray, true: np.ndarray) -> float:
    """Return the RMS error in ms, with each true component given the found one nearest to it."""
    each = (np.atleast_2d(found)[:, None] - true.T).std(axis=2).min(axis=0)
    return 1e3 * float(np.sqrt(np.mean(each**2)))


def simulated(shape: tuple[int, ...], rank: int, snr_db: float, seed: int) -> Iterator[Race]:
    data, truth = bf.simulate.shift_cp(shape, rank, snr_db, random_seed=seed)
    shifts, theirs = quickest(2, tensortools, data, rank)
    for noise in ("white", "auto"):
        delays, ours = quickest(2, point_estimate, data, noise)
        errors = (delay_error(own, truth["delay"].values) for own in (delays, shifts))
        task = f"find_map, {noise} noise, {' x '.join(map(str, shape))}, rank {rank}"
        yield Race(task, "tensortools", ours, theirs, *by_error(*errors, "delay error in ms", 1.0))


def recorded(
    name: str, data: xr.DataArray, site: xr.DataArray, peak: float, loss: Callable, what: str
) -> Iterator[Race | str]:
    """Judge our strongest component, and tensortools' best one at its best rank of 1 to 3."""
    for method in (peak_picking, woody):
        yield f"{'':11}{method.__name__} on {name}: {what} {loss(method(site, peak)):.3g}"
    found, theirs = timed(lambda: [tensortools(data, rank) for rank in (1, 2, 3)])
    for task, method in (("find_map", point_estimate), ("sample", posterior)):
        delays, ours = timed(method, data)
        quality = by_error(loss(delays[0]), min(map(loss, np.vstack(found))), what, 1.0)
        yield Race(f"{task}, {name}", "tensortools at ranks 1 to 3", ours, theirs, *quality)


def results(seed: int) -> Iterator[Race | str]:
    for case in CASES:
        yield from simulated(*case, seed)
    trials = bf.datasets.eeglab_trials()

    def unrelated(delays: np.ndarray) -> float:
        return 1 - spearmanr(delays, trials["reaction_time"], nan_policy="omit")[0]

    what = "1 less Spearman's correlation with reaction time"
    yield from recorded(
        "the EEGLAB trials", trials, trials.sel(channel="Pz"), 0.43, unrelated, what
    )
    data, truth = bf.simulate.planted_erp(bf.datasets.eeglab_background(), random_seed=seed)
    topography = truth["channel_factor"].isel(component=0)
    site = (data * np.sign(topography)).isel(channel=int(abs(topography).argmax("channel")))
    error = partial(delay_error, true=truth["delay"].values)
    yield from recorded("a planted response", data, site, 0.48, error, "delay error in ms")
