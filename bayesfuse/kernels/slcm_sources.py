"""Draws of the SLCM's sources: long series by FFT, and their ends and gaps by banded solves.

Given the state's transfer functions a source is Gaussian, but for the prior of what its norm
scales. So each draw from that Gaussian is a proposal, which `move` almost always accepts.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import fft, ndimage

from bayesfuse.kernels import autoregression, banded, lags
from bayesfuse.kernels.slcm_state import RATE, Problem, State, by_trial, convolve

# With fewer borders' worth of samples, the two ends cost as much as the whole series.
_BORDERS_FOR_FFT = 10
# Below this many samples times the border, the FFT's own overhead is more than it saves.
_WORK_FOR_FFT = 15_000
# Imputed cells pin a source where they hold this share of its energy.
_HIDDEN_SHARE = 0.7
_LONG_GAP, _BLANK_SHARE = 8, 0.95


class Pace(NamedTuple):
    """How a Gaussian is redrawn: the correlation that a draw keeps with the last, or no draw."""

    carried: float
    greedy: bool = False

    @property
    def pull(self) -> float:
        """The multiple of the way to the mean that a step goes."""
        return 1 - self.carried

    @property
    def spread(self) -> float:
        """The multiple of the standard deviation that it adds."""
        return 0.0 if self.greedy else math.sqrt(1 - self.carried**2)


PLAIN, GREEDY = Pace(0.0), Pace(0.0, greedy=True)


def norm_log_ratio(problem: Problem, state: State, d: int, before: float, after: float) -> float:
    """Return what a change of a source's norm adds to the log density, beyond the Gaussian.

    The rate moves with the norm, so that the Laplace density stays. If the rate is frozen, the
    weights move instead.
    """
    prior, rate = problem.rate_prior, state.rates[d]
    if RATE in problem.frozen:
        penalty = rate * np.abs(state.transfer[:, d]).sum()
        return problem.allowed.sum() * math.log(after / before) - penalty * (after - before)
    return -prior.shape * math.log(after / before) - prior.rate * rate * (before / after - 1)


def move(
    rng: Generator,
    problem: Problem,
    state: State,
    d: int,
    where: tuple[slice, slice],
    change: np.ndarray,
    pace: Pace,
) -> bool:
    """Add a reversible Gaussian step to some (trials, samples) of a source, if it is accepted."""
    source = state.sources[:, d]
    recorded, old = source[:, problem.lag_count - 1 :], source[where].copy()
    before = math.sqrt(np.vecdot(recorded, recorded).sum())
    source[where] += change
    after = math.sqrt(np.vecdot(recorded, recorded).sum())
    log_ratio = norm_log_ratio(problem, state, d, before, after)
    if not (pace.greedy or rng.standard_exponential() > -log_ratio):
        source[where] = old
        return False
    if RATE not in problem.frozen:
        state.rates[d] *= before / after
    return True


def border_of(problem: Problem, state: State) -> int:
    """Return how far a source's sample is coupled to others, which is how far the ends are felt."""
    return max(problem.lag_count - 1 + len(state.noise_partials), problem.memory, 1)


def draw_sources(rng: Generator, problem: Problem, state: State, pace: Pace) -> None:
    """Redraw the sources in place."""
    chosen = list(range(len(state.rates)))
    size, border = problem.series_shape[1], border_of(problem, state)
    stretches = [(0, size)]
    if size >= _BORDERS_FOR_FFT * border and len(state.sources) * size * border >= _WORK_FOR_FFT:
        draw_interiors(rng, problem, state, chosen, pace)
        stretches = [(0, 2 * border), (size - 2 * border, size)]
    for stretch in stretches:
        draw_stretch(rng, problem, state, chosen, slice(None), stretch, None, pace)


@functools.lru_cache(maxsize=8)
def _phasors(length: int, reach: int) -> np.ndarray:
    """Return the real FFT of an impulse at each lag from -`reach` to `reach`, as pairs of reals."""
    turns = np.outer(np.arange(-reach, reach + 1), fft.rfftfreq(length))
    return np.exp(-2j * np.pi * turns).view(float)


def precision_spectrum(partials: np.ndarray, length: int) -> np.ndarray:
    """Return the reciprocal of an autoregression's spectrum, at the frequencies of a real FFT."""
    taps = autoregression.whitening_filters(partials)[-1]
    response = (taps @ _phasors(length, len(partials))[len(partials) :]).view(complex)
    return response.real**2 + response.imag**2


def draw_interiors(
    rng: Generator, problem: Problem, state: State, chosen: Sequence[int], pace: Pace
) -> None:
    """Redraw all but the borders of each chosen source.

    Between the borders the precision is Toeplitz, so it is part of a circulant one. A draw from
    that, conditioned on no change in the borders, is exact, and nothing wraps round.
    """
    (trials, size), border = problem.series_shape, border_of(problem, state)
    length, lag_count = fft.next_fast_len(size, real=True), problem.lag_count
    fixed, free = np.r_[:border, size - border : size], slice(border, size - border)
    distances = np.abs(fixed[:, None] - fixed)
    transfer = state.transfer[:, chosen]
    linear = fft.rfft(_back_project(transfer, by_trial(state.weighted)), length)
    linear *= state.noise.precision
    overlaps = lags.filter_overlaps(transfer * state.levels[:, None, None], state.transfer)
    noise_spectrum = precision_spectrum(state.noise_partials, length)
    spectra, impulses = fft.rfft(state.sources, length), np.zeros((trials, length))
    for k, d in enumerate(chosen):
        coupling = (overlaps[k] @ _phasors(length, lag_count - 1)).view(complex)
        prior = precision_spectrum(state.partials[d], length)
        variances = 1 / (prior + noise_spectrum * np.maximum(coupling[d].real, 0.0))
        slope = linear[:, k] - noise_spectrum * np.einsum("ef,kef->kf", coupling, spectra)
        slope -= prior * spectra[:, d]
        step = slope * (pace.pull * variances)
        if not pace.greedy:
            normals = fft.rfft(rng.standard_normal((trials, length)))
            step += normals * (pace.spread * np.sqrt(variances))
        covariance = fft.irfft(variances, length)[distances]
        impulses[:, fixed] = np.linalg.solve(covariance, fft.irfft(step, length)[:, fixed].T).T
        step -= variances * fft.rfft(impulses)
        change = fft.irfft(step, length)[:, free]
        if move(rng, problem, state, d, (slice(None), free), change, pace):
            spectra[:, d] += step


def _back_project(transfer: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Apply the transpose of `convolve`."""
    channels, count, lag_count = transfer.shape
    result = np.zeros((len(data), count, data.shape[2] + lag_count - 1))
    filters = np.ascontiguousarray(transfer.reshape(channels, -1).T)
    for trials, times in lags.pieces(len(data), data.shape[2], len(filters)):
        rows = filters @ data[trials, :, times]
        part = result[trials, :, times.start : times.stop + lag_count - 1]
        part += lags.overlap_add_each(rows.reshape(-1, lag_count, rows.shape[2])).reshape(
            part.shape
        )
    return result


class _Group(NamedTuple):
    """Channels that show a change of the signal at the same times, and their precision there."""

    channels: slice | np.ndarray
    seen: np.ndarray
    diagonals: np.ndarray


def _groups(diagonals: np.ndarray, hidden: np.ndarray | None) -> Iterator[_Group]:
    if hidden is None:
        yield _Group(slice(None), np.ones(diagonals.shape[1]), diagonals)
        return
    members: dict[bytes, list[int]] = {}
    for channel, pattern in enumerate(hidden):
        members.setdefault(pattern.tobytes(), []).append(channel)
    for channels in members.values():
        seen = 1.0 - hidden[channels[0]]
        neighbours = sliding_window_view(np.pad(seen, len(diagonals) // 2), len(seen))
        yield _Group(np.array(channels), seen, diagonals * seen * neighbours)


def draw_stretch(
    rng: Generator,
    problem: Problem,
    state: State,
    chosen: Sequence[int],
    trials: slice,
    stretch: tuple[int, int],
    hidden: np.ndarray | None,
    pace: Pace,
) -> None:
    """Redraw the chosen sources between two samples of their padded time, in some trials.

    The imputed cells that are `hidden`, a (channel, time) mask, keep their residuals and so move
    with the signal. `state.weighted` is then out of date.
    """
    (start, stop), lag_count, data = stretch, problem.lag_count, by_trial(state.data)[trials]
    # Beyond this margin, the series can be cut without changing the stretch's conditional.
    margin = max(len(state.noise_partials), problem.memory)
    first, last = max(0, start - lag_count + 1 - margin), min(data.shape[2], stop + margin)
    data, sources = data[..., first:last], state.sources[trials, :, first : last + lag_count - 1]
    hidden = None if hidden is None else hidden[:, first:last]
    residual, free = data - convolve(state.transfer, sources), slice(start - first, stop - first)
    diagonals = lags.diagonals_of(autoregression.precision_band(state.noise_partials, last - first))
    groups, levels = list(_groups(diagonals, hidden)), state.levels[:, None]
    for d in chosen:
        series, filters = np.ascontiguousarray(sources[:, d]), state.transfer[:, d]
        prior = autoregression.precision_band(state.partials[d], series.shape[1])
        band = np.zeros((len(prior), border_of(problem, state) + 1))
        band[:, -prior.shape[1] :] = prior
        slope = np.zeros(series.shape)
        lags.add_product(lags.diagonals_of(prior), series, -1.0, slope)
        for channels, seen, masked in groups:
            weighted = (levels[channels] * filters[channels]).T
            rows = (weighted @ residual[:, channels]).reshape(-1, len(seen))
            pulls = np.zeros(rows.shape)
            lags.add_product(diagonals, rows, 1.0, pulls)
            slope += lags.overlap_add_each((pulls * seen).reshape(len(series), lag_count, -1))
            own = lags.course_band(weighted @ filters[channels], masked)
            band[:, -own.shape[1] :] += own
        change = np.zeros(series.shape)
        normals = pace.spread * rng.standard_normal((len(series), stop - start))
        change[:, free] = solve_rows(band[free], pace.pull * slope[:, free], normals)
        if move(rng, problem, state, d, (trials, slice(start, stop)), change[:, free], pace):
            signal = filters @ lags.windows(change, lag_count)
            if hidden is not None:
                data += signal * hidden
                signal *= ~hidden
            residual -= signal


@njit(cache=True)
def solve_rows(band: np.ndarray, linear: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Turn each row of linear terms into a Gaussian draw. Both `band` and `linear` are spent."""
    banded.factorize(band)
    for k in range(len(linear)):
        banded.solve_lower(band, linear[k])
        for t in range(len(band)):
            linear[k, t] += normals[k, t]
        banded.solve_upper(band, linear[k])
    return linear


def draw_in_gaps(rng: Generator, problem: Problem, state: State, pace: Pace) -> None:
    """Redraw each source where its main channels are missing, since imputed cells would pin it."""
    assert problem.long_gaps is not None
    missing, border = by_trial(problem.long_gaps), border_of(problem, state)
    energies = state.levels * np.sum(state.transfer**2, axis=2).T
    shares = energies / (energies.sum(axis=1, keepdims=True) + 1e-300)
    for trial in np.flatnonzero(missing.any(axis=(1, 2))):
        own = slice(trial, trial + 1)
        for d, lost in enumerate(shares @ missing[trial] > _HIDDEN_SHARE):
            near = ndimage.maximum_filter1d(lost, 2 * border + 1)
            for (span,) in ndimage.find_objects(ndimage.label(near)[0]):
                stretch = (span.start, span.stop + problem.lag_count - 1)
                draw_stretch(rng, problem, state, [d], own, stretch, missing[trial], pace)


def find_long_gaps(missing: np.ndarray) -> np.ndarray | None:
    """Return the missing cells that `draw_in_gaps` deals with, if there are any.

    Those are runs along time, and times at which most channels are missing.
    """
    runs = ndimage.binary_opening(missing, np.ones((1,) * (missing.ndim - 1) + (_LONG_GAP,)))
    runs |= missing & (missing.mean(axis=-2, keepdims=True) > _BLANK_SHARE)
    return runs if runs.any() else None
