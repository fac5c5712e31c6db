"""Event-related wavelet measures, in one pass that keeps no epoch's coefficients."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesfuse.data.arguments import check_choice
from bayesfuse.kernels.wavelet_sums import add_epochs
from bayesfuse.spectral.baselines import MODES, Baseline, baseline_points, rescale
from bayesfuse.spectral.epochs import COUNT, Epochs, for_each_subject
from bayesfuse.spectral.wavelets import Numbers, Wavelets

# Each measure's name in print, and the power of the data's units that it has.
MEASURES = {
    "ersp": ("ERSP", 2),
    "wtav": ("WTav", 1),
    "itpc": ("ITPC", 0),
    "avwt": ("avWT", 1),
    "induced": ("INDUCED", 1),
}
_PHASES = ("itpc_phase", "avwt_phase")
# Epochs are transformed in batches of this many samples, which stay in the processor's cache.
_BATCH_SAMPLES = 2**15


def measure_attrs(name: str, data: xr.DataArray) -> dict[str, str]:
    """Return the attributes of a measure of these data."""
    (title, power), units = MEASURES[name], data.attrs.get("units")
    attrs = {"measure": name, "long_name": title}
    return attrs | {"units": f"{units}{'²' * (power - 1)}"} if units and power else attrs


def _measures(series: np.ndarray, scale: float, wavelets: Wavelets) -> dict[str, np.ndarray]:
    sums, count = np.zeros((wavelets.shape[0], 6, wavelets.shape[1])), np.zeros(wavelets.shape, int)
    batch = max(1, _BATCH_SAMPLES // series.shape[1])
    for start in range(0, len(series), batch):
        for k, band in enumerate(wavelets.bands(series[start : start + batch])):
            add_epochs(band.padded.view(np.float32), sums[k])
            count[k] += len(band.padded) if band.valid is None else band.valid.sum(axis=0)
    power, amplitude, real, imaginary, cosine, sine = sums.swapaxes(0, 1) / count
    evoked = np.sqrt(real**2 + imaginary**2)
    return {
        "ersp": scale**2 * power,
        "wtav": scale * amplitude,
        "itpc": np.minimum(np.sqrt(cosine**2 + sine**2), 1.0),
        "avwt": scale * evoked,
        "induced": scale * np.maximum(amplitude - evoked, 0.0),
        "itpc_phase": np.arctan2(sine, cosine, dtype=np.float32),
        "avwt_phase": np.arctan2(imaginary, real, dtype=np.float32),
        COUNT: count,
    }


@for_each_subject
def event_related_measures(
    x: object,
    freqs: Numbers,
    n_cycles: Numbers = 7.0,
    *,
    by: str | Sequence[str] | None = None,
    baseline: Baseline | None = None,
    mode: str = "ratio",
    sfreq: float | None = None,
    zero_mean: bool = True,
    decim: int = 1,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Return the means over epochs that describe oscillations (Mørup, Hansen and Arnfred, 2007).

    With X an epoch's Morlet coefficient, `ersp` is the mean of ``|X|**2``, and `wtav` that of
    ``|X|``. `avwt` is the size of the mean of X: the amplitude that is locked in phase to the
    event. `induced` is the rest, ``wtav - avwt``. `itpc` is the size of the mean of ``X / |X|``,
    from 0 to 1. On noise, `itpc` is about ``0.89 / sqrt(epochs)``, and `avwt` shrinks likewise, so
    compare them only between groups of equal size.

    A channel's flat epochs are left out, and so is any coefficient whose wavelet touches a NaN.

    Parameters
    ----------
    x : DataArray, DataFrame, MNE Epochs, or a mapping from subjects to those
        With the dims `time` and `trial`, and any others; see `bayesfuse.as_tensor`.
    freqs, n_cycles
        As in `wavelet_transform`.
    by : str or sequence of str, optional
        Coordinates along `trial`, such as "condition". Each becomes a dim of the result.
    baseline : pair of float, optional
        The first and last time of the baseline; None is the epoch's end. Every measure but `itpc`
        is then set against its own mean there, leaving out the points that the ends affect.
    mode : {"ratio", "logratio", "percent", "zscore", "mean"}
        How, as in ``mne.baseline.rescale``.
    sfreq, zero_mean, decim, n_jobs, progressbar
        As in `wavelet_transform`.

    Returns
    -------
    xarray.Dataset
        The five measures, with `itpc_phase` and `avwt_phase` in radians, over (channel, frequency,
        time) and any groups or subjects. The coordinate `edge` marks the points that an epoch's
        ends affect, and `n_epochs` counts the epochs behind each point.
    """
    check_choice(MODES, mode=mode)
    epochs = Epochs(x, sfreq, by)
    wavelets = Wavelets(epochs.data, freqs, n_cycles, zero_mean, decim)
    points = None if baseline is None else baseline_points(wavelets, baseline)
    rescaled = [name for name, (_, power) in MEASURES.items() if power and points is not None]

    def work(place: tuple[int, ...], trials: np.ndarray) -> dict[str, np.ndarray]:
        found = _measures(*epochs.series(place, trials), wavelets)
        if points is not None:
            found |= {name: rescale(found[name], points, mode) for name in rescaled}
        return found

    dtypes = dict.fromkeys(MEASURES, float) | dict.fromkeys(_PHASES, np.float32)
    result = epochs.collect(wavelets, work, dtypes, n_jobs, progressbar)
    for name in MEASURES:
        result[name].attrs = measure_attrs(name, epochs.data)
    for name in rescaled:
        units = MODES[mode][1]
        result[name].attrs |= {"baseline_mode": mode} | ({"units": units} if units else {})
    for name in _PHASES:
        result[name].attrs["units"] = "rad"
    return result
