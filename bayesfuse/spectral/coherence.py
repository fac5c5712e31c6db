"""Event-related phase coherence with a reference channel, or with one point of it."""

import itertools
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.kernels.wavelet_sums import COSINE, SINE, add_epochs
from bayesfuse.spectral.epochs import COUNT, Epochs, for_each_subject
from bayesfuse.spectral.significance import correct, rayleigh_test
from bayesfuse.spectral.wavelets import Band, Numbers, Wavelets

_CACHED_BYTES = 2e8


def phases(values: np.ndarray) -> np.ndarray:
    """Return complex numbers with unit size, or zero where they were."""
    return values / np.maximum(np.abs(values), np.float32(1e-30))


def _nearest(name: str, wanted: float, values: np.ndarray) -> int:
    margin = np.abs(np.diff(values)).max(initial=1e-9 * abs(values[0])) / 2
    if not values.min() - margin <= wanted <= values.max() + margin:
        raise ValueError(
            f"`point` has the {name} {wanted:g}, but those run from {values.min():g} to "
            f"{values.max():g}. Give it as (frequency, time)."
        )
    return int(np.abs(values - wanted).argmin())


@for_each_subject
def erpcoh(
    x: object,
    freqs: Numbers,
    reference: Hashable,
    n_cycles: Numbers = 7.0,
    *,
    point: tuple[float, float] | None = None,
    by: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    zero_mean: bool = True,
    decim: int = 1,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Return how steady, over epochs, each point's phase is against a reference's.

    That is the mean of ``X conj(R) / (|X| |R|)``, where R is the reference channel's coefficient
    at the same frequency and time, or at one `point`. Channels that see the same source, or that
    are both locked to the event, are coherent without acting on each other.

    Parameters
    ----------
    x, freqs, n_cycles
        As in `event_related_measures`.
    reference : label
        The reference channel.
    point : pair of float, optional
        A (frequency, time) of the reference channel. The nearest computed one is taken.
    by, sfreq, zero_mean, decim, n_jobs, progressbar
        As in `event_related_measures`.

    Returns
    -------
    xarray.DataArray
        Complex. Its size is the coherence, from 0 to 1, and its angle is positive where a channel
        leads the reference.
    """
    epochs = Epochs(x, sfreq, by)
    wavelets = Wavelets(epochs.data, freqs, n_cycles, zero_mean, decim)
    names = epochs.data["channel"].values.tolist() if "channel" in epochs.dims else []
    if reference not in names:
        raise ValueError(f"`reference` is {reference!r}, but the channels of `x` are {names}.")
    attrs = {"measure": "erpcoh", "long_name": "ERPCOH", "reference": reference}
    if point is not None:
        if np.shape(point) != (2,):
            raise ValueError(f"`point` must be a frequency and a time, not {point!r}.")
        row, column = (
            _nearest("frequency", point[0], wavelets.freqs),
            _nearest("time", point[1], wavelets.times),
        )
        attrs |= {
            "reference_frequency": wavelets.freqs[row],
            "reference_time": wavelets.times[column],
        }
    fits_in_memory = (
        8 * epochs.data.isel(channel=0, time=0).size * np.prod(wavelets.shape) < _CACHED_BYTES
    )
    known: dict[tuple[object, ...], list[Band]] = {}

    def references(place: tuple[int, ...], trials: np.ndarray) -> Iterable[Band]:
        if (key := (*place[1:], trials.tobytes())) in known:
            return known[key]
        bands = wavelets.bands(epochs.series((names.index(reference), *place[1:]), trials)[0])
        if point is not None:
            band = next(itertools.islice(bands, row, None))
            own = Band(phases(band.values[:, column, None]).conj(), band.seen[:, column, None], 1)
            return known.setdefault(key, [own] * len(wavelets.freqs))
        turned = (band._replace(padded=phases(band.values).conj()) for band in bands)
        return known.setdefault(key, list(turned)) if fits_in_memory else turned

    def work(place: tuple[int, ...], trials: np.ndarray) -> dict[str, np.ndarray]:
        sums, count = (
            np.zeros((wavelets.shape[0], 6, wavelets.shape[1])),
            np.empty(wavelets.shape, int),
        )
        pairs = zip(
            wavelets.bands(epochs.series(place, trials)[0]), references(place, trials), strict=True
        )
        for k, (band, other) in enumerate(pairs):
            add_epochs((band.values * other.values).view(np.float32), sums[k])
            complete = band.valid is None and other.valid is None
            count[k] = len(trials) if complete else np.sum(band.seen & other.seen, axis=0)
        return {"erpcoh": (sums[:, COSINE] + 1j * sums[:, SINE]) / count, COUNT: count}

    return epochs.collect(wavelets, work, {"erpcoh": complex}, n_jobs, progressbar)[
        "erpcoh"
    ].assign_attrs(attrs)


def track_coherence(coherence: xr.DataArray) -> pd.DataFrame:
    """Follow, over time, where the coherence with the reference is strongest.

    Parameters
    ----------
    coherence : xarray.DataArray
        From `erpcoh`, for one group and subject. Select some frequencies to follow one band.

    Returns
    -------
    pandas.DataFrame
        For each `time` clear of the edges: the `channel`, other than the reference, and the
        `frequency` with the highest `coherence`; its `phase`; and its `p_value` by Rayleigh's test,
        with Holm's correction for all the points searched.
    """
    if "frequency" not in coherence.dims and "frequency" in coherence.coords:
        coherence = coherence.expand_dims("frequency")
    if "reference" not in coherence.attrs or set(coherence.dims) != {
        "channel",
        "frequency",
        "time",
    }:
        raise ValueError(
            "`coherence` must come from erpcoh, with the dims channel, frequency and time, but has "
            f"{coherence.dims}. Select one group, as in coherence.sel(condition=...)."
        )
    others = coherence.drop_sel(channel=coherence.attrs["reference"], errors="ignore")
    p_values = correct(rayleigh_test(others), "holm")
    sizes = abs(others).where(p_values.notnull()).dropna("time", how="all")
    best = sizes.argmax(["channel", "frequency"])
    assert isinstance(best, dict)
    chosen, p_value = (array.sel(time=sizes["time"]).isel(best) for array in (others, p_values))
    columns = {name: chosen[name].values for name in ("time", "channel", "frequency")}
    found = {
        "coherence": np.abs(chosen.values),
        "phase": np.angle(chosen.values),
        "p_value": p_value.values,
    }
    return pd.DataFrame(columns | found)
