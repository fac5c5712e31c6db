"""What an SLCM's sources reach, at what lags, and with what spectra."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import welch

from bayesfuse.data.timebase import frequency_attrs, time_step
from bayesfuse.kernels import slcm_responses
from bayesfuse.kernels.slcm_draws import channel_norms
from bayesfuse.kernels.slcm_state import as_sources
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

# A channel with less than this share of the largest weight has too loose a lag to count from.
_MAIN_WEIGHT = 0.2
_LAG_DRAWS, _SERIES_DRAWS = 400, 40
_LONGEST_SEGMENT = 256
_LAG_COLUMNS = ["lag", "lag_lower", "lag_upper"]
_EDGE_COLUMNS = ["source", "target", "component", "probability", *_LAG_COLUMNS]
_EDGE_COLUMNS += ["weight", "sign", "variance_share"]


def source_fit(idata: xr.DataTree) -> Fit:
    """Return the view of a fit that has sources."""
    fit = Fit(idata)
    if "transfer" not in fit.decomposition.parts:
        raise ValueError(
            f"A fit of {fit.decomposition.title} has no sources with transfer functions. Build the "
            "model with bf.models.slcm."
        )
    return fit


def reach_probability(idata: xr.DataTree) -> xr.DataArray:
    """Return the probability that each source reaches each channel.

    That is the share of draws in which the channel's part of the transfer function is larger than
    noise alone could make it. A low value means that nothing was detected, which a very weak link
    would give too.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.slcm`.

    Returns
    -------
    xarray.DataArray
        (channel, component). It counts only the draws in which a source is active.
    """
    fit = source_fit(idata)
    return (fit.posterior["reaches"] & fit.active()).mean(SAMPLE_DIMS).rename("probability")


def noise_partials(fit: Fit) -> np.ndarray:
    """Return the typical partial autocorrelations of a fit's noise; none if it is white."""
    partials = fit.posterior.get("time_noise_pacf")
    return np.empty(0) if partials is None else partials.mean(SAMPLE_DIMS).values


def _position(fit: Fit, component: int) -> int:
    return fit.posterior["component"].values.tolist().index(component)


def _reached(idata: xr.DataTree, min_probability: float) -> xr.DataArray:
    if not 0 <= min_probability <= 1:
        raise ValueError(f"`min_probability` must be from 0 to 1, not {min_probability!r}.")
    return reach_probability(idata) >= min_probability


def _responses(fit: Fit, component: int) -> np.ndarray:
    draws = fit.draws(_LAG_DRAWS)
    return slcm_responses.responses(draws, _position(fit, component), noise_partials(fit))


def _lag_summary(fit: Fit, delays: np.ndarray) -> dict[str, np.ndarray]:
    quantiles = time_step(fit.data) * np.quantile(delays, [0.5, *INTERVAL], axis=0)
    return dict(zip(_LAG_COLUMNS, quantiles, strict=True))


def _amplitudes(fit: Fit, component: int) -> np.ndarray:
    """Return each channel's root mean square of one source's signal."""
    draws, own = fit.draws(_SERIES_DRAWS), [_position(fit, component)]
    pairs = zip(draws["transfer"], draws["source"], strict=True)
    norms = [channel_norms(transfer[..., own], source[..., own]) for transfer, source in pairs]
    return np.mean(norms, axis=0)[:, 0] / np.sqrt(draws["source"][0, ..., 0].size)


def main_edges(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of one source's `edge_table` that are about its main channels."""
    return edges[edges["weight"] >= _MAIN_WEIGHT * edges["weight"].max()]


def edge_table(
    idata: xr.DataTree, components: int | Sequence[int] | None = None, min_probability: float = 0.5
) -> pd.DataFrame:
    """Return a row for each channel that a source reaches.

    Load it as a graph with ``networkx.from_pandas_edgelist(table, edge_attr=True,
    create_using=networkx.DiGraph)``.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.slcm`.
    components : int or sequence of int, optional
        By default, the active ones.
    min_probability : float
        The least `bayesfuse.reach_probability` of an edge.

    Returns
    -------
    pandas.DataFrame
        The `source`'s name, the `target` channel, the `component` and the `probability`. `lag` is
        how long after the first of its main channels the source reaches this one, in the units of
        `time`: the median, with a 90% interval. `weight` is the root mean square of what it adds
        there, in the data's units, and main channels have at least a fifth of the largest. `sign`
        is that of the largest coefficient, and `variance_share` is the weight's square over the
        channel's variance.
    """
    fit = source_fit(idata)
    chosen = fit.active_components() if components is None else fit.checked(components)
    probability, reached = reach_probability(idata), _reached(idata, min_probability)
    variances = (fit.centred**2).mean(set(fit.dims) - {"channel"}).values
    tables = []
    for component in chosen:
        if not len(channels := np.flatnonzero(reached.sel(component=component))):
            continue
        weights = _amplitudes(fit, component)[channels]
        responses = _responses(fit, component)[:, channels]
        strongest = responses[:, weights.argmax()]
        delays = slcm_responses.lags_behind(responses, strongest, fit.posterior.sizes["lag"])
        is_main = weights >= _MAIN_WEIGHT * weights.max()
        delays -= delays[:, np.where(is_main, np.median(delays, axis=0), np.inf).argmin(), None]
        mean = fit.posterior["transfer"].sel(component=component).values.mean(axis=(0, 1))[channels]
        columns = {
            "source": f"source {component}",
            "target": fit.data["channel"].values[channels],
            "component": component,
            "probability": probability.sel(component=component).values[channels],
            **_lag_summary(fit, delays),
            "weight": weights,
            "sign": np.where(mean.max(axis=1) >= -mean.min(axis=1), 1, -1),
            "variance_share": weights**2 / np.maximum(variances[channels], 1e-300),
        }
        tables.append(pd.DataFrame(columns).sort_values("lag", kind="stable"))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_EDGE_COLUMNS)


def channel_lags(idata: xr.DataTree, component: int, min_probability: float = 0.5) -> pd.DataFrame:
    """Return the lag between each two channels that a source reaches.

    The lag is the delay at which the source's signals in the two channels correlate most, with
    either sign, after whitening by the noise. It need not be a whole number of samples.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.slcm`.
    component : int
    min_probability : float
        The least `bayesfuse.reach_probability` of a channel.

    Returns
    -------
    pandas.DataFrame
        For each `first` and `second` channel, how much later the second is reached, in the units
        of `time`: the median `lag`, and its 90% interval.
    """
    fit = source_fit(idata)
    (component,) = fit.checked(component)
    channels = np.flatnonzero(_reached(idata, min_probability).sel(component=component))
    responses, count = _responses(fit, component)[:, channels], fit.posterior.sizes["lag"]
    delays = [
        slcm_responses.lags_behind(responses[:, k + 1 :], responses[:, k], count)
        for k in range(len(channels))
    ]
    pairs = itertools.combinations(fit.data["channel"].values[channels].tolist(), 2)
    table = pd.DataFrame(pairs, columns=["first", "second"])
    return table.assign(**_lag_summary(fit, np.hstack(delays or [np.empty((1, 0))])))


def source_spectra(idata: xr.DataTree) -> xr.DataArray:
    """Return each source's power spectral density in some of the draws, by Welch's method.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.slcm`.

    Returns
    -------
    xarray.DataArray
        (sample, frequency, component), for sources scaled to a mean square of one. Frequencies are
        in cycles per unit of `time`.
    """
    fit = source_fit(idata)
    length, spectra = min(_LONGEST_SEGMENT, fit.data.sizes["time"]), []
    for source in fit.draws(_SERIES_DRAWS)["source"]:
        series = as_sources(source)
        frequencies, power = welch(series, 1 / time_step(fit.data), nperseg=length, detrend=False)
        spectra.append(power.mean(axis=0).T * series[:, 0].size)
    coords = {
        "frequency": ("frequency", frequencies, frequency_attrs(fit.data)),
        "component": fit.posterior["component"].values,
    }
    return xr.DataArray(spectra, coords, ("sample", "frequency", "component"), "power")
