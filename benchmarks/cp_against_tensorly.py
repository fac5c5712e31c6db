"""Time to an answer on the same simulated tensor: CP beside TensorLy's least squares.

TensorLy gives no order, so it is timed twice: told the true rank, and sweeping every rank up to
the cap. Each rank keeps the best of five random starts, which run on both cores.
"""

from collections.abc import Iterator, Sequence

import joblib
import numpy as np
import tensorly
import xarray as xr
from race import CORES, QUIET, Race, by_error, quickest, timed
from scipy.signal import lfilter
from tensorly.decomposition import parafac

import bayesfuse as bf

STARTS = 5
# (shape, rank, SNR in dB, cap, whether to sample too)
CASES = (
    ((32, 128, 80), 4, 0.0, 8, True),
    ((64, 256, 200), 6, -5.0, 12, True),
    ((45, 700, 930), 5, -8.0, 10, False),
)


def least_squares(values: np.ndarray, rank: int, seed: int) -> tuple[float, object]:
    fit, errors = parafac(values, rank, init="random", random_state=seed, return_errors=True)
    return errors[-1], fit


def best_starts(data: xr.DataArray, ranks: Sequence[int], true_rank: int) -> object:
    """Fit every rank, and return the true rank's best fit, as if a criterion had chosen it."""
    jobs = [(rank, seed) for rank in ranks for seed in range(STARTS)]
    fits = joblib.Parallel(CORES)(joblib.delayed(least_squares)(data.values, *job) for job in jobs)
    kept = [fit for fit, (rank, _) in zip(fits, jobs, strict=True) if rank == true_rank]
    return min(kept, key=lambda fit: fit[0])[1]


def point_estimate(data: xr.DataArray, cap: int) -> xr.Dataset:
    return bf.find_map(bf.models.cp(data, cap, noise="white"), **QUIET)


def posterior(data: xr.DataArray, cap: int, noise: str, **lengths: int) -> xr.DataTree:
    return bf.sample(bf.models.cp(data, cap, noise=noise), cores=CORES, **QUIET, **lengths)


def with_correlated_noise(signal: xr.DataArray, size: float, seed: int) -> xr.DataArray:
    """Return the signal in noise of this sd, from mixed sources that each have a spectrum."""
    rng, channels = np.random.default_rng(seed), signal.sizes["channel"]
    poles = rng.uniform(0.2, 0.9, channels)
    sources = [lfilter([1], [1, -p], rng.standard_normal(signal.shape[1:]), 0) for p in poles]
    mixing = np.eye(channels) + 0.5 * rng.standard_normal((channels, channels)) / channels**0.5
    noise = np.tensordot(mixing, sources, 1)
    return signal + size * noise / noise.std()


def race(
    shape: tuple[int, ...], rank: int, snr_db: float, cap: int, samples: bool, seed: int
) -> Iterator[Race]:
    data, truth = bf.simulate.cp(shape, rank, snr_db, random_seed=seed)
    signal, name = truth["signal"], f"{' x '.join(map(str, shape))}, rank {rank}"

    def error(estimate: object) -> float:
        return float(np.linalg.norm(estimate - signal.values) / np.linalg.norm(signal))

    def judged(fit: xr.DataTree, bar: float) -> tuple[str, bool]:
        order = int(bf.model_order(fit).idxmax())
        text, as_good = by_error(error(bf.reconstruct(fit).values), bar, "error")
        return f"order {order}, {text}", as_good and order == rank

    theirs, told = quickest(3, best_starts, data, [rank], rank)
    mode, seconds = quickest(3, point_estimate, data, cap)
    parts = [mode["strength"], *(mode[f"{dim}_factor"] for dim in data.dims)]
    ours, bar = xr.dot(*parts, dim="component", optimize=True), error(tensorly.cp_to_tensor(theirs))
    quality = by_error(error(ours.transpose(*data.dims).values), bar, "error")
    yield Race(f"find_map, {name}", "parafac told the rank", seconds, told, *quality)
    if not samples:
        return
    correlated = with_correlated_noise(signal, float((data - signal).std()), seed)
    for warming in (data, correlated):
        posterior(warming[:32, :64, :60], 3, "auto", draws=5, tune=0, chains=1)
    _, sweep = timed(best_starts, data, range(1, cap + 1), rank)
    fit, white = timed(posterior, data, cap, "white")
    yield Race(f"sample, {name}", f"parafac at ranks 1 to {cap}", white, sweep, *judged(fit, bar))
    for kind, own in (("white", data), ("correlated", correlated)):
        bar = error(tensorly.cp_to_tensor(best_starts(own, [rank], rank)))
        fit, learned = timed(posterior, own, cap, "auto")
        task = f"sample, {name}, learning noise that is {kind}"
        yield Race(task, 'our own noise="white" above', learned, white, *judged(fit, bar))


def results(seed: int) -> Iterator[Race]:
    for case in CASES:
        yield from race(*case, seed)
