"""A user's mask of channels and lags, as one array."""

import numpy as np
import xarray as xr


def allowed_coefficients(data: xr.DataArray, lag_count: int, mask: object) -> np.ndarray:
    """Check `mask`, and return (channel, lag): whether a source may have a coefficient there."""
    sizes = {"channel": data.sizes["channel"], "lag": lag_count}
    given = _labelled(True if mask is None else mask, sizes)
    if not np.isin(given.values, (0, 1)).all():
        raise ValueError("`mask` must hold only True and False. True allows a coefficient.")
    if not set(given.dims) <= sizes.keys():
        raise ValueError(
            f"`mask` has the dims {given.dims}, but may have only 'channel' and 'lag'. It holds "
            "for every source."
        )
    if "channel" in given.coords and given["channel"].ndim:
        known, named = data["channel"].to_index(), given["channel"].to_index()
        if not known.equals(named):
            if len(lacking := known.difference(named)):
                raise ValueError(f"`mask` lacks the channels {lacking.tolist()}. List them all.")
            given = given.sel(channel=known.values)
    if any(size != sizes[str(dim)] for dim, size in given.sizes.items()):
        raise ValueError(
            f"`mask` has the sizes {dict(given.sizes)}, but the model has {sizes}. Lags run from 0 "
            "to `max_lag`, both included."
        )
    allowed = given.variable.set_dims(sizes).transpose(*sizes).values.astype(bool, order="C")
    seen = data.notnull().any(set(data.dims) - {"channel"}).values
    if (count := np.sum(allowed.any(axis=1) & seen)) < 2:
        raise ValueError(
            f"A source must be able to reach 2 channels that hold data, but `x` and `mask` leave "
            f"{count}."
        )
    return allowed


def _labelled(mask: object, sizes: dict[str, int]) -> xr.DataArray:
    if isinstance(mask, xr.DataArray):
        return mask
    values = np.asarray(mask)
    if values.ndim == 1:
        dims = [dim for dim, size in sizes.items() if size == len(values)]
        if len(dims) != 1:
            raise ValueError(
                f"`mask` has {len(values)} entries, and the model has {sizes}. Give it one of "
                "those lengths and name its dim, as in xarray.DataArray(mask, dims='lag')."
            )
        return xr.DataArray(values, dims=dims)
    return xr.DataArray(values, dims=[*sizes, *map(str, range(2, values.ndim))][: values.ndim])
