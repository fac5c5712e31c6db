"""The kernel of infinite NMF: sweeps within an order, and a jump between orders for each draw.

The PyMC model stores more components than are present: those of the highest `priority`. The rest
follow their prior, so the kernel leaves them out and redraws them at the end.
"""

import math
from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import (
    cp,
    cp_draws,
    cp_search,
    cp_state,
    jumps,
    nmf_gibbs,
    nmf_search,
    search,
)
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.jumps import MOVES, ORDER, PRIORITY, StorageFullError
from bayesfuse.kernels.matching import unit_columns
from bayesfuse.kernels.nmf_family import Components
from bayesfuse.kernels.noise import PRECISION
from bayesfuse.kernels.products import hadamard

# Each pair of `MOVES`: the chance that a draw tries one of the two, and its number of steps.
# Only fades are accepted often once a chain has settled. One in five is longer, for hard cases.
_CHANCES, _STEPS = np.array([0.06, 0.06, 0.5]), (15, 30, 50)
_LONG_FADES, _LONGER = 0.2, 4
# Larger data get fewer tries, down to a share of the usual.
_CELLS_AT_FULL_EFFORT, _LEAST_EFFORT = 30_000, 0.2
# A sweep shears every pair of components, which costs about this many cells however few there are.
_LEAST_COST = 500_000
_DRAWS_BEFORE_MODE = 60


class Attempt(NamedTuple):
    """A draw's jump: its place in `MOVES` (-1 for none), its chance, and the outcome."""

    move: int = -1
    acceptance_rate: float = math.nan
    accepted: bool = False


class Chain(NamedTuple):
    """The components that are present, and the `spare` ones. `priority` puts both in storage."""

    state: State
    spare: State
    priority: np.ndarray
    attempt: Attempt = Attempt()


def _component_names(problem: Problem) -> set[str]:
    return {PRIORITY, problem.relevance_prior.name, *(own.name for own in problem.factor_priors)}


def freeze(problem: Problem, names: Set[str]) -> Problem:
    """Fix these variables, and those that the kernel can only update together with them."""
    frozen = set(names)
    if frozen & _component_names(problem):
        frozen |= {ORDER, PRIORITY}
    if problem.relevance_prior.name in frozen:
        frozen.add(PRECISION)
    return cp_state.freeze(problem, frozen)


def stored(
    rng: Generator, problem: Problem, state: State, priority: np.ndarray | None = None
) -> Chain:
    """Return the state with spare components from the prior, and by default in new places."""
    # A stream of its own keeps the chain from depending on the size of the storage.
    rng, size = np.random.default_rng(rng.integers(2**63)), problem.max_components
    if len(state.amplitudes) >= size:
        raise StorageFullError(len(state.amplitudes))
    spare = nmf_gibbs.prior_draws(rng, problem, state, size - len(state.amplitudes))
    priority = rng.standard_normal(size) if priority is None else priority
    return Chain(state, state.select(np.arange(0)).extend(*spare), priority)


def _try_jump(rng: Generator, problem: Problem, state: State) -> tuple[State, Attempt]:
    effort = np.clip(_CELLS_AT_FULL_EFFORT / cp.cost(problem), _LEAST_EFFORT, 1)
    pair = int(np.searchsorted(effort * np.cumsum(_CHANCES), rng.random()))
    if pair == len(_CHANCES):
        return state, Attempt()
    move, steps = 2 * pair + int(rng.integers(2)), _STEPS[pair]
    if pair == len(_CHANCES) - 1 and rng.random() < _LONG_FADES:
        steps *= _LONGER
    after, chance = jumps.jump(rng, Components(problem), state, MOVES[move], steps)
    return after, Attempt(move, chance, after is not state)


def sweep(rng: Generator, problem: Problem, chain: Chain, repeats: int = 1) -> Chain:
    """Update every variable that is not frozen, leaving the posterior invariant."""
    state, attempt = chain.state, Attempt()
    if ORDER not in problem.frozen:
        state, attempt = _try_jump(rng, problem, state)
    state = nmf_gibbs.sweep(rng, problem, state, repeats)
    priority = chain.priority if PRIORITY in problem.frozen else None
    return stored(rng, problem, state, priority)._replace(attempt=attempt)


def cost(problem: Problem) -> int:
    """Return roughly the work of one sweep, in cells of complete data under white noise."""
    return max(cp.cost(problem), _LEAST_COST)


def start_at(rng: Generator, problem: Problem, order: int) -> Chain:
    """Return a chain near the posterior's bulk, found from `order` random components."""
    return stored(rng, problem, nmf_search.find(rng, problem, order))


def warm_start(rng: Generator, problem: Problem) -> Chain:
    """Return a chain near the posterior's bulk, found from the least order that is possible."""
    assert problem.order_prior is not None
    return start_at(rng, problem, int(np.isfinite(problem.order_prior).argmax()))


def point_estimate(rng: Generator, problem: Problem) -> Chain:
    """Return a mode of the factors, at the order that a short run visits most."""
    chains = [warm_start(rng, problem)]
    for _ in range(_DRAWS_BEFORE_MODE):
        chains.append(sweep(rng, problem, chains[-1]))
    orders = np.array([len(chain.state.amplitudes) for chain in chains])
    state = chains[np.flatnonzero(orders == np.bincount(orders).argmax())[-1]].state
    # A joint mode would shrink weak components away, so the rates stay as drawn.
    held = problem._replace(frozen=frozenset([problem.relevance_prior.name]))
    return stored(rng, problem, cp_search.settle(rng, held, state, patience=5.0, noise=False))


def rehearse(problem: Problem) -> dict[str, np.ndarray]:
    """Run each routine once, and return values of the right shapes."""
    rng, few = np.random.default_rng(0), problem._replace(max_components=2)
    state = cp_state.from_values(problem, search.rehearse(few))
    state = nmf_gibbs.sweep(rng, problem, state, 1)
    Components(problem).bridge(state, 2, 1.0).sweep(rng, backward=False)
    return to_values(problem, stored(rng, problem, state.select(np.arange(0))))


def to_values(problem: Problem, chain: Chain) -> dict[str, np.ndarray]:
    """Return the chain as values of the PyMC model's free variables."""
    whole = chain.state.join(chain.spare).select(jumps.ranks(chain.priority))
    own = {ORDER: np.asarray(len(chain.state.amplitudes)), PRIORITY: chain.priority}
    return cp_state.to_values(problem, whole) | own


def from_values(problem: Problem, values: Mapping[str, np.ndarray]) -> Chain:
    """Return the chain that has these values of the PyMC model's free variables."""
    whole, priority = cp_state.from_values(problem, values), np.array(values[PRIORITY])
    present, spare = np.split(np.argsort(-priority, kind="stable"), [int(values[ORDER])])
    return Chain(whole.select(present), whole.select(spare), priority)


def monitor(problem: Problem, chain: Chain) -> np.ndarray:
    """Return sums over the components, which jumps shuffle, that change as they trade parts."""
    profiles, norms = zip(*map(unit_columns, chain.state.factors), strict=True)
    strengths = chain.state.amplitudes * hadamard(norms)
    return np.array([cp_draws.monitored(profile) ** 2 @ strengths for profile in profiles])
