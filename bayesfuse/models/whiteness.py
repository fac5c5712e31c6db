"""Whether data are plainly a few components in white noise, with no correlation to learn.

Unfolded along any dim, white noise has singular values between two known bounds (Gordon's
theorem), and each component adds one above them. Correlated noise spreads them beyond the bounds.
A source of noise with its own spectrum adds more of them along time than along the channels.
"""

import math

import numpy as np
import xarray as xr

from bayesfuse.kernels.pieces import largest_size

# Below this size the test is weak, and learning the correlations costs little.
_FEWEST_CELLS = 100_000
_FEWEST_SAMPLES = 16
_LONGEST_DIM = 2_000
# Chance passes the bounds by this many noise sd less than once in a thousand times.
_SLACK = 1.5


def is_plainly_white(x: xr.DataArray, varying: bool) -> bool:
    """Return whether complete data show as many components along every dim, and nothing else.

    If the time course is `varying` its components cannot be counted. The noise is stationary,
    though, so the quietest samples must then show nothing at all.
    """
    values = x.values
    sizes = sorted((size, axis) for axis, size in enumerate(values.shape) if size > 1)
    if values.size < _FEWEST_CELLS or len(sizes) < 3 or sizes[-1][0] > _LONGEST_DIM:
        return False
    if sizes[-1][0] ** 2 > values.size or np.isnan(values).any():
        return False
    if varying:
        time = x.get_axis_num("time")
        scaled = np.moveaxis(values, time, 0).reshape(x.sizes["time"], -1) / largest_size(values)
        quietest = np.argsort(np.vecdot(scaled, scaled))[: max(len(scaled) // 4, _FEWEST_SAMPLES)]
        values = values.take(quietest, time)
    counts = (_components_along(values, axis) for _, axis in sizes)
    first = 0 if varying else next(counts)
    return first is not None and all(count == first for count in counts)


def _components_along(values: np.ndarray, axis: int) -> int | None:
    """Return how many singular values stand above white noise, or None if the rest is not white."""
    rows = np.moveaxis(values, axis, 0)
    rows = np.divide(rows, largest_size(values), dtype=float, order="C").reshape(len(rows), -1)
    rows = rows if len(rows) <= rows.shape[1] else rows.T
    squares = np.linalg.eigvalsh(rows @ rows.T)[::-1]
    for count in range(len(rows) // 2):
        size, length = len(rows) - count, rows.shape[1] - count
        rest = squares[count:]
        unit = np.sqrt(np.abs(rest) * size * length / (abs(rest.sum()) + 1e-300))
        if unit[0] < math.sqrt(length) + math.sqrt(size) + _SLACK:
            return count if unit[-1] > math.sqrt(length) - math.sqrt(size) - _SLACK else None
    return None
