"""Thresholds from the baseline, and intervals, by resampling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from bayesfuse.data.arguments import check_choice, check_counts
from bayesfuse.spectral.baselines import Baseline, baseline_points, within
from bayesfuse.spectral.coherence import phases
from bayesfuse.spectral.epochs import COUNT, Epochs, for_each_subject
from bayesfuse.spectral.measures import MEASURES, measure_attrs
from bayesfuse.spectral.wavelets import Band, Numbers, Wavelets

Seed = int | Generator | None

# Coefficients this many standard deviations of the envelope apart correlate 0.05.
_APART_DEVIATIONS = 3.5
_FEWEST_EPOCHS = 5


def _terms(measure: str, values: np.ndarray) -> list[np.ndarray]:
    """Return what a measure averages over epochs: one array, or for "induced" two to subtract."""
    if measure in ("ersp", "wtav"):
        return [np.abs(values) ** MEASURES[measure][1]]
    if measure == "induced":
        return [np.abs(values), values]
    return [phases(values) if measure == "itpc" else values]


def _combined(sizes: list[np.ndarray]) -> np.ndarray:
    return sizes[0] if len(sizes) == 1 else np.maximum(sizes[0] - sizes[1], 0)


def _weighted(term: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (time, resample) sums of an (epoch, time) term, with (epoch, resample) weights."""
    if np.iscomplexobj(term) or np.iscomplexobj(weights):
        return term.T.astype(np.complex64) @ weights.astype(np.complex64)
    return term.T.astype(np.float32) @ weights.astype(np.float32)


def _resampled(
    epochs: Epochs,
    wavelets: Wavelets,
    measure: str,
    resample: Callable[[Generator, int, Band], dict[str, np.ndarray]],
    names: Sequence[str],
    options: tuple[Seed, int | None, bool],
) -> xr.Dataset:
    """Resample every band. Each channel and group has its own seed, whichever core takes it."""
    random_seed, n_jobs, progressbar = options
    entropy = int(np.random.default_rng(random_seed).integers(2**63))

    def work(place: tuple[int, ...], trials: np.ndarray) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([entropy, *place, *trials[:1]])
        series, scale = epochs.series(place, trials)
        rows = [resample(rng, k, band) for k, band in enumerate(wavelets.bands(series))]
        found = {name: np.array([row[name] for row in rows]) for name in (*names, COUNT)}
        for name in names:
            gain = 1.0 if name == "p_value" else scale ** MEASURES[measure][1]
            found[name] = gain * np.where(
                found[COUNT] >= _FEWEST_EPOCHS, found[name].astype(float), np.nan
            )
        return found

    result = epochs.collect(wavelets, work, dict.fromkeys(names, float), n_jobs, progressbar)
    if result[COUNT].max() < _FEWEST_EPOCHS:
        raise ValueError(
            f"Resampling needs {_FEWEST_EPOCHS} usable epochs, and `x` has "
            f"{int(result[COUNT].max())}."
        )
    for name in set(names) - {"p_value"}:
        result[name].attrs = measure_attrs(measure, epochs.data)
    return result.rename(estimate=measure)


def _check_share(name: str, share: float, tail: float, n_resamples: int) -> None:
    if not 0 < share < 1:
        raise ValueError(f"`{name}` must lie between 0 and 1, not {share!r}.")
    check_counts(least=int(np.ceil(1 / tail - 1e-9)) - 1, n_resamples=n_resamples)


def _spaced(times: np.ndarray, points: np.ndarray, gap: float) -> list[int]:
    chosen: list[int] = []
    for k in np.flatnonzero(points):
        if not chosen or times[k] - times[chosen[-1]] >= gap:
            chosen.append(int(k))
    return chosen


@for_each_subject
def baseline_thresholds(
    x: object,
    freqs: Numbers,
    baseline: Baseline,
    n_cycles: Numbers = 7.0,
    *,
    measure: str = "ersp",
    alpha: float = 0.05,
    n_resamples: int = 999,
    by: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    zero_mean: bool = True,
    decim: int = 1,
    random_seed: Seed = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Return the range that a measure keeps to if nothing has changed since the baseline.

    In each resample, every epoch gives its coefficient at a random latency: one of a few
    independent ones in the baseline, or the tested time itself. Including that time keeps the
    level exact with few epochs or a short baseline, and makes the thresholds vary over time.

    Parameters
    ----------
    x, freqs, baseline, n_cycles
        As in `event_related_measures`. End the baseline before the event's response can reach it.
    measure : {"ersp", "wtav", "itpc", "avwt", "induced"}
        "itpc" and "avwt" are tested for a rise, and the others for a change either way.
    alpha : float
        The chance that noise passes a threshold at one point.
    n_resamples : int
        No p-value can be below ``1 / (n_resamples + 1)``, or twice that for a change either way.
    random_seed : int or numpy.random.Generator, optional
    by, sfreq, zero_mean, decim, n_jobs, progressbar
        As in `event_related_measures`.

    Returns
    -------
    xarray.Dataset
        The measure, not normalised; its `lower` and `upper` thresholds; and the `p_value`, for
        `correct`. The last three are NaN in the baseline and at the `edge`, and all are with under
        5 epochs.
    """
    check_choice(MEASURES, measure=measure)
    sides = 1 if measure in ("itpc", "avwt") else 2
    _check_share("alpha", alpha, alpha / sides, n_resamples)
    epochs = Epochs(x, sfreq, by)
    wavelets = Wavelets(epochs.data, freqs, n_cycles, zero_mean, decim)
    pairs = zip(baseline_points(wavelets, baseline), wavelets.deviations, strict=True)
    latencies = [
        _spaced(wavelets.times, points, _APART_DEVIATIONS * width) for points, width in pairs
    ]
    tested = ~wavelets.edge & ~within(wavelets.times, baseline)
    rank = int(alpha / sides * (n_resamples + 1) + 1e-9)

    def resample(rng: Generator, k: int, band: Band) -> dict[str, np.ndarray]:
        seen = band.seen & band.seen[:, latencies[k]].all(axis=1, keepdims=True)
        terms, count = _terms(measure, band.values * seen), seen.sum(axis=0)
        picks = rng.integers(-1, len(latencies[k]), (len(seen), n_resamples + 1))
        # The first resample is the data, so that it is rounded as the others are.
        picks[:, 0] = -1
        sizes = []
        for term in terms:
            others = np.take_along_axis(term[:, latencies[k]], picks, axis=1) * (picks >= 0)
            rest = (
                others.sum(axis=0) if band.valid is None else _weighted(seen[:, tested[k]], others)
            )
            sizes.append(np.abs(_weighted(term[:, tested[k]], picks < 0) + rest))
        sums = _combined(sizes)
        own, ordered = sums[:, :1], np.sort(sums[:, 1:], axis=1)
        beyond = [np.count_nonzero(more, axis=1) for more in (sums >= own, sums <= own)[:sides]]
        found = {name: np.full(len(count), np.nan) for name in ("lower", "upper", "p_value")}
        found["lower"][tested[k]] = (sides - 1) * ordered[:, rank - 1] / count[tested[k]]
        found["upper"][tested[k]] = ordered[:, -rank] / count[tested[k]]
        found["p_value"][tested[k]] = np.minimum(
            sides * np.min(beyond, axis=0) / (n_resamples + 1), 1
        )
        return found | {
            "estimate": _combined([abs(t.sum(axis=0)) for t in terms]) / count,
            COUNT: count,
        }

    names = ("estimate", "lower", "upper", "p_value")
    result = _resampled(
        epochs, wavelets, measure, resample, names, (random_seed, n_jobs, progressbar)
    )
    return result.assign_attrs(alpha=alpha, n_resamples=n_resamples)


def _plausible_sizes(term: np.ndarray, weights: np.ndarray, counts: Any) -> np.ndarray:
    """Return, for each resample, the true size that its studentised error would imply.

    The first column of `weights` is the data's own, and its result is their estimate.
    """
    means = _weighted(term, weights) / counts
    sizes = np.abs(means)
    variances = _weighted(np.abs(term) ** 2, weights) / counts - sizes**2
    spreads = np.sqrt(np.maximum(variances, 1e-6 * sizes**2 + 1e-30))
    size, ratios = sizes[:, :1], spreads[:, :1] / spreads
    if not np.iscomplexobj(term):
        # A mean of positive numbers is nearly pivotal on the scale of its logarithm.
        return size * np.exp(np.clip(np.log(size / sizes) * ratios * sizes / size, -30, 30))
    errors = (means - means[:, :1]) * ratios * phases(means[:, :1]).conj()
    plausible = np.sqrt(np.maximum(size**2 - errors.imag**2, 0)) - errors.real
    return np.maximum(plausible, 0)


def _interval(
    measure: str, band: Band, weights: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a measure and its bounds, which lie `rank` resamples in from either end."""
    count, terms = band.seen.sum(axis=0)[:, None], _terms(measure, band.values)
    counts = count if band.valid is None else np.maximum(_weighted(band.valid, weights), 1)

    def bounds(sizes: np.ndarray) -> np.ndarray:
        return np.sort(sizes[:, 1:], axis=1)[:, [rank - 1, -rank]].T

    parts = [_plausible_sizes(term, weights, counts) for term in terms]
    lower, upper = bounds(sizes := _combined(parts))
    if measure in ("itpc", "induced"):
        # Under strong locking, what is not locked is a small and skewed mean of positive numbers.
        along = (terms[-1] * phases(terms[-1].sum(axis=0)).conj()).real
        rest = _plausible_sizes(np.maximum(np.abs(terms[-1]) - along, 1e-12), weights, counts)
        rest *= count / (count - 1)
        other = bounds(1 - rest if measure == "itpc" else rest)
        lower, upper = np.clip(other[0], 0, lower), np.maximum(upper, other[1])
    if measure == "induced":
        # Where nothing need be locked, all of the amplitude may be induced.
        upper = np.where(bounds(parts[1])[0] > 0, upper, bounds(parts[0])[1])
    return sizes[:, 0], lower, np.minimum(upper, 1) if measure == "itpc" else upper


@for_each_subject
def bootstrap_intervals(
    x: object,
    freqs: Numbers,
    n_cycles: Numbers = 7.0,
    *,
    measure: str = "ersp",
    level: float = 0.9,
    n_resamples: int = 499,
    by: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    zero_mean: bool = True,
    decim: int = 1,
    random_seed: Seed = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Return an interval, at each point, for the value that endless epochs would give a measure.

    Epochs are resampled with replacement, and their errors are studentised. The intervals of
    "itpc", "avwt" and "induced" allow for the size that noise alone gives a mean phase, so they are
    not centred on the estimate, and the first two can reach zero.

    Parameters
    ----------
    x, freqs, n_cycles
        As in `event_related_measures`.
    measure : {"ersp", "wtav", "itpc", "avwt", "induced"}
    level : float
        The share of points whose interval should hold the truth.
    n_resamples : int
    random_seed : int or numpy.random.Generator, optional
    by, sfreq, zero_mean, decim, n_jobs, progressbar
        As in `event_related_measures`.

    Returns
    -------
    xarray.Dataset
        The measure, not normalised, with its `lower` and `upper` bounds. NaN with under 5 epochs.
    """
    check_choice(MEASURES, measure=measure)
    _check_share("level", level, (1 - level) / 2, n_resamples)
    epochs = Epochs(x, sfreq, by)
    wavelets = Wavelets(epochs.data, freqs, n_cycles, zero_mean, decim)
    names = ("estimate", "lower", "upper")
    rank = int((1 - level) / 2 * (n_resamples + 1) + 1e-9)

    def resample(rng: Generator, k: int, band: Band) -> dict[str, np.ndarray]:
        count = len(band.values)
        picks = rng.integers(max(count, 1), size=(count, n_resamples + 1))
        picks[:, 0] = np.arange(count)
        cells = picks * (n_resamples + 1) + np.arange(n_resamples + 1)
        weights = np.bincount(cells.ravel(), minlength=picks.size).reshape(picks.shape)
        found = dict(zip(names, _interval(measure, band, weights, rank), strict=True))
        return found | {COUNT: band.seen.sum(axis=0)}

    result = _resampled(
        epochs, wavelets, measure, resample, names, (random_seed, n_jobs, progressbar)
    )
    return result.assign_attrs(level=level, n_resamples=n_resamples)
