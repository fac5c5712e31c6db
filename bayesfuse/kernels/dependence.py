"""The sampler of the fusion hypotheses: a multivariate regression with a structured covariance.

Late is a block for each modality, early is one block, and intermediate is late with a coupling.
The regression's effects are integrated out while the covariance moves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.linalg import block_diag

from bayesfuse.kernels.cholesky import factorise, solve_upper
from bayesfuse.kernels.dependence_gaps import impute
from bayesfuse.kernels.dependence_moves import (
    Frame,
    Layout,
    compiled,
    set_precision,
    update_coupling,
    update_unmixing,
    workspace,
)


class Problem(NamedTuple):
    """Values of (subject, feature) with NaN for missing, their design, and the prior."""

    values: np.ndarray
    design: np.ndarray
    layout: Layout
    factors: int
    # Each term's effects have this times the residuals' covariance as their prior's.
    effect_variance: float

    def of(self, subjects: np.ndarray) -> "Problem":
        """Return the problem with only some subjects."""
        return self._replace(values=self.values[subjects], design=self.design[subjects])

    @property
    def blocks(self) -> list[slice]:
        """The features of each block."""
        edges = self.layout.edges.tolist()
        return list(map(slice, edges, edges[1:]))

    @property
    def free_coupling(self) -> np.ndarray:
        """Which entries of the coupling are not fixed at zero."""
        rows = np.diff(self.layout.coupled_edges)
        return np.vstack([~np.tri(count, self.factors, -1, dtype=bool) for count in rows])

    @property
    def term_precision(self) -> np.ndarray:
        """The effects' posterior precision across terms."""
        return self.design.T @ self.design + np.eye(self.design.shape[1]) / self.effect_variance


class State(NamedTuple):
    """The model's variables, with the `precision` that they give; or draws of them."""

    unmixing: np.ndarray
    coupling: np.ndarray
    effects: np.ndarray
    precision: np.ndarray


def make_problem(
    values: np.ndarray,
    design: np.ndarray,
    widths: Sequence[int],
    factors: int,
    delta: float,
    effect_variance: float,
) -> Problem:
    """Return the problem whose blocks have these widths."""
    edges, counts = np.cumsum([0, *widths]), np.minimum(widths, factors)
    coupled = np.concatenate([edge + np.arange(n) for edge, n in zip(edges, counts, strict=False)])
    layout = Layout(edges, coupled, np.cumsum([0, *counts]), float(delta))
    arrays = (np.array(array, dtype=float, order="C") for array in (values, design))
    return Problem(next(arrays), next(arrays), layout, factors, float(effect_variance))


def least_squares(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's effects, and a rough covariance within blocks, from what is seen."""
    seen, design = ~np.isnan(problem.values), problem.design
    values, ridge = np.where(seen, problem.values, 0.0), 1 / problem.effect_variance
    grams = np.einsum("sf,sa,sb->fab", seen, design, design, optimize=True)
    grams += ridge * np.eye(design.shape[1])
    effects = np.linalg.solve(grams, (values.T @ design)[..., None])[..., 0].T
    residuals = (values - design @ effects) * seen / np.sqrt(np.maximum(seen.sum(axis=0), 1))
    return effects, block_diag(*(residuals[:, own].T @ residuals[:, own] for own in problem.blocks))


def start(rng: Generator, problem: Problem) -> State:
    """Return a state that fits each block, with random directions and a random weak coupling."""
    effects, covariance = least_squares(problem)
    covariance += np.eye(len(covariance)) * (problem.layout.delta - 1) / len(problem.values)
    unmixing = _turned(rng, problem, np.linalg.inv(np.linalg.cholesky(covariance))[None], False)[0]
    coupling = rng.normal(0, 0.3, problem.free_coupling.shape) * problem.free_coupling
    return State(unmixing, coupling, np.ascontiguousarray(effects), unmixing.T @ unmixing)


def run(rng: Generator, problem: Problem, state: State, draws: int, sweeps: int = 1) -> State:
    """Return `draws` states, each `sweeps` sweeps after the last."""
    root = np.linalg.inv(np.linalg.cholesky(problem.term_precision))
    own = State(*(np.array(part, order="C") for part in state))
    kept = State(*(np.empty((draws, *part.shape)) for part in state))
    _run(rng, problem.values, problem.design, root, problem.layout, own, kept, sweeps)
    return kept


def last(draws: State) -> State:
    """Return the state in which a run ended."""
    return State(*(part[-1] for part in draws))


def spread_over_symmetries(rng: Generator, problem: Problem, draws: State) -> State:
    """Draw the signs and rotations that change neither the covariance nor the prior."""
    count, rows, factors = draws.coupling.shape
    signs = rng.choice([-1.0, 1.0], (count, rows, 1))
    unmixing = _turned(rng, problem, draws.unmixing, True)
    unmixing[:, problem.layout.coupled] *= signs
    coupling = draws.coupling * signs * rng.choice([-1.0, 1.0], (count, 1, factors))
    return draws._replace(unmixing=unmixing, coupling=coupling)


def _turned(rng: Generator, problem: Problem, unmixings: np.ndarray, spare_coupled: bool) -> np.ndarray:
    turned = unmixings.copy()
    for block in problem.blocks:
        rows = slice(block.start + spare_coupled * problem.factors, block.stop)
        if (size := rows.stop - rows.start) > 0:
            rotations, triangles = np.linalg.qr(rng.normal(size=(len(turned), size, size)))
            rotations *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
            turned[:, rows] = rotations @ turned[:, rows]
    return turned


@compiled
def _draw_effects(
    rng: Generator, root: np.ndarray, explained: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    width = len(precision)
    factor, whitened = precision.copy(), np.empty_like(explained)
    factorise(factor, width)
    for term in range(len(explained)):
        for i in range(width):
            whitened[term, i] = rng.standard_normal()
        solve_upper(factor, whitened[term], width)
    return root.T @ (explained + whitened)


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@njit(cache=True, nogil=True)
def _run(
    rng: Generator,
    values: np.ndarray,
    design: np.ndarray,
    root: np.ndarray,
    layout: Layout,
    state: State,
    kept: State,
    sweeps: int,
) -> None:
    unmixing, coupling, effects, precision = state
    has_gaps, complete = np.isnan(values.sum()), values.copy()
    scatter, explained = np.empty_like(unmixing), np.empty_like(effects)
    frame = Frame(unmixing, np.zeros_like(unmixing), np.eye(len(unmixing)), len(values))
    set_precision(layout, coupling, frame, workspace(coupling))
    for sweep in range(len(kept.unmixing) * sweeps):
        if has_gaps or sweep == 0:
            impute(rng, values, design @ effects, precision, complete)
            explained = root @ (design.T @ complete)
            scatter = complete.T @ complete - explained.T @ explained
        _copy(unmixing @ scatter @ unmixing.T, frame.scatter)
        update_unmixing(rng, layout, frame)
        update_coupling(rng, layout, coupling, frame)
        precision = unmixing.T @ (frame.precision @ unmixing)
        effects = _draw_effects(rng, root, explained, precision)
        draw = sweep // sweeps
        _copy(unmixing, kept.unmixing[draw])
        _copy(coupling, kept.coupling[draw])
        _copy(effects, kept.effects[draw])
        _copy(precision, kept.precision[draw])
