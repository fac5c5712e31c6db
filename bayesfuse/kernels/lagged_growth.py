"""How the warm start of a model with delays proposes one more component."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import cp, delays, lagged, search
from bayesfuse.kernels.contraction import Contraction
from bayesfuse.kernels.cp_growth import add_fit, plain_noise, random_columns, rank_one_fits
from bayesfuse.kernels.cp_state import Problem, State, residual_of
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import WhiteAxis

# Each stretch of the epoch that is searched on its own, as shares of it.
_STRETCHES = ((0.0, 0.3), (0.15, 0.45), (0.3, 0.6), (0.45, 0.75), (0.6, 1.0))
# The epoch is averaged into this many bins first, since whitening magnifies fine-grained noise.
_BINS = 32
# No moment counts for more than this many typical ones, lest one artefact lead every search.
_LARGEST_MOMENT = 1.2
_POWER_ITERATIONS = 30
# Sweeps for every candidate, the number that go on by each criterion, and their further sweeps.
_FIRST_SWEEPS, _FINALISTS, _MORE_SWEEPS = 5, 2, 10
# A candidate that explains this share of the threshold's square tends to grow past it, once the
# noise stops accounting for it.
_PROMISING = 0.5
# If the first start explains more, no other is tried. In white noise, one below the second share
# has no prospect.
_CLEAR, _HOPELESS = 10.0, 0.15
_STILL_GROWING = 1.01
# The mean of loadings that all have one sign, in units of their spread.
_STEADY_MEAN = 3.0


def _trilinear_starts(rng: Generator, problem: Problem, state: State) -> Iterator[list[np.ndarray]]:
    """Yield the factors of CP components of the data in `state`."""
    plain = problem._replace(timing=None)
    factors = tuple(np.empty((size, 0)) for size in plain.factor_sizes)
    nothing = state._replace(factors=factors, timing=None).with_noise(state.noise, state.energy)
    yield list(add_fit(rng, plain, nothing, whiten=False).factors)
    if state.noise.learned:
        yield list(add_fit(rng, plain, nothing, bar=0.9).factors)


def _local_starts(rng: Generator, problem: Problem, state: State) -> Iterator[list[np.ndarray]]:
    """Yield factors of the data in `state`, for responses that jitter hides from CP.

    However its delays vary, a response adds power in one direction of the maps during some
    stretch of the epoch. The loadings are those of the commonest wave in that direction.
    """
    timing, noise = cast(Delays, state.timing), state.noise
    pair, others = (timing.slice_axis, timing.time_axis), timing.other_axes(state.data.ndim)
    residual = noise.as_separable(state.data)
    for position in pair:
        residual = noise.axes[position].whiten(residual, position)
    residual = np.moveaxis(residual, pair, (-2, -1))
    edges = np.unique(np.linspace(0, residual.shape[-1], _BINS, endpoint=False).astype(int))
    residual = np.add.reduceat(residual, edges, axis=-1)
    axes = tuple(noise.axes[k] for k in others)
    moments = np.sqrt(np.sum(Noise(1.0, axes).whiten(residual) ** 2, tuple(range(len(axes)))))
    residual = residual / np.maximum(moments / (_LARGEST_MOMENT * moments.mean() + 1e-300), 1)
    bounded = [*(problem.factor_priors[k].nonnegative for k in others), False]
    for start, stop in _STRETCHES:
        part = residual[..., int(start * len(edges)) : int(np.ceil(stop * len(edges)))]
        factors, series = random_columns(rng, problem, 1), part.reshape(*part.shape[:-2], -1)
        if others:
            flat = WhiteAxis("", np.ones(series.shape[-1], bool))
            columns = [*(factors[k] for k in others), rng.standard_normal((flat.rank, 1))]
            (*maps, series), _ = rank_one_fits(
                bounded,
                Contraction.of(np.ascontiguousarray(series)),
                Noise(1.0, (*axes, flat)),
                columns,
                _POWER_ITERATIONS,
            )
            for position, column in zip(others, maps, strict=True):
                factors[position] = column
        loadings = np.linalg.svd(series.reshape(part.shape[-2:]), full_matrices=False)[0][:, :1]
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
    size = np.array([np.sqrt(np.mean(residual.data**2)) / 4 + 1e-12])
    wide = replace(timing.fresh(1), scales=np.array([timing.prior.bound / 2]))
    starts = (_trilinear_starts(rng, problem, residual), _local_starts(rng, problem, residual))
    for factors in itertools.chain(*starts):
        factors[timing.time_axis] = random_columns(rng, problem, 1)[timing.time_axis]
        state = residual.extend(factors, size)._replace(timing=wide, lengths=np.array([1.5]))
        for _ in range(3):
            state, _ = cp.update_components(rng, course_only, state, greedy=False)
        yield state
        factors = list(state.factors)
        loadings = factors[timing.slice_axis]
        sign = 1.0 if loadings.sum() > 0 else -1.0
        factors[timing.slice_axis] = np.full_like(loadings, sign * _STEADY_MEAN)
        yield state._replace(factors=tuple(factors), amplitudes=state.amplitudes / _STEADY_MEAN)


def _improve(rng: Generator, problem: Problem, state: State, sweeps: int) -> tuple[State, float]:
    """Sweep a candidate; also return the share of the threshold's square that it explains."""
    share = -np.inf
    for _ in range(sweeps):
        state, overlap = cp.update_components(rng, problem, lagged.centre(state), greedy=False)
        explained = state.noise.precision * overlap.explained(state.amplitudes)
        previous, share = share, explained / problem.threshold**2
        if share > _CLEAR and share < _STILL_GROWING * previous:
            break
    return state, share


def add_response(rng: Generator, problem: Problem, state: State) -> State:
    """Add the largest promising fit to the residual, or else the clearest, unless it is hopeless.

    Large components come first, since whitening favours faint, fine-grained ones.
    """
    residual = state.select(np.array([], int))._replace(data=residual_of(problem, state))
    alone = problem._replace(frozen=frozenset([delays.COMMON]))

    def size(tried: tuple[State, float]) -> float:
        plain = tried[0]._replace(noise=plain_noise(problem))
        return search.strengths(problem, plain)[0] * np.sqrt(max(tried[1], 0.0))

    starts = _candidates(rng, alone, residual.with_noise(state.noise))
    screened = (_improve(rng, alone, start, _FIRST_SWEEPS) for start in starts)
    tried = list(itertools.islice(screened, 2))
    if max(share for _, share in tried) > _CLEAR:
        finalists = tried
    else:
        tried = sorted([*tried, *screened], key=size)
        clearest = sorted(tried[:-_FINALISTS], key=lambda pair: pair[1])[-_FINALISTS:]
        finalists = tried[-_FINALISTS:] + clearest
    tried = [_improve(rng, alone, each, _MORE_SWEEPS) for each, _ in finalists]
    best, share = max(tried, key=lambda pair: (size(pair) * (pair[1] > _PROMISING), pair[1]))
    return state.join(best) if state.noise.learned or share > _HOPELESS else state
