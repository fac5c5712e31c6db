"""How long a run is by default, given the memory that its draws take."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import pymc as pm

DRAWS = 500
# Alignment and the report need about as much again.
_BUDGET = 8e8
# Fewer draws a chain would give no useful R-hat, so the budget gives way, up to a limit.
_FEWEST_DRAWS, _LIMIT = 25, 4e9
_FEWEST_SWEEPS = 300
_LARGE_DATA = 8_000_000


def affordable_draws(
    model: pm.Model, stored: Sequence[Any], bulky: Collection[str], chains: int
) -> int:
    """Return the default number of draws, or fewer if their components would pass the budget."""
    size = 0
    for variable in (*stored, *model.deterministics):
        dims = model.named_vars_to_dims.get(variable.name, ())
        if "component" in dims:
            numbers = math.prod(len(model.coords.get(dim) or (0,)) for dim in dims)
            size += chains * numbers * (4 if variable.name in bulky else 8)
    if size * _FEWEST_DRAWS > _LIMIT:
        raise ValueError(
            f"Even {_FEWEST_DRAWS} draws a chain would take {size * _FEWEST_DRAWS / 1e9:.1f} GB, "
            f"and the limit is {_LIMIT / 1e9:g} GB. Crop or resample `x`, lower `max_components`, "
            "or set `draws` yourself."
        )
    return min(DRAWS, max(_FEWEST_DRAWS, int(_BUDGET / size)))


def timely_draws(cells: int) -> int:
    """Return the default number of draws, or down to half as many for very large data."""
    return max(DRAWS // 2, min(DRAWS, DRAWS * _LARGE_DATA // cells))


def sweeps_between(draws: int) -> int:
    """Return the sweeps for each of so few draws, that keep the run from being short as well."""
    return math.ceil(_FEWEST_SWEEPS / draws)
