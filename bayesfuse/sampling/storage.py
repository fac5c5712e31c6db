"""How many draws a fit keeps by default."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import pymc as pm

DRAWS = 500
_BUDGET = 2**30
# Fewer draws a chain would give no useful R-hat, so the budget gives way, up to a limit.
_FEWEST_DRAWS, _LIMIT = 25, 4 * 2**30


def thinning(model: pm.Model, stored: Sequence[Any], bulky: Collection[str], chains: int) -> int:
    """Return by how much to thin the default run, so that its posterior stays within the budget."""
    size = 0
    for variable in (*stored, *model.deterministics):
        dims = model.named_vars_to_dims.get(variable.name, ())
        if "component" in dims:
            numbers = math.prod(len(model.coords.get(dim) or (0,)) for dim in dims)
            size += chains * numbers * (4 if variable.name in bulky else 8)
    if size * _FEWEST_DRAWS > _LIMIT:
        raise ValueError(
            f"Even {_FEWEST_DRAWS} draws a chain would take {size * _FEWEST_DRAWS / 2**30:.1f} GB, "
            f"and the limit is {_LIMIT / 2**30:.0f} GB. Crop or resample `x`, lower "
            "`max_components`, or set `draws` yourself."
        )
    return min(max(1, math.ceil(size * DRAWS / _BUDGET)), DRAWS // _FEWEST_DRAWS)
