"""The fitted signal."""

from collections.abc import Sequence

import xarray as xr

from bayesfuse.kernels.locking import to_locking
from bayesfuse.sampling.fit import Fit


def reconstruct(idata: xr.DataTree, components: int | Sequence[int] | None = None) -> xr.DataArray:
    """Return the posterior mean of the signal, with the missing cells filled.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    components : int or sequence of int, optional
        The components to sum. By default all, with any offset that the model took off the data,
        and with linearised phase locking taken back to its own scale.

    Returns
    -------
    xarray.DataArray
        Labelled as the data, and in their units.
    """
    fit = Fit(idata)
    if components is not None:
        fit = fit.select(component=fit.checked(components))
    signal = fit.data.copy(data=fit.predict(fit.draws()))
    if components is not None:
        return signal
    signal = signal.copy(data=(signal + fit.offset).values)
    return (
        signal.copy(data=to_locking(signal.values)).drop_attrs(deep=False)
        if fit.settings.get("linearised")
        else signal
    )
