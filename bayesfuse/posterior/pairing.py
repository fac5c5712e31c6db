"""The same components in separate fits."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.signal import correlate

from bayesfuse.data.timebase import time_step
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

_MOST_PASSES = 5


def match_components(
    fits: Mapping[Any, xr.DataTree] | Sequence[xr.DataTree],
    dims: str | Sequence[str] | None = None,
    *,
    min_congruence: float = 0.7,
    max_shift: float | None = None,
) -> pd.DataFrame:
    """Pair the active components of separate fits, such as one for each subject.

    Two components' congruence is the product, over `dims`, of the absolute cosines between their
    mean profiles, on the entries that both have. Time courses are compared at their best shift.
    Each fit's components go one to one to the matches with whose members they agree best.

    Parameters
    ----------
    fits : mapping or sequence of xarray.DataTree
        Fits of CP, shift-CP, convolutive CP or infinite NMF.
    dims : str or sequence of str, optional
        By default, all dims that the fits share but `trial` and `subject`.
    min_congruence : float
        A component that agrees less than this with every match starts one of its own.
    max_shift : float, optional
        The largest shift, in the units of `time`. By default, a tenth of the epoch.

    Returns
    -------
    pandas.DataFrame
        A row for each `fit` and `component`: its `match`, numbered from the commonest; its mean
        `congruence` with that match's other members (NaN if alone); and for each dim the
        ``<dim>_sign`` that makes it resemble the match's first member.
    """
    named = dict(fits) if isinstance(fits, Mapping) and not isinstance(fits, xr.DataTree) else None
    named = dict(enumerate(fits)) if isinstance(fits, list | tuple) else named
    if named is None or len(named) < 2:
        raise ValueError("`fits` must be a list or a mapping of at least 2 fits.")
    views = {name: Fit(idata) for name, idata in named.items()}
    chosen = _shared_dims(list(views.values()), dims)
    members = [(name, k) for name, fit in views.items() for k in fit.active_components()]
    owners = np.array([list(views).index(name) for name, _ in members], int)
    cosines = {dim: _cosines(list(views.values()), owners, dim, max_shift) for dim in chosen}
    congruence = np.abs(np.prod(list(cosines.values()), axis=0))
    matches = _assign(congruence, owners, min_congruence)
    rows = []
    for number, match in enumerate(pd.Series(matches).value_counts().index):
        own = np.flatnonzero(matches == match)
        for k in own:
            mean = congruence[k, own[own != k]].mean() if len(own) > 1 else np.nan
            signs = (-1 if cosines[dim][own[0], k] < 0 else 1 for dim in chosen)
            rows.append((number, *members[k], mean, *signs))
    columns = ["match", "fit", "component", "congruence", *(f"{dim}_sign" for dim in chosen)]
    return pd.DataFrame(rows, columns=columns)


def _shared_dims(fits: list[Fit], dims: str | Sequence[str] | None) -> list[str]:
    shared = [dim for dim in fits[0].dims if all(dim in fit.dims for fit in fits)]
    usual = [dim for dim in shared if dim not in ("trial", "subject")]
    chosen = usual if dims is None else [dims] if isinstance(dims, str) else list(dims)
    if not chosen or not set(chosen) <= set(shared):
        raise ValueError(f"`dims` must be among those that all fits have, {shared}, not {chosen}.")
    if "time" in chosen:
        steps = [time_step(fit.data) for fit in fits]
        if not np.allclose(steps, steps[0], rtol=1e-3):
            raise ValueError("The fits have different sampling rates. Leave 'time' out of `dims`.")
    return chosen


def _cosines(fits: list[Fit], owners: np.ndarray, dim: str, max_shift: float | None) -> np.ndarray:
    """Return the signed cosine between each two components' profiles along one dim."""
    profiles = []
    for fit in fits:
        mean = fit.profile(dim).sel(component=fit.active_components()).mean(SAMPLE_DIMS)
        seen = fit.data.notnull().any([other for other in fit.dims if other != dim])
        profiles.append(
            mean.reset_coords(drop=True).isel({dim: seen.values}).rename(component="own")
        )
    result = np.eye(len(owners))
    for i, j in itertools.combinations(np.unique(owners), 2):
        first, second, reach = profiles[i], profiles[j], 0
        if dim == "time":
            step = time_step(fits[i].data)
            second = second.reindex_like(first[dim], method="nearest", tolerance=_half(first, step))
            second = second.dropna(dim)
            reach = first.sizes[dim] // 10 if max_shift is None else round(max_shift / step)
        first, second = xr.align(first, second, exclude=["own"])
        if not first.sizes[dim]:
            raise ValueError(f"Two fits share no entry of {dim!r}. Leave it out of `dims`.")
        block = [[_best_cosine(a, b, reach) for b in second.values.T] for a in first.values.T]
        result[np.ix_(owners == i, owners == j)] = block
        result[np.ix_(owners == j, owners == i)] = np.transpose(block)
    return result


def _half(profile: xr.DataArray, step: float) -> Any:
    return pd.Timedelta(seconds=step / 2) if profile["time"].dtype.kind in "mM" else step / 2


def _best_cosine(first: np.ndarray, second: np.ndarray, reach: int) -> float:
    middle = len(first) - 1
    products = correlate(first, second)[max(middle - reach, 0) : middle + reach + 1]
    return products[np.abs(products).argmax()] / (np.linalg.norm(first) * np.linalg.norm(second))


def _assign(congruence: np.ndarray, owners: np.ndarray, least: float) -> np.ndarray:
    """Return each component's match, by giving each fit in turn its best places."""
    matches = np.arange(len(owners))
    for owner in np.tile(np.unique(owners), _MOST_PASSES):
        own, labels = np.flatnonzero(owners == owner), np.unique(matches[owners != owner])
        members = (matches == labels[:, None]) & (owners != owner)
        # Summing the excess over members lets a common match outbid a lone near-copy.
        gains = np.maximum((congruence[own] - least) @ members.T, 0)
        matches[own] = matches.max() + 1 + np.arange(len(own))
        for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if gains[row, column] > 0:
                matches[own[row]] = labels[column]
    return matches
