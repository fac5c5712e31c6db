"""Whether CP's components can be read one by one."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.kernels.matching import unit_columns
from bayesfuse.kernels.products import hadamard
from bayesfuse.sampling.fit import Fit

DEGENERATE_COSINE = -0.85
# Two profiles that are truly equal differ, as estimates, by about one posterior deviation.
_DEPENDENT_DEVIATIONS = 1.5
_MOST_SUBSETS = 5000
_MOST_CORE_CELLS = 10**7


def degeneracy(idata: xr.DataTree) -> pd.DataFrame:
    """Find pairs of active components that largely cancel each other.

    For components d and e, the measure is the product over dims of the cosine between their
    profiles. Below -0.85 the pair is degenerate: their strengths are inflated and only their sum
    means anything. It happens when the data are not trilinear, as when a response comes earlier
    or later from trial to trial. Try `bayesfuse.models.shift_cp`, non-negativity along a dim, or
    a lower cap.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    pandas.DataFrame
        A row for each pair (`first`, `second`) of components that are at times active together,
        the worst first: the mean `cosine` over those draws, the `probability` that both are
        active with a cosine below -0.85, and whether the mean makes them `degenerate`.
    """
    fit = Fit(idata)
    draws, labels = fit.draws(), fit.posterior["component"].values
    profiles = [draws[str(fit.factor(dim).name)] for dim in fit.dims]
    cosines = hadamard([profile.swapaxes(1, 2) @ profile for profile in profiles])
    active = fit.active().values.reshape(len(cosines), -1)
    rows = []
    for d, e in itertools.combinations(range(len(labels)), 2):
        both = active[:, d] & active[:, e]
        if both.mean() >= 0.1:
            low = np.mean(both & (cosines[:, d, e] < DEGENERATE_COSINE))
            rows.append((labels[d], labels[e], cosines[both, d, e].mean(), low))
    table = pd.DataFrame(rows, columns=["first", "second", "cosine", "probability"])
    table["degenerate"] = table["cosine"] < DEGENERATE_COSINE
    return table.sort_values("cosine", ignore_index=True)


def core_consistency(idata: xr.DataTree) -> float:
    """Return how free the active components are of interactions (Bro and Kiers, 2003).

    With the profiles held fixed, a full Tucker core G is fitted to the whitened data by least
    squares. CP assumes the superdiagonal core I, and the result is ``100 (1 - |G - I|^2 / D)``
    for D components. Above 90 the data are trilinear; below 50 the components interact or there
    are too many, and a higher `min_share` or a lower cap may give a model that can be read.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    float
        The median over chains, each at its mean profiles. NaN where the measure is undefined:
        for a matrix, without components, with more components than a dim has entries, or with
        delays, filters or transfer functions.
    """
    fit = Fit(idata).at_knots()
    if fit.decomposition.timing or fit.decomposition.parts:
        return math.nan
    structure = fit.noise_structure()
    dims = tuple(axis.dim for axis in structure.axes)
    values = []
    for chain in fit.posterior["chain"].values:
        part = fit.select(chain=[chain])
        active = part.active_components()
        sizes = [size for size in fit.data.shape if size > 1]
        count = len(active)
        if len(sizes) < 3 or not 0 < count <= min(sizes) or count ** len(sizes) > _MOST_CORE_CELLS:
            continue
        draws = part.draws(50)
        noise = structure.with_values({name: value[-1] for name, value in draws.items()})
        data = fit.centred.transpose(*dims).values
        if np.isnan(data).any():
            data = np.where(np.isnan(data), fit.predict(draws, dims), data)
        mean = part.posterior.sel(component=active).mean(("chain", "draw"))
        # Sharing each strength evenly between the dims keeps their order from mattering.
        weights = mean["strength"].values.copy()
        for dim in dims:
            if fit.data.sizes[dim] == 1:
                weights *= mean[f"{dim}_factor"].values[0]
            elif f"{dim}_knot" in mean.dims:
                weights *= np.linalg.norm(mean[f"{dim}_factor"].values, axis=0)
        share, signs = np.abs(weights) ** (1 / len(sizes)), np.sign(weights)
        core = data.squeeze()
        for axis in noise.axes:
            if len(axis.present) > 1:
                profile = unit_columns(mean[f"{axis.dim}_factor"].values)[0] * share
                weighted = axis.weigh(profile)
                core = np.tensordot(core, weighted @ np.linalg.pinv(profile.T @ weighted), (0, 0))
        core[np.diag_indices(count, core.ndim)] -= signs
        values.append(100 * (1 - np.sum(core**2) / count))
    return float(np.median(values)) if values else math.nan


class KruskalCondition(NamedTuple):
    """Each dim's k-rank, the sum that uniqueness needs, and whether they reach it."""

    k_ranks: dict[str, int]
    required: int
    holds: bool


def kruskal_condition(idata: xr.DataTree) -> KruskalCondition:
    """Check Kruskal's sufficient condition for the active components to be unique.

    A factor's k-rank is the largest k for which any k of its profiles are linearly independent,
    here by more than their posterior uncertainty. D components in N dims are unique, up to order
    and scale, if the k-ranks sum to at least ``2 D + N - 1``; a single component always is. If
    the condition fails, the components may still be unique, but it may also be the prior that
    separates them: trust their sum more than each alone. It always fails for a matrix.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.

    Returns
    -------
    KruskalCondition
        Where a k-rank would need too many subsets to settle, it is a lower bound.
    """
    fit = Fit(idata)
    if fit.decomposition.timing:
        raise ValueError(
            f"Kruskal's condition is about plain CP, and this is {fit.decomposition.title}. "
            "Use bf.chain_agreement to see whether its components are well determined."
        )
    active = fit.active_components()
    k_ranks = {}
    for dim in fit.dims:
        profiles = fit.factor(dim).sel(component=active).values
        deviations = np.sqrt(profiles.var(axis=(0, 1)).sum(axis=0))
        k_ranks[dim] = _k_rank(profiles.mean(axis=(0, 1)), deviations)
    required = 2 * len(active) + len(fit.dims) - 1
    return KruskalCondition(k_ranks, required, len(active) < 2 or sum(k_ranks.values()) >= required)


def _k_rank(factor: np.ndarray, deviations: np.ndarray) -> int:
    gram, count = factor.T @ factor, factor.shape[1]

    def independent(size: int) -> bool:
        subsets = np.array(list(itertools.combinations(range(count), size)))
        squares, vectors = np.linalg.eigh(gram[subsets[:, :, None], subsets[:, None, :]])
        uncertainty = np.sum((vectors[:, :, 0] * deviations[subsets]) ** 2, axis=1)
        return bool(np.all(squares[:, 0] > _DEPENDENT_DEVIATIONS**2 * uncertainty + 1e-12))

    if count < 2 or independent(count):
        return count
    size = 2
    while size < count and math.comb(count, size) <= _MOST_SUBSETS and independent(size):
        size += 1
    return size - 1
