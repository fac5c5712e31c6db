"""The CP warm start: grow the model one component at a time, and prune what is not needed.

Gibbs sweeps from a random start split true components in two and never join them again.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp
from bayesfuse.kernels.activity import noise_threshold
from bayesfuse.kernels.cp_likelihood import Overlap
from bayesfuse.kernels.cp_state import Problem, State, empty_state, residual_of, to_values
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import AutoregressiveAxis, WhiteAxis
from bayesfuse.kernels.products import Contraction, hadamard, unfold

# The mode understates a weak component's posterior strength, so borderline ones are kept
# down to this share of the noise threshold and left for the sampler to judge.
_KEPT_STRENGTH = 0.85
# Growing past the cap and pruning back finds the same optimum more often than stopping there.
_SPARE_COMPONENTS = 2
_SPARE_WHEN_WHITENED = 10
_CANDIDATES = 8
_PLAIN_ROUNDS = (1, 2, 6)
_POWER_ITERATIONS = 30
_DITHER = 0.1
_FIT_TOLERANCE = 1e-3
_SWEEPS_A_ROUND = 8
_MOST_ROUNDS = 12
_SWEEPS_A_STAGE = 12


class _Tactic(NamedTuple):
    """How to find the next component: the largest that reaches `bar`, or else the clearest."""

    whiten: bool = True
    bar: float = math.inf


# Under learned noise, each is tried when those before it have failed. Whitening favours faint,
# fine-grained components, and the noise can absorb a large one whole.
_TACTICS = (_Tactic(whiten=False), _Tactic(bar=0.9), _Tactic(bar=1.0), _Tactic())


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return _fill_to_cap(rng, problem, _anneal(rng, problem, _search(rng, problem)))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode, with its surplus components at their floor."""
    state = _anneal(rng, problem, _search(rng, problem))
    if state.noise.learned:
        # A joint mode would flatten smooth courses, so the hyperparameters stay as drawn.
        state = state.select(_strengths(problem, state) > _KEPT_STRENGTH)
        problem = problem._replace(frozen=frozenset([problem.relevance_prior.name]))
    return _fill_to_cap(rng, problem, _settle(rng, problem, state, patience=5.0))


def rehearse(problem: Problem) -> dict[str, np.ndarray]:
    """Run each routine once, from a state in which every component looks like the others."""
    rng = np.random.default_rng(0)
    columns = [3 + column for column in _random_columns(rng, problem, problem.max_components)]
    state = empty_state(problem).extend(columns, np.ones(problem.max_components))
    state, _ = cp.update_components(rng, _without_smoothness(problem), state, greedy=True)
    state, _ = cp.update_components(rng, problem, state, greedy=False)
    return to_values(problem, cp.update_noise(rng, problem, state, greedy=False))


def _fill_to_cap(rng: Generator, problem: Problem, state: State) -> State:
    surplus = problem.max_components - len(state.amplitudes)
    floor = problem.relevance_prior.rate ** (1 / problem.relevance_prior.power)
    return state.extend(_random_columns(rng, problem, surplus), np.full(surplus, floor))


def _without_smoothness(problem: Problem) -> Problem:
    rough = tuple(prior._replace(smooth=None) for prior in problem.factor_priors)
    return problem._replace(factor_priors=rough)


def _search(rng: Generator, problem: Problem) -> State:
    """Return a mode of the dithered data with as many components as they support, up to the cap."""
    problem = undithered = _without_smoothness(problem)
    state = _settle(rng, problem, empty_state(problem))
    learned = state.noise.learned
    tactics = _TACTICS if learned else (_Tactic(),)
    most = problem.max_components + (_SPARE_WHEN_WHITENED if learned else _SPARE_COMPONENTS)
    failures = record = 0
    for _ in range(3 * most):
        problem, state = _dithered(rng, undithered, state, _DITHER)
        grown = _add_component(rng, problem, state, tactics[failures])
        if learned:
            grown = cp.update_noise(rng, problem, grown, greedy=True)
        state = _prune(rng, problem, _settle(rng, problem, grown))
        detected = int(np.sum(_strengths(problem, state) > 1))
        failures = 0 if detected > record else failures + 1
        record = max(record, detected)
        if failures == len(tactics) or len(state.amplitudes) >= most:
            break
    while len(state.amplitudes) > problem.max_components:
        state = _settle(rng, problem, _without(state, _least_needed(problem, state)))
    return _prune(rng, problem, state)


def _anneal(rng: Generator, problem: Problem, state: State) -> State:
    """Learn the hyperparameters by a short run, while the search's dither fades out."""
    if not state.noise.learned:
        return state
    for size in (_DITHER, *np.geomspace(_DITHER, 1e-4, 7), 0.0):
        current, state = _dithered(rng, problem, state, size)
        if len(state.amplitudes):
            state = cp.sweep(rng, current, state, _SWEEPS_A_STAGE)
    return state


def _dithered(rng: Generator, problem: Problem, state: State, size: float) -> tuple[Problem, State]:
    """Add to the data a little noise like their own, but white in time.

    Whitening magnifies the bands that a filter emptied, and without the smoothness prior every
    component would slide into them. This floor stops that.
    """
    if not isinstance(state.noise.axes[-1], AutoregressiveAxis):
        return problem, state
    data = problem.data + size * state.noise.snapshot().draw(rng)
    problem = problem._replace(data=data)
    state = state._replace(
        data=np.where(problem.gaps.missing, state.data, data) if problem.gaps else data
    )
    for _ in range(2):
        state = cp.update_noise(rng, problem, state, greedy=True)
    return problem, state


def _least_needed(problem: Problem, state: State) -> np.integer:
    """Return the component to give up to the cap: the one that carries the least signal.

    This is judged without whitening, so that trifles never crowd out what `order` counts.
    """
    plain = _unique_strengths(problem, state._replace(noise=_plain_noise(problem)))
    return np.lexsort([plain, _strengths(problem, state) > 1])[0]


def _plain_noise(problem: Problem) -> Noise:
    return Noise(1.0, tuple(WhiteAxis(axis.dim, axis.present) for axis in problem.unit_noise.axes))


def _threshold(problem: Problem) -> float:
    return noise_threshold([axis.rank for axis in problem.unit_noise.axes])


def _random_columns(rng: Generator, problem: Problem, count: int) -> list[np.ndarray]:
    columns = [rng.standard_normal((size, count)) for size in problem.data.shape]
    priors = problem.factor_priors
    return [np.abs(c) if prior.nonnegative else c for c, prior in zip(columns, priors, strict=True)]


def _rank_one_fits(
    problem: Problem, residual: np.ndarray, noise: Noise, columns: list[np.ndarray], rounds: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Improve rank-one fits side by side; return them at unit whitened norm, and their sizes."""
    contraction, columns = Contraction(unfold(residual), residual.shape), list(columns)
    weighted = [axis.weigh(column) for axis, column in zip(noise.axes, columns, strict=True)]
    sizes = np.zeros(columns[0].shape[1])
    for _ in range(rounds):
        for position, axis in enumerate(noise.axes):
            column = pull = contraction.keep(position, weighted) * axis.present[:, None]
            if problem.factor_priors[position].nonnegative:
                column = np.maximum(pull, 0) + 1e-3 * np.abs(pull)
            precise = axis.weigh(column)
            norms = np.sqrt(np.abs(np.vecdot(column, precise, axis=0))) + 1e-100
            columns[position], weighted[position] = column / norms, precise / norms
        previous, sizes = sizes, np.vecdot(pull, weighted[-1], axis=0)
        if np.all(np.abs(sizes - previous) < _FIT_TOLERANCE * np.abs(sizes).max()):
            break
    return columns, sizes


def _add_component(rng: Generator, problem: Problem, state: State, tactic: _Tactic) -> State:
    """Add one of many rank-one fits to the residual.

    Most starts are first drawn towards the large components, by some rounds without whitening.
    """
    residual = residual_of(problem, state)
    noise = state.noise if tactic.whiten else _plain_noise(problem)
    residual = noise.as_separable(residual)
    columns = _random_columns(rng, problem, _CANDIDATES)
    if noise.correlated and tactic.whiten:
        groups = [columns]
        for rounds in _PLAIN_ROUNDS:
            start = _random_columns(rng, problem, _CANDIDATES)
            groups.append(_rank_one_fits(problem, residual, _plain_noise(problem), start, rounds)[0])
        columns = [np.hstack(parts) for parts in zip(*groups, strict=True)]
    columns, sizes = _rank_one_fits(problem, residual, noise, columns, _POWER_ITERATIONS)
    observed = 1 - (problem.masked.share if problem.masked else 0.0)
    strengths = sizes * math.sqrt(noise.precision / observed) / _threshold(problem)
    spreads = [np.sqrt(np.mean(column**2, axis=0)) + 1e-100 for column in columns]
    amplitudes = np.maximum(sizes * hadamard(spreads) / observed, 1e-12)
    best = [np.lexsort([strengths, amplitudes * (strengths > tactic.bar)])[-1]]
    factors = [c[:, best] / spread[best] for c, spread in zip(columns, spreads, strict=True)]
    return state.extend(factors, amplitudes[best])


def _misfit(state: State, overlap: Overlap) -> float:
    return state.noise.precision * (state.energy - overlap.explained(state.amplitudes))


def _relearn_noise(rng: Generator, problem: Problem, state: State) -> tuple[State, Overlap]:
    """Fit the noise to the residual of a draw, since a mode's residual is too small."""
    drawn, _ = cp.update_components(rng, problem, state, greedy=False)
    drawn = cp.update_noise(rng, problem, drawn, greedy=True)
    state = drawn._replace(factors=state.factors, amplitudes=state.amplitudes)
    return state, cp.products_of(problem, state).overlap()


def _settle(
    rng: Generator, problem: Problem, state: State, patience: float = 1.0, noise: bool = True
) -> State:
    """Take greedy sweeps until they gain little beside the noise threshold."""
    if not len(state.amplitudes):
        for _ in range(3):
            state, _ = _relearn_noise(rng, problem, state)
        return state
    overlap = cp.products_of(problem, state).overlap()
    tolerance = 1e-3 * _threshold(problem) ** 2 / patience**2
    for completed in range(int(_MOST_ROUNDS * patience)):
        misfit = start = _misfit(state, overlap)
        for _ in range(_SWEEPS_A_ROUND):
            state, overlap = cp.update_components(rng, problem, state, greedy=True)
            previous, misfit = misfit, _misfit(state, overlap)
            if abs(previous - misfit) < tolerance:
                break
        if noise:
            state, overlap = _relearn_noise(rng, problem, state)
        if completed and abs(start - misfit) < _SWEEPS_A_ROUND * tolerance:
            break
    return state


def _strengths(problem: Problem, state: State) -> np.ndarray:
    """Return each component's whitened norm over the observed cells, in thresholds."""
    gram = cp.products_of(problem, state).gram()
    squares = state.noise.precision * np.maximum(np.diag(gram), 0)
    if problem.imputed:
        squares *= 1 - problem.imputed.share
    return state.amplitudes * np.sqrt(squares) / _threshold(problem)


def _unique_strengths(problem: Problem, state: State) -> np.ndarray:
    """Return the part of each strength that refitting any one factor could not replace."""
    grams = cp.products_of(problem, state).grams
    unique = np.ones(len(state.amplitudes))
    for position in range(len(grams)):
        gram = hadamard(grams, [position])
        norms = np.sqrt(np.diag(gram)) + 1e-100
        cosines = gram / np.outer(norms, norms) + 1e-10 * np.eye(len(gram))
        unique = np.minimum(unique, np.diag(np.linalg.inv(cosines)) ** -0.5)
    return unique * _strengths(problem, state)


def _without(state: State, component: int | np.integer) -> State:
    return state.select(np.arange(len(state.amplitudes)) != component)


def _prune(rng: Generator, problem: Problem, state: State) -> State:
    """Drop components that are too weak, or that the others can stand in for."""
    while len(state.amplitudes):
        strengths = _strengths(problem, state)
        if strengths.min() < _KEPT_STRENGTH:
            state = _settle(rng, problem, _without(state, strengths.argmin()))
            continue
        unique = _unique_strengths(problem, state)
        suspect = unique.argmin()
        if unique[suspect] > min(2.0, 0.8 * strengths[suspect]):
            break
        reduced = _settle(rng, problem, _without(state, suspect), noise=False)
        before, after = (_misfit(s, cp.products_of(problem, s).overlap()) for s in (state, reduced))
        if after - before > _threshold(problem) ** 2:
            break
        state = reduced
    return state
