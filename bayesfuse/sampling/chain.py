"""One chain of a kernel: its start, its warm-up and what it records of each draw."""

from typing import Any

import numpy as np

from bayesfuse.models.record import Kernel, Values

_TARGET_AUTOCORRELATION = 0.3
_MOST_SWEEPS = 16
# Extra sweeps are limited to about this many cells' worth for each draw, though one is allowed
# unless a sweep is huge.
_CELLS_A_DRAW, _HUGE_COST = 2_000_000, 100_000_000
_FEWEST_MONITORED = 50

_STATS = {"sweeps": int}
_JUMP_STATS = {
    "jump_move": int,
    "jump_acceptance_rate": float,
    "jump_accepted": bool,
    "first_order": int,
}


def stat_types(kernel: Kernel) -> dict[str, type]:
    """Return the names and types of what a kernel's chain records beside its values."""
    return _STATS | (_JUMP_STATS if kernel.jumps else {})


class Chain:
    """Runs a kernel.

    Parameters
    ----------
    kernel, problem
        The sampler, and what it samples.
    rng : numpy.random.Generator
    tune : int
        The draws of warm-up.
    sweeps : int, optional
        Sweeps for each draw. By default, warm-up chooses enough to make draws nearly independent.
    first_order : int, optional
        Where the order is a variable, the one to search from.
    """

    def __init__(
        self,
        kernel: Kernel,
        problem: Any,
        rng: np.random.Generator,
        tune: int,
        sweeps: int | None,
        first_order: int | None,
    ) -> None:
        self._kernel, self._problem, self._rng = kernel, problem, rng
        self._tune, self._adapts, self._first_order = tune, not sweeps, first_order
        self._state: Any = None
        self._sweeps, self._iteration = sweeps or 1, 0
        self._monitored: list[np.ndarray] = []
        self.mixes_at_once = False

    def move_to(self, values: Values) -> None:
        """Go on from these values, in place of the last draw or of a search."""
        self._state = self._kernel.from_values(self._problem, values)

    def values(self) -> Values:
        """Return the last draw."""
        return self._kernel.to_values(self._problem, self._state)

    def advance(self) -> dict[str, Any]:
        """Make one draw, and return its statistics."""
        kernel, problem, rng = self._kernel, self._problem, self._rng
        if self._state is None and kernel.start_at:
            assert self._first_order is not None
            self._state = kernel.start_at(rng, problem, self._first_order)
        elif self._state is None:
            self._state = kernel.warm_start(rng, problem)
        self._state = kernel.sweep(rng, problem, self._state, self._sweeps)
        stats: dict[str, Any] = {"sweeps": self._sweeps}
        if kernel.jumps:
            stats |= {f"jump_{name}": v for name, v in self._state.attempt._asdict().items()}
            stats["first_order"] = self._first_order
        self._adapt()
        return stats

    def _adapt(self) -> None:
        """Watch the second quarter of warm-up, and spend the rest at the rate that it asks for."""
        self._iteration += 1
        if not (self._adapts and self._tune // 4 < self._iteration <= self._tune // 2):
            return
        self._monitored.append(self._kernel.monitor(self._problem, self._state))
        if self._iteration == self._tune // 2 and len(self._monitored) >= _FEWEST_MONITORED:
            history = np.array(self._monitored)
            history = history[:, history.any(axis=2).all(axis=0)]
            lag, cost = _decorrelation_lag(history), self._kernel.cost(self._problem)
            most = int(np.clip(_CELLS_A_DRAW // cost, 1 + (cost < _HUGE_COST), _MOST_SWEEPS))
            self._sweeps = min(lag, most)
            # The monitor does not see an order that is still on its way.
            self.mixes_at_once = lag == 1 and history.size > 0 and not self._kernel.jumps


def _decorrelation_lag(history: np.ndarray) -> int:
    """Return the least lag at which every group of (draw, group, entry) has decorrelated."""
    variance = history.var(axis=0).sum(axis=1)
    for lag in range(1, _MOST_SWEEPS):
        semivariance = np.mean((history[lag:] - history[:-lag]) ** 2, axis=0).sum(axis=1) / 2
        if np.all(semivariance >= (1 - _TARGET_AUTOCORRELATION) * variance):
            return lag
    return _MOST_SWEEPS
