"""Where an array keeps its time-frequency plane."""

import xarray as xr

PLANE = ("frequency", "time")


def plane_dim(array: xr.DataArray) -> str | None:
    """Return the dim along which both frequency and time vary, if the plane is unfolded."""
    dims = {array[name].dims if name in array.coords else () for name in PLANE}
    return str(own[0]) if len(dims) == 1 and len(own := dims.pop()) == 1 else None


def plane_dims(array: xr.DataArray) -> tuple[str, ...]:
    """Return the one or two dims that hold the plane; none if there is no plane."""
    if dim := plane_dim(array):
        return (dim,)
    return PLANE if set(PLANE) <= set(array.dims) else ()
