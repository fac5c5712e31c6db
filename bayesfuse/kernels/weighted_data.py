"""The data times the noise's precision, without a copy of the data.

The precision is symmetric, so it can act on the columns that the data are contracted with, and on
the result, in place of the data.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesfuse.kernels import passes
from bayesfuse.kernels.contraction import Contraction, Stored, outer_rows
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.products import balanced_split
from bayesfuse.kernels.sources import SourceNoise

# Single precision may err by about this much in the whitened sum of squares, relative to it.
_ROUNDING = 2e-8
# It is used while that is below this share of the sum's own standard deviation.
_TOLERATED = 0.01


def enough_precision(stored: Stored, noise: Noise, energy: float) -> Any:
    """Return the type in which to form products with data whose weighted `energy` is given."""
    error = _ROUNDING * noise.precision * energy * math.sqrt(noise.condition)
    is_tolerated = error < _TOLERATED * math.sqrt(2 * stored.exact.size)
    return stored.rounded.dtype.type if is_tolerated else np.float64


class WeightedData(Contraction):
    """Contracts the data times the precision of the noise's axes."""

    def __init__(self, stored: Stored, noise: Noise, dtype: Any) -> None:
        tensor = stored.in_type(dtype)
        self.stored, self.axes, self._separable = stored, noise.axes, tensor.ndim
        split = balanced_split(tensor.shape)
        if isinstance(noise, SourceNoise):
            # Space and time are weighed together, so they form the trailing group.
            self._separable = split = tensor.ndim - 2
            self._coupled = SourceNoise(1.0, noise.axes[split:])
        super().__init__(tensor.reshape(math.prod(tensor.shape[:split]), -1), tensor.shape, dtype)
        self._split = split

    def _weigh(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        own = zip(self.axes[: self._separable], factors, strict=False)
        return [*(axis.weigh(factor) for axis, factor in own), *factors[self._separable :]]

    def _couple(self, rows: np.ndarray) -> np.ndarray:
        return self._coupled.weigh(rows.reshape(-1, *self._shape[-2:])).reshape(rows.shape)

    def _pass(self, leading: bool, others: Sequence[np.ndarray]) -> np.ndarray:
        if self._separable == len(self.axes):
            return super()._pass(leading, others)
        if leading:
            return passes.dots(self._matrix, self._couple(outer_rows(others)).astype(self.dtype))
        return self._couple(super()._pass(leading, others))

    def keep(self, axis: int, factors: Sequence[np.ndarray]) -> np.ndarray:
        product = super().keep(axis, self._weigh(factors))
        return self.axes[axis].weigh(product) if axis < self._separable else product

    def along_first(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        rows = super().along_first(factors)
        return self._couple(rows) if 1 < self._separable < len(self.axes) else rows

    def core(self, factors: Sequence[np.ndarray], first: int, second: int) -> np.ndarray:
        return super().core(self._weigh(factors), first, second)
