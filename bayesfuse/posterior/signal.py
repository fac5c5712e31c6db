"""The fitted signal."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesfuse.sampling.fit import Fit


def reconstruct(idata: xr.DataTree, components: int | Sequence[int] | None = None) -> xr.DataArray:
    """Return the posterior mean of the signal, with the missing cells filled.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    components : int or sequence of int, optional
        The components to sum. By default, all.

    Returns
    -------
    xarray.DataArray
        Labelled as the data, and in their units.
    """
    fit = Fit(idata)
    if components is not None:
        wanted, known = np.atleast_1d(components), fit.posterior["component"].values
        if not np.isin(wanted, known).all():
            raise ValueError(f"`components` must be among {known.tolist()}, not {components!r}.")
        fit.posterior = fit.posterior.sel(component=wanted)
    return fit.data.copy(data=fit.decomposition.predict(fit.draws(), fit.dims))
