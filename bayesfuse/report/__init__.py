"""Plots of a fit, and the page made from them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import lazy_loader

if TYPE_CHECKING:
    from os import PathLike

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plot"])


def report(
    result: Any,
    path: str | PathLike[str],
    title: str | None = None,
    *,
    covariate: object = None,
) -> Path:
    """Write one self-contained HTML page about a fit, or about a fusion analysis.

    Parameters
    ----------
    result : xarray.DataTree, a result of `bayesfuse.fusion`, or a list of those results
        A fit from `bayesfuse.sample`; or any of a study, learning curves, a permutation test and a
        comparison of the same data. They may have been reloaded from netCDF.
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
    from bayesfuse.report.fusion_page import is_fusion, write_fusion_page

    if is_fusion(result):
        if covariate is not None:
            raise ValueError("`covariate` is for fits with delays, not for fusion results.")
        return write_fusion_page(result, Path(path), title)

    from bayesfuse.report.page import write_page

    return write_page(result, Path(path), title, covariate)
