"""The directed transfer function, from a vector autoregression."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesfuse.data.arguments import check_choice, check_counts
from bayesfuse.data.tensor import as_recording
from bayesfuse.data.timebase import frequency_attrs, time_step
from bayesfuse.kernels import lags

# What a criterion charges for a coefficient, given the number of samples.
_PENALTIES = {"aic": lambda _: 2.0, "hqic": lambda n: 2 * math.log(math.log(n)), "bic": math.log}
_LONGEST_ORDER, _FREQUENCIES = 20, 129
# With fewer samples for each coefficient of a channel, the criteria favour the longest order.
_SAMPLES_A_COEFFICIENT = 3
# The products of all lagged channels form a square matrix: 0.5 GB at this size.
_MOST_REGRESSORS = 8000
# Single-precision rounding leaves about 1e-14 of the variance in an emptied direction.
_NULL_VARIANCE = 1e-12


def dtf(
    x: object,
    freqs: Sequence[float] | np.ndarray | None = None,
    *,
    order: int | None = None,
    max_order: int | None = None,
    criterion: str = "aic",
) -> xr.DataArray:
    """Return the directed transfer function (Kamiński and Blinowska, 1991).

    A vector autoregression gives each channel an input of its own, and H(f) carries the inputs to
    the channels. The result is ``|H[i, j]|**2 / sum_j |H[i, j]|**2``: the share of channel i's
    inflow that comes from channel j, directly or through others. It knows no hidden sources, so a
    channel that one of those reaches early seems to drive those that it reaches later.

    Parameters
    ----------
    x : DataArray, DataFrame or MNE object
        With the dims `channel` and `time`, and perhaps `trial`; see `bayesfuse.as_tensor`. Trials
        share one autoregression. Stretches that touch a NaN are left out, and so is each channel's
        mean. The channels' units matter: a channel with larger numbers seems to drive less.
    freqs : array-like, optional
        In cycles per unit of `time`, so in hertz for MNE objects. By default, 129 from zero to the
        Nyquist frequency.
    order : int, optional
        The autoregression's lags. By default `criterion` chooses.
    max_order : int, optional
        The longest order to try. By default 20, or fewer if the data are short.
    criterion : {"aic", "hqic", "bic"}

    Returns
    -------
    xarray.DataArray
        (target, source, frequency), summing to one over `source`. The attributes hold the `order`,
        and the `criterion` and `max_order` if those chose it.
    """
    # Every report loads this module, and few need this slow import.
    from mne_connectivity import vector_auto_regression

    data = as_recording(x)
    check_counts(order=order, max_order=max_order)
    check_choice(_PENALTIES, criterion=criterion)
    step = time_step(data)
    frequencies = _checked_frequencies(freqs, 0.5 / step)
    series, sizes = _standardised(data)
    attrs: dict[str, int | str] = {}
    if order is None:
        longest = max_order or _longest_order(series)
        order = _best_order(*_root_of_products(series, longest), len(sizes), criterion)
        attrs = {"criterion": criterion, "max_order": longest}
    # The root's rows have the products of the data's own stretches, and so give the same fit.
    stretches = _root_of_products(series, order)[0].reshape(-1, order + 1, len(sizes))
    epochs = np.roll(stretches, 1, axis=1)[:, ::-1].swapaxes(1, 2)
    fitted = vector_auto_regression(epochs, lags=order, model="avg-epochs", verbose="error")
    weights = fitted.get_data().reshape(len(sizes), len(sizes), order)
    phasors = np.exp(-2j * np.pi * step * np.outer(np.arange(1, order + 1), frequencies))
    transfer = np.linalg.inv(np.eye(len(sizes)) - np.moveaxis(weights @ phasors, 2, 0))
    power = np.moveaxis(np.abs(transfer / sizes) ** 2, 0, 2)
    names = data["channel"].values
    coords = {"target": names, "source": names}
    return xr.DataArray(
        power / power.sum(axis=1, keepdims=True),
        coords | {"frequency": ("frequency", frequencies, frequency_attrs(data))},
        ("target", "source", "frequency"),
        "dtf",
        attrs | {"order": order},
    )


def _checked_frequencies(freqs: Sequence[float] | np.ndarray | None, nyquist: float) -> np.ndarray:
    if freqs is None:
        return np.linspace(0, nyquist, _FREQUENCIES)
    values = np.atleast_1d(np.asarray(freqs, float))
    if values.ndim > 1 or not np.all((values >= 0) & (values <= nyquist * (1 + 1e-9))):
        raise ValueError(
            f"`freqs` must list frequencies from 0 to the Nyquist frequency, {nyquist:g} cycles "
            f"per unit of `time`. They run from {values.min():g} to {values.max():g}."
        )
    return values


def _standardised(data: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return (trial, channel, time) with unit variances, and the channels' relative sizes."""
    values = data.transpose(..., "channel", "time").values
    values = values.reshape(-1, *values.shape[-2:]) / np.nanmax(np.abs(values))
    varies = np.fmax.reduce(values, axis=(0, 2)) > np.fmin.reduce(values, axis=(0, 2))
    if not varies.all():
        raise ValueError(
            f"The channels {data['channel'].values[~varies].tolist()} of `x` are flat or wholly "
            "missing. Leave them out, as in x.drop_sel(channel=...)."
        )
    sizes = np.nanstd(values, axis=(0, 2))
    return (values - np.nanmean(values, axis=(0, 2), keepdims=True)) / sizes[:, None], sizes


def _complete_stretches(series: np.ndarray, order: int) -> int:
    gaps = np.pad(np.isnan(series).any(axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
    return int(np.sum(gaps[:, order + 1 :] == gaps[:, : -order - 1]))


def _longest_order(series: np.ndarray) -> int:
    channels = series.shape[1]
    for order in range(min(_LONGEST_ORDER, _MOST_REGRESSORS // channels - 1), 1, -1):
        if _complete_stretches(series, order) >= _SAMPLES_A_COEFFICIENT * channels * order:
            return order
    return 1


def _root_of_products(series: np.ndarray, order: int) -> tuple[np.ndarray, int]:
    """Return the triangular root of the lagged channels' products, and their number of samples.

    Its columns are the channels at lag 1, then at lag 2 and so on, and last at lag 0.
    """
    channels, count = series.shape[1], _complete_stretches(series, order)
    width = channels * (order + 1)
    if width > _MOST_REGRESSORS or count <= width:
        raise ValueError(
            f"An autoregression of order {order} on {channels} channels needs more than {width} "
            f"stretches of {order + 1} samples without a NaN, and `x` has {count}. That first "
            f"number may be at most {_MOST_REGRESSORS}. Pick fewer channels, or lower `order` or "
            "`max_order`."
        )
    products = np.zeros((width, width))
    for _, windows in lags.stacked_windows(series, order + 1):
        rows = windows.swapaxes(1, 2).reshape(-1, width)
        rows = rows[~np.isnan(rows).any(axis=1)]
        products += rows.T @ rows
    columns = np.roll(np.arange(width).reshape(channels, -1), -1, axis=1).T.ravel()
    products = products[np.ix_(columns, columns)]
    variances = np.linalg.eigvalsh(products[-channels:, -channels:])
    if dependent := int(np.sum(variances < _NULL_VARIANCE * variances[-1])):
        raise ValueError(
            f"Of the channels of `x`, {dependent} can be made from the others, as after an average "
            "reference, interpolation or ICA. The DTF is then not defined. Leave out as many."
        )
    return np.linalg.cholesky(products + _NULL_VARIANCE * count * np.eye(width), upper=True), count


def _best_order(root: np.ndarray, count: int, channels: int, criterion: str) -> int:
    """The root's later rows hold what the lags up to each order leave unexplained."""
    scores = []
    for order in range(1, len(root) // channels):
        left = root[order * channels :, -channels:]
        penalty = _PENALTIES[criterion](count) * order * channels**2
        scores.append(count * np.linalg.slogdet(left.T @ left)[1] + penalty)
    return 1 + int(np.argmin(scores))
