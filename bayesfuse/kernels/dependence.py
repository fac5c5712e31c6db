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
from bayesfuse.kernels.dependence_coupling import set_precision, update_coupling, workspace
from bayesfuse.kernels.dependence_gaps import impute
from bayesfuse.kernels.dependence_moves import Frame, Layout, compiled, update_unmixing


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
    def is_conjugate(self) -> bool:
        """Whether the posterior has a closed form: with no coupling and no gaps."""
        return not (self.factors or np.isnan(self.values).any())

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
    owner = np.repeat(np.arange(len(counts)), counts)
    layout = Layout(edges, coupled, np.cumsum([0, *counts]), owner, float(delta))
    arrays = (np.array(array, dtype=float, order="C") for array in (values, design))
    return Problem(next(arrays), next(arrays), layout, factors, float(effect_variance))


def least_squares(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's effects, and residuals whose cross-product is about the covariance."""
    seen, design = ~np.isnan(problem.values), problem.design
    values, ridge = np.where(seen, problem.values, 0.0), 1 / problem.effect_variance
    grams = np.einsum("sf,sa,sb->fab", seen, design, design, optimize=True)
    grams += ridge * np.eye(design.shape[1])
    effects = np.linalg.solve(grams, (values.T @ design)[..., None])[..., 0].T
    return effects, (values - design @ effects) * seen / np.sqrt(np.maximum(seen.sum(axis=0), 1))


def start(rng: Generator, problem: Problem) -> State:
    """Return a state that whitens each block, and couples the directions that agree most.

    The subjects get random weights, so each chain has a start of its own.
    """
    effects, residuals = least_squares(problem)
    weights = rng.exponential(size=(len(residuals), 1))
    covariance = residuals.T @ (weights * residuals)
    covariance += np.eye(len(covariance)) * (problem.layout.delta - 1) / len(residuals)
    whiteners = [np.linalg.inv(np.linalg.cholesky(covariance[b, b])) for b in problem.blocks]
    joint = block_diag(*whiteners)
    directions = np.linalg.eigh(joint @ covariance @ joint.T)[1][:, ::-1]
    rotations = [_rotation(directions[block]).T for block in problem.blocks]
    unmixing = block_diag(*rotations) @ joint
    coupling = np.vstack(
        [np.eye(n, problem.factors) for n in np.diff(problem.layout.coupled_edges)]
    )
    return State(unmixing, coupling, effects, unmixing.T @ unmixing)


def _rotation(columns: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix that Gram and Schmidt's method makes of the first columns."""
    rotation, triangle = np.linalg.qr(columns)
    return rotation * np.copysign(1.0, np.diagonal(triangle, axis1=-2, axis2=-1))[..., None, :]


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
    unmixing = draws.unmixing.copy()
    unmixing[:, problem.layout.coupled] *= signs
    for block in problem.blocks:
        rest = slice(block.start + factors, block.stop)
        if (size := rest.stop - rest.start) > 0:
            unmixing[:, rest] = _rotation(rng.normal(size=(count, size, size))) @ unmixing[:, rest]
    coupling = draws.coupling * signs * rng.choice([-1.0, 1.0], (count, 1, factors))
    return draws._replace(unmixing=unmixing, coupling=coupling)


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
