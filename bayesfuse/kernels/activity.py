"""Which components, and which of their coefficients, stand out from the noise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesfuse.kernels.missing import Gaps, ObservedSums
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import WhiteAxis
from bayesfuse.kernels.products import hadamard

# Noise alone gives a coefficient of up to this many standard errors 95% of the time.
_NEGLIGIBLE_ERRORS = 1.96

# A component below this share of the fitted signal has under a twentieth of its amplitude.
MIN_SHARE = 0.0025


def is_active(detectability: Any, signal_share: Any, min_share: float) -> Any:
    """Mark the components that beat the noise threshold and carry enough of the signal."""
    if not 0 <= min_share < 1:
        raise ValueError(f"`min_share` must be at least 0 and below 1, not {min_share!r}.")
    return (detectability > 1) & (signal_share >= min_share)


def noise_threshold(sizes: Sequence[int]) -> float:
    """Return the strength that a rank-one fit can reach on white noise of unit variance."""
    return float(np.sqrt([size for size in sizes if size > 1] or [1]).sum())


def _whitening(
    axis: WhiteAxis, profile: np.ndarray, draws: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each profile's squared whitened norm and each slice's variance, at mean variance 1."""
    if axis.names:
        gains, variances = np.empty(profile.shape[::2]), np.empty(profile.shape[:2])
        for k, columns in enumerate(profile):
            drawn = axis.with_values({name: draws[name][k] for name in axis.names})
            gains[k], variances[k] = np.vecdot(columns, drawn.weigh(columns), axis=0), drawn.variances
    else:
        gains, variances = axis.band[:, 0] @ profile**2, axis.variances[None]
    mean = variances[:, axis.present].mean(axis=1, keepdims=True)
    return gains * mean, variances / mean


def _observed_share(profiles: Sequence[np.ndarray], noise: Noise, gaps: Gaps) -> np.ndarray:
    shares = []
    for drawn in zip(*profiles, strict=True):
        squares = [p**2 * axis.present[:, None] for p, axis in zip(drawn, noise.axes, strict=True)]
        observed = np.vecdot(ObservedSums(gaps).keep(0, squares), squares[0], axis=0)
        shares.append(observed / (hadamard([square.sum(axis=0) for square in squares]) + 1e-300))
    return np.maximum(shares, 0)


def measure(
    profiles: Sequence[np.ndarray],
    strength_to_noise: np.ndarray,
    noise: Noise,
    draws: Mapping[str, np.ndarray],
    gaps: Gaps | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitened strengths in noise thresholds, and the sparsities: (draw, component).

    Parameters
    ----------
    profiles
        The unit-norm factors, (draw, size, component), in the order of the noise's axes.
    strength_to_noise
        Each strength divided by the noise's root mean variance.
    noise, draws
        The noise's structure, and the draws of its axes' parameters.
    gaps
        The missing cells, which give no evidence for a component.
    """
    pairs = zip(noise.axes, profiles, strict=True)
    gains, variances = zip(*(_whitening(*pair, draws) for pair in pairs), strict=True)
    evidence = strength_to_noise**2
    if gaps is not None:
        evidence = evidence * _observed_share(profiles, noise, gaps)
    negligible = np.zeros(evidence.shape)
    for k, profile in enumerate(profiles):
        squared_signal = profile**2 * (evidence * hadamard(gains, [k]))[:, None]
        negligible += np.sum(squared_signal <= _NEGLIGIBLE_ERRORS**2 * variances[k][..., None], 1)
    threshold = noise_threshold([axis.rank for axis in noise.axes])
    sparsity = negligible / sum(profile.shape[1] for profile in profiles)
    return np.sqrt(evidence * hadamard(gains)) / threshold, sparsity
