"""What each kind of decomposition supplies, and what a built model remembers about itself."""

import importlib
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from bayesfuse.kernels import cp_draws
from bayesfuse.kernels.matching import Symmetries
from bayesfuse.kernels.timing import Timing
from bayesfuse.models.fingerprint import Term, fingerprint

Values = dict[str, np.ndarray]


class Kernel(NamedTuple):
    """A model's sampler. Values are keyed by the PyMC model's names for its free variables."""

    warm_start: Callable[[Generator, Any], Any]
    point_estimate: Callable[[Generator, Any], Any]
    # Runs every routine once, so that it is compiled, and returns values of the right shapes.
    rehearse: Callable[[Any], Values]
    # (rng, problem, state, how many sweeps) -> state
    sweep: Callable[[Generator, Any, Any, int], Any]
    to_values: Callable[[Any, Any], Values]
    from_values: Callable[[Any, Mapping[str, np.ndarray]], Any]
    # The problem in which the named variables, and all that only move with them, stay fixed.
    freeze: Callable[[Any, Set[str]], Any]
    # Groups of numbers (rows) whose autocorrelation shows how fast a chain mixes.
    monitor: Callable[[Any, Any], np.ndarray]
    # The work of one sweep, in cells of complete data under white noise.
    cost: Callable[[Any], int]
    # (rng, problem, order) -> state: where the order is a variable, the warm start from one order.
    # Such a state holds its last `attempt` at a jump.
    start_at: Callable[[Generator, Any, int], Any] | None = None

    @property
    def jumps(self) -> bool:
        """Whether the order is a variable."""
        return self.start_at is not None


class Decomposition(NamedTuple):
    """One kind of model. `name` is its module in this package, and is stored in a saved fit."""

    name: str
    title: str
    kernel: Kernel
    # (problem, draws, names of the variables whose last dim is `component`, symmetries) -> draws
    relabel: Callable[[Any, Values, Set[str], Symmetries], Values]
    # (problem) -> the sets of variables whose signs can be flipped together in one component
    sign_flips: Callable[[Any], list[tuple[str, ...]]]
    # (problem, draws) -> detectability, signal_share and sparsity, each (draw, component), and more
    measure: Callable[[Any, Values], Values]
    # (settings, the slices' axis, time's axis, the number of slices) -> how the time course varies
    timing: Callable[[Mapping[str, Any], int, int, int], Timing] | None = None
    # The variables that diagnostics judge in place of `time_factor`. The first is a unit profile.
    in_time: tuple[str, ...] = ("time_factor",)
    # The variables that make up a component, if those are not one factor for each dim.
    parts: tuple[str, ...] = ()
    # (draws and the `constants`, dims, timing) -> the signal's mean over the draws
    predict: Callable[[Mapping[str, np.ndarray], Sequence[str], Any], np.ndarray] = cp_draws.predict
    constants: tuple[str, ...] = ()
    # The dims of what `measure` returns, where that is not one number for each component.
    measured_dims: Mapping[str, tuple[str, ...]] = {}
    # Variables as long as a recording, whose draws are kept in single precision.
    bulky: tuple[str, ...] = ()


def timing_of(
    decomposition: Decomposition,
    settings: Mapping[str, Any],
    dims: Sequence[str],
    sizes: Mapping[Any, int],
) -> Timing | None:
    """Return a model's timing, if it has one, for arrays with these dims."""
    if decomposition.timing is None:
        return None
    dim = settings["slice_dim"]
    return decomposition.timing(settings, dims.index(dim), dims.index("time"), sizes[dim])


class Blueprint(NamedTuple):
    """A model as it was built. It rides on the variables' tags, which copies of a model keep."""

    decomposition: Decomposition
    problem: Any
    data: xr.DataArray
    settings: dict[str, Any]
    terms: dict[str, Term]
    deterministics: tuple[str, ...]
    # What else a saved fit needs, as name: (dims, values).
    constants: Mapping[str, tuple[tuple[str, ...], np.ndarray]]


def attach_blueprint(
    model: pm.Model,
    decomposition: Decomposition,
    problem: Any,
    data: xr.DataArray,
    settings: dict[str, Any],
    **constants: tuple[tuple[str, ...], np.ndarray],
) -> None:
    """Record what a finished model is, so that later edits can be told from it."""
    named = tuple(variable.name for variable in model.deterministics)
    terms = fingerprint(model)
    blueprint = Blueprint(decomposition, problem, data, settings, terms, named, constants)
    for variable in model.basic_RVs:
        variable.tag.blueprint = blueprint


def blueprint_of(model: pm.Model) -> Blueprint:
    """Return the blueprint of a model that a builder made, however it was edited since."""
    if not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(
            f"`model` is a {type(model).__name__}. Build one first, as in bf.models.cp(data)."
        )
    for variable in model.basic_RVs:
        if hasattr(variable.tag, "blueprint"):
            return variable.tag.blueprint
    raise ValueError(
        "`model` is no decomposition from bf.models. Sample other models with pm.sample."
    )


def decomposition_named(name: str) -> Decomposition:
    """Return the record that a saved fit names."""
    return importlib.import_module(f"bayesfuse.models.{name}").DECOMPOSITION
