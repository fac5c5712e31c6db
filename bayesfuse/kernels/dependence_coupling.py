"""Gibbs moves for the coupling, through which a few factors link the blocks."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels.cholesky import factorise, solve_lower, solve_upper
from bayesfuse.kernels.dependence_moves import Frame, Layout, compiled, shear_terms
from bayesfuse.kernels.variates import slice_step

# Student's t for the coupling: near zero for a factor that is not needed, yet free to be large.
COUPLING_FREEDOM = 2.0
COUPLING_SCALE = 0.5
# Short of 1, so that the posterior stays proper when two modalities hold the same feature.
MOST_CORRELATION = 0.9999


@compiled
def set_precision(layout: Layout, coupling: np.ndarray, frame: Frame, work: np.ndarray) -> float:
    """Put the coupling's precision in the frame, and return the log likelihood that it gives.

    With G a block's rows of the coupling, its coupled coordinates are G f + noise for standard
    normal factors f, divided by the Cholesky factor of I + G G' to be standard normal themselves.
    Their loadings on the factors are left in `work[0]`.
    """
    size, factors = coupling.shape
    loadings, root, column = work[0], work[1], work[2, 0]
    for block in range(len(layout.edges) - 1):
        first = layout.coupled_edges[block]
        rows = layout.coupled_edges[block + 1] - first
        for i in range(rows):
            for j in range(i + 1):
                root[i, j] = i == j
                for k in range(factors):
                    root[i, j] += coupling[first + i, k] * coupling[first + j, k]
        factorise(root, rows)
        for k in range(factors):
            for i in range(rows):
                column[i] = coupling[first + i, k]
            solve_lower(root, column, rows)
            for i in range(rows):
                loadings[first + i, k] = column[i]
    for block in range(len(layout.edges) - 1):
        first = layout.coupled_edges[block]
        for i in range(first, layout.coupled_edges[block + 1]):
            for j in range(i + 1):
                root[i, j] = i == j
                for k in range(factors if j < first else 0):
                    root[i, j] += MOST_CORRELATION * loadings[i, k] * loadings[j, k]
    total = -frame.subjects * np.log(factorise(root, size))
    for i in range(size):
        for j in range(size):
            column[j] = i == j
        solve_lower(root, column, size)
        solve_upper(root, column, size)
        for j in range(size):
            frame.precision[layout.coupled[i], layout.coupled[j]] = column[j]
            total -= column[j] * frame.scatter[layout.coupled[i], layout.coupled[j]] / 2
    return total


@compiled
def workspace(coupling: np.ndarray) -> np.ndarray:
    """Return the buffers that `set_precision` needs."""
    size = max(coupling.shape[0], coupling.shape[1], 1)
    return np.empty((3, size, size))


@compiled
def coupling_density(stretched: float, arguments: Any) -> float:
    """Set one entry of the coupling to sinh(`stretched`), and return the latter's log density."""
    layout, coupling, frame, work, row, factor = arguments
    value = coupling[row, factor] = np.sinh(stretched)
    prior = -(COUPLING_FREEDOM + 1) / 2 * np.log1p((value / COUPLING_SCALE) ** 2 / COUPLING_FREEDOM)
    return set_precision(layout, coupling, frame, work) + prior + np.log1p(value**2) / 2


@compiled
def slide_terms(layout: Layout, frame: Frame, onto: np.ndarray, along: np.ndarray) -> Any:
    """Return the arguments of `slide_density`."""
    blocks, rows, owner = len(layout.edges) - 1, layout.coupled, layout.owner
    rates, linear = np.zeros(blocks), np.zeros(blocks)
    pushed, spread = np.zeros((blocks, blocks)), np.zeros((blocks, blocks))
    lengths, norms, power = np.zeros(blocks), np.zeros(blocks), 0.0
    for i in range(len(rows)):
        block = owner[i]
        rates[block] += onto[i] * along[i]
        lengths[block] += onto[i] ** 2
        width = layout.edges[block + 1] - layout.edges[block]
        power += (frame.subjects + layout.delta + width) * onto[i] * along[i]
        for j in range(len(rows)):
            pushed[block, owner[j]] += onto[i] * frame.precision[rows[i], rows[j]] * onto[j]
            spread[block, owner[j]] += along[i] * frame.scatter[rows[i], rows[j]] * along[j]
            if owner[j] == block:
                linear[block] += (
                    onto[i] * along[j] * shear_terms(frame, layout.delta, rows[i], rows[j])[0]
                )
                for k in range(layout.edges[block], layout.edges[block + 1]):
                    overlap = frame.unmixing[rows[i], k] * frame.unmixing[rows[j], k]
                    norms[block] += along[i] * overlap * along[j]
    for block in range(blocks):
        for other in range(blocks):
            pushed[block, other] *= spread[block, other]
        pushed[block, block] += (layout.delta - 1) * lengths[block] * norms[block]
    return power, rates, linear, pushed, norms


@compiled
def slide_density(time: float, terms: Any) -> float:
    """Return the log density of multiplying each block's coupled rows by exp(time onto along').

    That is I + amount onto along', and each block's amount is left in the last of the `terms`.
    """
    power, rates, linear, squares, amounts = terms
    total = power * time
    for block in range(len(rates)):
        amounts[block] = np.expm1(time * rates[block]) / rates[block] if rates[block] else time
        total += amounts[block] * (linear[block] - amounts[block] * squares[block, block] / 2)
        for other in range(block):
            total -= amounts[block] * amounts[other] * squares[block, other]
    return total


@compiled
def slide(
    layout: Layout, frame: Frame, onto: np.ndarray, along: np.ndarray, amounts: np.ndarray
) -> None:
    """Multiply each block's coupled rows by I + amount onto along'."""
    for block in range(len(amounts)):
        first, last = layout.coupled_edges[block], layout.coupled_edges[block + 1]
        for side in range(3):
            matrix = frame.scatter if side else frame.unmixing
            for k in range(len(matrix)):
                total = 0.0
                for i in range(first, last):
                    row = layout.coupled[i]
                    total += along[i] * (matrix[k, row] if side == 2 else matrix[row, k])
                for i in range(first, last):
                    cell = (k, layout.coupled[i]) if side == 2 else (layout.coupled[i], k)
                    matrix[cell] += amounts[block] * onto[i] * total


@compiled
def update_coupling(rng: Generator, layout: Layout, coupling: np.ndarray, frame: Frame) -> None:
    """Draw the free entries, which are each block's upper triangle, and slide the blocks together.

    Strongly coupled rows can hardly move alone. A slide adds one factor to another in all blocks.
    """
    work = workspace(coupling)
    for block in range(len(layout.edges) - 1):
        first = layout.coupled_edges[block]
        for row in range(first, layout.coupled_edges[block + 1]):
            for factor in range(row - first, coupling.shape[1]):
                arguments = (layout, coupling, frame, work, row, factor)
                start = np.arcsinh(coupling[row, factor])
                coupling[row, factor] = np.sinh(
                    slice_step(rng, coupling_density, arguments, start, 1.5)
                )
    set_precision(layout, coupling, frame, work)
    loadings = work[0].T.copy()
    for factor in range(coupling.shape[1]):
        for other in range(coupling.shape[1]):
            terms = slide_terms(layout, frame, loadings[factor], loadings[other])
            time = slice_step(rng, slide_density, terms, 0.0, 8 / np.sqrt(frame.subjects))
            slide_density(time, terms)
            slide(layout, frame, loadings[factor], loadings[other], terms[4])
