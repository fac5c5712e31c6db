"""Gibbs moves for a covariance written as an unmixing of each block and a coupling of the blocks.

The unmixing turns each block's residuals into independent standard normal coordinates. The first
few coordinates of different blocks correlate through the coupling. Each move changes one or two
rows of the unmixing by a shear, a stretch or a turn (generalised Gibbs; Liu and Sabatti, 2000).
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels.variates import slice_step

compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


class Layout(NamedTuple):
    """Where the blocks and their coupled coordinates lie, and the prior's concentration."""

    edges: np.ndarray
    coupled: np.ndarray
    # The coupled coordinates of block j are coupled[coupled_edges[j] : coupled_edges[j + 1]].
    coupled_edges: np.ndarray
    owner: np.ndarray
    delta: float


class Frame(NamedTuple):
    """The unmixing, and the subjects' scatter and the precision in its coordinates."""

    unmixing: np.ndarray
    scatter: np.ndarray
    precision: np.ndarray
    subjects: int


@compiled
def shear_terms(frame: Frame, delta: float, row: int, other: int) -> tuple[float, float]:
    """Return the linear term and the precision of how much of `other` to add to `row`."""
    unmixing, scatter, precision, _ = frame
    linear, squares = 0.0, 0.0
    for i in range(len(scatter)):
        linear -= precision[row, i] * scatter[other, i]
        linear -= (delta - 1) * unmixing[row, i] * unmixing[other, i]
        squares += unmixing[other, i] ** 2
    return linear, precision[row, row] * scatter[other, other] + (delta - 1) * squares


@compiled
def stretch_terms(frame: Frame, delta: float, row: int, width: int) -> tuple[float, float, float]:
    """Return the arguments of `stretch_density`. Its power includes the Jacobian."""
    linear, squares = shear_terms(frame, delta, row, row)
    return frame.subjects + delta + width, linear + squares, squares


@compiled
def stretch_density(log_factor: float, terms: tuple[float, float, float]) -> float:
    """Return the log density of multiplying a row by a factor."""
    power, linear, squares = terms
    factor = np.exp(log_factor)
    return power * log_factor + factor * (linear - factor * squares / 2)


@compiled
def turn_terms(frame: Frame, row: int, other: int) -> tuple[float, float, float, float]:
    """Return the weights of the cosine and sine of the angle, and of twice the angle."""
    _, scatter, precision, _ = frame
    cosine, sine = 0.0, 0.0
    for i in range(len(scatter)):
        if i != row and i != other:
            cosine -= precision[row, i] * scatter[row, i] + precision[other, i] * scatter[other, i]
            sine -= precision[row, i] * scatter[other, i] - precision[other, i] * scatter[row, i]
    gap, link = (precision[row, row] - precision[other, other]) / 2, precision[row, other]
    spread, shared = (scatter[row, row] - scatter[other, other]) / 2, scatter[row, other]
    return cosine, sine, -gap * spread - link * shared, link * spread - gap * shared


@compiled
def turn_density(angle: float, terms: tuple[float, float, float, float]) -> float:
    """Return the log density of turning two rows by an angle."""
    cosine, sine = np.cos(angle), np.sin(angle)
    twice = terms[2] * (cosine**2 - sine**2) + terms[3] * 2 * sine * cosine
    return terms[0] * cosine + terms[1] * sine + twice


@compiled
def mix(frame: Frame, row: int, other: int, by: tuple[float, float, float, float]) -> None:
    """Multiply two rows by the matrix [[a, b], [c, d]]. If they are one row, a and b apply."""
    unmixing, scatter, _, _ = frame
    a, b, c, d = by
    for i in range(len(scatter)):
        x, y = unmixing[row, i], unmixing[other, i]
        unmixing[other, i], unmixing[row, i] = c * x + d * y, a * x + b * y
    for i in range(len(scatter)):
        x, y = scatter[row, i], scatter[other, i]
        scatter[other, i], scatter[row, i] = c * x + d * y, a * x + b * y
    for i in range(len(scatter)):
        x, y = scatter[i, row], scatter[i, other]
        scatter[i, other], scatter[i, row] = c * x + d * y, a * x + b * y


@compiled
def update_unmixing(rng: Generator, layout: Layout, frame: Frame) -> None:
    """Stretch every row, and shear and turn every pair of rows in a block."""
    for block in range(len(layout.edges) - 1):
        first, last = layout.edges[block], layout.edges[block + 1]
        for row in range(first, last):
            terms = stretch_terms(frame, layout.delta, row, last - first)
            factor = np.exp(slice_step(rng, stretch_density, terms, 0.0, 8 / np.sqrt(terms[0])))
            mix(frame, row, row, (factor, 0.0, 0.0, 0.0))
            for other in range(first, last):
                if other != row:
                    linear, squares = shear_terms(frame, layout.delta, row, other)
                    amount = linear / squares + rng.standard_normal() / np.sqrt(squares)
                    mix(frame, row, other, (1.0, amount, 0.0, 1.0))
        coupled = layout.coupled_edges[block + 1] - layout.coupled_edges[block]
        for row in range(first, first + coupled):
            for other in range(row + 1, last):
                weights = turn_terms(frame, row, other)
                angle = slice_step(rng, turn_density, weights, 0.0, 2 * np.pi)
                cosine, sine = np.cos(angle), np.sin(angle)
                mix(frame, row, other, (cosine, sine, -sine, cosine))
