"""The fixed directions in which the noise's spectra may differ."""

import numpy as np
from scipy import fft, signal

_BANDS = 16
# Each band gets this share of the whole covariance, so that emptied bands have no say.
_FLOOR = 1e-4
# A drop this steep between neighbouring eigenvalues marks the end of a strong signal.
_SIGNAL_GAP = 10.0
_MOST_STEPS = 60
_HALVINGS = 8
_DAMPING = 1e-2
_LEAST_GAIN = 1e-5


def find_unmixing(slabs: np.ndarray) -> np.ndarray:
    """Return unit rows that make (repeat, channel, sample) uncorrelated in every frequency band.

    This is Pham's joint diagonalisation, by quasi-Newton steps (Ablin, Cardoso and Gramfort,
    2019). Any invertible result gives a valid model; a good one captures more of the noise.
    """
    slabs = _without_signal(slabs - slabs.mean(axis=0))
    sizes = np.sqrt(np.mean(slabs**2, axis=(1, 2), keepdims=True))
    spectra = fft.rfft(slabs / np.maximum(sizes, 1e-6 * sizes.max() + 1e-300) * _taper(slabs))
    bands = []
    for part in np.array_split(spectra, min(_BANDS, spectra.shape[2]), axis=2):
        rows = part.swapaxes(0, 1).reshape(part.shape[1], -1)
        bands.append((rows @ rows.conj().T).real / rows.shape[1])
    total = np.mean(bands, axis=0)
    total += (1e-8 * np.trace(total) + 1e-300) * np.eye(len(total))
    covariances = np.array(bands) + _FLOOR * total

    unmixing = np.linalg.inv(np.linalg.cholesky(total))
    slow = unmixing @ covariances[0] @ unmixing.T
    unmixing = np.linalg.eigh(slow)[1].T[::-1] @ unmixing
    loss = _loss(unmixing, covariances)
    for _ in range(_MOST_STEPS):
        step = _newton_step(unmixing @ covariances @ unmixing.T) @ unmixing
        trials = (unmixing + step / 2**halving for halving in range(_HALVINGS))
        better = next((t for t in trials if _loss(t, covariances) < loss - _LEAST_GAIN), None)
        if better is None:
            break
        unmixing, loss = better, _loss(better, covariances)
    return unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)


def _without_signal(slabs: np.ndarray) -> np.ndarray:
    """Project out a few directions across the repeats, if they stand far above the rest."""
    rows = slabs.reshape(len(slabs), -1)
    tall = rows if len(rows) > rows.shape[1] else rows.T
    powers, directions = (part[..., ::-1] for part in np.linalg.eigh(tall.T @ tall))
    powers = np.abs(powers[: len(powers) // 2 + 1]) + 1e-14 * powers[0] + 1e-300
    gaps = np.flatnonzero(powers[:-1] > _SIGNAL_GAP * powers[1:])
    strong = directions[:, : gaps.max(initial=-1) + 1]
    tall = tall - tall @ strong @ strong.T
    return (tall if len(rows) > rows.shape[1] else tall.T).reshape(slabs.shape)


def _taper(slabs: np.ndarray) -> np.ndarray:
    return signal.windows.hann(slabs.shape[2] + 2)[1:-1]


def _loss(unmixing: np.ndarray, covariances: np.ndarray) -> float:
    powers = np.vecdot(unmixing @ covariances, unmixing)
    return np.log(powers).sum(axis=1).mean() / 2 - np.linalg.slogdet(unmixing)[1]


def _newton_step(covariances: np.ndarray) -> np.ndarray:
    powers = np.diagonal(covariances, axis1=1, axis2=2)
    gradient = np.mean(covariances / powers[:, :, None], axis=0) - np.eye(powers.shape[1])
    curvature = (1 + _DAMPING) * (1 / powers).T @ powers / len(powers)
    return (gradient.T - curvature.T * gradient) / (curvature * curvature.T - 1)
