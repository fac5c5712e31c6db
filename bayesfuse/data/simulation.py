"""What every simulator of a decomposition takes and returns."""

from typing import NamedTuple

import numpy as np
import xarray as xr

Seed = int | np.random.Generator | None


class Simulation(NamedTuple):
    """Simulated `data`, and the `truth`: the `signal` and its parts under the posterior's names."""

    data: xr.DataArray
    truth: xr.Dataset
