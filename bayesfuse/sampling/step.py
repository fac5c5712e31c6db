"""The PyMC step that runs a kernel."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from scipy.special import logit

from bayesfuse.models.record import Kernel, Values

# The maps from a variable to PyMC's value for it, for the transforms that our models use.
_FORWARD: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: lambda value: value,
    "log": np.log,
    "logodds": logit,
    "interval": lambda value: 2 * np.arctanh(value),
}

_TARGET_AUTOCORRELATION = 0.3
_MOST_SWEEPS = 16
# Extra sweeps are limited to about this many cells' worth for each draw, though one is allowed
# unless a sweep is huge.
_CELLS_A_DRAW, _HUGE_COST = 2_000_000, 100_000_000
_FEWEST_MONITORED = 50


class KernelStep(BlockedStep):
    """Updates a decomposition's variables by its kernel.

    Parameters
    ----------
    vars : list
        The value variables that the kernel updates.
    kernel, problem
        The sampler, and what it samples.
    read : callable, optional
        Gives the kernel's values at a PyMC point, when other steps change that point too.
        Without it the step keeps its own state, which begins with the kernel's warm start.
    sweeps : int, optional
        Sweeps for each draw. By default, warm-up chooses enough to make draws nearly independent.
    model : pymc.Model
    """

    name = "bayesfuse"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"sweeps": (int, [])}
    _state_class = StepMethodState

    def __init__(
        self,
        vars: list[Any],
        *,
        kernel: Kernel,
        problem: Any,
        read: Callable[[Mapping[str, np.ndarray]], Values] | None,
        sweeps: int | None,
        model: pm.Model,
    ) -> None:
        self.vars = vars
        self.var_names = [value.name for value in vars]
        self._variables = [
            (rv.name, getattr(model.rvs_to_transforms[rv], "name", None))
            for rv in map(model.values_to_rvs.get, vars)
        ]
        self._kernel, self._problem, self._read, self._fixed_sweeps = kernel, problem, read, sweeps
        self.setup_chain(np.random.default_rng(0), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Forget the previous chain."""
        super().setup_chain(rng, tune, draws)
        self._state: Any = None
        self._sweeps = self._fixed_sweeps or 1
        self._monitored: list[np.ndarray] = []
        self._tune, self._iteration = tune, 0

    def step(self, point: Values) -> tuple[Values, list[dict[str, Any]]]:
        """Make one draw."""
        kernel, problem = self._kernel, self._problem
        if self._read is not None:
            self._state = kernel.from_values(problem, self._read(point))
        elif self._state is None:
            self._state = self._start(point)
        self._state = kernel.sweep(self.rng, problem, self._state, self._sweeps)
        stats = {"sweeps": self._sweeps}
        self._adapt()
        values = kernel.to_values(problem, self._state)
        updated = {
            value_name: np.asarray(_FORWARD[transform](values[name]))
            for value_name, (name, transform) in zip(self.var_names, self._variables, strict=True)
        }
        return point | updated, [stats]

    def _start(self, point: Values) -> Any:
        return self._kernel.warm_start(self.rng, self._problem)

    def _adapt(self) -> None:
        """Watch the second quarter of warm-up, and spend the rest at the rate that it asks for."""
        self._iteration += 1
        if self._fixed_sweeps or not self._tune // 4 < self._iteration <= self._tune // 2:
            return
        self._monitored.append(self._kernel.monitor(self._problem, self._state))
        if self._iteration == self._tune // 2 and len(self._monitored) >= _FEWEST_MONITORED:
            cost = self._kernel.cost(self._problem)
            most = int(np.clip(_CELLS_A_DRAW // cost, 1 + (cost < _HUGE_COST), _MOST_SWEEPS))
            self._sweeps = _decorrelation_lag(np.array(self._monitored), most)


def _decorrelation_lag(history: np.ndarray, most: int) -> int:
    """Return the least lag at which every group of (draw, group, entry) has decorrelated."""
    history = history[:, history.any(axis=2).all(axis=0)]
    variance = history.var(axis=0).sum(axis=1)
    for lag in range(1, most):
        semivariance = np.mean((history[lag:] - history[:-lag]) ** 2, axis=0).sum(axis=1) / 2
        if np.all(semivariance >= (1 - _TARGET_AUTOCORRELATION) * variance):
            return lag
    return most
