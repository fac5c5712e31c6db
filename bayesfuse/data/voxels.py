"""Where an array keeps its voxels' places in an image."""

import json
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

INDICES = ("voxel_i", "voxel_j", "voxel_k")


class Grid(NamedTuple):
    """An image's shape and affine, NIfTI's code for its space, and the voxels' indices."""

    shape: tuple[int, ...]
    affine: np.ndarray
    space: int
    indices: tuple[np.ndarray, ...]

    def coords(self) -> dict[str, Any]:
        """Return coordinates along `voxel`. The grid is their text, which a saved fit keeps."""
        attrs = {"grid": json.dumps([self.shape, self.affine.tolist(), self.space])}
        return {
            name: ("voxel", own, attrs) for name, own in zip(INDICES, self.indices, strict=True)
        }

    def volume(self, values: np.ndarray) -> np.ndarray:
        """Return values, whose first axis is the voxel, in their places, and NaN elsewhere."""
        volume = np.full((*self.shape, *values.shape[1:]), np.nan)
        volume[self.indices] = values
        return volume

    def position(self, voxel: int | np.integer) -> np.ndarray:
        """Return one voxel's place in millimetres."""
        return (self.affine @ [*(own[voxel] for own in self.indices), 1])[:3]


def grid_of(array: xr.DataArray | xr.Dataset) -> Grid | None:
    """Return the grid that `read_nifti` gave an array, if it still has that."""
    if not all(name in array.coords and array[name].ndim == 1 for name in INDICES):
        return None
    if "grid" not in (attrs := array[INDICES[0]].attrs):
        return None
    shape, affine, space = json.loads(attrs["grid"])
    return Grid(tuple(shape), np.array(affine), space, tuple(array[n].values for n in INDICES))
