"""Prediction of held-out cells: infinite NMF beside TensorLy's masked non-negative CP.

TensorLy needs a rank, so it sweeps them all, on both cores, with the best of three starts by
training error. Its best rank is then chosen on the held-out cells themselves, which favours it.
"""

import time
from collections.abc import Iterator

import joblib
import numpy as np
import tensorly
from race import CORES, Race, by_error
from tensorly.decomposition import non_negative_parafac

import bayesfuse as bf

STARTS, ITERATIONS, HELD_OUT = 3, 1000, 0.2
CASES = (((100, 120), 6, 10.0), ((100, 120), 10, 20.0), ((20, 25, 30), 4, 5.0))


def multiplicative(values: np.ndarray, seen: np.ndarray, rank: int, seed: int) -> np.ndarray:
    fit = non_negative_parafac(
        values * seen, rank, ITERATIONS, "random", mask=seen.astype(float), random_state=seed
    )
    return tensorly.cp_to_tensor(fit)


def race(shape: tuple[int, ...], rank: int, snr_db: float, seed: int) -> Race:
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
    quality = by_error(error(prediction, ~seen), errors[best], "held-out error")
    task = f"sample, {' x '.join(map(str, shape))}, rank {rank}, {snr_db:g} dB"
    return Race(task, f"TensorLy at ranks 1 to {ranks[-1]}", ours, theirs, *quality)


def results(seed: int) -> Iterator[Race]:
    # Both sides start warm: worker processes up, and compiled code loaded.
    small = bf.simulate.cp((8, 9), 1, nonnegative=True, missing=0.2, random_seed=0).data
    bf.find_map(bf.models.infinite_nmf(small), progressbar=False)
    jobs = [(np.ones(small.shape), small.notnull().values, 1, k) for k in range(2 * CORES)]
    joblib.Parallel(CORES)(joblib.delayed(multiplicative)(*job) for job in jobs)
    for case in CASES:
        yield race(*case, seed)
