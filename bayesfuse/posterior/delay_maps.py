"""Which voxels respond earlier or later."""

import numpy as np
import xarray as xr

from bayesfuse.data.timebase import time_step
from bayesfuse.posterior.latency import slice_dim
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

# A silent voxel's loading lies this many posterior deviations from zero about once in 370.
_CLEAR_LOADING = 3.0
# A delay is informed if its spread is below a share of its prior's, or of a sample.
_SHARE_OF_PRIOR, _SHARE_OF_SAMPLE = 0.8, 0.25


def delay_map(idata: xr.DataTree, component: int = 0) -> xr.Dataset:
    """Return each voxel's delay, where the data say anything about it.

    A voxel that does not respond has only its prior for a delay. One is informed if its loading is
    3 posterior standard deviations from zero, and its delay's standard deviation is under 0.8 of
    the prior's or under a quarter of a sample.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP, usually with ``delay_dim="voxel"``.
    component : int

    Returns
    -------
    xarray.Dataset
        Along the delays' dim: the posterior mean `delay` and its `delay_sd`, both NaN unless
        `informed`, and the mean `loading`. `bayesfuse.to_nifti` writes each as an image.
    """
    fit = Fit(idata)
    if "delay" not in fit.posterior or np.ndim(component):
        raise ValueError(
            "A delay map needs one component of a fit of bf.models.shift_cp(x, delay_dim='voxel')."
        )
    draws = fit.posterior.sel(component=fit.checked(component)[0], drop=True)
    delays, loadings = draws["delay"], draws[f"{slice_dim(fit)}_factor"]
    loading, spread = loadings.mean(SAMPLE_DIMS), delays.std(SAMPLE_DIMS, keep_attrs=True)
    widest = max(
        _SHARE_OF_PRIOR * float(draws["delay_scale"].mean()), _SHARE_OF_SAMPLE * time_step(fit.data)
    )
    informed = (abs(loading) > _CLEAR_LOADING * loadings.std(SAMPLE_DIMS)) & (spread < widest)
    timed = xr.Dataset({"delay": delays.mean(SAMPLE_DIMS, keep_attrs=True), "delay_sd": spread})
    return timed.where(informed).assign(loading=loading, informed=informed)
