"""Effective draws a second of bf.sample and of nutpie, on the same simulated tensor.

Both run warm on two cores, with one BLAS thread a chain. Ours is timed as a whole call with its
defaults, model building included; nutpie's compilation is left out, and its better form counts.
"""

import argparse
import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from threadpoolctl import threadpool_limits

import bayesfuse as bf

CORES = 2
CAP = 8
CELLS = 50


def hand_written(data: xr.DataArray, centred: bool) -> pm.Model:
    """ARD CP as one would write it for NUTS, with one matrix product.

    NUTS is sensitive to the hyperprior. These two gave it the most effective draws of five.
    """
    scale = data.values.std()
    with pm.Model() as model:
        if centred:
            spread, size = pm.Gamma("precision", 1.0, 0.01, shape=CAP) ** -0.5, pt.ones(CAP)
        else:
            spread, size = 1.0, pm.LogNormal("size", -3.0, 2.0, shape=CAP)
        a, b, c = (
            pm.Normal(f"{dim}_factor", 0.0, spread, shape=(n, CAP)) for dim, n in data.sizes.items()
        )
        pm.Deterministic("strength", scale * size)
        signal = (a[:, None] * b).reshape((-1, CAP)) @ (c * size).T
        observed = data.values.reshape(-1, data.shape[2]) / scale
        pm.Normal("x", signal, pm.HalfNormal("noise_sd"), observed=observed)
    return model


def score(name: str, idata: xr.DataTree, seconds: float, signal: xr.DataArray) -> float:
    """Print a fit's quality, and return its least effective draws a second over the cells."""
    rng = np.random.default_rng(0)
    cells = {dim: rng.integers(size, size=CELLS) for dim, size in signal.sizes.items()}
    draws = idata["posterior"]["strength"].values[:, :, None]
    for dim, index in cells.items():
        draws = draws * idata["posterior"][f"{dim}_factor"].values[:, :, index]
    draws = draws.sum(axis=-1)
    ess = az.ess(draws, chain_axis=0, draw_axis=1).min()
    error = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - signal.values[*cells.values()]) ** 2))
    print(
        f"{name:20} {seconds:7.1f} s  least ESS {ess:5.0f} {ess / seconds:7.1f}/s RMSE {error:.4f}"
    )
    return ess / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 128, 80))
    parser.add_argument("--snr-db", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data, truth = bf.simulate.cp(options.shape, 4, options.snr_db, random_seed=options.seed)

    bf.sample(bf.models.cp(data, CAP, noise="white"), 100, tune=0, progressbar=False)
    rates = []
    for repeat in range(3):
        start = time.perf_counter()
        model = bf.models.cp(data, CAP, noise="white")
        idata = bf.sample(model, cores=CORES, random_seed=options.seed + repeat, progressbar=False)
        rates.append(score("bayesfuse", idata, time.perf_counter() - start, truth["signal"]))

    peer = 0.0
    for name, centred in (("nutpie, centred", True), ("nutpie, non-centred", False)):
        compiled = nutpie.compile_pymc_model(hand_written(data, centred))
        with threadpool_limits(1):
            start = time.perf_counter()
            idata = nutpie.sample(
                compiled, chains=CORES, cores=CORES, seed=options.seed, progress_bar=False
            )
            peer = max(peer, score(name, idata, time.perf_counter() - start, truth["signal"]))
    least, middle, most = np.sort(rates) / peer
    print(f"Ratio: {middle:.0f} (from {least:.0f} to {most:.0f})")


if __name__ == "__main__":
    main()
