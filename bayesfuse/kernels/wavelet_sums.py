"""The sums over epochs from which every event-related wavelet measure follows."""

import numpy as np
from numba import njit

# Rows of the sums: squared and plain size, the coefficient itself, and its phase as a unit vector.
POWER, AMPLITUDE, REAL, IMAGINARY, COSINE, SINE = range(6)
_SMALLEST_POWER = np.float32(1e-30)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def add_epochs(pairs: np.ndarray, sums: np.ndarray) -> None:
    """Add to (6, time) sums the single-precision coefficients whose parts alternate in `pairs`.

    Rows of `pairs` are epochs, and may be longer than needed. A zero adds nothing.
    """
    size = sums.shape[1]
    own, real, imaginary = (
        np.zeros((6, size), np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    for row in pairs:
        for t in range(size):
            real[t], imaginary[t] = row[2 * t], row[2 * t + 1]
        for t in range(size):
            power = real[t] * real[t] + imaginary[t] * imaginary[t]
            reciprocal = np.float32(1) / np.sqrt(power + _SMALLEST_POWER)
            own[POWER, t] += power
            own[AMPLITUDE, t] += power * reciprocal
            own[COSINE, t] += real[t] * reciprocal
            own[SINE, t] += imaginary[t] * reciprocal
        for t in range(size):
            own[REAL, t] += real[t]
            own[IMAGINARY, t] += imaginary[t]
    for k in range(6):
        for t in range(size):
            sums[k, t] += own[k, t]
