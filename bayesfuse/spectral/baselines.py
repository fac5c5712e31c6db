"""The baseline of a time-frequency plane, and measures relative to it."""

from collections.abc import Callable

import numpy as np

from bayesfuse.spectral.wavelets import EDGE_DEVIATIONS, Wavelets

Baseline = tuple[float | None, float | None]

# This near an epoch's end, a stationary series has lost 2% of its power.
_LEAST_DEVIATIONS = 1.5

# MNE's modes: (values, the baseline's mean, its standard deviation) -> values, and their units.
MODES: dict[str, tuple[Callable[..., np.ndarray], str | None]] = {
    "ratio": (lambda values, mean, _: values / mean, "× baseline"),  # noqa: RUF001
    "logratio": (lambda values, mean, _: np.log10(values / mean), "log10 of ratio"),
    "percent": (lambda values, mean, _: values / mean - 1, "relative change"),
    "zscore": (lambda values, mean, spread: (values - mean) / spread, "z"),
    "mean": (lambda values, mean, _: values - mean, None),
}


def within(times: np.ndarray, baseline: Baseline) -> np.ndarray:
    """Check a baseline, and return which of the times lie in it."""
    try:
        start, stop = (
            limit if given is None else float(given)
            for given, limit in zip(baseline, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"`baseline` must be a start and a stop, as in (None, 0), not {baseline!r}."
        ) from None
    inside = (times >= start) & (times <= stop)
    if inside.sum() < 2:
        raise ValueError(
            f"`baseline` is {baseline}, which holds {inside.sum()} of the kept times, and needs 2. "
            f"They run from {times[0]:g} to {times[-1]:g}. Widen it, or lower `decim`."
        )
    return inside


def baseline_points(wavelets: Wavelets, baseline: Baseline) -> np.ndarray:
    """Return the (frequency, time) points of a baseline that the epoch's ends leave alone.

    Where a wavelet is too wide for any, they are those that have lost under 2% of their power.
    """
    clearance = wavelets.clearance * within(wavelets.times, baseline)
    second_best = np.sort(clearance, axis=1)[:, -2:-1]
    if second_best.min() < _LEAST_DEVIATIONS:
        worst, share = second_best.argmin(), second_best.min() / _LEAST_DEVIATIONS
        frequency, cycles = wavelets.freqs[worst], wavelets.n_cycles[worst]
        raise ValueError(
            f"At the frequency {frequency:g}, all of `baseline` is too near the epoch's end, which "
            f"takes power away. Use `freqs` from {1.01 * frequency / share:.3g} up, `n_cycles` "
            f"of at most {0.99 * cycles * share:.3g} there, or epochs that start earlier."
        )
    return clearance >= np.where(second_best >= EDGE_DEVIATIONS, EDGE_DEVIATIONS, _LEAST_DEVIATIONS)


def rescale(values: np.ndarray, points: np.ndarray, mode: str) -> np.ndarray:
    """Return (frequency, time) values relative to those at the `baseline_points`."""
    used = points & ~np.isnan(values)
    count = used.sum(axis=1, keepdims=True)
    mean = values.sum(axis=1, keepdims=True, where=used) / count
    spread = np.sqrt(np.sum((values - mean) ** 2, axis=1, keepdims=True, where=used) / count)
    return MODES[mode][0](values, mean, spread)
