"""How long a run is by default, given the memory that its draws take."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import pymc as pm

from bayesfuse.kernels.ard import weights_name
from bayesfuse.models.likelihood import OBSERVED
from bayesfuse.models.record import Blueprint

DRAWS = 500
_BUDGET = 1e9
# Fewer draws a chain would give no useful R-hat, so the budget gives way, up to a limit.
_FEWEST_DRAWS, _LIMIT = 25, 4e9
_FEWEST_SWEEPS = 300
_LARGE_DATA = 8_000_000
# Draws of a factor with more rows are kept in single precision.
_BULKY_ROWS = 5_000


def bulky_variables(model: pm.Model, blueprint: Blueprint) -> set[str]:
    """Return the variables whose draws are kept in single precision."""
    long = [dim for dim, size in blueprint.data.sizes.items() if size > _BULKY_ROWS]
    factors = {name for dim in long for name in (weights_name(str(dim)), f"{dim}_factor")}
    return {*blueprint.decomposition.bulky, *(factors & model.named_vars.keys())}


def affordable_draws(
    model: pm.Model, stored: Sequence[Any], bulky: Collection[str], chains: int
) -> int:
    """Return the default number of draws, or fewer if they would pass the budget."""
    size = 0
    for variable in (*stored, *model.deterministics):
        dims = model.named_vars_to_dims.get(variable.name, ())
        if variable.name != OBSERVED:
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
