"""Infinite NMF's draws once they are made. Each array has the draw as its first axis."""

from collections.abc import Set

import numpy as np

from bayesfuse.kernels import cp_draws, matching
from bayesfuse.kernels.cp_state import Problem
from bayesfuse.kernels.jumps import ORDER, PRIORITY, presence, ranks
from bayesfuse.kernels.products import hadamard

# An absent component's weight in the matching, beside the strongest.
_FAINT = 1e-6


def relabel(
    problem: Problem,
    draws: dict[str, np.ndarray],
    per_component: Set[str],
    symmetries: matching.Symmetries,
) -> dict[str, np.ndarray]:
    """Give each component one place in all draws. The signal of each draw stays as it is."""
    if not symmetries.order:
        return draws
    present = presence(draws[ORDER], draws[PRIORITY])
    factors = (prior.at_every_entry(draws[prior.name]) for prior in problem.factor_priors)
    profiles, norms = zip(*map(matching.unit_columns, factors), strict=True)
    strengths = present * hadamard(norms) / draws[problem.relevance_prior.name]
    # Free places count ever less, so that passing components share the first few of them.
    places = ranks(strengths)
    weights = np.where(present, np.sqrt(strengths / (strengths.max() or 1)), _FAINT / (1 + places))
    order, _ = matching.align(profiles, strengths, weights, [], True, present + _FAINT)
    return draws | {name: matching.reorder(draws[name], order) for name in per_component}


def measure(problem: Problem, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return what CP measures. An absent component has no strength, so all of it is zero."""
    with np.errstate(invalid="ignore"):
        return {name: np.nan_to_num(v) for name, v in cp_draws.measure(problem, draws).items()}
