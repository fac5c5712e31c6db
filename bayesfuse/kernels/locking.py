"""Phase locking, and the amplitude that gives it.

Locking saturates at one, so a strong burst's is no product of a scalp map and a time course. For a
steady signal in Gaussian noise, the amplitude behind it is.
"""

import numpy as np
from scipy.special import i0e, i1e

# Amplitudes over the noise's RMS. Beyond the last, locking is within 0.0003 of one.
_RATIOS = np.sinh(np.linspace(0, np.arcsinh(30.0), 2000))
# Scaled so that weak locking equals its amplitude.
_AMPLITUDES = np.sqrt(np.pi) / 2 * _RATIOS
_LOCKING = _AMPLITUDES * (i0e(_RATIOS**2 / 2) + i1e(_RATIOS**2 / 2))


def to_amplitude(locking: np.ndarray) -> np.ndarray:
    """Return the amplitude whose phases have this mean resultant length."""
    return np.interp(locking, _LOCKING, _AMPLITUDES)


def to_locking(amplitude: np.ndarray) -> np.ndarray:
    """Undo `to_amplitude`."""
    return np.interp(amplitude, _AMPLITUDES, _LOCKING)
