"""Which components, and which of their coefficients, stand out from the noise."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesfuse.kernels.missing import Gaps, ObservedSums
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.products import column_dots, hadamard

# Noise alone gives a coefficient of up to this many standard errors 95% of the time.
_NEGLIGIBLE_ERRORS = 1.96

# A component below this share of the fitted signal has under a twentieth of its amplitude.
MIN_SHARE = 0.0025


def check_min_share(min_share: float) -> None:
    """Refuse a share that is not one."""
    if not 0 <= min_share < 1:
        raise ValueError(f"`min_share` must be at least 0 and below 1, not {min_share!r}.")


def is_active(detectability: Any, signal_share: Any, min_share: float) -> Any:
    """Mark the components that beat the noise threshold and carry enough of the signal."""
    check_min_share(min_share)
    return (detectability > 1) & (signal_share >= min_share)


def noise_threshold(sizes: Sequence[int]) -> float:
    """Return the strength that a rank-one fit can reach on white noise of unit variance."""
    return sum(math.sqrt(size) for size in sizes if size > 1) or 1.0


def _whitening(noise: Noise, profiles: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the components' squared whitened norms, and then a scale for each dim's entries.

    An entry's variance from `noise` of unit sd is its scale over the squared whitened strength.
    """
    pairs = zip(noise.axes, profiles, strict=True)
    scales = [np.outer(axis.variances, axis.squared_norms(profile)) for axis, profile in pairs]
    return noise.precision * noise.squared_norms(profiles), *scales


def _observed_share(profiles: Sequence[np.ndarray], noise: Noise, gaps: Gaps) -> np.ndarray:
    shares = []
    for drawn in zip(*profiles, strict=True):
        squares = [p**2 * axis.present[:, None] for p, axis in zip(drawn, noise.axes, strict=True)]
        observed = column_dots(ObservedSums(gaps).keep(0, squares), squares[0])
        shares.append(observed / (hadamard([square.sum(axis=0) for square in squares]) + 1e-300))
    return np.maximum(shares, 0)


def measure(
    profiles: Sequence[np.ndarray],
    strength_to_noise: np.ndarray,
    noise: Noise,
    draws: Mapping[str, np.ndarray],
    gaps: Gaps | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitened strengths and the sparsities: (draw, component).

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
    if noise.learned:
        shapes = [draws[name] for axis in noise.axes for name in axis.names]
        rows = []
        for k in range(len(strength_to_noise)):
            # The noise's shape stays the same for several draws.
            if not (k and all(np.array_equal(own[k], own[k - 1]) for own in shapes)):
                noise = noise.with_values({n: draws[n][k] for n in noise.values()}).with_sd(1.0)
            rows.append(_whitening(noise, [profile[k] for profile in profiles]))
        gains, *scales = map(np.array, zip(*rows, strict=True))
    else:
        norms = [axis.band[:, 0] @ p**2 for axis, p in zip(noise.axes, profiles, strict=True)]
        gains, scales = hadamard(norms), [norm[:, None] for norm in norms]
    evidence = gains * strength_to_noise**2
    if gaps is not None:
        evidence = evidence * _observed_share(profiles, noise, gaps)
    negligible = sum(
        np.sum(profile**2 * evidence[:, None] <= _NEGLIGIBLE_ERRORS**2 * scale, axis=1)
        for profile, scale in zip(profiles, scales, strict=True)
    )
    return np.sqrt(evidence), np.divide(negligible, sum(p.shape[1] for p in profiles))
