"""Plots of a fit, and the page made from them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from os import PathLike

    import xarray as xr

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plot"])


def report(
    result: xr.DataTree,
    path: str | PathLike[str],
    title: str | None = None,
    *,
    covariate: object = None,
) -> Path:
    """Write one self-contained HTML page about a fit.

    Parameters
    ----------
    result : xarray.DataTree
        What `bayesfuse.sample` returned, or the same reloaded from netCDF.
    path : path-like
        The file to write. An earlier file stays whole until the new one is complete.
    title : str, optional
        The page's heading.
    covariate : str or array-like, optional
        What to draw delays against, as in `bayesfuse.plot.latencies`.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    from bayesfuse.report.page import write_page

    return write_page(result, Path(path), title, covariate)
