"""CP draws once they are made: their symmetries, their activity and their prediction.

Each array of draws has the draw as its first axis.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from bayesfuse.kernels import activity, matching, smooth_noise
from bayesfuse.kernels.ard import weights_name
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.products import balanced_split, compose, hadamard
from bayesfuse.kernels.timing import Timing

_MONITORED_ENTRIES = 32
# The size, in numbers, of the largest product formed for a batch of draws.
_BATCH_NUMBERS = 2**22


def monitor(problem: Problem, state: State) -> np.ndarray:
    """Return a row of entries from each factor of each component, zero if it is mere noise."""
    factors = state.timing.as_cp(state.factors) if state.timing else state.factors
    profiles, norms = zip(*map(matching.unit_columns, factors), strict=True)
    gains = state.noise.precision * state.noise.squared_norms(list(profiles))
    whitened = state.amplitudes * hadamard(norms) * np.sqrt(np.abs(gains))
    if problem.gaps:
        whitened *= np.sqrt(1 - problem.gaps.share)
    strong = whitened > problem.threshold
    return np.vstack([(monitored(profile) * strong).T for profile in profiles])


def monitored(factor: np.ndarray) -> np.ndarray:
    """Return a fixed number of evenly spread rows."""
    return factor[np.arange(_MONITORED_ENTRIES) * len(factor) // _MONITORED_ENTRIES]


def _signed(problem: Problem) -> list[int]:
    """Return the positions of the factors with a free sign, the one that carries it first."""
    priors, shape = problem.factor_priors, problem.data.shape
    free = [k for k, prior in enumerate(priors) if not prior.nonnegative]
    return sorted(
        free, key=lambda k: (priors[k].dim != "time", priors[k].dim == "trial", -shape[k])
    )


def sign_flips(problem: Problem) -> list[tuple[str, ...]]:
    """Return the pairs of factors whose signs can be flipped together."""
    pairs = itertools.combinations(_signed(problem), 2)
    return [
        (*_signed_with(problem, first), *_signed_with(problem, second)) for first, second in pairs
    ]


def _signed_with(problem: Problem, position: int) -> tuple[str, ...]:
    own = problem.timing.signed_with(position) if problem.timing else ()
    return problem.factor_priors[position].name, *own


def _each_timing(
    timing: Timing, draws: Mapping[str, np.ndarray], dims: Sequence[str]
) -> Iterator[tuple[Timing, list[np.ndarray]]]:
    """Yield each draw's timing and its factors, as a `State` would hold them."""
    factors = [draws[weights_name(dim)] for dim in dims]
    for k in range(len(factors[0])):
        own = timing.with_values({name: draws[name][k] for name in timing.names})
        yield own, [factor[k].reshape(-1, factor.shape[-1]) for factor in factors]


def relabel(
    problem: Problem,
    draws: dict[str, np.ndarray],
    per_component: Set[str],
    symmetries: matching.Symmetries,
) -> dict[str, np.ndarray]:
    """Align the draws of the free variables. The signal of each draw stays as it is."""
    draws = dict(draws)
    priors, relevance = problem.factor_priors, problem.relevance_prior
    amplitudes = draws[relevance.name] ** (-1 / relevance.power)
    extended = [prior for prior, size in zip(priors, problem.data.shape, strict=True) if size > 1]
    rotates = len(extended) == 2 and not any(prior.nonnegative for prior in extended)
    if symmetries.rotation and rotates and not (relevance.laplace or problem.timing):
        for prior in priors:
            if prior not in extended:
                amplitudes = amplitudes * draws[prior.name][:, 0]
                draws[prior.name] = np.ones_like(draws[prior.name])
        left, right = (prior.name for prior in extended)
        draws[left], draws[right], amplitudes = matching.principal_axes(
            draws[left], draws[right], amplitudes
        )
        draws[relevance.name] = np.maximum(amplitudes, 1e-50) ** -relevance.power

    factors = [draws[prior.name] for prior in priors]
    if problem.timing:
        pairs = _each_timing(problem.timing, draws, [prior.dim for prior in priors])
        rows = ((*timing.as_cp(own), timing.norms(own)) for timing, own in pairs)
        *factors, sizes = map(np.array, zip(*rows, strict=True))
    factors = [prior.at_every_entry(factor) for prior, factor in zip(priors, factors, strict=True)]
    profiles, norms = zip(*map(matching.unit_columns, factors), strict=True)
    strengths = amplitudes * (sizes if problem.timing else hadamard(norms))
    signed = _signed(problem) if symmetries.signs else []
    # The root lets strength lead the matching without letting the strongest decide it alone.
    order, signs = matching.align(profiles, strengths, np.sqrt(strengths), signed, symmetries.order)
    del profiles
    for name in per_component:
        draws[name] = matching.reorder(draws[name], order)
    for position, sign in enumerate(signs):
        for name in _signed_with(problem, position):
            draws[name] *= np.expand_dims(sign, tuple(range(1, draws[name].ndim - 1)))
    if problem.timing and symmetries.signs:
        draws |= problem.timing.align(draws)
    return draws


def measure(problem: Problem, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each draw's detectability, share of the fitted signal and sparsity."""
    count, size = len(draws["strength"]), sum(problem.factor_sizes) * problem.max_components
    step = max(1, _BATCH_NUMBERS // size)
    batches = (
        _measure(problem, {name: values[start : start + step] for name, values in draws.items()})
        for start in range(0, count, step)
    )
    whitened, share, sparsity = map(np.concatenate, zip(*batches, strict=True))
    detectability = whitened / smooth_noise.thresholds(problem, draws)
    return {"detectability": detectability, "signal_share": share, "sparsity": sparsity}


def _measure(problem: Problem, draws: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    profiles = [np.asarray(draws[f"{p.dim}_factor"], float) for p in problem.factor_priors]
    strengths = draws["strength"] / draws["noise_sd"][:, None]
    cosines = hadamard([profile.swapaxes(1, 2) @ profile for profile in profiles])
    total, seen = np.einsum("sd,sde,se->s", strengths, cosines, strengths), strengths
    for k, prior in enumerate(problem.factor_priors):
        if prior.knots is not None:
            profiles[k], norms = matching.unit_columns(profiles[k][:, prior.knots])
            seen = seen * norms
    whitened, sparsity = activity.measure(profiles, seen, problem.unit_noise, draws, problem.gaps)
    return whitened, strengths**2 / total[:, None], sparsity


def responses(
    timing: Timing, draws: Mapping[str, np.ndarray], dims: Sequence[str]
) -> Iterator[np.ndarray]:
    """Yield each draw's (component, slice, sample) responses, with their strengths as norms."""
    for (own, factors), strengths in zip(
        _each_timing(timing, draws, dims), draws["strength"], strict=True
    ):
        drawn = own.responses(factors)
        drawn *= (strengths / (np.linalg.norm(drawn, axis=(1, 2)) + 1e-300))[:, None, None]
        yield drawn


def gains(timing: Timing, draws: Mapping[str, np.ndarray], dims: Sequence[str]) -> np.ndarray:
    """Return (draw, component): what the unit-norm loadings and time course are multiplied by.

    That is the strength, but for what delays move out of the epoch or into it.
    """
    ratios = []
    for own, factors in _each_timing(timing, draws, dims):
        plain = own.as_cp(factors)
        norms = [np.linalg.norm(plain[k], axis=0) for k in (own.slice_axis, own.time_axis)]
        seen = np.linalg.norm(own.responses(factors), axis=(1, 2))
        ratios.append(hadamard(norms) / (seen + 1e-300))
    return draws["strength"] * ratios


def predict(
    draws: Mapping[str, np.ndarray], dims: Sequence[str], timing: Timing | None
) -> np.ndarray:
    """Return the signal's mean over the draws, which is one model of all their components."""
    names = [
        timing.profile_name(k, dim) if timing else f"{dim}_factor" for k, dim in enumerate(dims)
    ]
    profiles, strengths = [draws[name] for name in names], draws["strength"]
    shape = [profile.shape[-2] for profile in profiles]
    split = balanced_split(shape)
    rows = (
        math.prod(shape) // min(shape)
        if timing
        else 4 * max(map(math.prod, (shape[:split], shape[split:])))
    )
    # Each batch also costs a pass over the signal, so a large one is worth as much memory.
    batch = max(1, max(_BATCH_NUMBERS, math.prod(shape)) // (rows * max(1, strengths.shape[1])))
    total: Any = 0.0
    for start in range(0, len(strengths), batch):
        chosen = slice(start, start + batch)
        factors, weights = (
            [np.concatenate(p[chosen], -1) for p in profiles],
            strengths[chosen].ravel(),
        )
        if timing:
            own = {name: values[chosen] for name, values in draws.items()}
            drawn = np.concatenate(list(responses(timing, own, dims)))
            part = timing.spread(factors, np.full(len(weights), 1 / len(strengths)), drawn)
        else:
            part = compose(factors, weights / len(strengths))
        total = np.add(total, part, out=part)
    return total
