"""Single-trial latencies: shift-CP beside peak picking, a Woody filter and tensortools.

On the EEGLAB trials each method's latencies are correlated with reaction times, which none of them
sees. On a response planted in the same recording's background, they are set against the truth.
"""

import argparse
import time
from collections.abc import Callable, Iterator

import joblib
import numpy as np
import xarray as xr
from scipy.signal import butter, sosfiltfilt
from scipy.stats import spearmanr
from tensortools.cpwarp import fit_shifted_cp

import bayesfuse as bf

CORES = 2
MAX_DELAY = 0.2
RESTARTS, RANKS = 10, (1, 2, 3)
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
    jobs = (joblib.delayed(one_restart)(values, rank, share, seed) for seed in range(RESTARTS))
    return step_of(data) * min(joblib.Parallel(CORES)(jobs), key=lambda fit: fit[0])[1]


def shift_cp(data: xr.DataArray, seed: int) -> np.ndarray:
    model = bf.models.shift_cp(data, max_delay=MAX_DELAY)
    options = {"progressbar": False, "compute_convergence_checks": False}
    idata = bf.sample(model, cores=CORES, random_seed=seed, **options)
    return idata["posterior"]["delay"].mean(("chain", "draw")).values.T[0]


def point_estimate(data: xr.DataArray) -> np.ndarray:
    model = bf.models.shift_cp(data, max_delay=MAX_DELAY)
    return bf.find_map(model, random_seed=0, progressbar=False)["delay"].values.T[0]


def methods(
    data: xr.DataArray, trials: xr.DataArray, peak: float, seeds: int
) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    yield "peak picking", lambda: peak_picking(trials, peak)
    yield "Woody filter", lambda: woody(trials, peak)
    for rank in RANKS:
        yield f"tensortools, rank {rank}, best component", lambda rank=rank: tensortools(data, rank)
    yield "bf.find_map, strongest component", lambda: point_estimate(data)
    for seed in range(seeds):
        yield f"bf.sample, seed {seed}, strongest component", lambda seed=seed: shift_cp(data, seed)


def timed(run: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return np.atleast_2d(run()), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    data = bf.datasets.eeglab_trials()
    # Both sides start warm: worker processes up, and compiled code loaded.
    small = data.isel(channel=slice(4), trial=slice(12))
    tensortools(small, 1)
    point_estimate(small)

    print("Spearman correlation with reaction time, on the EEGLAB trials")
    for name, run in methods(data, data.sel(channel="Pz"), 0.43, seeds):
        delays, seconds = timed(run)
        best = max(spearmanr(row, data["reaction_time"], nan_policy="omit")[0] for row in delays)
        print(f"  {name:42} {best:5.2f}  {seconds:6.1f} s", flush=True)

    print("Root mean square delay error, for a response planted at -10 dB")
    data, truth = bf.simulate.planted_erp(bf.datasets.eeglab_background(), random_seed=0)
    topography = truth["channel_factor"].isel(component=0)
    site = int(abs(topography).argmax("channel"))
    trials, true = (data * np.sign(topography)).isel(channel=site), truth["delay"].values[:, 0]
    for name, run in methods(data, trials, 0.48, 1):
        delays, seconds = timed(run)
        print(
            f"  {name:42} {1e3 * (delays - true).std(axis=1).min():5.1f} ms {seconds:6.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
