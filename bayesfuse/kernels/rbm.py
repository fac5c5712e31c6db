"""Restricted Boltzmann machines with Gaussian visible units, trained in families.

A family is one machine for each hidden size. Its machines see the same batches and the same noise,
and start from the same weights, so each comes out exactly as it would have alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.special import expit

_INITIAL_WEIGHT_SD = 0.1
_MOST_GAIN = 2.0
_LANES = 8
_NO_STEP = np.float32(1e-20)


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
    rng, width = np.random.default_rng(seed), visible.shape[1]
    start = rng.spawn(1)[0].normal(0.0, _INITIAL_WEIGHT_SD, (max(sizes), width))
    edges, hidden_bias = np.cumsum([0, *sizes]), np.zeros(sum(sizes), np.float32)
    weights = _padded(np.concatenate([start[:size] for size in sizes]))
    visible_bias = _padded(np.full((len(sizes), width), initial_bias))
    batch_size = max(min(training.batch_size, len(visible)), 1)
    # Larger steps would overshoot in a machine whose units are all on.
    stable = _MOST_GAIN / (batch_size * (1 + np.diff(edges)))
    rates = np.minimum(training.learning_rate, stable).astype(np.float32)
    family = Family(edges, weights, hidden_bias, visible_bias)
    schedule = (training.n_epochs, batch_size, np.float32(training.momentum))
    _descend(rng, _padded(visible), width, family, rates, *schedule)
    learned = (weights[:, :width], hidden_bias, visible_bias[:, :width])
    return Family(edges, *(part.astype(float) for part in learned))


def _padded(rows: np.ndarray) -> np.ndarray:
    """Return rows in single precision, with zeros up to a whole number of vector registers."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // _LANES) * _LANES), np.float32)
    padded[:, : rows.shape[1]] = rows
    return padded


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _descend(
    rng: Generator,
    visible: np.ndarray,
    features: int,
    family: Family,
    rates: np.ndarray,
    n_epochs: int,
    batch_size: int,
    momentum: np.float32,
) -> None:
    edges, weights, hidden_bias, visible_bias = family
    count, width = visible.shape
    weight_step, hidden_step = np.zeros_like(weights), np.zeros_like(hidden_bias)
    visible_step = np.zeros_like(visible_bias)
    seen = np.zeros((batch_size, width), np.float32)
    noise, dream = np.zeros_like(seen), np.zeros_like(seen)
    states = np.empty((2, len(weights), batch_size), np.float32)
    order = np.arange(count)
    for _ in range(n_epochs):
        for last in range(count - 1, 0, -1):
            other = int(rng.random() * (last + 1))
            order[last], order[other] = order[other], order[last]
        for first in range(0, count, batch_size):
            rows = min(batch_size, count - first)
            for row in range(rows):
                for i in range(features):
                    seen[row, i] = visible[order[first + row], i]
                    noise[row, i] = rng.standard_normal()
            for machine, rate in enumerate(rates):
                # Unsigned indices spare each access a check for wrapping around.
                lowest, highest = np.uint64(edges[machine]), np.uint64(edges[machine + 1])
                for row in range(rows):
                    for i in range(width):
                        dream[row, i] = visible_bias[machine, i] + noise[row, i]
                for unit in range(lowest, highest):
                    for row in range(rows):
                        states[0, unit, row] = _input(weights, unit, seen, row) > -hidden_bias[unit]
                    for row in range(rows):
                        state = states[0, unit, row]
                        for i in range(width):
                            dream[row, i] += state * weights[unit, i]
                for unit in range(lowest, highest):
                    for row in range(rows):
                        states[1, unit, row] = (
                            _input(weights, unit, dream, row) > -hidden_bias[unit]
                        )
                    for row in range(rows):
                        up, down = rate * states[0, unit, row], rate * states[1, unit, row]
                        hidden_step[unit] += up - down
                        for i in range(width):
                            weight_step[unit, i] += up * seen[row, i] - down * dream[row, i]
                for row in range(rows):
                    for i in range(width):
                        visible_step[machine, i] += rate * (seen[row, i] - dream[row, i])
            _take_step(weights.ravel(), weight_step.ravel(), momentum)
            _take_step(visible_bias.ravel(), visible_step.ravel(), momentum)
            _take_step(hidden_bias, hidden_step, momentum)


@njit(cache=True, fastmath={"reassoc", "contract"})
def _input(weights: np.ndarray, unit: int, rows: np.ndarray, row: int) -> np.float32:
    total = np.float32(0)
    for i in range(rows.shape[1]):
        total += weights[unit, i] * rows[row, i]
    return total


@njit(cache=True)
def _take_step(values: np.ndarray, step: np.ndarray, momentum: np.float32) -> None:
    for i in range(len(values)):
        values[i] += step[i]
        # A step that only decays would become a subnormal number, and those are slow.
        step[i] = step[i] * momentum if abs(step[i]) > _NO_STEP else np.float32(0)
