"""What every simulator of a decomposition takes and returns."""

from typing import NamedTuple

import numpy as np
import xarray as xr

Seed = int | np.random.Generator | None


class Simulation(NamedTuple):
    """Simulated `data`, and the `truth`: the `signal` and its parts under the posterior's names."""

    data: xr.DataArray
    truth: xr.Dataset


def bump(times: np.ndarray, centre: float | np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """Return a Gaussian of height one."""
    return np.exp(-(((times - centre) / width) ** 2) / 2)


def two_lobes(times: np.ndarray, peak: float | np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """Return a peak that follows a smaller trough."""
    return bump(times, peak, width) - 0.6 * bump(times, peak - 7 / 3 * width, width)
