"""Rayleigh's test, and corrections for the many points of a time-frequency map."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import false_discovery_control

from bayesfuse.data.arguments import check_choice
from bayesfuse.spectral.epochs import COUNT

_METHODS = ("fdr", "fdr_by", "holm")


def rayleigh_test(locking: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Return the p-value of each point's phase locking, against phases that are uniform.

    For N epochs and a size R, it is ``exp(sqrt(1 + 4N + 4N**2 (1 - R**2)) - (1 + 2N))``, which
    holds for few epochs too. Pass the result to `correct` before reading a map.

    Parameters
    ----------
    locking : xarray.DataArray or xarray.Dataset
        The result of `event_related_measures` or its `itpc`, or that of `erpcoh`.

    Returns
    -------
    xarray.DataArray
        NaN at the `edge`, where an epoch's end gives noise a phase, and with under 2 epochs.
    """
    if isinstance(locking, xr.Dataset) and "itpc" in locking:
        locking = locking["itpc"]
    is_labelled = isinstance(locking, xr.DataArray) and {COUNT, "edge"} <= set(locking.coords)
    if not is_labelled or locking.attrs.get("measure", locking.name) not in ("itpc", "erpcoh"):
        raise ValueError(
            "`locking` must be the `itpc` of event_related_measures or the result of erpcoh, with "
            "its coordinates. Test other measures with bf.spectral.baseline_thresholds."
        )
    sizes: Any = abs(locking).clip(max=1.0)
    count = locking[COUNT] * 1.0
    p_value = np.exp(np.sqrt((1 - sizes**2) * 4 * count**2 + 4 * count + 1) - (1 + 2 * count))
    return (
        xr.DataArray(p_value)
        .where(~locking["edge"] & (count > 1))
        .rename("p_value")
        .drop_attrs(deep=False)
    )


def correct(p_values: xr.DataArray, method: str = "fdr") -> xr.DataArray:
    """Adjust p-values for the number of points tested: all of those that are not NaN.

    Parameters
    ----------
    p_values : xarray.DataArray
        Select the channels, frequencies and times of interest first, and before looking at them.
    method : {"fdr", "fdr_by", "holm"}
        "fdr" (Benjamini and Hochberg) holds the expected share of false points among those found,
        for maps whose errors are positively correlated, as neighbours' are. "fdr_by" holds it for
        any dependence, and "holm" holds the chance of any false point. All are cautious on smooth
        maps.

    Returns
    -------
    xarray.DataArray
        Compare these with your level.
    """
    check_choice(_METHODS, method=method)
    if not isinstance(p_values, xr.DataArray) or ((p_values < 0) | (p_values > 1)).any():
        raise ValueError("`p_values` must be a DataArray of numbers from 0 to 1.")
    adjusted = p_values.values.astype(float)
    tested = ~np.isnan(adjusted)
    values = adjusted[tested]
    if method == "holm":
        order = np.argsort(values)
        values[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    elif len(values):
        values = false_discovery_control(values, method="by" if method == "fdr_by" else "bh")
    adjusted[tested] = np.minimum(values, 1.0)
    return p_values.copy(data=adjusted).assign_attrs(correction=method)
