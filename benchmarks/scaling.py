"""What ten times the channels, samples or trials cost each model: time a sweep, and memory.

Memory is the peak that building the model and sweeping allocate. Delays and lags span as many
samples whatever the epoch's length.
"""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

import bayesfuse as bf
from bayesfuse.models.record import blueprint_of

SHAPE = {"channel": 24, "time": 100, "trial": 60}
SWEEPS = 36
SOURCES = {"channel": "covariance", "time": "sources", "trial": "variance"}
MODELS = {
    "CP, white noise": partial(bf.models.cp, noise="white"),
    "CP, learned noise": partial(bf.models.cp, noise=SOURCES),
    "shift-CP, white noise": partial(bf.models.shift_cp, max_delay=12, noise="white"),
    "shift-CP, learned noise": partial(bf.models.shift_cp, max_delay=12, noise=SOURCES),
    "conv-CP, learned noise": partial(bf.models.conv_cp, max_lag=12, noise=SOURCES),
    "SLCM": partial(bf.models.slcm, max_components=4),
    "infinite NMF": partial(bf.models.infinite_nmf, noise="white"),
}


def sweeper(model: pm.Model) -> Callable[[int], None]:
    blueprint, rng = blueprint_of(model), np.random.default_rng(0)
    kernel, problem = blueprint.decomposition.kernel, blueprint.problem
    if kernel.jumps:
        state = kernel.start_at(rng, problem, 3)
    else:
        state = kernel.from_values(problem, kernel.rehearse(problem))

    def sweep(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state = kernel.sweep(rng, problem, state, 1)

    return sweep


def cost(build: Callable[[xr.DataArray], pm.Model], sizes: dict, seed: int) -> np.ndarray:
    data = bf.simulate.cp(tuple(sizes.values()), 3, nonnegative=True, random_seed=seed).data
    tracemalloc.start()
    sweep = sweeper(build(data))
    sweep(SWEEPS // 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.perf_counter()
    sweep(SWEEPS)
    return np.array([(time.perf_counter() - start) / SWEEPS, peak])


def results(seed: int) -> Iterator[str]:
    with threadpool_limits(1):
        for name, build in MODELS.items():
            base = np.min([cost(build, SHAPE, seed) for _ in range(2)], axis=0)
            ratios = {d: cost(build, SHAPE | {d: 10 * n}, seed) / base for d, n in SHAPE.items()}
            each = (f"{dim} {r[0]:.1f} x time, {r[1]:.1f} x memory" for dim, r in ratios.items())
            yield f"{name}: {1e3 * base[0]:.1f} ms a sweep; {'; '.join(each)}"
