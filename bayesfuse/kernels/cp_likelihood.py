"""The CP likelihood as a quadratic function of one factor, or of the amplitudes."""

from typing import NamedTuple

import numpy as np

from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.missing import ObservedSums
from bayesfuse.kernels.products import Contraction, hadamard, unfold


class Overlap(NamedTuple):
    """Whitened products of the components at unit amplitude, with the data and each other."""

    linear: np.ndarray
    gram: np.ndarray

    def explained(self, amplitudes: np.ndarray) -> float:
        """Return how much the components lower the whitened sum of squares."""
        return float(amplitudes @ (2 * self.linear - self.gram @ amplitudes))


class FactorProducts:
    """The products that a sweep shares between its dims, kept current as factors change.

    Only the factors are weighted by the noise precision, so the data are never whitened.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        self._noise = state.noise
        self._data = Contraction(unfold(state.data), state.data.shape)
        self._observed = ObservedSums(problem.masked) if problem.masked else None
        self.factors = list(state.factors)
        self.weighted, self.grams, self._pairs = (list(state.factors) for _ in range(3))
        self._along_last = (np.empty(0),) * 3
        self._count = len(state.amplitudes)
        if self._observed:
            self._upper = np.triu_indices(self._count)
        for position, factor in enumerate(state.factors):
            self.replace(position, factor)

    def replace(self, position: int, factor: np.ndarray) -> None:
        """Record a new value of one factor."""
        weighted = self._noise.axes[position].weigh(factor)
        self.factors[position], self.weighted[position] = factor, weighted
        self.grams[position] = factor.T @ weighted
        if self._observed:
            self._pairs[position] = factor[:, self._upper[0]] * weighted[:, self._upper[1]]

    def _gram(self, position: int) -> np.ndarray:
        if self._observed is None:
            return hadamard(self.grams, [position])[None]
        packed = self._observed.keep(position, self._pairs)
        gram = np.empty((len(packed), self._count, self._count))
        gram[:, *self._upper] = gram[:, *self._upper[::-1]] = packed
        return gram

    def likelihood(self, position: int) -> Likelihood:
        """Return the likelihood of one factor times the amplitudes."""
        axis, precision = self._noise.axes[position], self._noise.precision
        linear = precision * axis.weigh(self._data.keep(position, self.weighted))
        return Likelihood(linear, precision * self._gram(position), axis.band)

    def overlap(self) -> Overlap:
        """Return the components' products. Straight after a sweep this needs no pass."""
        last = len(self.factors) - 1
        linear = np.vecdot(self._data.keep(last, self.weighted), self.weighted[last], axis=0)
        if self._observed is None:
            return Overlap(linear, hadamard(self.grams))
        gram = np.einsum("id,ide,ie->de", self.factors[last], self._gram(last), self.weighted[last])
        return Overlap(linear, gram)

    def pair_core(self, data: np.ndarray, first: int, second: int) -> np.ndarray:
        """Return the core that `shear` needs for two dims, the amplitudes left out."""
        if self._along_last[0] is not data or self._along_last[1] is not self.weighted[-1]:
            product = data.reshape(-1, data.shape[-1]) @ self.weighted[-1]
            self._along_last = (data, self.weighted[-1], product)
        # Axes are contracted from the last, and `labels` names the component indices so far.
        core = self._along_last[2]
        label_of = {first: "i", second: "j"}
        labels = label_of.get(data.ndim - 1, "f")
        for position in range(data.ndim - 2, -1, -1):
            label, weighted = label_of.get(position, "f"), self.weighted[position]
            core = core.reshape(-1, len(weighted), self._count ** len(labels))
            if label in labels:
                core = core.reshape(*core.shape[:2], *(self._count,) * len(labels))
                core = np.einsum(f"bn{labels},nf->b{labels}", core, weighted)
            else:
                core, labels = weighted.T @ core, label + labels
        return np.einsum(f"{labels}->fij", core.reshape((self._count,) * 3))
