"""The time of one effective draw: bf.sample beside nutpie, on the same data and with the same cap.

That is the time over the least bulk ESS of the signal at 50 cells. nutpie runs two chains with its
defaults on models written for it, under white noise, and its compilation is not counted. A chain is
right if its mean at those cells is as near the truth as that of our best chain, within a half.
"""

from collections.abc import Callable, Iterator
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from race import CORES, Race, timed
from threadpoolctl import threadpool_limits

import bayesfuse as bf
from bayesfuse.data.simulation import Simulation
from bayesfuse.sampling.fit import Fit

CELLS, LAGS, MAX_DELAY = 50, 11, 0.2

Signal = Callable[[xr.DataArray, int], pt.TensorVariable]


def cp_signal(data: xr.DataArray, cap: int, centred: bool) -> pt.TensorVariable:
    """NUTS is sensitive to the hyperprior. These two gave it the most effective draws of five."""
    if centred:
        spread, size = pm.Gamma("precision", 1.0, 0.01, shape=cap) ** -0.5, 1.0
    else:
        spread, size = 1.0, pm.LogNormal("size", -3.0, 2.0, shape=cap)
    a, b, c = (pm.Normal(dim, 0.0, spread, shape=(n, cap)) for dim, n in data.sizes.items())
    return (a[:, None] * b).reshape((-1, cap)) @ (c * size).T


def shifted_signal(data: xr.DataArray, cap: int) -> pt.TensorVariable:
    """Courses are sums of the 20 slowest sinusoids, so a delay is a phase and has a gradient."""
    channels, _, trials = data.shape
    rates = 2 * np.pi * np.arange(20)
    angles = np.outer(data["time"], rates)
    maps = pm.Normal("maps", shape=(channels, cap)) * pm.LogNormal("size", -3.0, 2.0, shape=cap)
    even, odd = (pm.Normal(name, shape=(cap, len(rates), 1)) for name in ("even", "odd"))
    phases = rates[:, None] * pm.Normal("delay", 0.0, MAX_DELAY / 4, shape=(cap, 1, trials))
    cos, sin = pt.cos(phases), pt.sin(phases)
    weights = pt.concatenate([even * cos - odd * sin, even * sin + odd * cos], axis=1)
    weights *= pm.Normal("gain", 1.0, 0.5, shape=(cap, 1, trials))
    responses = np.hstack([np.cos(angles), np.sin(angles)]) @ weights
    return maps @ responses.reshape((cap, -1))


def source_signal(data: xr.DataArray, cap: int) -> pt.TensorVariable:
    """The sources are AR(1), as the simulated ones are."""
    channels, size = data.shape
    memory = pm.Uniform("memory", -1, 1, shape=(cap, 1))
    series = pm.Flat("series", shape=(cap, size + LAGS - 1))
    innovations = pt.concatenate([series[:, :1], series[:, 1:] - memory * series[:, :-1]], axis=1)
    pm.Potential("prior", -pt.sum(innovations**2) / 2)
    spread = pm.LogNormal("spread", -3.0, 2.0, shape=(cap, 1))
    transfer = spread * pm.Laplace("weights", 0.0, 1.0, shape=(channels, cap, LAGS))
    windows = pt.stack([series[:, LAGS - 1 - k :][:, :size] for k in range(LAGS)], axis=1)
    return transfer.reshape((channels, -1)) @ windows.reshape((-1, size))


def by_nuts(
    signal: Signal, data: xr.DataArray, cap: int, cells: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    scale = float(data.std())
    with pm.Model() as model:
        mean = signal(data, cap).ravel()
        pm.Deterministic("cells", scale * mean[cells])
        pm.Normal("x", mean, pm.HalfNormal("noise_sd"), observed=data.values.ravel() / scale)
    compiled = nutpie.compile_pymc_model(model)
    with threadpool_limits(1):
        idata, seconds = timed(
            nutpie.sample, compiled, chains=CORES, cores=CORES, seed=seed, progress_bar=False
        )
    return idata["posterior"]["cells"].values, seconds


def by_kernel(
    build: Callable[[], pm.Model], cells: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    options = {"cores": CORES, "random_seed": seed, "progressbar": False}
    idata, seconds = timed(lambda: bf.sample(build(), **options))
    fit, chains = Fit(idata), idata["posterior"].sizes["chain"]
    draws, offset = fit.draws(), (xr.zeros_like(fit.data) + fit.offset).values.ravel()[cells]
    each = ({n: own[k : k + 1] for n, own in draws.items()} for k in range(len(draws["order"])))
    signals = [fit.predict(draw).ravel()[cells] + offset for draw in each]
    return np.reshape(signals, (chains, -1, len(cells))), seconds


def race(
    task: str, case: Simulation, cap: int, build: Callable, peers: list[Signal], seed: int
) -> Iterator[Race]:
    """Race with the same cap, and for the SLCM also with nutpie told the true number."""
    data, true = case.data, case.truth["signal"].values.ravel()
    chances = np.abs(true) / np.abs(true).sum()
    cells = np.random.default_rng(0).choice(true.size, CELLS, replace=False, p=chances)

    def cost(run: tuple[np.ndarray, float]) -> float:
        return run[1] / az.ess(run[0], chain_axis=0, draw_axis=1).min()

    bf.sample(build(data, cap), 5, tune=0, chains=1, progressbar=False)
    runs = [by_kernel(partial(build, data, cap), cells, seed + k) for k in range(3)]
    ours = sorted(runs, key=cost)[1]
    name, rank = (
        f"{task}, {' x '.join(map(str, data.shape))}, cap {cap}",
        case.truth.sizes["component"],
    )
    for peer, own_cap in [("nutpie", cap), ("nutpie told the rank", rank)][: 1 + (task == "SLCM")]:
        theirs = min((by_nuts(signal, data, own_cap, cells, seed) for signal in peers), key=cost)
        errors = [
            np.linalg.norm(run[0].mean(axis=1) - true[cells], axis=1) for run in (ours, theirs)
        ]
        right = [own < 1.5 * errors[0].min() for own in errors]
        quality = (
            f"{ours[1]:.1f} s a fit with {right[0].sum()} of {len(right[0])} chains right, against "
            f"{theirs[1]:.0f} s with {right[1].sum()} of {len(right[1])}"
        )
        as_good = bool(errors[0].max() < 1.5 * min(errors[0].min(), errors[1].min()))
        yield Race(name, peer, cost(ours), cost(theirs), quality, as_good)


def results(seed: int) -> Iterator[Race]:
    forms = [partial(cp_signal, centred=centred) for centred in (True, False)]
    case = bf.simulate.cp((32, 128, 80), 4, random_seed=seed)
    yield from race("CP", case, 8, partial(bf.models.cp, noise="white"), forms, seed)
    case = bf.simulate.shift_cp((16, 128, 60), 2, random_seed=seed)
    build = partial(bf.models.shift_cp, max_delay=MAX_DELAY, noise="white")
    yield from race("shift-CP", case, 4, build, [shifted_signal], seed)
    case = bf.simulate.slcm((16, 500), 2, reach=6, random_seed=seed)
    yield from race("SLCM", case, 4, bf.models.slcm, [source_signal], seed)
