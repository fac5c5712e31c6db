"""The fitted signal."""

from collections.abc import Sequence

import xarray as xr

from bayesfuse.sampling.fit import Fit


def reconstruct(idata: xr.DataTree, components: int | Sequence[int] | None = None) -> xr.DataArray:
    """Return the posterior mean of the signal, with the missing cells filled.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    components : int or sequence of int, optional
        The components to sum. By default all, and the channels' means if an SLCM took them off.

    Returns
    -------
    xarray.DataArray
        Labelled as the data, and in their units.
    """
    fit = Fit(idata)
    if components is not None:
        fit = fit.select(component=fit.checked(components))
    signal = fit.data.copy(data=fit.predict(fit.draws()))
    return signal if components is not None else signal.copy(data=(signal + fit.offset).values)
