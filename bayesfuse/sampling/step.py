"""The PyMC step that runs a kernel."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from scipy.special import logit

from bayesfuse.kernels.jumps import ORDER
from bayesfuse.models.record import Kernel, Values
from bayesfuse.sampling.chain import Chain, stat_types

# The maps from a variable to PyMC's value for it, for the transforms that our models use.
_FORWARD: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: lambda value: value,
    "log": np.log,
    "logodds": logit,
    "interval": lambda value: 2 * np.arctanh(value),
}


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
        self.stats_dtypes_shapes: dict[str, Any] = {
            name: (kind, []) for name, kind in stat_types(kernel).items()
        }
        self.stats_dtypes = [stat_types(kernel)]
        self.var_names = [value.name for value in vars]
        self._variables = [
            (rv.name, getattr(model.rvs_to_transforms[rv], "name", None))
            for rv in map(model.values_to_rvs.get, vars)
        ]
        self._kernel, self._problem, self._read, self._sweeps = kernel, problem, read, sweeps
        self.setup_chain(np.random.default_rng(0), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Forget the previous chain."""
        super().setup_chain(rng, tune, draws)
        self._chain: Chain | None = None
        self._tune = tune

    def step(self, point: Values) -> tuple[Values, list[dict[str, Any]]]:
        """Make one draw."""
        given = self._read(point) if self._read else point
        if self._chain is None:
            order = int(given[ORDER]) if self._kernel.jumps else None
            self._chain = Chain(
                self._kernel, self._problem, self.rng, self._tune, self._sweeps, order
            )
        if self._read:
            self._chain.move_to(given)
        stats = self._chain.advance()
        values = self._chain.values()
        updated = {
            value_name: np.asarray(_FORWARD[transform](values[name]))
            for value_name, (name, transform) in zip(self.var_names, self._variables, strict=True)
        }
        return point | updated, [stats]
