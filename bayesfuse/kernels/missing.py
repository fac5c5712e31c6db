"""Missing cells: left out of CP under independent noise, and otherwise imputed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy import sparse

from bayesfuse.kernels import banded
from bayesfuse.kernels.contraction import Contraction
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import AutoregressiveAxis, WhiteAxis
from bayesfuse.kernels.products import hadamard, khatri_rao, unfold

# Below this share of missing cells, a sparse product over them beats a dense one over all.
_SPARSE_SHARE = 0.08


class Blocks(NamedTuple):
    """The missing cells as rectangles: channels of one slab that lack the same samples."""

    slabs: np.ndarray
    channel_starts: np.ndarray
    channels: np.ndarray
    sample_starts: np.ndarray
    samples: np.ndarray


class Gaps(NamedTuple):
    """The missing cells inside slices that are present.

    There are `blocks` only if the cells are imputed. `blank` lists the samples along an
    autoregressive axis at which every cell is missing.
    """

    missing: np.ndarray
    share: float
    matrix: Any
    blocks: Blocks | None
    blank: np.ndarray


def find_gaps(missing: np.ndarray, noise: Noise, impute: bool) -> Gaps | None:
    """Index the missing cells, to be imputed or left out; None if there are none."""
    if not missing.any():
        return None
    if missing.mean() < _SPARSE_SHARE:
        matrix = sparse.csr_array(unfold(missing)).astype(float)
    else:
        matrix = unfold(~missing).astype(float)
    blocks, blank = None, np.array([], int)
    if impute:
        blocks = _find_blocks(missing.reshape(_slab_shape(noise)))
    if isinstance(noise.axes[-1], AutoregressiveAxis):
        series = math.prod(int(axis.present.sum()) for axis in noise.axes[:-1])
        blank = np.flatnonzero(missing.reshape(-1, missing.shape[-1]).sum(axis=0) == series)
    return Gaps(missing, float(missing.mean()), matrix, blocks, blank)


class ObservedSums:
    """Like `Contraction`, for the tensor that is one at observed cells and zero elsewhere."""

    def __init__(self, gaps: Gaps) -> None:
        self._lists_missing = sparse.issparse(gaps.matrix)
        self._contraction = Contraction(gaps.matrix, gaps.missing.shape)

    def keep(self, axis: int, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (size of `axis`, columns) sums over the observed cells of each slice."""
        sums = self._contraction.keep(axis, factors)
        if self._lists_missing:
            return hadamard([factor.sum(axis=0) for factor in factors], [axis]) - sums
        return sums


def _correlated_axes(noise: Noise) -> list[WhiteAxis]:
    """Return the axes of space and of time. One that is not correlated counts as of size 1."""
    found = {isinstance(a, AutoregressiveAxis): a for a in noise.axes if a.correlated}
    return [found.get(in_time, WhiteAxis("", np.ones(1, bool))) for in_time in (False, True)]


def _slab_shape(noise: Noise) -> tuple[int, ...]:
    return -1, *(len(axis.present) for axis in _correlated_axes(noise))


def _find_blocks(missing: np.ndarray) -> Blocks:
    groups: dict[tuple[int, bytes], list[int]] = {}
    for slab, channel in zip(*np.nonzero(missing.any(axis=2)), strict=True):
        groups.setdefault((slab, missing[slab, channel].tobytes()), []).append(channel)
    channels = list(groups.values())
    samples = [np.flatnonzero(np.frombuffer(pattern, bool)) for _, pattern in groups]
    return Blocks(
        np.array([slab for slab, _ in groups]),
        np.cumsum([0, *map(len, channels)]),
        np.concatenate(channels),
        np.cumsum([0, *map(len, samples)]),
        np.concatenate(samples),
    )


@njit(cache=True)
def _band_root(band: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor of the submatrix on increasing `indices`, which is banded too."""
    width = min(band.shape[1], len(indices)) - 1
    root = np.zeros((len(indices), width + 1))
    for i in range(len(indices)):
        for j in range(max(0, i - width), i + 1):
            if indices[i] - indices[j] < band.shape[1]:
                root[i, width - i + j] = banded.entry(band, indices[i], indices[j])
    banded.factorize(root)
    return root


@njit(cache=True, inline="always")
def _rectangle(blocks: Blocks, block: int) -> tuple[np.ndarray, np.ndarray]:
    channels = blocks.channels[blocks.channel_starts[block] : blocks.channel_starts[block + 1]]
    return channels, blocks.samples[blocks.sample_starts[block] : blocks.sample_starts[block + 1]]


@njit(cache=True, fastmath=True, nogil=True)
def _impute(
    rng: Generator,
    residual: np.ndarray,
    blocks: Blocks,
    slab_precisions: np.ndarray,
    channel_band: np.ndarray,
    sample_band: np.ndarray,
) -> None:
    reach, size = sample_band.shape[1] - 1, residual.shape[2]
    mixed, span = np.empty(size), channel_band.shape[1] - 1
    for block, slab_index in enumerate(blocks.slabs):
        slab = residual[slab_index]
        channels, samples = _rectangle(blocks, block)
        # A Newton step lands on the conditional mean, so the block need not be zeroed first.
        step = np.zeros((len(channels), len(samples)))
        for i, channel in enumerate(channels):
            mixed[:] = 0.0
            for other in range(max(0, channel - span), min(len(slab), channel + span + 1)):
                weight, series = banded.entry(channel_band, channel, other), slab[other]
                for t in range(size if weight else 0):
                    mixed[t] += weight * series[t]
            for j, sample in enumerate(samples):
                for t in range(max(0, sample - reach), min(size, sample + reach + 1)):
                    step[i, j] -= banded.entry(sample_band, sample, t) * mixed[t]
        channel_root = _band_root(channel_band, channels)
        sample_root = _band_root(sample_band, samples)
        spread = 1 / np.sqrt(slab_precisions[slab_index])
        if len(channels) > 1:
            for j in range(len(samples)):
                banded.solve_lower(channel_root, step[:, j])
        else:
            step /= channel_root[0, 0]
        for i in range(len(channels)):
            banded.solve_lower(sample_root, step[i])
            for j in range(len(samples)):
                step[i, j] += spread * rng.standard_normal()
            banded.solve_upper(sample_root, step[i])
        if len(channels) > 1:
            for j in range(len(samples)):
                banded.solve_upper(channel_root, step[:, j])
        else:
            step /= channel_root[0, 0]
        for i, channel in enumerate(channels):
            for j, sample in enumerate(samples):
                slab[channel, sample] += step[i, j]


def _precisions(noise: Noise) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each slab's precision, and the bands along its channels and its samples."""
    levels = khatri_rao([axis.band for axis in noise.axes if not axis.correlated], 1)
    channels, samples = (axis.band for axis in _correlated_axes(noise))
    return noise.precision * levels[:, 0], channels, samples


def impute(rng: Generator, noise: Noise, blocks: Blocks, residual: np.ndarray) -> None:
    """Redraw the residual's missing cells in place, each rectangle jointly given the rest."""
    _impute(rng, residual.reshape(_slab_shape(noise)), blocks, *_precisions(noise))


@njit(cache=True)
def _log_peaks(
    blocks: Blocks, slab_precisions: np.ndarray, channel_band: np.ndarray, sample_band: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(slab_precisions))
    for block, slab in enumerate(blocks.slabs):
        channels, samples = _rectangle(blocks, block)
        totals[slab] += len(samples) * np.log(_band_root(channel_band, channels)[:, -1]).sum()
        totals[slab] += len(channels) * np.log(_band_root(sample_band, samples)[:, -1]).sum()
        totals[slab] += len(channels) * len(samples) * np.log(slab_precisions[slab] / 2 / np.pi) / 2
    return totals


def log_peaks(noise: Noise, blocks: Blocks) -> np.ndarray:
    """Return, for each slab, the summed log density of its rectangles at their conditional mean."""
    return _log_peaks(blocks, *_precisions(noise))


def redraw_samples(
    rng: Generator, band: np.ndarray, series: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """Return a Gaussian series of precision `band` with some samples redrawn given the rest."""
    first, slab = np.array([0]), series.reshape(1, 1, -1).copy()
    block = Blocks(first, np.array([0, 1]), first, np.array([0, len(samples)]), samples)
    _impute(rng, slab, block, np.ones(1), np.ones((1, 1)), band)
    return slab[0, 0]
