"""Where the SLCM's search gets a new source from, and where it puts a source's window of lags."""

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import lags
from bayesfuse.kernels.slcm_state import Problem, State, by_trial
from bayesfuse.kernels.slcm_transfer import whitened

# Correlations between all pairs of channels use as many samples as take this many products.
_MOST_PRODUCTS = 2e9
_CANDIDATES = 4
_REFINEMENTS = 2
# A channel joins a seed at this many standard errors, and holds a window in place at this many.
_JOINING_SCORE, _HOLDING_SCORE = 3.0, 6.0
# Coefficients below this share of a source's largest do not hold its window either.
_HOLDING_SHARE = 0.1


def _standardised(series: np.ndarray, state: State) -> np.ndarray:
    """Return (trial, row, time) series as innovations, with unit norm in each row."""
    innovations = whitened(series, state.noise_partials)
    norms = np.sqrt(np.vecdot(innovations, innovations).sum(axis=0))
    return innovations / np.maximum(norms, 1e-150)[:, None]


def _pair_correlations(series: np.ndarray, lag_count: int) -> np.ndarray:
    """Return (lag, channel, channel) from lag 0 up, with the first channel the later one."""
    _, channels, size = series.shape
    samples = max(int(_MOST_PRODUCTS / (channels**2 * lag_count)), 20 * lag_count)
    series = series[: -(-samples // size), :, :samples].astype(np.float32)
    rows = np.pad(series, ((0, 0), (0, 0), (0, lag_count))).swapaxes(0, 1).reshape(channels, -1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30
    return np.array([rows[:, k:] @ rows[:, : rows.shape[1] - k].T for k in range(lag_count)])


def _seed_channel(rng: Generator, series: np.ndarray, lag_count: int) -> int:
    """Return one of the channels that most clearly share a series with others."""
    correlations = _pair_correlations(series, lag_count).astype(float)
    own = correlations.diagonal(axis1=1, axis2=2)
    # Bartlett's formula: slow channels correlate more by chance.
    chance = np.maximum(2 * own.T @ own - 1, 1.0)
    peaks = np.max(correlations**2, axis=0) / np.sqrt(chance)
    np.fill_diagonal(peaks, 0.0)
    # The fourth power favours a channel that holds one source over one that holds several.
    scores = np.sum(np.maximum(peaks, peaks.T) ** 2, axis=1) + 1e-300
    best = np.argsort(-scores)[:_CANDIDATES]
    return int(rng.choice(best, p=scores[best] / scores[best].sum()))


def _correlate(series: np.ndarray, source: np.ndarray, reach: int) -> np.ndarray:
    """Return each channel's product with a (trial, time) source delayed by -`reach` to `reach`."""
    padded = np.pad(source, ((0, 0), (reach, reach)))[:, None]
    pieces = lags.stacked_windows(padded, 2 * reach + 1)
    return sum(
        np.sum(series[k, :, t] @ windows.swapaxes(1, 2), axis=0) for (k, t), windows in pieces
    )


def _window_start(allowed: np.ndarray, energies: np.ndarray, earliest: bool) -> int:
    """Return where the window of lags keeps most of the (channel, lag) `energies`.

    Of equal places it takes the one where the first lag is in use, or else the middle one.
    """
    kept = np.einsum("il,ilw->w", allowed, lags.windows(energies, allowed.shape[1])[:, ::-1])
    best = np.flatnonzero(kept >= (1 - 1e-9) * kept.max())
    return int(best[-1] if earliest else best[len(best) // 2])


def seed(rng: Generator, problem: Problem, state: State) -> State:
    """Return the state with one more source: a sum of residual channels, each at its best lag."""
    usable = problem.allowed.any(axis=1) & (state.levels > 0)
    residual = by_trial(state.residual()) * usable[:, None]
    series, reach = _standardised(residual, state), problem.lag_count - 1
    trials, channels, size = residual.shape
    sizes = np.sqrt(np.vecdot(residual, residual).sum(axis=0)) + 1e-150
    source = residual[:, _seed_channel(rng, series, problem.lag_count)]
    for _ in range(_REFINEMENTS):
        correlations = _correlate(series, _standardised(source[:, None], state)[:, 0], reach)
        places = np.abs(correlations).argmax(axis=1)
        peaks = correlations[np.arange(channels), places]
        least = min(_JOINING_SCORE / np.sqrt(trials * size), np.sort(np.abs(peaks))[-2])
        peaks[np.abs(peaks) < max(least, _HOLDING_SHARE * np.abs(peaks).max())] = 0.0
        source = np.zeros((trials, size))
        for i in np.flatnonzero(peaks):
            source += peaks[i] ** 3 / sizes[i] * lags.shifted(residual[:, i], reach - places[i])
    wide = np.zeros((channels, 2 * reach + 1))
    wide[np.arange(channels), places] = peaks
    start = _window_start(problem.allowed, wide**2, earliest=False)
    transfer = problem.allowed * sizes[:, None] * wide[:, start : start + reach + 1]
    source = lags.shifted(np.pad(source, ((0, 0), (reach, 0))), start - reach)
    source += 1e-6 * (source.std() + 1e-100) * rng.standard_normal(source.shape)
    gain = np.sqrt(source.size) / np.linalg.norm(source)
    rate = problem.allowed.sum() / (problem.rate_prior.rate + np.abs(transfer).sum())
    transfer /= np.sqrt(source.size)
    return state.extend(transfer[:, None], gain * source[:, None], np.array([rate]))


def place_windows(problem: Problem, state: State, earliest: bool) -> bool:
    """Move each window of lags, in place, to hold its source's channels; return whether any did.

    Lags outside the window are judged by the residual's correlation with the source.
    """
    reach = problem.lag_count - 1
    residual = by_trial(state.residual())
    series, moved = _standardised(residual, state), False
    sizes = np.sqrt(np.vecdot(residual, residual).sum(axis=0))[:, None] + 1e-150
    totals = np.sqrt(np.sum(by_trial(state.data) ** 2, axis=(0, 2)))[:, None] + 1e-150
    for d, norm in enumerate(state.norms()):
        source = _standardised(state.sources[:, d, None, reach:], state)[:, 0]
        outside = _correlate(series, source, 2 * reach)[:, reach:]
        wide = np.where(np.abs(outside) == np.abs(outside).max(axis=1, keepdims=True), outside, 0.0)
        wide[:, reach : 2 * reach + 1] += norm * state.transfer[:, d] / sizes
        wide[np.abs(wide) < _HOLDING_SCORE / np.sqrt(source.size)] = 0.0
        energies = (wide * sizes / totals) ** 2
        energies[energies < _HOLDING_SHARE**2 * energies.max(axis=1, keepdims=True)] = 0.0
        energies[energies < _HOLDING_SHARE**4 * energies.max()] = 0.0
        if energies.any() and (later := _window_start(problem.allowed, energies, earliest) - reach):
            state.transfer[:, d] = problem.allowed * lags.shifted(state.transfer[:, d], -later)
            state.sources[:, d], moved = lags.shifted(state.sources[:, d], later), True
    return moved
