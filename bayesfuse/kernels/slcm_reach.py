"""Which coefficients, channels and sources of an SLCM stand out from the noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from bayesfuse.kernels.autoregression_updates import lag_totals
from bayesfuse.kernels.slcm_state import Problem
from bayesfuse.kernels.slcm_transfer import whitened

# The chance that noise alone passes a test anywhere in one source's transfer function.
_FALSE_ALARMS = 0.05
# Many faint channels make a source if together they pass a stricter test, by this margin.
_JOINT_FALSE_ALARMS, _JOINT_MARGIN = 0.001, 1.5


class Reach(NamedTuple):
    """Statistics over what noise alone could give, so that above one means found.

    `coefficients` is (draw, component, channel, lag), and the others drop axes from the end.
    """

    coefficients: np.ndarray
    channels: np.ndarray
    detectability: np.ndarray


def autocovariances(sources: np.ndarray, noise_partials: np.ndarray, count: int) -> np.ndarray:
    """Return (component, lag) for (trial, component, time) series, whitened as the noise is."""
    series = whitened(sources.swapaxes(0, 1), noise_partials)
    return np.array([lag_totals(own, own, count - 1, 0) for own in series]).reshape(-1, count)


def lag_gram(lagged: np.ndarray) -> np.ndarray:
    """Return the products of a source at each two lags, from its `autocovariances`."""
    steps = np.arange(lagged.shape[-1])
    return lagged[..., np.abs(steps[:, None] - steps)]


def assess(
    problem: Problem,
    transfer: np.ndarray,
    rates: np.ndarray,
    levels: np.ndarray,
    lagged: np.ndarray,
) -> Reach:
    """Test some draws of the transfer functions, which are (draw, component, channel, lag).

    `rates` are (draw, component), `levels` the precisions of the innovations (draw, channel), and
    `lagged` the unit-norm sources' `autocovariances`.
    """
    allowed, samples = problem.allowed, problem.data.size / len(problem.allowed)
    if problem.gaps:
        missing = problem.gaps.missing.swapaxes(0, -2).reshape(len(allowed), -1)
        levels = levels * (1 - missing.mean(axis=1))
    gram = lag_gram(lagged) * (1 + 1e-9 * np.eye(problem.lag_count))
    energies = levels[:, None] * np.vecdot(transfer @ gram, transfer)

    # What the other channels do not determine of the sources acts as noise in this one.
    elsewhere = np.maximum(energies.sum(axis=2, keepdims=True) - energies, 1e-100)
    unresolved = np.sum(energies / (samples + elsewhere), axis=1, keepdims=True)
    # Chance lets sources trade this share of their energy, unless the Laplace prior holds them.
    slopes = rates[:, :, None] * np.abs(transfer).sum(axis=(2, 3))[:, None]
    leaks = (1 / np.maximum(slopes**2 / 2, samples)) @ energies
    # A draw holds each error twice: once from the data, and once from the posterior's spread.
    variances = 2 * ((1 + unresolved) * (1 + samples / elsewhere) + leaks)

    errors = np.linalg.inv(gram).diagonal(axis1=2, axis2=3)[:, :, None]
    limit = chdtri(1, _FALSE_ALARMS / allowed.sum())
    coefficients = transfer**2 * (levels[:, None] / variances / limit)[..., None] / errors
    scores = energies / variances
    limits = chdtri(np.maximum(allowed.sum(axis=1), 1), _FALSE_ALARMS / len(allowed))
    channels = np.maximum(scores / limits, coefficients.max(axis=3))
    joint = (scores.sum(axis=2) - scores.max(axis=2)) / chdtri(allowed.sum(), _JOINT_FALSE_ALARMS)
    # What reaches one channel alone is that channel's own noise.
    second = np.partition(channels, -2, axis=2)[..., -2]
    return Reach(coefficients, channels, np.sqrt(np.maximum(second, joint / _JOINT_MARGIN)))
