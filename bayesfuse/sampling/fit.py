"""The layout of a fit: how it is labelled for saving, and how it is read back."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.formats import KIND, check_format, format_stamp, settings_of
from bayesfuse.kernels.activity import is_active
from bayesfuse.kernels.dither import dither_for
from bayesfuse.kernels.jumps import PRESENT
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import CovarianceAxis
from bayesfuse.kernels.timing import Timing
from bayesfuse.models.likelihood import OBSERVED, OFFSET
from bayesfuse.models.noise_structure import unit_noise
from bayesfuse.models.record import Blueprint, Decomposition, decomposition_named, timing_of

SAMPLE_DIMS = ("chain", "draw")
# The posterior has this attribute if sampling was stopped before it was done.
STOPPED = "stopped_early"

_BASIS, _SCALE = "noise_basis", "data_scale"


def _storable(coordinate: xr.DataArray) -> xr.Variable:
    values = np.asarray(coordinate.values)
    if values.dtype.kind not in "biufmMU":
        values = np.array(["" if pd.isna(v) is True else str(v) for v in values.ravel()])
    return xr.Variable(coordinate.dims, values.reshape(coordinate.shape), _text(coordinate.attrs))


def _text(attrs: Mapping[Any, Any]) -> dict[str, str]:
    return {str(key): value for key, value in attrs.items() if isinstance(value, str)}


def storable_coords(data: xr.DataArray, taken: set[Hashable]) -> dict[Hashable, xr.Variable]:
    """Return the data's coordinates in forms that netCDF holds, renamed if a name is `taken`."""
    coords = {}
    for name, coordinate in data.coords.items():
        if name not in data.dims:
            name = str(name).replace("/", "_")
            while name in taken or name in coords:
                name = f"{(coordinate.dims or ('data',))[0]}_{name}"
        coords[name] = _storable(coordinate)
    return coords


def data_groups(blueprint: Blueprint, taken: set[Hashable]) -> dict[str, xr.Dataset]:
    """Return the groups that hold the data, and the constants needed to rebuild the noise."""
    data = blueprint.data
    coords = storable_coords(data, taken)
    observed = xr.Dataset({OBSERVED: (data.dims, data.values, _text(data.attrs))}, coords)
    constants = xr.Dataset({_SCALE: blueprint.problem.scale, **blueprint.constants})
    for axis in blueprint.problem.unit_noise.axes:
        if isinstance(axis, CovarianceAxis):
            constants[_BASIS] = ((axis.dim, f"{axis.dim}_direction"), axis.basis)
    return {"observed_data": observed, "constant_data": constants}


def stamp(blueprint: Blueprint, min_share: float, **notes: Any) -> dict[str, Any]:
    """Return the attributes that name a fit's format, model and settings."""
    return format_stamp() | {
        "bayesfuse_model": blueprint.decomposition.name,
        "bayesfuse_settings": json.dumps(blueprint.settings | {"min_share": min_share} | notes),
    }


def is_hypothesis(idata: Any) -> bool:
    """Return whether this is the fit of a fusion hypothesis, and not of a decomposition."""
    has_posterior = isinstance(idata, xr.DataTree) and "posterior" in idata.children
    return has_posterior and idata["posterior"].attrs.get(KIND) == "hypothesis"


class Fit:
    """A checked view of what `bayesfuse.sample` returned, or of the same reloaded."""

    def __init__(self, idata: xr.DataTree) -> None:
        groups = idata.children if isinstance(idata, xr.DataTree) else {}
        attrs = groups["posterior"].attrs if "posterior" in groups else {}
        if "bayesfuse_format" not in attrs or "observed_data" not in groups:
            raise TypeError(
                f"Expected a fit from bf.sample, but got a {type(idata).__name__} that is not "
                "one. Reload a saved fit with arviz.from_netcdf(path)."
            )
        if is_hypothesis(idata):
            raise TypeError(
                "This is the fit of a fusion hypothesis, which has no components. Read it with "
                "ArviZ, bf.loo or bf.compare, or use bf.fusion.compare_hypotheses."
            )
        check_format(attrs)
        self.idata = idata
        self.posterior = idata["posterior"].to_dataset().load()
        self.data = idata["observed_data"].to_dataset()[OBSERVED].load()
        self.constants = idata["constant_data"].to_dataset().load()
        self.dims = tuple(map(str, self.data.dims))
        self.settings = settings_of(self.posterior)
        self.decomposition: Decomposition = decomposition_named(attrs["bayesfuse_model"])

    def select(self, **labels: Sequence[int]) -> "Fit":
        """Return the fit with only some of its chains, draws or components."""
        groups = {name: group.to_dataset() for name, group in self.idata.children.items()}
        return Fit(xr.DataTree.from_dict(groups | {"posterior": self.posterior.sel(labels)}))

    def at_knots(self) -> "Fit":
        """Return the fit at only the entries that its likelihood saw, which are usually all."""
        if not (knots := self.settings.get("knots")):
            return self
        groups = {
            n: g.to_dataset().isel(knots, missing_dims="ignore")
            for n, g in self.idata.children.items()
        }
        settings = json.dumps(self.settings | {"knots": None})
        groups["posterior"] = groups["posterior"].assign_attrs(bayesfuse_settings=settings)
        return Fit(xr.DataTree.from_dict(groups))

    def checked(self, components: int | Sequence[int]) -> list[int]:
        """Return a user's choice of components as a list."""
        wanted, known = np.atleast_1d(components), self.posterior["component"].values
        if not np.isin(wanted, known).all():
            raise ValueError(f"`components` must be among {known.tolist()}, not {components!r}.")
        return wanted.tolist()

    def factor(self, dim: str) -> xr.DataArray:
        """Return one dim's unit-norm profiles: (chain, draw, dim, component)."""
        if self.decomposition.parts:
            raise ValueError(
                f"This needs a fit with a factor for each dim, but {self.decomposition.title} has "
                f"{' and '.join(self.decomposition.parts)} in their place."
            )
        return self.posterior[f"{dim}_factor"]

    def parts(self, leading: bool = False) -> list[xr.DataArray]:
        """Return the variables that make up the components, or only the `leading` one in time."""
        if self.decomposition.parts:
            return [self.posterior[name] for name in self.decomposition.parts]
        in_time = self.decomposition.in_time[: 1 if leading else None]
        names = (in_time if dim == "time" else (f"{dim}_factor",) for dim in self.dims)
        return [self.posterior[name] for own in names for name in own]

    @property
    def offset(self) -> xr.DataArray | float:
        """What was taken off the data before they were modelled."""
        return self.constants.get(OFFSET, 0.0)

    @property
    def centred(self) -> xr.DataArray:
        """The data that the components and the noise add up to."""
        if OFFSET not in self.constants:
            return self.data
        return self.data.copy(data=(self.data - self.offset).values)

    def profile(self, dim: str) -> xr.DataArray:
        """Return `factor`, or what stands in for it where the data do not determine it."""
        factor = self.factor(dim)
        return self.posterior[self.decomposition.in_time[0]] if dim == "time" else factor

    def active(self, min_share: float | None = None) -> xr.DataArray:
        """Return whether each component counts towards the order in each draw."""
        if self.decomposition.kernel.jumps:
            return self.posterior[PRESENT].astype(bool)
        share = self.settings["min_share"] if min_share is None else min_share
        return is_active(self.posterior["detectability"], self.posterior["signal_share"], share)

    def active_components(self) -> list[int]:
        """Return the components that are active in at least half of the draws."""
        probability = self.active().mean(SAMPLE_DIMS)
        return probability["component"].values[probability.values >= 0.5].tolist()

    def draws(self, most: int | None = None) -> dict[str, np.ndarray]:
        """Return the variables with chain and draw as one axis, evenly thinned to `most`."""
        count = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        step = -(-count // (most or count))
        return {
            str(name): variable.values.reshape(count, *variable.shape[2:])[::step]
            for name, variable in self.posterior.data_vars.items()
            if variable.dims[:2] == SAMPLE_DIMS
        }

    def timing(self, dims: Sequence[str] | None = None) -> Timing | None:
        """Return how the time course varies, if it does, for arrays with `dims` or the data's."""
        return timing_of(self.decomposition, self.settings, dims or self.dims, self.data.sizes)

    def predict(
        self, draws: Mapping[str, np.ndarray], dims: Sequence[str] | None = None
    ) -> np.ndarray:
        """Return the signal's mean over some `draws`, with `dims` or the data's."""
        own = {name: self.constants[name].values for name in self.decomposition.constants}
        return self.decomposition.predict({**draws, **own}, dims or self.dims, self.timing(dims))

    def modelled_data(self, structure: Noise) -> np.ndarray:
        """Return the data as the model saw them: in the noise's axis order, with any dither."""
        data = np.ascontiguousarray(self.centred.transpose(*(axis.dim for axis in structure.axes)))
        dither = dither_for(data, structure) if self.settings.get("dithered") else None
        return data if dither is None else data + dither

    def noise_structure(self) -> Noise:
        """Return white noise of the fit's structure; `with_values` gives it a draw's shape."""
        basis = self.constants[_BASIS].values if _BASIS in self.constants else None
        return unit_noise(self.data, self.settings["noise"], basis)
