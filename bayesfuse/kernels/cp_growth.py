"""Ways for the CP warm start to propose one more component."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels.contraction import Contraction, Stored
from bayesfuse.kernels.cp_state import Problem, State, residual_of
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import WhiteAxis
from bayesfuse.kernels.products import column_dots, hadamard
from bayesfuse.kernels.sources import SourceNoise

_CANDIDATES = 8
_PLAIN_ROUNDS = (1, 2, 6)
_POWER_ITERATIONS = 30
_FIT_TOLERANCE = 1e-3


def plain_noise(problem: Problem) -> Noise:
    """Return white noise over the slices that are present."""
    return Noise(1.0, tuple(WhiteAxis(axis.dim, axis.present) for axis in problem.unit_noise.axes))


def random_columns(rng: Generator, problem: Problem, count: int) -> list[np.ndarray]:
    """Return normal columns for each factor, folded where it is non-negative."""
    columns = [rng.standard_normal((size, count)) for size in problem.factor_sizes]
    priors = problem.factor_priors
    return [np.abs(c) if prior.nonnegative else c for c, prior in zip(columns, priors, strict=True)]


class _Residual:
    """Contracts the data less a state's components, without forming that difference."""

    def __init__(self, state: State) -> None:
        self._state, data = state, state.contraction()
        self._data = Contraction.of(data.stored.in_type(data.dtype), data.dtype)

    def keep(self, axis: int, factors: Sequence[np.ndarray]) -> np.ndarray:
        found, amplitudes = self._state.factors, self._state.amplitudes
        overlaps = hadamard([a.T @ b for a, b in zip(found, factors, strict=True)], [axis])
        return self._data.keep(axis, factors) - found[axis] @ (amplitudes[:, None] * overlaps)


def _residual(problem: Problem, state: State, noise: Noise) -> Contraction | _Residual:
    """Return the contraction of the residual, recoloured so that `noise`'s axes describe it."""
    if not (problem.masked or isinstance(noise, SourceNoise)):
        return _Residual(state)
    rounded = Stored.of(noise.as_separable(residual_of(problem, state))).rounded
    return Contraction.of(rounded, rounded.dtype)


def rank_one_fits(
    nonnegative: Sequence[bool],
    residual: Contraction | _Residual,
    noise: Noise,
    columns: list[np.ndarray],
    rounds: int,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Improve rank-one fits side by side; return them at unit whitened norm, and their sizes."""
    columns = list(columns)
    weighted = [axis.weigh(column) for axis, column in zip(noise.axes, columns, strict=True)]
    sizes = np.zeros(columns[0].shape[1])
    for _ in range(rounds):
        for position, axis in enumerate(noise.axes):
            column = pull = residual.keep(position, weighted) * axis.present[:, None]
            if nonnegative[position]:
                column = np.maximum(pull, 0) + 1e-3 * np.abs(pull)
            precise = axis.weigh(column)
            norms = np.sqrt(np.abs(column_dots(column, precise))) + 1e-100
            columns[position], weighted[position] = column / norms, precise / norms
        previous, sizes = sizes, column_dots(pull, weighted[-1])
        if np.all(np.abs(sizes - previous) < _FIT_TOLERANCE * np.abs(sizes).max()):
            break
    return columns, sizes


def add_fit(
    rng: Generator, problem: Problem, state: State, whiten: bool = True, bar: float = math.inf
) -> State:
    """Add the largest rank-one fit to the residual that reaches `bar`, or else the clearest.

    Most starts are first drawn towards the large components, by some rounds without whitening.
    """
    noise = state.noise if whiten else plain_noise(problem)
    residual = _residual(problem, state, noise)
    columns = random_columns(rng, problem, _CANDIDATES)
    bounded = [prior.nonnegative for prior in problem.factor_priors]
    if noise.correlated and whiten:
        groups = [columns]
        for rounds in _PLAIN_ROUNDS:
            start = random_columns(rng, problem, _CANDIDATES)
            groups.append(rank_one_fits(bounded, residual, plain_noise(problem), start, rounds)[0])
        columns = [np.hstack(parts) for parts in zip(*groups, strict=True)]
    columns, sizes = rank_one_fits(bounded, residual, noise, columns, _POWER_ITERATIONS)
    observed = 1 - (problem.masked.share if problem.masked else 0.0)
    strengths = sizes * math.sqrt(noise.precision / observed) / problem.threshold
    spreads = [np.sqrt(np.mean(column**2, axis=0)) + 1e-100 for column in columns]
    amplitudes = np.maximum(sizes * hadamard(spreads) / observed, 1e-12)
    best = [np.lexsort([strengths, amplitudes * (strengths > bar)])[-1]]
    factors = [c[:, best] / spread[best] for c, spread in zip(columns, spreads, strict=True)]
    return state.extend(factors, amplitudes[best])


def split_one(rng: Generator, state: State, among: np.ndarray) -> tuple[State, list[int]]:
    """Cut a large component into an early and a late half, and return their positions.

    Two overlapping responses that were fitted as one leave too little residual to be seen.
    """
    sizes = state.amplitudes * hadamard([np.linalg.norm(f, axis=0) for f in state.factors])
    chosen = int(rng.choice(among, p=sizes[among] ** 2 / np.sum(sizes[among] ** 2)))
    grown = state.extend([f[:, [chosen]] for f in state.factors], state.amplitudes[[chosen]])
    last = grown.factors[-1]
    energy = np.cumsum(last[:, chosen] ** 2)
    late = (energy / (energy[-1] + 1e-300)) ** np.exp(rng.uniform(-1.0, 1.0))
    last[:, -1] *= late
    last[:, chosen] *= 1 - late
    grown.lengths[-1] = grown.lengths[chosen]
    return grown, [chosen, len(sizes)]
