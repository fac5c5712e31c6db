"""MNE's Morlet wavelets, checked against the data and applied by FFT."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from mne.time_frequency import morlet
from scipy import fft

from bayesfuse.data.arguments import check_counts
from bayesfuse.data.timebase import frequency_attrs, time_step, times_of

Numbers = float | Sequence[float] | np.ndarray

# Beyond this many of its envelope's standard deviations lies a third of a percent of a wavelet.
EDGE_DEVIATIONS = 3.0
# MNE cuts a wavelet off here.
_CUT_DEVIATIONS = 5.0
_LARGE_OFFSET = 5.0
# A few fast lengths an octave, so that most frequencies share the data's forward transform.
_FAST_LENGTHS = np.sort(np.outer([8, 9, 10, 12, 14], 2 ** np.arange(32)), axis=None)


class Band(NamedTuple):
    """One frequency's (epoch, time) coefficients, in rows that go on past the last time.

    They are zero where a wavelet touches a missing sample. `valid` marks the others, if any do.
    """

    padded: np.ndarray
    valid: np.ndarray | None
    size: int

    @property
    def values(self) -> np.ndarray:
        """The coefficients at the kept times."""
        return self.padded[:, : self.size]

    @property
    def seen(self) -> np.ndarray:
        """Where the coefficients are valid."""
        return np.ones(self.values.shape, bool) if self.valid is None else self.valid


class Wavelets:
    """A wavelet for each frequency, for series like those of `data`.

    Attributes
    ----------
    times : numpy.ndarray
        The kept times, as numbers.
    deviations : numpy.ndarray
        The standard deviation of each wavelet's envelope, in the units of time.
    clearance : numpy.ndarray
        How many of those each (frequency, time) lies from the nearer end of the epoch.
    """

    def __init__(
        self, data: xr.DataArray, freqs: Numbers, n_cycles: Numbers, zero_mean: bool, decim: int
    ) -> None:
        check_counts(decim=decim)
        step, size = time_step(data), data.sizes["time"]
        self.freqs, self.n_cycles = _checked(freqs, n_cycles, step, size)
        self._data, self._decim = data, int(decim)
        self.times = times_of(data)[::decim]
        self.deviations = self.n_cycles / (2 * np.pi * self.freqs)
        samples = np.arange(0, size, decim)
        self.clearance = (
            step * (np.minimum(samples, size - 1 - samples) + 0.5) / self.deviations[:, None]
        )
        self._reaches, self._spectra = [], []
        for wavelet in morlet(1 / step, self.freqs, self.n_cycles, zero_mean=bool(zero_mean)):
            reach = len(wavelet) // 2
            length = decim * _FAST_LENGTHS[np.searchsorted(_FAST_LENGTHS, (size + reach) / decim)]
            centred = np.roll(np.pad(wavelet, (0, length - len(wavelet))), -reach)
            self._reaches.append(reach)
            self._spectra.append(fft.fft(centred) / decim)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of frequencies and of kept times."""
        return self.clearance.shape[0], self.clearance.shape[1]

    @property
    def edge(self) -> np.ndarray:
        """Whether the ends of an epoch affect each (frequency, time)."""
        return self.clearance < EDGE_DEVIATIONS

    def coords(self) -> dict[str, Any]:
        """Return the coordinates of the time-frequency plane."""
        return {
            "frequency": ("frequency", self.freqs, frequency_attrs(self._data)),
            "time": self._data["time"].variable[:: self._decim],
            "n_cycles": ("frequency", self.n_cycles),
            "edge": (("frequency", "time"), self.edge),
        }

    def bands(self, series: np.ndarray, dtype: type = np.complex64) -> Iterator[Band]:
        """Yield the coefficients of (epoch, time) series, one frequency after another."""
        distances, forward = None, {}
        if (missing := np.isnan(series)).any():
            series = np.where(missing, 0.0, series)
            distances = _distances_to(missing)[:, :: self._decim]
        # A large offset rings at an epoch's ends, and its rounding would spread over the rest.
        is_offset = np.abs(series).max(initial=0) > _LARGE_OFFSET * np.ptp(series, axis=1).max(
            initial=0
        )
        working = complex if is_offset else dtype
        for spectrum, reach in zip(self._spectra, self._reaches, strict=True):
            if len(spectrum) not in forward:
                # In double precision, so that drift cannot swamp a faint band.
                forward[len(spectrum)] = fft.fft(series, len(spectrum)).astype(working, copy=False)
            product = forward[len(spectrum)] * spectrum.astype(working, copy=False)
            if self._decim > 1:
                # Keeping every so many samples is folding the spectrum.
                product = product.reshape(len(series), self._decim, -1).sum(axis=1)
            valid = None if distances is None else distances > reach
            band = Band(
                fft.ifft(product, overwrite_x=True).astype(dtype, copy=False),
                valid,
                len(self.times),
            )
            if valid is not None:
                band.values[~valid] = 0.0
            yield band


def _distances_to(missing: np.ndarray) -> np.ndarray:
    places, far = np.arange(missing.shape[1]), 2 * missing.shape[1]
    before = np.maximum.accumulate(np.where(missing, places, -far), axis=1)
    after = np.minimum.accumulate(np.where(missing, places, far)[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(places - before, after - places)


def _checked(
    freqs: Numbers, n_cycles: Numbers, step: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    frequencies, cycles = (
        _positive(*named) for named in (("freqs", freqs), ("n_cycles", n_cycles))
    )
    if len(cycles) not in (1, len(frequencies)):
        raise ValueError(
            f"`n_cycles` has {len(cycles)} values. Give one, or one for each of the "
            f"{len(frequencies)} `freqs`."
        )
    cycles = np.broadcast_to(cycles, frequencies.shape).copy()
    if frequencies.max() > 0.5 / step * (1 + 1e-9):
        hint = " If `time` only counts samples, pass `sfreq`." if step >= 1 else ""
        raise ValueError(
            f"`freqs` reach {frequencies.max():g}, above the Nyquist frequency. At {1 / step:g} "
            f"samples per unit of `time`, they may be at most {0.5 / step:g}.{hint}"
        )
    halves = _CUT_DEVIATIONS * cycles / (2 * np.pi * frequencies * step)
    worst, longest = halves.argmax(), (size + 1) // 2
    if (length := 2 * math.ceil(halves[worst] - 1e-9) - 1) > size:
        frequency, count, share = frequencies[worst], cycles[worst], longest / halves[worst]
        lowest, most = (
            math.ceil(100 * frequency / share) / 100,
            math.floor(100 * count * share) / 100,
        )
        raise ValueError(
            f"The wavelet at the frequency {frequency:g} with {count:g} cycles is {length} samples "
            f"long, and the epochs have {size}. Use `freqs` from {lowest:g} up, or `n_cycles` of "
            f"at most {most:g} there, as in n_cycles=freqs * {0.99 * most / frequency:.3g}, or "
            "longer epochs."
        )
    return frequencies, cycles


def _positive(name: str, numbers: Numbers) -> np.ndarray:
    values = np.atleast_1d(numbers)
    is_list = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
    if not (is_list and np.all((values > 0) & np.isfinite(values))):
        raise ValueError(f"`{name}` must be a positive number or a list of them, not {numbers!r}.")
    return values.astype(float)
