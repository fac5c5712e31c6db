"""How the warm start of a model with delays proposes one more component."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp, delays, lagged, search
from bayesfuse.kernels.cp_growth import plain_noise, random_columns, rank_one_fits
from bayesfuse.kernels.cp_state import Problem, State, residual_of
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import WhiteAxis

# Each stretch of the epoch that is searched on its own, as shares of it.
_STRETCHES = ((0.0, 0.3), (0.15, 0.45), (0.3, 0.6), (0.45, 0.75), (0.6, 1.0))
_POWER_ITERATIONS = 8
# Sweeps for every candidate, the number that go on, and their further sweeps.
_FIRST_SWEEPS, _FINALISTS, _MORE_SWEEPS = 4, 4, 10
# A candidate that explains this share of the threshold's square tends to grow past it, once the
# noise stops accounting for it.
_PROMISING = 0.5
# The mean of loadings that all have one sign, in units of their spread.
_STEADY_MEAN = 3.0


def _starts(
    rng: Generator, problem: Problem, state: State, whiten: bool
) -> Iterator[list[np.ndarray]]:
    """Yield factors of the data in `state`, with the time course left random.

    However its delays vary, a response adds power in one direction of the maps during some
    stretch of the epoch. The loadings are those of the commonest wave in that direction.
    """
    timing = cast(Delays, state.timing)
    noise = state.noise if whiten else plain_noise(problem)
    residual, others = noise.as_separable(state.data), timing.other_axes(state.data.ndim)
    for position in (timing.slice_axis, timing.time_axis):
        residual = noise.axes[position].whiten(residual, position)
    residual = np.moveaxis(residual, (timing.slice_axis, timing.time_axis), (-2, -1))
    size, nonnegative = residual.shape[-1], [problem.factor_priors[k].nonnegative for k in others]
    for start, stop in _STRETCHES if whiten else ((0.0, 1.0),):
        part = residual[..., int(start * size) : int(np.ceil(stop * size))]
        factors, series = random_columns(rng, problem, 1), part.reshape(*part.shape[:-2], -1)
        if others:
            flat = WhiteAxis("", np.ones(series.shape[-1], bool))
            columns = [*(factors[k] for k in others), rng.standard_normal((flat.rank, 1))]
            along = Noise(1.0, (*(noise.axes[k] for k in others), flat))
            (*maps, series), _ = rank_one_fits(
                [*nonnegative, False], series, along, columns, _POWER_ITERATIONS
            )
            for position, column in zip(others, maps, strict=True):
                factors[position] = column
        waves = series.reshape(part.shape[-2:])
        loadings = waves @ np.linalg.eigh(waves.T @ waves)[1][:, -1:]
        loadings = noise.axes[timing.slice_axis].colour(loadings, 0)
        if problem.factor_priors[timing.slice_axis].nonnegative:
            loadings = np.maximum(loadings * np.sign(np.sum(loadings**3)), 0.0)
        factors[timing.slice_axis] = loadings
        yield [factor / (np.sqrt(np.mean(factor**2)) + 1e-100) for factor in factors]


def _candidates(rng: Generator, problem: Problem, residual: State) -> Iterator[State]:
    """Yield components with a fitted time course, and with or without loadings of one sign."""
    timing = cast(Delays, residual.timing)
    course = problem.factor_priors[timing.time_axis]
    fixed = {prior.name for prior in problem.factor_priors if prior != course}
    course_only = problem._replace(frozen=frozenset({*fixed, *timing.names}))
    size = residual.noise.snapshot().precision ** -0.5
    wide = replace(timing.fresh(1), scales=np.array([timing.prior.bound / 2]))
    for whiten in (False, True):
        for factors in _starts(rng, problem, residual, whiten):
            state = residual.extend(factors, np.array([size]))._replace(timing=wide)
            for _ in range(2):
                state, _ = cp.update_components(rng, course_only, state, greedy=False)
            yield state
            factors = list(state.factors)
            loadings = factors[timing.slice_axis]
            sign = 1.0 if loadings.sum() > 0 else -1.0
            factors[timing.slice_axis] = np.full_like(loadings, sign * _STEADY_MEAN)
            yield state._replace(factors=tuple(factors), amplitudes=state.amplitudes / _STEADY_MEAN)


def _improve(rng: Generator, problem: Problem, state: State, sweeps: int) -> tuple[State, float]:
    """Sweep a candidate; also return the share of the threshold's square that it explains."""
    for _ in range(sweeps):
        state, overlap = cp.update_components(rng, problem, lagged.centre(state), greedy=False)
    return state, state.noise.precision * overlap.explained(state.amplitudes) / problem.threshold**2


def add_response(rng: Generator, problem: Problem, state: State) -> State:
    """Add the largest promising fit to the residual, or else the clearest.

    Large components come first, since whitening favours faint, fine-grained ones.
    """
    residual = state.select(np.array([], int))._replace(data=residual_of(problem, state))
    alone = problem._replace(frozen=frozenset([delays.COMMON]))
    plain = plain_noise(problem)

    def merit(pair: tuple[State, float]) -> tuple[float, float]:
        candidate, gain = pair
        size = search.strengths(problem, candidate._replace(noise=plain))[0]
        return (size * np.sqrt(gain) if gain > _PROMISING else 0.0), gain

    starts = _candidates(rng, alone, residual.with_noise(state.noise))
    tried = [_improve(rng, alone, start, _FIRST_SWEEPS) for start in starts]
    largest = sorted(tried, key=merit)[-_FINALISTS // 2 :]
    clearest = [pair for pair in sorted(tried, key=lambda pair: pair[1])[-_FINALISTS // 2 :]]
    finalists = {id(candidate): candidate for candidate, _ in largest + clearest}.values()
    best, _ = max((_improve(rng, alone, each, _MORE_SWEEPS) for each in finalists), key=merit)
    return state.join(best)
