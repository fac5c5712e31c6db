"""Which structure the noise has along each dim of the data."""

import math
from collections.abc import Mapping, Set
from typing import cast

import numpy as np
import xarray as xr
from scipy.linalg import null_space
from threadpoolctl import threadpool_limits

from bayesfuse.kernels.dither import dither_for
from bayesfuse.kernels.hyperpriors import VAGUE_SHAPE, Hyperpriors
from bayesfuse.kernels.missing import Gaps, find_gaps
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import (
    AutoregressiveAxis,
    CovarianceAxis,
    SourceAxis,
    VarianceAxis,
    WhiteAxis,
    along,
)
from bayesfuse.kernels.noise_updates import NoisePrior
from bayesfuse.kernels.pieces import evenly, largest_size
from bayesfuse.kernels.smooth_axis import SmoothAxis
from bayesfuse.kernels.sources import SourceNoise
from bayesfuse.kernels.unmixing import find_unmixing
from bayesfuse.models import neighbours
from bayesfuse.models.whiteness import is_plainly_white

# In the order that the kernel wants its axes.
KINDS = ("white", "variance", "smooth", "covariance", "autoregressive", "sources")
_IN_SPACE, _IN_TIME = KINDS[2:4], KINDS[4:]

# Each draw stores half a covariance matrix: 0.8 GB for a default run at this size.
MOST_COVARIANCE_CHANNELS = 320
SHORTEST_SERIES = 4
# With fewer cells, learned noise and spurious components cannot be told apart.
_FEWEST_CELLS = 400
# With fewer repeats, a covariance describes a component as well as the component does.
_FEWEST_REPEATS = 3
# Below this share of observed neighbours, imputation mixes too slowly to learn a correlation.
_FEWEST_NEIGHBOURS = 0.25
# A spectrum for each source needs this many series, and this many samples for each channel.
_FEWEST_SOURCE_SERIES, _SAMPLES_A_CHANNEL = 10, 20
_LONGEST_MEMORY = 32
# The sources are found from at most this many cells.
_UNMIXED_CELLS = 2**23
# Single-precision rounding leaves about 1e-14 of the variance in an emptied direction.
_NULL_VARIANCE = 1e-12
_NOISE_FLOOR = 1e-12


def choose_kinds(
    x: xr.DataArray, noise: str | Mapping[str, str], varying: Set[str]
) -> dict[str, str]:
    """Return the kind of noise along each dim, from a builder's `noise` argument.

    `varying` holds the dim along which the time course varies, if there is one.
    """
    kinds = dict.fromkeys(map(str, x.dims), "white")
    if isinstance(noise, Mapping):
        _check_request(x, noise, varying)
        return kinds | dict(noise)
    if noise == "white":
        return kinds
    if noise != "auto":
        raise ValueError(
            f"`noise` must be 'auto', 'white' or a mapping from dims to kinds, not {noise!r}."
        )
    observed = x.notnull()
    if np.count_nonzero(observed) < _FEWEST_CELLS:
        return kinds
    sizes = {str(dim): size for dim, size in x.sizes.items() if size > 1}
    kinds |= {dim: "variance" for dim in ("channel", "voxel", "trial") if dim in sizes}
    with threadpool_limits(1):
        if is_plainly_white(x, bool(varying)):
            return kinds
    repeated = len(sizes) > 2 or "trial" in sizes
    if sizes.get("time", 0) >= SHORTEST_SERIES and repeated and _has_neighbours(observed, "time"):
        kinds["time"] = "autoregressive"
    repeats = math.prod(sorted(size for dim, size in sizes.items() if dim != "channel")[:-1])
    if (
        1 < sizes.get("channel", 0) <= MOST_COVARIANCE_CHANNELS
        and repeats >= _FEWEST_REPEATS
        and _has_neighbours(observed, "channel")
    ):
        kinds["channel"] = "covariance"
        samples = int(observed.any("channel").sum())
        if (
            kinds.get("time") == "autoregressive"
            and "channel" not in varying
            and samples >= _FEWEST_SOURCE_SERIES * sizes["time"]
            and samples >= _SAMPLES_A_CHANNEL * sizes["channel"]
            and not _has_gaps(observed, "time")
        ):
            kinds["time"] = "sources"
    elif "voxel" in sizes and "time" in sizes and neighbours.is_smooth(x, "voxel"):
        kinds["voxel"] = "smooth"
    return kinds


def separable(
    x: xr.DataArray, noise: str | Mapping[str, str], varying: Set[str]
) -> str | Mapping[str, str]:
    """Return a builder's `noise` for a model that gives all sources one spectrum."""
    kinds = choose_kinds(x, noise, varying)
    if "sources" not in kinds.values():
        return noise
    if noise != "auto":
        raise ValueError("`noise`: this model does not take 'sources'. Use 'autoregressive'.")
    return {dim: "autoregressive" if kind == "sources" else kind for dim, kind in kinds.items()}


def diagonal_kinds(x: xr.DataArray, noise: str | Mapping[str, str]) -> dict[str, str]:
    """Return the kinds for a model whose components alone may link one channel to another."""
    kinds = choose_kinds(x, noise, set())
    offered = {"channel": "variance", "time": "autoregressive"}
    if noise == "auto" and kinds["channel"] != "white":
        kinds = dict.fromkeys(kinds, "white") | offered
        if x.sizes["time"] < SHORTEST_SERIES or not _has_neighbours(x.notnull(), "time"):
            kinds["time"] = "white"
    for dim, kind in kinds.items():
        if kind not in ("white", offered.get(dim)):
            raise ValueError(
                f"`noise` gives {dim!r} the kind {kind!r}, which this model does not take. Beside "
                f"'white', it takes {offered}."
            )
    return kinds


def _has_gaps(observed: xr.DataArray, time: str) -> bool:
    """Return whether anything is missing but whole slices of the dims other than `time`."""
    present = [
        observed.any(set(observed.dims) - {dim}).sum() for dim in observed.dims if dim != time
    ]
    return int(observed.sum()) < observed.sizes[time] * math.prod(map(int, present))


def _has_neighbours(observed: xr.DataArray, dim: str) -> bool:
    cells = np.moveaxis(observed.values, observed.get_axis_num(dim), 0)
    if cells.all():
        return True
    cells = cells[cells.reshape(len(cells), -1).any(axis=1)]
    return (cells[1:] & cells[:-1]).sum() > _FEWEST_NEIGHBOURS * cells[1:].sum()


def _check_request(x: xr.DataArray, request: Mapping[str, str], varying: Set[str]) -> None:
    for dim, kind in request.items():
        if dim not in x.dims:
            raise ValueError(f"`noise` names the unknown dim {dim!r}. Choose from {x.dims}.")
        if kind not in KINDS:
            raise ValueError(f"`noise` gives {dim!r} the kind {kind!r}. Choose from {KINDS}.")
        alike = _IN_TIME if kind in _IN_TIME else _IN_SPACE
        if kind in KINDS[2:] and sum(other in alike for other in request.values()) > 1:
            raise ValueError(f"`noise` may give the kinds {alike} to one dim only.")
        if kind == "sources" and (
            x.ndim < 3 or "covariance" not in request.values() or _has_gaps(x.notnull(), dim)
        ):
            raise ValueError(
                "`noise`: 'sources' needs a dim of the kind 'covariance', a third dim, and no "
                "missing cells. Use 'autoregressive'."
            )
        if kind == "sources" and any(
            dim != "time" or request.get(other) == "covariance" for other in varying
        ):
            raise ValueError(
                "`noise`: in this model only 'time' can have the kind 'sources', and only if the "
                "covariance is not along the delays' dim. Use 'autoregressive'."
            )
        if kind in _IN_TIME and x.sizes[dim] < SHORTEST_SERIES:
            raise ValueError(f"`noise`: an autoregression needs {SHORTEST_SERIES} samples.")
        if kind == "covariance" and x.sizes[dim] > MOST_COVARIANCE_CHANNELS:
            raise ValueError(
                f"`noise`: a covariance spans at most {MOST_COVARIANCE_CHANNELS} slices, and "
                f"{dim!r} has {x.sizes[dim]}. Use 'variance'."
            )


def _occupied_basis(x: xr.DataArray, dim: str, present: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the directions along `dim` in which the data vary."""
    identity = np.eye(len(present))[:, present]
    rows = x.transpose(dim, ...).values.reshape(len(present), -1)[present]
    rows = np.divide(rows, largest_size(rows), dtype=float, order="C")
    varies = np.nanmax(rows, axis=1) > np.nanmin(rows, axis=1)
    if varies.any():
        identity, rows = identity[:, varies], rows[varies]
    complete = rows[:, ~np.isnan(rows).any(axis=0)]
    if complete.shape[1] < 2 * len(rows):
        return identity
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(complete)))
    occupied = variances > _NULL_VARIANCE * variances[-1]
    return identity if occupied.all() or not occupied.any() else identity @ directions[:, occupied]


def _source_basis(x: xr.DataArray, dim: str, time: str, basis: np.ndarray) -> np.ndarray:
    slabs = x.transpose(..., dim, time).values.reshape(-1, x.sizes[dim], x.sizes[time])
    chosen = evenly(
        np.flatnonzero(~np.isnan(slabs).all(axis=(1, 2))), slabs[0].size, _UNMIXED_CELLS
    )
    slabs = np.divide(
        np.nan_to_num(slabs[chosen], copy=False), largest_size(slabs), dtype=float, order="C"
    )
    return basis @ find_unmixing(basis.T @ slabs).T


def unit_noise(
    x: xr.DataArray,
    kinds: Mapping[str, str],
    basis: np.ndarray | None = None,
    longest_memory: int = _LONGEST_MEMORY,
) -> Noise:
    """Return noise of this structure at unit parameters, with its axes in the kernel's order."""
    # Among independent axes the longest leads, which gives the passes over the data long rows.
    dims = sorted(kinds, key=lambda d: (max(1, KINDS.index(kinds[d])), d == "time", -x.sizes[d], d))
    x, by_source = x.transpose(*dims), kinds[dims[-1]] == "sources"
    observed = ~np.isnan(x.values)
    is_complete = observed.all()
    axes: list[WhiteAxis] = []
    for position, dim in enumerate(dims):
        size, others = x.sizes[dim], tuple(k for k in range(x.ndim) if k != position)
        present = np.ones(size, bool) if is_complete else observed.any(others)
        order = int(np.clip(size // 8, 2, longest_memory))
        if kinds[dim] == "white":
            axes.append(WhiteAxis(dim, present))
        elif kinds[dim] == "variance":
            axes.append(VarianceAxis(dim, present, np.ones(size)))
        elif kinds[dim] == "smooth":
            with threadpool_limits(1):
                axes.append(SmoothAxis(dim, present, np.ones(size), *neighbours.whitening(x, dim)))
        elif kinds[dim] == "autoregressive":
            axes.append(AutoregressiveAxis(dim, np.ones(size, bool), np.zeros(order)))
        elif kinds[dim] == "sources":
            axes.append(SourceAxis(dim, present, np.zeros((axes[-1].rank, order))))
        else:
            # Rounding depends on the number of threads, and the same seed must give the same fit.
            with threadpool_limits(1):
                if basis is None:
                    basis = _occupied_basis(x, dim, present)
                    basis = _source_basis(x, dim, dims[-1], basis) if by_source else basis
                null_basis = np.eye(size)[:, present] @ null_space(basis[present].T)
                mixing, root = np.linalg.pinv(basis).T, np.eye(basis.shape[1])
            axes.append(CovarianceAxis(dim, present, basis, mixing, null_basis, root))
    return (SourceNoise if by_source else Noise)(1.0, tuple(axes))


def shift_for(
    x: xr.DataArray, offset: xr.DataArray | None, noise: Noise
) -> tuple[np.ndarray | None, bool]:
    """Return any dither less any offset, in the noise's order of axes, and whether it dithers."""
    dims = [axis.dim for axis in noise.axes]
    centred = x if offset is None else x - offset
    dither = dither_for(centred.transpose(*dims).values, noise)
    if offset is None:
        return dither, dither is not None
    shift = -offset.variable.set_dims(dims).transpose(*dims).values
    return shift if dither is None else shift + dither, dither is not None


def channel_subspace(x: xr.DataArray) -> CovarianceAxis | None:
    """Return the subspace of the channels that the data occupy, unless that is all of it."""
    if not 1 < x.sizes.get("channel", 0) <= MOST_COVARIANCE_CHANNELS:
        return None
    kinds = dict.fromkeys(map(str, x.dims), "white") | {"channel": "covariance"}
    axis = cast(CovarianceAxis, unit_noise(x, kinds).axes[-1])
    return axis if axis.null_basis.size else None


def gaps_and_prior(
    x: xr.DataArray, noise: Noise, hyperpriors: Hyperpriors, impute: bool
) -> tuple[Gaps | None, NoisePrior]:
    """Index the missing cells, and count what each of the noise's parameters rests on."""
    missing = np.isnan(x.transpose(*(axis.dim for axis in noise.axes)).values)
    occupied, gaps = math.prod(axis.rank / axis.present.sum() for axis in noise.axes), None
    cells = math.prod(int(axis.present.sum()) for axis in noise.axes)
    counts = [axis.present * (cells / axis.present.sum()) for axis in noise.axes]
    if missing.any():
        missing = np.ascontiguousarray(missing)
        for position, axis in enumerate(noise.axes):
            missing &= along(axis.present, position, x.ndim)
        gaps = find_gaps(missing, noise, impute)
        for position, own in enumerate(() if impute else counts):
            own -= missing.sum(axis=tuple(k for k in range(x.ndim) if k != position))
    counts = [occupied * own for own in counts]
    prior = NoisePrior(
        float(hyperpriors.noise_shape or VAGUE_SHAPE),
        float(hyperpriors.noise_rate or _NOISE_FLOOR * counts[0].sum()),
        float(hyperpriors.level_shape),
        float(hyperpriors.covariance_dof),
        tuple(counts),
    )
    return gaps, prior
