"""The CP warm start: grow the model one component at a time, and prune what is not needed.

Gibbs sweeps from a random start split true components in two and never join them again.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp
from bayesfuse.kernels.activity import noise_threshold
from bayesfuse.kernels.cp_likelihood import FactorProducts, Overlap
from bayesfuse.kernels.cp_state import Problem, State, empty_state, residual_of, to_values
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.products import Contraction, hadamard, unfold

# The mode understates a weak component's posterior strength, so borderline ones are kept
# down to this share of the noise threshold and left for the sampler to judge.
_KEPT_STRENGTH = 0.85
# Growing past the cap and pruning back finds the same optimum more often than stopping there.
_SPARE_COMPONENTS = 2
_SPARE_WHEN_WHITENED = 12
_CANDIDATES = 8
_POWER_ITERATIONS = 30
_SWEEPS_A_ROUND = 8
_MOST_ROUNDS = 12
_SHORT_RUN = 100


def warm_start(rng: Generator, problem: Problem) -> State:
    """Return a state near a good mode, with its surplus components at their floor."""
    return cp.sweep(rng, problem, _fill_to_cap(rng, problem, search(rng, problem)))


def point_estimate(rng: Generator, problem: Problem) -> State:
    """Return a mode, with its surplus components at their floor."""
    state = search(rng, problem)
    if len(state.amplitudes) and state.noise.learned:
        # A joint mode would flatten smooth courses and let the noise's shape overfit, so the
        # hyperparameters come from a short run.
        state = cp.sweep(rng, problem, state, _SHORT_RUN)
        state = state.select(_strengths(problem, state) > _KEPT_STRENGTH)
        problem = problem._replace(frozen=frozenset([problem.relevance_prior.name]))
    return _fill_to_cap(rng, problem, _settle(rng, problem, state, patience=5.0))


def rehearse(problem: Problem) -> dict[str, np.ndarray]:
    """Run each routine once, from a state in which every component looks like the others."""
    rng = np.random.default_rng(0)
    columns = [3 + column for column in _random_columns(rng, problem, problem.max_components)]
    state = empty_state(problem).extend(columns, np.ones(problem.max_components))
    state, _ = cp.update_components(rng, _without_smoothness(problem), state, greedy=True)
    state, overlap = cp.update_components(rng, problem, state, greedy=False)
    return to_values(problem, cp.update_noise(rng, problem, state, overlap, greedy=False))


def _fill_to_cap(rng: Generator, problem: Problem, state: State) -> State:
    surplus = problem.max_components - len(state.amplitudes)
    floor = problem.relevance_prior.rate ** (1 / problem.relevance_prior.power)
    return state.extend(_random_columns(rng, problem, surplus), np.full(surplus, floor))


def _without_smoothness(problem: Problem) -> Problem:
    rough = tuple(prior._replace(smooth=None) for prior in problem.factor_priors)
    return problem._replace(factor_priors=rough)


def search(rng: Generator, problem: Problem) -> State:
    """Return a mode with as many components as the data support, up to the cap."""
    problem = _without_smoothness(problem)
    state = _settle(rng, problem, empty_state(problem))
    # Whitening favours faint, fine-grained components, and learned noise can absorb a large
    # one. So candidates come from the whitened and the plain residual in turn.
    learned = state.noise.learned
    most = problem.max_components + (_SPARE_WHEN_WHITENED if learned else _SPARE_COMPONENTS)
    failures = record = 0
    for attempt in range(3 * most):
        metric = state.noise if attempt % 2 else problem.unit_noise
        grown = _settle(rng, problem, _add_component(rng, problem, state, metric))
        state = _prune(rng, problem, grown)
        detected = int(np.sum(_strengths(problem, state) > 1))
        failures = 0 if detected > record else failures + 1
        record = max(record, detected)
        if failures > learned or len(state.amplitudes) == most:
            break
    while len(state.amplitudes) > problem.max_components:
        state = _settle(rng, problem, _without(state, _least_needed(problem, state)))
    return _prune(rng, problem, state)


def _least_needed(problem: Problem, state: State) -> np.integer:
    """Return the component to give up to the cap: the one that carries the least signal.

    This is judged without whitening, so that trifles never crowd out what `order` counts.
    """
    plain = _unique_strengths(problem, state._replace(noise=problem.unit_noise))
    return np.lexsort([plain, _strengths(problem, state) > 1])[0]


def _threshold(problem: Problem) -> float:
    return noise_threshold([axis.rank for axis in problem.unit_noise.axes])


def _random_columns(rng: Generator, problem: Problem, count: int) -> list[np.ndarray]:
    columns = [rng.standard_normal((size, count)) for size in problem.data.shape]
    priors = problem.factor_priors
    return [np.abs(c) if prior.nonnegative else c for c, prior in zip(columns, priors, strict=True)]


def _add_component(rng: Generator, problem: Problem, state: State, metric: Noise) -> State:
    """Add the best of several rank-one fits to the residual, which share their passes."""
    residual = residual_of(problem, state)
    contraction = Contraction(unfold(residual), residual.shape)
    columns = _random_columns(rng, problem, _CANDIDATES)
    weighted = [axis.weigh(c) for axis, c in zip(metric.axes, columns, strict=True)]
    best = 0.0
    for _ in range(_POWER_ITERATIONS):
        for position, axis in enumerate(metric.axes):
            pull = contraction.keep(position, weighted) * axis.present[:, None]
            column = pull
            if problem.factor_priors[position].nonnegative:
                column = np.maximum(pull, 0) + 1e-3 * np.abs(pull)
            precise = axis.weigh(column)
            norms = np.sqrt(np.vecdot(column, precise, axis=0)) + 1e-100
            columns[position], weighted[position] = column / norms, precise / norms
        scores = np.vecdot(pull, weighted[-1], axis=0)
        if scores.max() < best * (1 + 1e-3):
            break
        best = scores.max()
    chosen = [column[:, [scores.argmax()]] for column in columns]
    sizes = [math.sqrt(np.mean(column**2)) + 1e-100 for column in chosen]
    amplitude = max(scores.max() * math.prod(sizes), 1e-12)
    if problem.masked:
        amplitude /= 1 - problem.masked.share
    factors = [column / size for column, size in zip(chosen, sizes, strict=True)]
    return state.extend(factors, np.array([amplitude]))


def _misfit(state: State, overlap: Overlap) -> float:
    return state.noise.precision * (state.energy - overlap.explained(state.amplitudes))


def _relearn_noise(rng: Generator, problem: Problem, state: State) -> tuple[State, Overlap]:
    """Fit the noise to the residual of a draw, since a mode's residual is too small."""
    drawn, overlap = cp.update_components(rng, problem, state, greedy=False)
    drawn = cp.update_noise(rng, problem, drawn, overlap, greedy=True)
    state = state._replace(noise=drawn.noise, data=drawn.data, energy=drawn.energy)
    return state, FactorProducts(problem, state).overlap()


def _settle(
    rng: Generator, problem: Problem, state: State, patience: float = 1.0, noise: bool = True
) -> State:
    """Take greedy sweeps until they gain little beside the noise threshold."""
    if not len(state.amplitudes):
        for _ in range(3):
            state, _ = _relearn_noise(rng, problem, state)
        return state
    overlap = FactorProducts(problem, state).overlap()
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
    gram = FactorProducts(problem, state).overlap().gram
    squares = state.noise.precision * np.maximum(np.diag(gram), 0)
    if problem.imputed:
        squares *= 1 - problem.imputed.share
    return state.amplitudes * np.sqrt(squares) / _threshold(problem)


def _unique_strengths(problem: Problem, state: State) -> np.ndarray:
    """Return the part of each strength that refitting any one factor could not replace."""
    grams = FactorProducts(problem, state).grams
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
        before, after = (_misfit(s, FactorProducts(problem, s).overlap()) for s in (state, reduced))
        if after - before > _threshold(problem) ** 2:
            break
        state = reduced
    return state
