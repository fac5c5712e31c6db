"""Reversible jumps that add or remove one component, for any model that is a `Family`.

Every jump is one bridge between two orders (Karagiannis and Andrieu, 2013). The last component's
weight goes from 0 to 1, or back, in steps. Each step adds its change in log likelihood to the
acceptance ratio, and the components that may move adjust between steps. The moves differ in
which those are: the component alone (birth, death), it and a partner that gives or takes its
signal (split, merge), or all (fade).
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

# Each move that adds a component is followed by its reverse.
MOVES = ("birth", "death", "split", "merge", "fade in", "fade out")
# The PyMC model's names for the order, and for what chooses and marks the present components.
ORDER, PRIORITY, PRESENT = "order", "priority", "present"


class StorageFullError(Exception):
    """A chain has reached this order, which leaves the model no spare component."""


def ranks(priority: np.ndarray) -> np.ndarray:
    """Return how many stored components are ahead of each, along the last axis."""
    return np.argsort(np.argsort(-priority, kind="stable"))


def presence(order: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Mark the stored components that each draw takes in."""
    return ranks(priority) < order[..., None]


class Bridge[State](Protocol):
    """A state whose last component is multiplied by a weight."""

    def reweigh(self, weight: float) -> float:
        """Set the weight, and return the change in log likelihood."""

    def sweep(self, rng: Generator, backward: bool) -> None:
        """Update the moving components. `backward` makes the same updates in reverse order."""

    def state(self) -> State:
        """Return the state, with its last component at full weight."""


class Family[State](Protocol):
    """Interchangeable components that are independent under the prior."""

    def order(self, state: State) -> int:
        """Return the number of components."""

    def log_order_prior(self, order: int) -> float:
        """Return the log prior probability of an order."""

    def select(self, state: State, components: np.ndarray) -> State:
        """Return the state with only these components, in this sequence."""

    def propose(self, rng: Generator, state: State, from_last: bool) -> State:
        """Append a component; with `from_last`, one that may take over part of the last."""

    def log_prior_over_proposal(self, state: State, from_last: bool) -> float:
        """Return the log ratio of the last component's prior density to `propose`'s."""

    def frailties(self, state: State) -> np.ndarray:
        """Return positive numbers, larger for the components that seem easier to remove."""

    def affinities(self, state: State) -> np.ndarray:
        """Return positive numbers, larger at [d, e] if d could more easily merge into e."""

    def bridge(self, state: State, moving: int, weight: float) -> Bridge[State]:
        """Return a bridge along which only the last `moving` components change."""


class Jump[State](NamedTuple):
    """A proposed state, and the log of its Metropolis-Hastings ratio."""

    state: State
    log_ratio: float


def _chances[State](family: Family[State], state: State, paired: bool) -> np.ndarray:
    """Return the chance of removing each component (rows) in favour of each partner (columns)."""
    if paired:
        weights = family.affinities(state) * (1 - np.eye(family.order(state)))
    else:
        weights = family.frailties(state)[:, None]
    return weights / weights.sum()


def _with_last[State](
    rng: Generator, family: Family[State], state: State, last: list[int]
) -> State:
    """Move some components to the end. Sweeps follow the sequence, so the rest is shuffled."""
    others = rng.permutation(np.delete(np.arange(family.order(state)), last))
    return family.select(state, np.concatenate([others, last]).astype(int))


def _log_odds[State](family: Family[State], larger: State, paired: bool) -> float:
    """Return the part of the ratio for adding a component that depends on the larger state."""
    order = family.order(larger)
    chance = _chances(family, larger, paired)[-1, -2 if paired else 0]
    choices = order * chance * (order - 1 if paired else 1)
    return family.log_order_prior(order) - family.log_order_prior(order - 1) + math.log(choices)


def _cross[State](
    rng: Generator, family: Family[State], state: State, move: str, steps: int, upward: bool
) -> tuple[State, float]:
    """Return the state at the bridge's other end, and the log likelihood gained on the way."""
    moving = (1, 2, family.order(state))[MOVES.index(move) // 2]
    start, *weights, end = np.linspace(0, 1, steps + 1)[:: 1 if upward else -1]
    bridge, gain = family.bridge(state, moving, start), 0.0
    for weight in weights:
        gain += bridge.reweigh(weight)
        bridge.sweep(rng, backward=not upward)
    gain += bridge.reweigh(end)
    return bridge.state(), gain


def grow[State](
    rng: Generator, family: Family[State], state: State, move: str, steps: int
) -> Jump[State] | None:
    """Propose a birth, a split or a fade in; None if there is none to propose."""
    order, paired = family.order(state), move == "split"
    if order < paired or family.log_order_prior(order + 1) == -math.inf:
        return None
    state = _with_last(rng, family, state, [int(rng.integers(order))] if paired else [])
    state = family.propose(rng, state, paired)
    log_ratio = family.log_prior_over_proposal(state, paired)
    state, gain = _cross(rng, family, state, move, steps, upward=True)
    return Jump(state, log_ratio + gain + _log_odds(family, state, paired))


def shrink[State](
    rng: Generator,
    family: Family[State],
    state: State,
    move: str,
    steps: int,
    chosen: int | None = None,
) -> Jump[State] | None:
    """Propose a death, a merge or a fade out. Only a search may name the `chosen` component."""
    order, paired = family.order(state), move == "merge"
    if order <= paired or family.log_order_prior(order - 1) == -math.inf:
        return None
    chances = _chances(family, state, paired)
    if chosen is not None:
        chances = chances * (np.arange(order) == chosen)[:, None] / chances[chosen].sum()
    victim, partner = divmod(int(rng.choice(chances.size, p=chances.ravel())), chances.shape[1])
    state = _with_last(rng, family, state, [partner, victim] if paired else [victim])
    log_odds = _log_odds(family, state, paired)
    state, gain = _cross(rng, family, state, move, steps, upward=False)
    log_ratio = gain - log_odds - family.log_prior_over_proposal(state, paired)
    return Jump(family.select(state, np.arange(order - 1)), log_ratio)


def jump[State](
    rng: Generator, family: Family[State], state: State, move: str, steps: int
) -> tuple[State, float]:
    """Try a move, and return the next state and the chance that the move had (NaN if none).

    This leaves the posterior invariant if a move and its reverse are tried equally often, with
    `steps` that do not depend on the state.
    """
    proposal = (shrink if MOVES.index(move) % 2 else grow)(rng, family, state, move, steps)
    if proposal is None:
        return state, math.nan
    chance = math.exp(min(0.0, proposal.log_ratio)) if math.isfinite(proposal.log_ratio) else 0.0
    return (proposal.state if rng.random() < chance else state), chance
