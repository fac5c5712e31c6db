"""A linear model for something that each trial has, with fixed and random effects.

An effect is a standard normal weight times 1 (fixed) or times its term's spread (random).
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import banded
from bayesfuse.kernels.variates import slice_step

# The scale of the spreads' half-normal prior, in units of a fixed effect's standard deviation.
SPREAD_SCALE = 0.7
FIXED = -1


class Design(NamedTuple):
    """The (trial, effect) `matrix`, its `gram`, and each effect's random term or `FIXED`."""

    matrix: np.ndarray
    gram: np.ndarray
    terms: np.ndarray

    @property
    def random_count(self) -> int:
        """The number of random terms."""
        return int(self.terms.max()) + 1

    def sds(self, spreads: np.ndarray) -> np.ndarray:
        """Return each effect's prior standard deviation."""
        return np.append(spreads, 1.0)[self.terms]

    def means(self, weights: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """Return what the effects add up to in each trial."""
        return self.matrix @ (weights * self.sds(spreads))

    def evidence(self, pulls: np.ndarray, precisions: np.ndarray | float) -> "Evidence":
        """Return the effects' likelihood, if that of each trial's mean has these terms."""
        if isinstance(precisions, float):
            return Evidence(pulls @ self.matrix, precisions * self.gram)
        return Evidence(pulls @ self.matrix, (self.matrix.T * precisions) @ self.matrix)


class Evidence(NamedTuple):
    """A log likelihood ``linear @ effects - effects @ precision @ effects / 2``."""

    linear: np.ndarray
    precision: np.ndarray


@njit(cache=True)
def conditional(evidence: Evidence, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the banded root L of the weights' precision, and ``L.T @`` their mean."""
    root = banded.from_dense(evidence.precision * np.outer(sds, sds) + np.eye(len(sds)))
    banded.factorize(root)
    solved = evidence.linear * sds
    banded.solve_lower(root, solved)
    return root, solved


@njit(cache=True)
def spread_log_density(log_spread: float, given: tuple[Evidence, np.ndarray, np.ndarray]) -> float:
    """Return the log conditional of one log spread, with all the weights integrated out."""
    evidence, sds, own = given
    spread = math.exp(log_spread)
    root, solved = conditional(evidence, np.where(own, spread, sds))
    log_prior = log_spread - (spread / SPREAD_SCALE) ** 2 / 2
    return log_prior + banded.inner(solved, solved) / 2 - np.log(root[:, -1]).sum()


@njit(cache=True)
def _draw_spread(rng: Generator, evidence: Evidence, sds: np.ndarray, own: np.ndarray) -> float:
    start = math.log(sds[own][0])
    return math.exp(slice_step(rng, spread_log_density, (evidence, sds, own), start, 3.0))


def draw(
    rng: Generator, design: Design, evidence: Evidence, spreads: np.ndarray, greedy: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return new weights and spreads. One spread moves, which keeps the step reversible."""
    if len(spreads) and not greedy:
        term, spreads = rng.integers(len(spreads)), spreads.copy()
        spreads[term] = _draw_spread(rng, evidence, design.sds(spreads), design.terms == term)
    return draw_weights(rng, evidence, design.sds(spreads), greedy), spreads


def draw_weights(rng: Generator, evidence: Evidence, sds: np.ndarray, greedy: bool) -> np.ndarray:
    """Draw the weights from their `conditional`."""
    root, weights = conditional(evidence, sds)
    if not greedy:
        weights += rng.standard_normal(len(weights))
    banded.solve_upper(root, weights)
    return weights


def log_proposal(evidence: Evidence, sds: np.ndarray, weights: np.ndarray) -> float:
    """Return the log density of weights under `conditional`, less its log determinant."""
    _, solved = conditional(evidence, sds)
    effects = weights * sds
    square = weights @ weights + effects @ evidence.precision @ effects
    return float(evidence.linear @ effects - (square + solved @ solved) / 2)
