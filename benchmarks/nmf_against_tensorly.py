"""Prediction of held-out cells: infinite NMF beside TensorLy's masked non-negative CP.

TensorLy needs a rank, so it sweeps them all, on both cores, with the best of three starts by
training error. Its best rank is then chosen on the held-out cells themselves, which favours it.
"""

import argparse
import time

import joblib
import numpy as np
import tensorly
from tensorly.decomposition import non_negative_parafac

import bayesfuse as bf

CORES, STARTS, ITERATIONS, HELD_OUT = 2, 3, 1000, 0.2
CASES = (((100, 120), 6, 10.0), ((100, 120), 10, 20.0), ((20, 25, 30), 4, 5.0))


def multiplicative(values: np.ndarray, seen: np.ndarray, rank: int, seed: int) -> np.ndarray:
    fit = non_negative_parafac(
        values * seen, rank, ITERATIONS, "random", mask=seen.astype(float), random_state=seed
    )
    return tensorly.cp_to_tensor(fit)


def race(shape: tuple[int, ...], rank: int, snr_db: float, seed: int) -> None:
    dims = list("abc")[: len(shape)]
    data, _ = bf.simulate.cp(shape, rank, snr_db, dims=dims, nonnegative=True, random_seed=seed)
    values, seen = data.values, np.random.default_rng(seed).random(shape) >= HELD_OUT

    def error(prediction: np.ndarray, cells: np.ndarray) -> float:
        return float(np.sqrt(np.mean((prediction - values)[cells] ** 2)))

    start, ranks = time.perf_counter(), range(1, 2 * rank + 1)
    fits = joblib.Parallel(CORES)(
        joblib.delayed(multiplicative)(values, seen, own, k) for own in ranks for k in range(STARTS)
    )
    theirs = time.perf_counter() - start
    errors = {
        own: error(min(fits[STARTS * k :][:STARTS], key=lambda fit: error(fit, seen)), ~seen)
        for k, own in enumerate(ranks)
    }
    start = time.perf_counter()
    model = bf.models.infinite_nmf(data.where(seen))
    idata = bf.sample(model, cores=CORES, random_seed=seed, progressbar=False)
    prediction = bf.reconstruct(idata).values
    ours, best = time.perf_counter() - start, min(errors, key=errors.__getitem__)
    start = time.perf_counter()
    bf.find_map(model, seed, progressbar=False)
    mode = time.perf_counter() - start
    print(
        f"{shape}, rank {rank}, {snr_db:g} dB\n"
        f"  TensorLy, ranks 1 to {ranks[-1]}: {theirs:5.1f} s, error {errors[best]:.4f} at {best}\n"
        f"  bf.sample: {ours:5.1f} s ({theirs / ours:.1f} times as fast), error "
        f"{error(prediction, ~seen):.4f} at {int(bf.model_order(idata).idxmax())}\n"
        f"  bf.find_map: {mode:5.1f} s ({theirs / mode:.1f} times as fast)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    # Both sides start warm: worker processes up, and compiled code loaded.
    small = bf.simulate.cp((8, 9), 1, nonnegative=True, missing=0.2, random_seed=0).data
    bf.find_map(bf.models.infinite_nmf(small), progressbar=False)
    jobs = [(np.ones(small.shape), small.notnull().values, 1, k) for k in range(2 * CORES)]
    joblib.Parallel(CORES)(joblib.delayed(multiplicative)(*job) for job in jobs)
    for case in CASES:
        race(*case, seed)


if __name__ == "__main__":
    main()
