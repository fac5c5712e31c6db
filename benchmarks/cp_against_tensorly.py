"""Time to an answer on the same simulated tensor: bayesfuse beside TensorLy's least squares.

TensorLy gives no order, so it is timed twice: told the true rank, and sweeping every rank up to
the cap. Each of its ranks keeps the best of five random starts, run on both cores.
"""

import argparse
import time
from collections.abc import Callable

import joblib
import numpy as np
import tensorly
import xarray as xr
from tensorly.decomposition import parafac

import bayesfuse as bf

CORES = 2
STARTS = 5


def least_squares(values: np.ndarray, rank: int, seed: int) -> np.ndarray:
    return tensorly.cp_to_tensor(parafac(values, rank, init="random", random_state=seed))


def best_starts(data: xr.DataArray, ranks: range, true_rank: int) -> np.ndarray:
    """Fit every rank, and return the true rank's best fit, as if a criterion had chosen it."""
    jobs = [(rank, seed) for rank in ranks for seed in range(STARTS)]
    fits = joblib.Parallel(CORES, return_as="generator")(
        joblib.delayed(least_squares)(data.values, *job) for job in jobs
    )
    kept = [fit for fit, (rank, _) in zip(fits, jobs, strict=True) if rank == true_rank]
    return min(kept, key=lambda fit: np.linalg.norm(fit - data.values))


def point_estimate(data: xr.DataArray, cap: int) -> xr.DataArray:
    estimate = bf.find_map(bf.models.cp(data, cap, noise="white"), random_seed=0)
    parts = [estimate["strength"], *(estimate[f"{dim}_factor"] for dim in data.dims)]
    return xr.dot(*parts, dim="component", optimize=True)


def posterior(data: xr.DataArray, cap: int, noise: str) -> xr.DataTree:
    model = bf.models.cp(data, cap, noise=noise)
    return bf.sample(model, cores=CORES, random_seed=0, progressbar=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 128, 80))
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--cap", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rank, cap = options.rank, options.cap
    data, truth = bf.simulate.cp(options.shape, rank, 0.0, random_seed=options.seed)

    def timed(name: str, run: Callable[[], object]) -> float:
        start = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - start
        signal = bf.reconstruct(result) if isinstance(result, xr.DataTree) else result
        error = np.linalg.norm(signal - truth["signal"]) / np.linalg.norm(truth["signal"])
        print(f"{name:28} {seconds:7.2f} s  relative error {error:.4f}")
        return seconds

    # Both sides start warm: worker processes up, and compiled code loaded.
    best_starts(data, range(1, 2), 1)
    bf.find_map(bf.models.cp(data, 1))
    point_estimate(data, 1)
    told = timed("parafac, true rank", lambda: best_starts(data, range(rank, rank + 1), rank))
    sweep = timed("parafac, every rank", lambda: best_starts(data, range(1, cap + 1), rank))
    mode = timed("bf.find_map, white noise", lambda: point_estimate(data, cap))
    white = timed("bf.sample, white noise", lambda: posterior(data, cap, "white"))
    learned = timed("bf.sample, learned noise", lambda: posterior(data, cap, "auto"))
    print(f"find_map against the true rank: {told / mode:.2f} times as fast")
    print(
        f"sample against every rank: {sweep / white:.2f} (white), {sweep / learned:.2f} (learned)"
    )


if __name__ == "__main__":
    main()
