"""What noise that is smooth over voxels adds to the noise threshold.

A regression on near neighbours leaves some of that smoothness. What is left has more variance
along smooth maps, so it can give a component with such a map a larger strength.
"""

import math
from collections.abc import Mapping

import numpy as np

from bayesfuse.kernels import cp_state
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.matching import unit_columns
from bayesfuse.kernels.noise_axes import VarianceAxis

# Draws are measured in this many blocks. For up to 4, 6 or 8 chains no block spans two of them.
_BLOCKS = 24
# A component has taken some of the noise along its map, and smoother maps would have had more.
_MARGIN = 1.5


def thresholds(problem: Problem, draws: Mapping[str, np.ndarray]) -> np.ndarray | float:
    """Return each draw's and component's noise threshold."""
    axes = problem.unit_noise.axes
    voxels = [
        k for k, axis in enumerate(axes) if axis.dim == "voxel" and isinstance(axis, VarianceAxis)
    ]
    # Where the order is a variable, no threshold decides it.
    if not voxels or problem.order_prior is not None:
        return problem.threshold
    position, complete = voxels[0], problem._replace(gaps=None)
    count = len(draws["strength"])
    variances = np.empty(draws["strength"].shape)
    for block in np.split(np.arange(count), -(-np.arange(1, _BLOCKS) * count // _BLOCKS)):
        if len(block):
            values = {name: own[block[len(block) // 2]] for name, own in draws.items()}
            variances[block] = _map_variances(
                problem, cp_state.unweighted(complete, values), position
            )
    others = sum(math.sqrt(a.rank) for k, a in enumerate(axes) if k != position and a.rank > 1)
    return problem.threshold + _MARGIN * (np.sqrt(np.maximum(variances, 1)) - 1) * others


def _map_variances(problem: Problem, state: State, position: int) -> np.ndarray:
    """Return the whitened residual's variance along each component's map, over its mean."""
    noise, axis = state.noise, state.noise.axes[position]
    maps, _ = unit_columns(axis.whiten(state.factors[position], 0))

    def as_rows(cut: slice, residual: np.ndarray) -> np.ndarray:
        if problem.gaps:
            residual = np.where(problem.gaps.missing[cut], 0.0, residual)
        rows = np.moveaxis(noise.part(cut).whiten(residual), position, 0)
        return rows.reshape(len(rows), -1)

    pieces, total, parts = cp_state.residual_pieces(problem, state).map(as_rows), 0.0, []
    for cut, rows in pieces:
        total += float(np.vdot(rows, rows))
        parts.append((maps if position else maps[cut]).T @ rows)
        parts = parts if position else [np.sum(parts, axis=0)]
    variances = axis.rank * np.sum(np.hstack(parts) ** 2, axis=1) / total
    if sum(size > 1 for size in state.data.shape) > 2:
        return variances
    rows = np.concatenate([rows for _, rows in pieces], axis=min(position, 1))
    # In a matrix a component absorbs all the noise along its map. So take the variance along the
    # smoothest maps, as the sum of a voxel's squared correlations with all others implies it.
    gram = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    overlap = axis.rank * np.vdot(gram, gram) / total**2 - axis.rank / rows.shape[1]
    return np.maximum(variances, 1 + 2**1.5 * (overlap - 1))
