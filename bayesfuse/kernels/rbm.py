"""Restricted Boltzmann machines with Gaussian visible units, trained in families.

A family is one machine for each hidden size. Its machines see the same batches and the same noise,
and start from the same weights, so each comes out exactly as it would have alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import expit

_INITIAL_WEIGHT_SD = 0.1
# No weight on features of unit variance comes near this.
_DIVERGED = 1e4


class Training(NamedTuple):
    """The settings of one-step contrastive divergence (Axelsen, Bak and Hansen, 2015)."""

    n_epochs: int = 30
    learning_rate: float = 0.01
    momentum: float = 0.5
    batch_size: int = 10


class Family(NamedTuple):
    """Machines whose hidden units lie end to end: machine m has `edges[m]` to `edges[m + 1]`."""

    edges: np.ndarray
    weights: np.ndarray
    hidden_bias: np.ndarray
    visible_bias: np.ndarray

    def hidden(self, visible: np.ndarray, binary: bool) -> np.ndarray:
        """Return all hidden units' probabilities, or their states: (row, unit)."""
        activation = visible @ self.weights.T + self.hidden_bias
        return (activation > 0).astype(float) if binary else expit(activation)


def train(
    seed: Sequence[int],
    visible: np.ndarray,
    sizes: Sequence[int],
    training: Training,
    initial_bias: float = 0.0,
) -> Family:
    """Train a machine of each size on rows of unit variance."""
    rng = np.random.default_rng(seed)
    width = visible.shape[1]
    start = rng.spawn(1)[0].normal(0.0, _INITIAL_WEIGHT_SD, (max(sizes), width))
    family = Family(
        np.cumsum([0, *sizes]),
        np.concatenate([start[:size] for size in sizes]),
        np.zeros(sum(sizes)),
        np.full((len(sizes), width), initial_bias),
    )
    _descend(rng, np.ascontiguousarray(visible, dtype=float), *family, *training)
    if not np.abs(family.weights).max() < _DIVERGED:
        raise ValueError(
            f"An RBM with up to {max(sizes)} hidden units diverged. Lower `learning_rate`."
        )
    return family


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _descend(
    rng, visible, edges, weights, hidden_bias, visible_bias, epochs, rate, momentum, batch_size
):
    count, width = visible.shape
    weight_step, hidden_step = np.zeros_like(weights), np.zeros_like(hidden_bias)
    visible_step = np.zeros_like(visible_bias)
    order = np.arange(count)
    noise, dream, states = np.empty(width), np.empty(width), np.empty(len(weights))
    for _ in range(epochs):
        for last in range(count - 1, 0, -1):
            other = int(rng.random() * (last + 1))
            order[last], order[other] = order[other], order[last]
        for first in range(0, count, batch_size):
            weight_step *= momentum
            hidden_step *= momentum
            visible_step *= momentum
            gain = rate / batch_size
            for position in range(first, min(first + batch_size, count)):
                row = order[position]
                for i in range(width):
                    noise[i] = rng.standard_normal()
                for machine in range(len(edges) - 1):
                    for i in range(width):
                        dream[i] = visible_bias[machine, i] + noise[i]
                    for unit in range(np.uint64(edges[machine]), np.uint64(edges[machine + 1])):
                        activation = hidden_bias[unit]
                        for i in range(width):
                            activation += weights[unit, i] * visible[row, i]
                        state = 1.0 if activation > 0 else 0.0
                        states[unit] = state
                        for i in range(width):
                            dream[i] += state * weights[unit, i]
                    for unit in range(np.uint64(edges[machine]), np.uint64(edges[machine + 1])):
                        activation = hidden_bias[unit]
                        for i in range(width):
                            activation += weights[unit, i] * dream[i]
                        seen, dreamt = gain * states[unit], gain if activation > 0 else 0.0
                        hidden_step[unit] += seen - dreamt
                        for i in range(width):
                            weight_step[unit, i] += seen * visible[row, i] - dreamt * dream[i]
                    for i in range(width):
                        visible_step[machine, i] += gain * (visible[row, i] - dream[i])
            weights += weight_step
            hidden_bias += hidden_step
            visible_bias += visible_step
