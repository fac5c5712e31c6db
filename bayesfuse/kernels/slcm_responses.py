"""What the data determine of an SLCM source: its transfer function and its spectrum together."""

from collections.abc import Mapping

import numpy as np
from scipy import fft

from bayesfuse.kernels.slcm_sources import precision_spectrum
from bayesfuse.kernels.slcm_state import PARTIALS

_FEWEST_FREQUENCIES = 64
# Cross-correlations are interpolated this finely, and then by a parabola.
_OVERSAMPLING = 4


def responses(
    draws: Mapping[str, np.ndarray], component: int, noise_partials: np.ndarray
) -> np.ndarray:
    """Return (draw, channel, frequency): a source's amplitude and phase, against the noise's."""
    transfer = draws["transfer"][..., component]
    length = 2 * fft.next_fast_len(max(_FEWEST_FREQUENCIES // 2, 2 * transfer.shape[2]), real=True)
    partials = draws[PARTIALS][..., component] if PARTIALS in draws else [()] * len(transfer)
    spectra = 1 / np.array([precision_spectrum(np.array(own, float), length) for own in partials])
    spectra *= precision_spectrum(noise_partials, length)
    return fft.rfft(transfer, length) * np.sqrt(spectra)[:, None]


def lags_behind(others: np.ndarray, reference: np.ndarray, lag_count: int) -> np.ndarray:
    """Return (draw, channel): the delay, in samples, at which `responses` best match a channel's.

    A match of either sign counts.
    """
    length, reach = 2 * (others.shape[2] - 1) * _OVERSAMPLING, _OVERSAMPLING * (lag_count - 1)
    weights = reference.conj()
    weights[:, -1] /= 2
    delays = np.empty(others.shape[:2])
    for i in range(others.shape[1]):
        sizes = np.abs(fft.irfft(others[:, i] * weights, length))
        peaks = sizes[:, np.arange(-reach, reach + 1)].argmax(axis=1) - reach
        before, at, after = (sizes[np.arange(len(sizes)), peaks + k] for k in (-1, 0, 1))
        vertices = (after - before) / np.maximum(2 * (2 * at - before - after), 1e-300 + at * 1e-9)
        delays[:, i] = np.clip(peaks + np.clip(vertices, -1, 1), -reach, reach) / _OVERSAMPLING
    return delays


def similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the cosine of two draws of `responses`, whatever the phase of each source."""
    overlap = np.abs(np.sum(first * second.conj(), axis=0)).sum()
    return float(overlap / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))
