"""Where the SLCM's search gets a new source from, and where it puts a source's window of lags."""

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import lags
from bayesfuse.kernels.slcm_state import Problem, State, by_trial, channel_sizes
from bayesfuse.kernels.slcm_transfer import whitened

# Correlations between all pairs of channels use as many samples as take this many products.
_MOST_PRODUCTS = 2e9
_INSTANT_SHARE = 0.8
_CANDIDATES, _REPEAT_PENALTY = 3, 0.2
# Each round sums the channels, weighted by this power of their correlation with the last sum.
_SHARPNESS = (3, 3, 2)
# A channel joins a seed at this many standard errors, and holds a window in place at this many.
_JOINING_SCORE, _HOLDING_SCORE = 3.0, 6.0
# Nor do coefficients below this share of a channel's largest, or those that are within this many
# standard errors of a chance correlation with the channel's other sources.
_HOLDING_SHARE, _CHANCE_SCORE = 0.1, 4.0


def _standardised(series: np.ndarray, state: State) -> np.ndarray:
    """Return (trial, row, time) series as innovations, with unit norm in each row."""
    innovations = whitened(series, state.noise_partials)
    return innovations / channel_sizes(innovations)


def _pair_correlations(series: np.ndarray, lag_count: int) -> np.ndarray:
    """Return (lag, channel, channel) from lag 0 up, with the first channel the later one."""
    _, channels, size = series.shape
    samples = max(int(_MOST_PRODUCTS / (channels**2 * lag_count)), 20 * lag_count)
    series = series[: -(-samples // size), :, :samples].astype(np.float32)
    rows = np.pad(series, ((0, 0), (0, 0), (0, lag_count))).swapaxes(0, 1).reshape(channels, -1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30
    return np.array([rows[:, k:] @ rows[:, : rows.shape[1] - k].T for k in range(lag_count)])


def is_instantaneous(problem: Problem, state: State) -> bool:
    """Return whether the channels that share a series mostly do so at once, as on a scalp."""
    series = _standardised(_usable_residual(problem, state), state)
    fourth_powers = _pair_correlations(series, problem.lag_count).astype(float) ** 4
    fourth_powers *= 1 - np.eye(series.shape[1])
    peaks = fourth_powers.max(axis=0)
    return bool(fourth_powers[0].sum() > _INSTANT_SHARE * np.maximum(peaks, peaks.T).sum())


def promising_channels(rng: Generator, problem: Problem, state: State) -> list[int]:
    """Return a few channels whose residuals most clearly share a series with others, best first.

    The order is a little random, so that chains take different paths.
    """
    series = _standardised(_usable_residual(problem, state), state)
    correlations = _pair_correlations(series, problem.lag_count).astype(float)
    own = correlations.diagonal(axis1=1, axis2=2)
    # Bartlett's formula: slow channels correlate more by chance.
    peaks = np.max(correlations**2, axis=0) / np.maximum(2 * own.T @ own - 1, 1.0)
    np.fill_diagonal(peaks, 0.0)
    peaks = np.maximum(peaks, peaks.T)
    # The fourth power favours a channel that holds one source over one that holds several.
    scores = np.sum(peaks**2, axis=1) * rng.uniform(0.5, 1.0, len(peaks))
    chosen = []
    for _ in range(min(_CANDIDATES, len(peaks))):
        chosen.append(best := int(scores.argmax()))
        # Its close partners would give the same seed again.
        scores *= np.where(peaks[best] > peaks[best].max() / 2, _REPEAT_PENALTY, 1.0)
        scores[best] = -1.0
    return chosen


def _usable_residual(problem: Problem, state: State) -> np.ndarray:
    usable = problem.allowed.any(axis=1) & (state.levels > 0)
    return by_trial(state.residual()) * usable[:, None]


def _correlate(series: np.ndarray, source: np.ndarray, reach: int) -> np.ndarray:
    """Return each channel's product with a (trial, time) source delayed by -`reach` to `reach`."""
    padded = np.pad(source, ((0, 0), (reach, reach)))[:, None]
    pieces = lags.stacked_windows(padded, 2 * reach + 1)
    products = [np.sum(series[k, :, t] @ windows.mT, axis=0) for (k, t), windows in pieces]
    return np.sum(products, axis=0)


def _window_start(allowed: np.ndarray, energies: np.ndarray, earliest: bool) -> int:
    """Return where the window of lags keeps most of the (channel, lag) `energies`.

    Of equal places it takes the one where the first lag is in use, or else the middle one.
    """
    kept = np.einsum("il,ilw->w", allowed, lags.windows(energies, allowed.shape[1])[:, ::-1])
    best = np.flatnonzero(kept >= (1 - 1e-9) * kept.max())
    return int(best[-1] if earliest else best[len(best) // 2])


def seed(rng: Generator, problem: Problem, state: State, channel: int) -> State:
    """Return the state with one more source: the residuals like a channel's, each at its lag."""
    residual = _usable_residual(problem, state)
    series, reach = _standardised(residual, state), problem.lag_count - 1
    trials, channels, size = residual.shape
    sizes = channel_sizes(residual)[:, 0]
    source = residual[:, channel]
    for power in _SHARPNESS:
        correlations = _correlate(series, _standardised(source[:, None], state)[:, 0], reach)
        places = np.abs(correlations).argmax(axis=1)
        peaks = correlations[np.arange(channels), places]
        # A channel that led the sum would be taken for the source, noise and all.
        second = np.sort(np.abs(peaks))[-2]
        least = max(min(_JOINING_SCORE / np.sqrt(trials * size), second), _HOLDING_SHARE * second)
        peaks = np.where(np.abs(peaks) < least, 0.0, np.clip(peaks, -second, second))
        weights, source = (peaks / (second + 1e-150)) ** power / sizes, np.zeros((trials, size))
        for i in np.flatnonzero(peaks):
            source += weights[i] * lags.shifted(residual[:, i], reach - places[i])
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


def place_windows(problem: Problem, state: State, earliest: bool) -> None:
    """Move each window of lags, in place, to hold its source's channels.

    Lags outside the window are judged by the residual's correlation with the source.
    """
    reach = problem.lag_count - 1
    residual = _usable_residual(problem, state)
    series = _standardised(residual, state)
    sizes, totals = channel_sizes(residual), channel_sizes(state.data)
    for d, norm in enumerate(state.norms()):
        source = _standardised(state.sources[:, d, None, reach:], state)[:, 0]
        outside = _correlate(series, source, 2 * reach)[:, reach:]
        wide = np.where(np.abs(outside) == np.abs(outside).max(axis=1, keepdims=True), outside, 0.0)
        wide[:, reach : 2 * reach + 1] += norm * state.transfer[:, d] / sizes
        wide[np.abs(wide) < _HOLDING_SCORE / np.sqrt(source.size)] = 0.0
        energies = (wide * sizes / totals) ** 2
        energies[energies < _HOLDING_SHARE**2 * energies.max(axis=1, keepdims=True)] = 0.0
        energies[energies < _CHANCE_SCORE**2 / source.size] = 0.0
        if energies.any() and (later := _window_start(problem.allowed, energies, earliest) - reach):
            state.transfer[:, d] = problem.allowed * lags.shifted(state.transfer[:, d], -later)
            state.sources[:, d] = lags.shifted(state.sources[:, d], later)
