"""Separable noise: one structure along each dim."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels.autoregression_updates import Evidence, draw_partials, lagged_products
from bayesfuse.kernels.noise_axes import (
    AutoregressiveAxis,
    WhiteAxis,
)
from bayesfuse.kernels.pieces import WHOLE, Pieces, cuts_of
from bayesfuse.kernels.products import hadamard

PRECISION = "noise_precision"


@dataclass(frozen=True, eq=False)
class Noise:
    """Noise whose precision is `precision` times the Kronecker product of the axes' own.

    Independent axes come first, then at most one covariance, then at most one autoregression.
    Whitening and weighing undo the axes' structure, but not the overall `precision`.
    """

    precision: float
    axes: tuple[WhiteAxis, ...]

    @property
    def correlated(self) -> bool:
        """Whether any two cells are correlated."""
        return any(axis.correlated for axis in self.axes)

    @property
    def learned(self) -> bool:
        """Whether there is more to learn than one precision."""
        return any(axis.names for axis in self.axes)

    @cached_property
    def condition(self) -> float:
        """Roughly how much whitening magnifies an error, in variance."""
        return math.prod(axis.condition for axis in self.axes)

    @property
    def cuts(self) -> list[slice]:
        """Stretches of the first axis whose noise is independent, as `Pieces` take them."""
        return [WHOLE] if self.axes[0].correlated else cuts_of([len(a.present) for a in self.axes])

    def part(self, cut: slice) -> Self:
        """Return the noise of one of the `cuts`."""
        return self if cut == WHOLE else self.with_axis(0, self.axes[0].part(cut))

    def energy(self, tensor: np.ndarray) -> float:
        """Return a tensor's product with itself, weighed by the precision."""
        pieces = (self.part(cut).whiten(np.asarray(tensor[cut], float)) for cut in self.cuts)
        return sum(float(np.vdot(piece, piece)) for piece in pieces)

    def values(self) -> dict[str, np.ndarray]:
        """Return the parameters under the PyMC model's names."""
        shapes = {name: value for axis in self.axes for name, value in axis.values().items()}
        return {PRECISION: np.asarray(self.precision), **shapes}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Return this noise with the parameters that `values` holds."""
        axes = tuple(axis.with_values(values) for axis in self.axes)
        return type(self)(float(values[PRECISION]), axes)

    def with_axis(self, position: int, axis: WhiteAxis) -> Self:
        """Return this noise with one axis replaced."""
        return type(self)(self.precision, (*self.axes[:position], axis, *self.axes[position + 1 :]))

    def with_precision(self, precision: float) -> Self:
        """Return this noise with another overall precision."""
        return type(self)(float(precision), self.axes)

    def with_sd(self, sd: float) -> Self:
        """Return this noise with the root mean variance `sd`."""
        instant = self.snapshot()
        gain = math.prod(axis.variances[axis.present].mean() for axis in instant.axes)
        return self.with_precision(self.precision * gain / (instant.precision * sd**2))

    def snapshot(self) -> "Noise":
        """Return the noise that is like this at any one moment, but white in time."""
        *others, last = self.axes
        if not isinstance(last, AutoregressiveAxis):
            return self
        white = WhiteAxis(last.dim, last.present)
        return Noise(self.precision / last.variances[0], (*others, white))

    def as_separable(self, tensor: np.ndarray) -> np.ndarray:
        """Recolour a tensor of this noise, so that the axes alone describe it."""
        return tensor

    def whiten(self, tensor: np.ndarray) -> np.ndarray:
        """Multiply a tensor by a square root of the precision."""
        for position, axis in enumerate(self.axes):
            tensor = axis.whiten(tensor, position) if axis.correlated else tensor
        return self.levelled(tensor, 0.5)

    def whiten_pieces(self, pieces: Pieces) -> Pieces:
        """Whiten a tensor in this noise's `cuts`."""
        return pieces.map(lambda cut, piece: self.part(cut).whiten(piece))

    def levelled(self, tensor: np.ndarray, power: float) -> np.ndarray:
        """Multiply a tensor by a power of the independent axes' precisions, in one pass."""
        own = [(k, a) for k, a in enumerate(self.axes) if not (a.correlated or a.is_identity)]
        if not own:
            return tensor
        return tensor * math.prod(axis.levels(k, tensor.ndim) ** power for k, axis in own)

    def weigh(self, tensor: np.ndarray) -> np.ndarray:
        """Multiply a tensor by the precision."""
        for position, axis in enumerate(self.axes):
            tensor = axis.weigh_along(tensor, position) if axis.correlated else tensor
        return self.levelled(tensor, 1.0)

    def log_scales(self) -> list[np.ndarray]:
        """Return each axis's `log_scales`, shaped to broadcast against a whitened tensor."""
        later = range(len(self.axes) - 1, -1, -1)
        scales = [axis.log_scales for axis in self.axes]
        return [s.reshape(*s.shape, *(1,) * count) for s, count in zip(scales, later, strict=True)]

    def squared_norms(self, factors: list[np.ndarray]) -> np.ndarray:
        """Return the whitened sum of squares of the outer product of each set of columns."""
        return hadamard([a.squared_norms(f) for a, f in zip(self.axes, factors, strict=True)])

    def draw(self, rng: Generator) -> np.ndarray:
        """Draw one tensor of noise."""
        tensor = rng.standard_normal([len(axis.present) for axis in self.axes])
        for position, axis in enumerate(self.axes):
            tensor = axis.colour(tensor, position)
        return tensor / math.sqrt(self.precision)

    def update_memory(
        self, rng: Generator, residual: Pieces, count: float, greedy: bool
    ) -> tuple["Noise", Pieces]:
        """Update the autoregression from `count` values; also return the whitened residual."""
        *others, last = self.axes
        assert isinstance(last, AutoregressiveAxis)
        rest = Noise(self.precision, tuple(others))
        series = rest.whiten_pieces(residual).remembered()
        evidence = self.evidence(series, count)
        last = replace(last, partials=last.partials.copy())
        draw_partials(rng, last.partials, evidence, greedy)
        whitened = series.map(lambda _, piece: last.whiten(piece, len(others)))
        return self.with_axis(len(others), last), whitened

    def evidence(self, series: Pieces, count: float) -> Evidence:
        """Return what a residual, whitened along all other axes, says of the autoregression."""
        last = cast(AutoregressiveAxis, self.axes[-1])
        order, size = last.partials.size, len(last.present)
        each = [lagged_products(piece.reshape(-1, size), order) for _, piece in series]
        products = self.precision * np.sum(each, axis=0)
        return Evidence(products, np.zeros_like(products), count / size, size)
