"""The SLCM beside NUTS, and the DTF beside statsmodels and spectral_connectivity.

Everything runs warm on two cores. Ours are whole calls with their defaults. nutpie's compilation is
left out, and it gets the true number of sources and a lighter model: white noise, AR(1) sources.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from spectral_connectivity import Connectivity, Multitaper
from statsmodels.tsa.api import VAR
from threadpoolctl import threadpool_limits

import bayesfuse as bf

LAGS, CELLS = 11, 50


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def hand_written(data: xr.DataArray, rank: int) -> pm.Model:
    (channels, size), scale = data.shape, float(data.std())
    with pm.Model() as model:
        memory = pm.Uniform("memory", -1, 1, shape=(rank, 1))
        series = pm.Flat("series", shape=(rank, size + LAGS - 1))
        pm.Potential("prior", -pt.sum((series[:, 1:] - memory * series[:, :-1]) ** 2) / 2)
        spread = pm.LogNormal("spread", -3.0, 2.0, shape=(rank, 1))
        transfer = spread * pm.Laplace("weights", 0.0, 1.0, shape=(channels, rank, LAGS))
        windows = pt.stack([series[:, LAGS - 1 - k :][:, :size] for k in range(LAGS)], axis=1)
        signal = scale * transfer.reshape((channels, -1)) @ windows.reshape((-1, size))
        pm.Deterministic("transfer", transfer)
        pm.Deterministic("cells", signal.ravel()[:: data.size // CELLS])
        pm.Normal("x", signal, pm.HalfNormal("noise_sd", scale), observed=data.values)
    return model


def chains_right(transfer: np.ndarray, truth: xr.Dataset) -> int:
    """Count the chains whose mean (channel, lag, source) holds every true source, up to a shift."""
    units = [
        t / np.linalg.norm(t, axis=(-3, -2), keepdims=True)
        for t in (transfer, truth["transfer"].values)
    ]
    found, true = (np.fft.rfft(unit, 2 * LAGS, axis=-2) for unit in units)
    cosines = np.abs(np.fft.irfft(np.einsum("cifd,ife->cedf", found, true.conj())))
    return int(np.sum(cosines.max(axis=(2, 3)).min(axis=1) > 0.95))


def race_nuts(shape: tuple[int, int], rank: int, reach: int, seed: int) -> None:
    data, truth = bf.simulate.slcm(shape, rank, reach=reach, random_seed=seed)
    options = {"random_seed": seed, "progressbar": False}
    _, mode_seconds = timed(lambda: bf.find_map(bf.models.slcm(data, 2 * rank), **options))
    ours, seconds = timed(lambda: bf.sample(bf.models.slcm(data, 2 * rank), **options))
    posterior = ours["posterior"]
    rows, times = np.unravel_index(np.arange(0, data.size, data.size // CELLS), shape)
    times = np.maximum(times, LAGS)[:, None] - np.arange(LAGS)
    cells = np.sum(
        posterior["transfer"].values[:, :, rows] * posterior["source"].values[:, :, times],
        axis=(3, 4),
    )
    compiled = nutpie.compile_pymc_model(hand_written(data, rank))
    with threadpool_limits(1):
        nuts, nuts_seconds = timed(
            nutpie.sample, compiled, draws=300, chains=4, cores=2, seed=seed, progress_bar=False
        )
    results = {
        "bf.sample": (cells, seconds, posterior["transfer"].values),
        "nutpie": (
            nuts["posterior"]["cells"].values,
            nuts_seconds,
            nuts["posterior"]["transfer"].values.swapaxes(3, 4),
        ),
    }
    print(f"\n{shape[0]} x {shape[1]}, {rank} sources; bf.find_map takes {mode_seconds:.2f} s")
    rates = []
    for name, (draws, took, transfer) in results.items():
        rates.append(np.median(az.ess(draws, chain_axis=0, draw_axis=1)) / took)
        right = chains_right(transfer.mean(axis=1), truth)
        print(
            f"  {name}: {took:.0f} s, {rates[-1]:.1f} effective draws a second, "
            f"{right} of 4 chains right"
        )
    print(f"  ratio: {rates[0] / rates[1]:.1f}")


def race_dtf(shape: tuple[int, int], seed: int) -> None:
    data = bf.simulate.slcm(shape, 2, reach=4, random_seed=seed).data
    ours, seconds = timed(bf.spectral.dtf, data)
    fitted, var_seconds = timed(VAR(data.values.T).fit, ours.attrs["max_order"], ic="aic")
    pieces = data.values[:, : shape[1] // 256 * 256].reshape(shape[0], -1, 256).T
    _, peer_seconds = timed(
        lambda: Connectivity.from_multitaper(Multitaper(pieces)).directed_transfer_function()
    )
    print(
        f"DTF of {shape[0]} x {shape[1]}: {seconds:.2f} s, order {ours.attrs['order']}. "
        f"statsmodels' fit takes {var_seconds / seconds:.1f} times that (order {fitted.k_ar}), "
        f"and spectral_connectivity {peer_seconds / seconds:.1f} times."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--large", action="store_true", help="also race NUTS on 64 x 2000")
    options = parser.parse_args()
    small = bf.simulate.slcm((6, 300), 1, reach=3, random_seed=0).data
    bf.sample(
        bf.models.slcm(small, 2), 5, tune=5, progressbar=False, compute_convergence_checks=False
    )
    bf.spectral.dtf(small)
    for shape in ((6, 2000), (30, 30000)):
        race_dtf(shape, options.seed)
    race_nuts((16, 500), 2, 6, options.seed)
    if options.large:
        race_nuts((64, 2000), 4, 12, options.seed)


if __name__ == "__main__":
    main()
