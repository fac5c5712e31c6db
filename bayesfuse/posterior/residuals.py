"""A posterior predictive check of the residuals."""

from typing import Any

import numpy as np
import xarray as xr

from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.pieces import evenly
from bayesfuse.sampling.fit import Fit

_PROBABILITIES = np.concatenate([[0.001, 0.003], np.linspace(0.01, 0.99, 25), [0.997, 0.999]])
_MOST_LAGS = 40
_QUANTILE_CELLS = 100_000
_MOST_CELLS, _RUN = 2**24, 16
# Large arrays give precise statistics, so fewer replicates serve.
_TOTAL_CELLS = 8_000_000
_FEWEST_REPLICATES, _MOST_REPLICATES = 10, 100

# With many cells any misfit is significant, so it must also be this large to be reported.
_NOTABLE_RATIO = 0.25
_NOTABLE_KURTOSIS = 1.0
_NOTABLE_CORRELATION = 0.15


def _correlations(residual: np.ndarray, observed: np.ndarray, axis: int, lags: int) -> np.ndarray:
    """Return the correlation of the observed cells that lie 1 to `lags` apart along an axis."""
    values, seen = (np.moveaxis(a, axis, 0).copy() for a in (residual, observed))
    sums = [np.vdot(values[lag:], values[: len(values) - lag]) for lag in range(lags + 1)]
    pairs = [np.count_nonzero(seen[lag:] & seen[: len(seen) - lag]) for lag in range(lags + 1)]
    means = np.divide(sums, np.maximum(pairs, 1))
    return means[1:] / means[0]


def _statistics(
    residual: np.ndarray, observed: np.ndarray, dims: tuple[str, ...]
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    residual = np.where(observed, residual, 0.0)
    cells, squares = residual[observed], residual**2
    variance = squares.sum() / len(cells)
    scalars = {"rms": np.sqrt(variance), "kurtosis": np.mean((cells**2 / variance) ** 2) - 3}
    thinned = cells[:: len(cells) // _QUANTILE_CELLS | 1]
    curves: dict[str, Any] = {"quantiles": (("probability",), np.quantile(thinned, _PROBABILITIES))}
    for axis, dim in enumerate(dims):
        others = tuple(set(range(len(dims))) - {axis})
        counts = observed.sum(axis=others)
        rms = np.sqrt(squares.sum(axis=others) / np.where(counts, counts, np.nan))
        curves[f"{dim}_rms"] = ((dim,), rms)
        if len(rms) > 1:
            lags = int(np.clip(len(rms) // 2, 1, _MOST_LAGS)) if dim == "time" else 1
            correlations = _correlations(residual, observed, axis, lags)
            scalars[f"{dim}_correlation"] = correlations[0]
            if dim == "time":
                curves["autocorrelation"] = (("time_lag",), correlations)
    return {name: ((), np.asarray(value)) for name, value in scalars.items()} | curves


def _checked_slices(noise: Noise, cells: int) -> Any:
    """Return all slices of the noise's first axis or, of very large data, runs of neighbours."""
    first = noise.axes[0]
    if cells <= _MOST_CELLS or first.correlated:
        return slice(None)
    size = len(first.present)
    starts = evenly(np.arange(0, size, _RUN), _RUN * cells // size, _MOST_CELLS // 4)
    slices = np.add.outer(starts, np.arange(_RUN)).ravel()
    return slices[slices < size]


def residual_check(idata: xr.DataTree, random_seed: int = 0) -> xr.Dataset:
    """Set the residuals of posterior draws beside noise that the same draws would make.

    Of data over 17 million cells, about 4 million are checked: runs of voxels or of trials.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    random_seed : int
        Seeds the replicated noise.

    Returns
    -------
    xarray.Dataset
        Over the dims `source` ("observed", "replicated") and `replicate`: the `rms`, excess
        `kurtosis` and `quantiles`; for each dim, the ``<dim>_rms`` of each slice and the
        ``<dim>_correlation`` of neighbours; and with a `time` dim, the `autocorrelation`. The
        attribute `misfits` lists the single numbers whose observed value lies beyond every
        replicate and differs enough to matter: by a quarter in `rms`, by 1 in `kurtosis`, or
        by 0.15 in a correlation.
    """
    fit, rng = Fit(idata).at_knots(), np.random.default_rng(random_seed)
    structure = fit.noise_structure()
    dims = tuple(axis.dim for axis in structure.axes)
    checked = _checked_slices(structure, fit.data.size)
    data = fit.modelled_data(structure)[checked]
    observed = ~np.isnan(data)
    draws = fit.draws(int(np.clip(_TOTAL_CELLS // data.size, _FEWEST_REPLICATES, _MOST_REPLICATES)))
    rows = []
    for k, noise_sd in enumerate(draws["noise_sd"]):
        signal = fit.predict({name: v[k : k + 1] for name, v in draws.items()}, dims)
        noise = structure.with_values({name: values[k] for name, values in draws.items()})
        noise = noise.with_sd(noise_sd)
        if len(data) < len(signal):
            noise = noise.with_axis(0, noise.axes[0].part(checked))
        pair = (data - signal[checked], noise.draw(rng))
        rows.append([_statistics(residual, observed, dims) for residual in pair])
    check = xr.Dataset(
        {
            name: (("replicate", "source", *own), [[s[name][1] for s in row] for row in rows])
            for name, (own, _) in rows[0][0].items()
        },
        {"source": ["observed", "replicated"], "probability": _PROBABILITIES}
        | {dim: fit.data[dim].variable for dim in dims[1:]}
        | {dims[0]: fit.data[dims[0]].variable[checked]},
    )
    if "time_lag" in check.dims:
        check = check.assign_coords(time_lag=1 + np.arange(check.sizes["time_lag"]))
    scalars = [str(name) for name in check.data_vars if check[name].ndim == 2]
    return check.assign_attrs(misfits=[name for name in scalars if _misfits(name, check[name])])


def _misfits(name: str, statistic: xr.DataArray) -> bool:
    observed, replicated = statistic.values.T
    gaps = np.log(observed / replicated) if name == "rms" else observed - replicated
    notable = {"rms": np.log1p(_NOTABLE_RATIO), "kurtosis": _NOTABLE_KURTOSIS}
    one_sided = np.all(gaps > 0) or np.all(gaps < 0)
    return bool(one_sided and abs(gaps.mean()) > notable.get(name, _NOTABLE_CORRELATION))
