"""Whole scripts in new processes: their time, and their peak memory over all processes."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

SMALL_FIT = """
import bayesfuse as bf
data = bf.simulate.cp((16, 64, 30), 3, random_seed={seed}).data
print("order", int(bf.model_order(bf.sample(bf.models.cp(data, 6), progressbar=False)).idxmax()))
"""
VOXELS = """
import numpy as np, xarray as xr, bayesfuse as bf
rng = np.random.default_rng({seed})
maps, steps, gains = (rng.standard_normal((n, 5), "float32") for n in (50_000, 40, 60))
patterns = (np.cumsum(steps, axis=0)[:, None] * gains).reshape(-1, 5)
values = rng.standard_normal((50_000, 40 * 60), "float32")
for start in range(0, len(values), 1000):
    values[start : start + 1000] += maps[start : start + 1000] @ patterns.T / patterns.std() / 4
data = xr.DataArray(values.reshape(-1, 40, 60), dims=("voxel", "time", "trial"))
fit = bf.sample(bf.models.cp(data), random_seed=0, progressbar=False)
active = bf.summary(fit).query("status == 'active'")
print(f"order {{len(active)}}, R-hat {{active['r_hat'].max():.2f}},", end=" ")
print(fit["posterior"].sizes["draw"], "draws a chain")
"""


def measure(script: str) -> str:
    """Pages that processes share count once."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-W", "ignore", "-c", script]
    process = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
            process.wait(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return (
        f"{time.perf_counter() - start:.2f} s, {peak / 1e9:.2f} GB {process.stdout.read().strip()}"
    )


def results(seed: int) -> Iterator[str]:
    yield f"import bayesfuse: {measure('import bayesfuse')}"
    measure(SMALL_FIT.format(seed=seed))
    yield f"a small fit: {measure(SMALL_FIT.format(seed=seed))}"
    yield f"50,000 x 40 x 60 in single precision: {measure(VOXELS.format(seed=seed))}"
