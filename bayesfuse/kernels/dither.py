"""A faint, fixed white series that fills the band which a low-pass filter emptied.

Whitening would magnify what is left of that band by many orders. An autoregression cannot follow
so deep a cut, and components and delays would fit the leakage in place of the signal. Noise added
independently of the data costs a little information, and leaves the posterior calibrated.
"""

import numpy as np
from scipy.signal import detrend
from scipy.signal.windows import kaiser
from threadpoolctl import threadpool_limits

from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import AutoregressiveAxis, CovarianceAxis
from bayesfuse.kernels.pieces import cuts_of, evenly, largest_size

# A band is empty if a tenth of the spectrum lies 50 dB below its typical level.
_EMPTY_SHARE, _EMPTY_DEPTH = 0.1, 1e-5
# The dither lies 17 dB below that level.
_DEPTH = 0.02
# The taper's side lobes lie 100 dB down, and its main lobe needs this many samples.
_TAPER_SHAPE, _SHORTEST_SERIES = 13.0, 32
_NULL_VARIANCE = 1e-10


def dither_for(data: np.ndarray, noise: Noise) -> np.ndarray | None:
    """Return the dither for data in the noise's axis order, NaN where missing, if they need one.

    It is spread over channels and slabs as the data's fast activity is, so that it leaves the
    noise's covariance and levels as they are.
    """
    # Rounding depends on the number of threads, and the same seed must give the same fit.
    with threadpool_limits(1):
        return _dither_for(data, noise)


def _dither_for(data: np.ndarray, noise: Noise) -> np.ndarray | None:
    size = data.shape[-1]
    if not isinstance(noise.axes[-1], AutoregressiveAxis) or size < _SHORTEST_SERIES:
        return None
    space = noise.axes[-2]
    kept = space.present if isinstance(space, CovarianceAxis) else np.ones(1, bool)
    slabs, largest = data.reshape(-1, len(kept), size), largest_size(data)
    whole = np.flatnonzero(~np.isnan(slabs).any(axis=2)[:, kept].any(axis=1))
    complete = np.divide(slabs[evenly(whole, slabs[0].size)][:, kept], largest, dtype=float)
    steps = np.diff(complete)
    variances, directions = np.linalg.eigh(np.sum(steps @ steps.swapaxes(1, 2), axis=0))
    occupied = variances > _NULL_VARIANCE * variances[-1]
    if not occupied.any():
        return None
    sizes, directions = np.sqrt(variances[occupied] / steps[:, 0].size), directions[:, occupied]
    level = _level(directions.T @ complete / sizes[:, None])
    if level is None:
        return None
    rng, dither = np.random.default_rng(0), np.zeros(slabs.shape, data.dtype)
    for cut in cuts_of(slabs.shape):
        steps = np.diff(np.divide(slabs[cut][:, kept], largest, dtype=float))
        power = np.sum((directions.T @ np.nan_to_num(steps) / sizes[:, None]) ** 2, axis=2)
        # A gap has no steps, and would otherwise make its slab look quiet.
        seen = np.isfinite(steps).all(axis=1).sum(axis=1)
        gains = np.where(seen == size - 1, np.median(power, axis=1) / (size - 1), 1.0)
        white = (directions * sizes) @ rng.standard_normal((len(steps), len(sizes), size))
        dither[cut, kept] = largest * np.sqrt(level * gains)[:, None, None] * white
    dither[np.isnan(slabs)] = 0.0
    return dither.reshape(data.shape)


def _level(series: np.ndarray) -> float | None:
    """Return the dither's variance for (slab, direction, sample), if a band is empty."""
    taper = kaiser(series.shape[-1], _TAPER_SHAPE)
    power = np.abs(np.fft.rfft(detrend(series) * taper / np.linalg.norm(taper))) ** 2
    # The median over directions sees the noise, however strong a few components are.
    spectrum = np.median(power.mean(axis=0), axis=0) + 1e-300
    # Weights that grow with frequency keep drift from setting the typical level.
    weights = spectrum * np.arange(len(spectrum)) ** 2
    typical = float(np.exp(np.average(np.log(spectrum), weights=weights)))
    return (
        _DEPTH * typical if np.quantile(spectrum, _EMPTY_SHARE) < _EMPTY_DEPTH * typical else None
    )
