"""What sampling adds where the order is a variable: starts, growing storage and absent draws."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.parallel import ParallelSamplingError

from bayesfuse.data.arguments import check_counts
from bayesfuse.kernels.jumps import ORDER, PRIORITY, StorageFullError, presence
from bayesfuse.models.record import Blueprint, Values
from bayesfuse.sampling.edits import per_component

_FIRST_ORDERS = (1, 20, 5, 10)
_ROOM_TO_SPARE = 1.5


def first_orders(blueprint: Blueprint, initvals: Any, chains: int) -> list[dict[str, Any]]:
    """Return each chain's start: the user's order, or ones on both sides of the usual answers."""
    possible = np.flatnonzero(np.isfinite(blueprint.problem.order_prior))
    if not initvals:
        wanted = np.resize(_FIRST_ORDERS, chains)
        return [{ORDER: int(possible[np.abs(possible - order).argmin()])} for order in wanted]
    starts = [initvals] * chains if isinstance(initvals, Mapping) else list(initvals)
    if len(starts) != chains or any(set(start) != {ORDER} for start in starts):
        raise ValueError(
            "Here `initvals` gives only the order from which a search starts: {'order': 5}, or a "
            f"list of {chains} such, one for each chain."
        )
    for start in starts:
        check_counts(least=0, order=start[ORDER])
        if start[ORDER] not in possible:
            raise ValueError(f"`initvals` has the order {start[ORDER]}, which its prior rules out.")
    return [dict(start) for start in starts]


def with_enough_storage[Result](
    model: pm.Model, rng: np.random.Generator, run: Callable[[np.random.Generator], Result]
) -> Result:
    """Return what `run` gives, enlarging the model's `component` dim whenever a chain fills it.

    Each try has the same random numbers, so that a chain which needs more is not selected against.
    """
    seed = rng.integers(2**63)
    while True:
        try:
            return run(np.random.default_rng(seed))
        except (StorageFullError, ParallelSamplingError) as error:
            full = error if isinstance(error, StorageFullError) else error.__cause__
            if not isinstance(full, StorageFullError):
                raise
            size = max(2 * len(model.coords["component"]), int(_ROOM_TO_SPARE * full.args[0]))
            model.set_dim("component", size, np.arange(size))


def fill_absent(model: pm.Model, draws: Values, chains: int) -> None:
    """Where a component is absent, give it in place the shape that it had in another draw.

    That changes no signal. A profile's mean or interval is then that of the component if present.
    """
    present = presence(draws[ORDER], draws[PRIORITY])
    arrays: Sequence[np.ndarray] = [
        np.moveaxis(draws[name], 1 + axis, -1)
        for name, axis in per_component(model).items()
        if name in draws and name != PRIORITY
    ]
    for component in np.flatnonzero(present.any(axis=0)):
        seen = present[:, component]
        for own in np.split(np.arange(len(seen)), chains):
            absent = own[~seen[own]]
            lenders = own[seen[own]] if seen[own].any() else np.flatnonzero(seen)
            lenders = lenders[np.arange(len(absent)) * len(lenders) // max(len(absent), 1)]
            for array in arrays:
                array[absent, ..., component] = array[lenders, ..., component]
