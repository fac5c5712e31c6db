"""CP draws once they are made: their symmetries, their activity and their prediction.

Each array of draws has the draw as its first axis.
"""

import itertools
from collections.abc import Mapping, Set

import numpy as np

from bayesfuse.kernels import activity, matching
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.products import compose, hadamard

_MONITORED_ENTRIES = 32
# The size, in numbers, of the largest product that `predict` forms for a batch of draws.
_BATCH_NUMBERS = 2**22


def monitor(problem: Problem, state: State) -> np.ndarray:
    """Return a row of entries from each factor of each component, zero if it is mere noise."""
    profiles, norms = zip(*map(matching.unit_columns, state.factors), strict=True)
    gains = state.noise.precision * state.noise.squared_norms(list(profiles))
    whitened = state.amplitudes * hadamard(norms) * np.sqrt(np.abs(gains))
    if problem.gaps:
        whitened *= np.sqrt(1 - problem.gaps.share)
    strong = whitened > activity.noise_threshold(problem.data.shape)
    spread = np.arange(_MONITORED_ENTRIES)
    return np.vstack([(p[spread * len(p) // len(spread)] * strong).T for p in profiles])


def _signed(problem: Problem) -> list[int]:
    """Return the positions of the factors with a free sign, the one that carries it first."""
    priors, shape = problem.factor_priors, problem.data.shape
    free = [k for k, prior in enumerate(priors) if not prior.nonnegative]
    return sorted(
        free, key=lambda k: (priors[k].dim != "time", priors[k].dim == "trial", -shape[k])
    )


def sign_flips(problem: Problem) -> list[tuple[str, ...]]:
    """Return the pairs of factors whose signs can be flipped together."""
    return list(
        itertools.combinations([problem.factor_priors[k].name for k in _signed(problem)], 2)
    )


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
    if symmetries.rotation and rotates and not relevance.laplace:
        for prior in priors:
            if prior not in extended:
                amplitudes = amplitudes * draws[prior.name][:, 0]
                draws[prior.name] = np.ones_like(draws[prior.name])
        left, right = (prior.name for prior in extended)
        draws[left], draws[right], amplitudes = matching.principal_axes(
            draws[left], draws[right], amplitudes
        )
        draws[relevance.name] = np.maximum(amplitudes, 1e-50) ** -relevance.power

    profiles, norms = zip(*(matching.unit_columns(draws[p.name]) for p in priors), strict=True)
    strengths = amplitudes * hadamard(norms)
    signed = _signed(problem) if symmetries.signs else []
    # The root lets strength lead the matching without letting the strongest decide it alone.
    order, signs = matching.align(profiles, strengths, np.sqrt(strengths), signed, symmetries.order)
    for name in per_component:
        draws[name] = matching.reorder(draws[name], order)
    for prior, sign in zip(priors, signs, strict=True):
        draws[prior.name] = draws[prior.name] * sign[:, None]
    return draws


def measure(problem: Problem, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each draw's detectability, share of the fitted signal and sparsity."""
    profiles = [draws[f"{prior.dim}_factor"] for prior in problem.factor_priors]
    strengths = draws["strength"] / draws["noise_sd"][:, None]
    cosines = hadamard([profile.swapaxes(1, 2) @ profile for profile in profiles])
    total = np.einsum("sd,sde,se->s", strengths, cosines, strengths)
    detectability, sparsity = activity.measure(
        profiles, strengths, problem.unit_noise, draws, problem.gaps
    )
    share = strengths**2 / total[:, None]
    return {"detectability": detectability, "signal_share": share, "sparsity": sparsity}


def predict(draws: Mapping[str, np.ndarray], dims: tuple[str, ...]) -> np.ndarray:
    """Return the signal's mean over the draws, which is one CP model of all their components."""
    profiles, strengths = [draws[f"{dim}_factor"] for dim in dims], draws["strength"]
    total = np.zeros([profile.shape[1] for profile in profiles])
    rows = total.size // min(total.shape)
    batch = max(1, _BATCH_NUMBERS // (rows * max(1, strengths.shape[1])))
    for start in range(0, len(strengths), batch):
        chosen = slice(start, start + batch)
        total += compose([np.hstack(list(p[chosen])) for p in profiles], strengths[chosen].ravel())
    return total / len(strengths)
