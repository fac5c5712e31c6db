"""The CP warm start: grow the model one component at a time, and prune what is not needed.

Gibbs sweeps from a random start split true components in two and never join them again.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp
from bayesfuse.kernels.cp_growth import (
    add_fit,
    plain_noise,
    random_columns,
    split_one,
)
from bayesfuse.kernels.cp_likelihood import Overlap
from bayesfuse.kernels.cp_state import Problem, State, empty_state, to_values
from bayesfuse.kernels.noise_axes import AutoregressiveAxis
from bayesfuse.kernels.products import hadamard

# The mode understates a weak component's posterior strength, so borderline ones are kept
# down to this share of the noise threshold and left for the sampler to judge.
_KEPT_STRENGTH = 0.85
# Below this a component is shrinking to zero, and would soon underflow.
_COLLAPSED = 1e-4
# Growing past the cap and pruning back finds the same optimum more often than stopping there.
_SPARE_COMPONENTS = 2
_DITHER = 0.05
# On data without any noise, a learned shape would magnify rounding errors into components.
_LEAST_DITHER = 1e-5
_SWEEPS_A_ROUND = 8
_MOST_ROUNDS = 12
_SWEEPS_A_STAGE = 10
_SPLITS, _SWEEPS_A_SPLIT = 12, 40
# A stronger component that hid a second one would leave it plain to see in the residual.
_SPLIT_BELOW = 3.0

# Under learned noise each of these is used until it fails. Large components come first, since
# whitening favours faint, fine-grained ones, and the noise can absorb a large one whole.
_TACTICS = (
    partial(add_fit, whiten=False),
    partial(add_fit, bar=0.9),
    partial(add_fit, whiten=False),
    partial(add_fit, bar=1.0),
)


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
    columns = [3 + column for column in random_columns(rng, problem, problem.max_components)]
    state = empty_state(problem).extend(columns, np.ones(problem.max_components))
    state, _ = cp.update_components(rng, _without_smoothness(problem), state, greedy=True)
    state, _ = cp.update_components(rng, problem, state, greedy=False)
    return to_values(problem, cp.update_noise(rng, problem, state, greedy=False))


def _fill_to_cap(rng: Generator, problem: Problem, state: State) -> State:
    surplus = problem.max_components - len(state.amplitudes)
    floor = problem.relevance_prior.rate ** (1 / problem.relevance_prior.power)
    return state.extend(random_columns(rng, problem, surplus), np.full(surplus, floor))


def _without_smoothness(problem: Problem) -> Problem:
    rough = tuple(prior._replace(smooth=None, mean_sd=0.0) for prior in problem.factor_priors)
    return problem._replace(factor_priors=rough)


def _search(rng: Generator, problem: Problem) -> State:
    """Return a mode of the dithered data with as many components as they support, up to the cap."""
    problem = undithered = _without_smoothness(problem)
    state = _settle(rng, problem, empty_state(problem))
    learned, record = state.noise.learned, 0
    for grow in _TACTICS if learned else (add_fit,):
        while len(state.amplitudes) < problem.max_components + _SPARE_COMPONENTS:
            problem, state = _dithered(rng, undithered, state, _DITHER)
            state = grow(rng, problem, state)
            if learned:
                state = cp.update_noise(rng, problem, state, greedy=True)
            state = _prune(rng, problem, _settle(rng, problem, state))
            detected = int(np.sum(_strengths(problem, state) > 1))
            if detected <= record:
                break
            record = detected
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
    for _ in range(_SPLITS if state.noise.correlated and len(state.amplitudes) else 0):
        state = _try_split(rng, problem, state)
    return state


def _try_split(rng: Generator, problem: Problem, state: State) -> State:
    """Split a large component, and keep the result if a short run tells the halves apart."""
    among = np.flatnonzero(_strengths(problem, state) < _SPLIT_BELOW)
    if not len(among):
        return state
    split, halves = split_one(rng, state, among)
    split = cp.sweep(rng, problem, split, _SWEEPS_A_SPLIT)
    if _unique_strengths(problem, split)[halves].min() < 1:
        return state
    if len(split.amplitudes) > problem.max_components:
        return _without(split, _least_needed(problem, split))
    return split


def _dithered(rng: Generator, problem: Problem, state: State, size: float) -> tuple[Problem, State]:
    """Add to the data a little noise like their own, but white in time.

    Whitening magnifies the bands that a filter emptied, and without the smoothness prior every
    component would slide into them. This floor stops that.
    """
    if not state.noise.learned:
        return problem, state
    data = problem.data
    if size:
        data = data + _LEAST_DITHER * (data != 0) * rng.standard_normal(data.shape)
        if isinstance(state.noise.axes[-1], AutoregressiveAxis):
            data += size * state.noise.snapshot().draw(rng)
    problem = problem._replace(data=data)
    state = state._replace(
        data=np.where(problem.gaps.missing, state.data, data) if problem.gaps else data
    )
    return problem, cp.update_noise(rng, problem, state, greedy=True)


def _least_needed(problem: Problem, state: State) -> np.integer:
    """Return the component to give up to the cap: the one that carries the least signal.

    This is judged without whitening, so that trifles never crowd out what `order` counts.
    """
    plain = _unique_strengths(problem, state._replace(noise=plain_noise(problem)))
    return np.lexsort([plain, _strengths(problem, state) > 1])[0]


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
        for _ in range(3 if noise else 0):
            state, _ = _relearn_noise(rng, problem, state)
        return state
    overlap = cp.products_of(problem, state).overlap()
    tolerance = 1e-3 * problem.threshold ** 2 / patience**2
    for completed in range(int(_MOST_ROUNDS * patience)):
        misfit = start = _misfit(state, overlap)
        for _ in range(_SWEEPS_A_ROUND):
            state, overlap = cp.update_components(rng, problem, state, greedy=True)
            alive = _strengths(problem, state, overlap.gram) > _COLLAPSED
            if not alive.all():
                return _settle(rng, problem, state.select(alive), patience, noise)
            previous, misfit = misfit, _misfit(state, overlap)
            if abs(previous - misfit) < tolerance:
                break
        if noise:
            state, overlap = _relearn_noise(rng, problem, state)
        if completed and abs(start - misfit) < _SWEEPS_A_ROUND * tolerance:
            break
    return state


def _strengths(problem: Problem, state: State, gram: np.ndarray | None = None) -> np.ndarray:
    """Return each component's whitened norm over the observed cells, in thresholds."""
    gram = cp.products_of(problem, state).gram() if gram is None else gram
    squares = state.noise.precision * np.maximum(np.diag(gram), 0)
    if problem.imputed:
        squares *= 1 - problem.imputed.share
    return state.amplitudes * np.sqrt(squares) / problem.threshold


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
        if after - before > problem.threshold ** 2:
            break
        state = reduced
    return state
