"""Sampling a model that the user has extended or changed.

The kernel keeps the variables whose conditionals are as they were built. PyMC's own steps take
the others.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdaptExp
from pytensor.scalar import Cast

from bayesfuse.kernels.matching import Symmetries
from bayesfuse.kernels.observation import arrange
from bayesfuse.models.fingerprint import edited_variables
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.models.record import Blueprint, Values, blueprint_of

_SETTLING_SWEEPS = 100
_CHECKED_DRAWS = 20
_LOGP_TOLERANCE = 1e-3


def _is_view_of(observed: Any, data: xr.DataArray) -> bool:
    """Return whether a model's observations are still the builder's own array."""
    if observed.owner and isinstance(getattr(observed.owner.op, "scalar_op", None), Cast):
        (observed,) = observed.owner.inputs
    values = getattr(observed, "data", None)
    return values is not None and values.__array_interface__ == data.values.__array_interface__


def current_blueprint(model: pm.Model) -> Blueprint:
    """Return the blueprint with the data that the model observes now, and its edits frozen."""
    blueprint = blueprint_of(model)
    data, problem = blueprint.data, blueprint.problem
    built = [name for name, term in blueprint.terms.items() if not term.free]
    for rv in model.observed_RVs:
        if rv.name in built and not _is_view_of(model.rvs_to_values[rv], data):
            observed = model.rvs_to_values[rv].eval(mode=UNCOMPILED).ravel()
            knots = blueprint.settings.get("knots", {})
            seen = data.isel(knots)
            cells = seen.notnull().values
            if observed.size != cells.sum() or not np.isfinite(observed).all():
                raise ValueError(
                    "`model` now observes data with another shape or other missing cells. "
                    "Build a new model for them."
                )
            if not np.array_equal(observed, seen.values[cells]):
                data, seen = data.copy(), seen.copy()
                seen.values[cells] = observed
                data[knots] = seen
                arranged = arrange(seen.values, problem.user_order, problem.scale, problem.dither)
                problem = problem._replace(data=arranged)
    problem = problem._replace(max_components=len(model.coords["component"]))
    edited = edited_variables(model, blueprint.terms)
    problem = blueprint.decomposition.kernel.freeze(problem, edited)
    return blueprint._replace(data=data, problem=problem)


def per_component(model: pm.Model) -> dict[str, int]:
    """Return the position of the `component` dim in each variable that has one."""
    dims = model.named_vars_to_dims
    return {name: list(own).index("component") for name, own in dims.items() if "component" in own}


def make_reader(model: pm.Model, start: Values) -> Callable[[Mapping[str, np.ndarray]], Values]:
    """Return the function from a PyMC point to the kernel's values, free or not."""
    names = [name for name in start if name in model.named_vars]
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    return lambda point: start | dict(zip(names, function(point), strict=True))


class _GradientMass(QuadPotentialDiagAdaptExp):
    """A mass matrix from draws and gradients that stays finite where either does not vary."""

    def _update_from_variances(self, draws: Any, gradients: Any) -> None:
        squares = gradients.current_variance() + gradients.current_mean() ** 2
        variances = np.sqrt(draws.current_variance() / (squares + 1e-12))
        np.copyto(self._var, variances, where=np.isfinite(variances) & (variances > 0))
        np.sqrt(self._var, out=self._stds)
        np.divide(1, self._stds, out=self._inv_stds)


def make_nuts(model: pm.Model, steps: list[Any], tune: int, target_accept: float) -> list[Any]:
    """Return NUTS for the variables that `steps` leave and that it suits; PyMC assigns the rest.

    Its mass matrix learns from gradients too, which takes far fewer draws than PyMC's default.
    """
    suited = assign_step_methods(model, steps)[1].get(pm.NUTS)
    if not suited:
        return []
    point = model.initial_point(0)
    size = sum(point[value.name].size for value in suited)
    mass = _GradientMass(
        size,
        np.zeros(size),
        alpha=0.02,
        use_grads=True,
        discard_window=10,
        stop_adaptation=0.8 * tune,
    )
    return [
        pm.NUTS(
            suited, potential=mass, model=model, initial_point=point, target_accept=target_accept
        )
    ]


class Edits:
    """The starts and the alignment of a model whose components may not be interchangeable."""

    def __init__(self, model: pm.Model, blueprint: Blueprint) -> None:
        self._model, self._blueprint = model, blueprint
        self._per_component = per_component(model)
        self._touch_components = not blueprint.problem.frozen.isdisjoint(self._per_component)

    @functools.cached_property
    def _density(self) -> tuple[Callable[[Values], Any], Values]:
        plain = remove_value_transforms(self._model)
        return plain.compile_logp(mode=UNCOMPILED), plain.initial_point(0)

    def _logp(self, values: Values) -> float:
        function, point = self._density
        with np.errstate(all="ignore"):
            return float(function({name: values.get(name, point[name]) for name in point}))

    def _relabel(self, draws: Values, symmetries: Symmetries) -> Values:
        moved = {name: 1 + axis for name, axis in self._per_component.items() if name in draws}
        draws = draws | {name: np.moveaxis(draws[name], axis, -1) for name, axis in moved.items()}
        blueprint = self._blueprint
        draws = blueprint.decomposition.relabel(blueprint.problem, draws, set(moved), symmetries)
        return draws | {name: np.moveaxis(draws[name], -1, axis) for name, axis in moved.items()}

    def relabel(self, draws: Values) -> tuple[Values, Symmetries]:
        """Align the draws by as many symmetries as leave the model's density as it is."""
        if not self._touch_components:
            return self._relabel(draws, Symmetries()), Symmetries()
        terms = self._blueprint.terms
        if all(name in draws for name in self._per_component if name in terms):
            count = len(next(iter(draws.values())))
            checked = np.unique(np.linspace(0, count - 1, _CHECKED_DRAWS).astype(int))
            before = [self._logp(draw_of(draws, k)) for k in checked]
            for order, signs in ((True, True), (True, False), (False, True)):
                symmetries = Symmetries(order, signs, rotation=False)
                aligned = self._relabel(draws, symmetries)
                after = (self._logp(draw_of(aligned, k)) for k in checked)
                if all(abs(a - b) < _LOGP_TOLERANCE for a, b in zip(after, before, strict=True)):
                    return aligned, symmetries
        return draws, Symmetries(False, False, False)

    def starts(self, generators: Sequence[np.random.Generator]) -> list[Values]:
        """Return a start for each chain from the model as built, all labelled alike."""
        kernel = self._blueprint.decomposition.kernel
        problem = self._blueprint.problem._replace(frozen=frozenset())
        starts = []
        for rng in generators:
            state = kernel.sweep(rng, problem, kernel.warm_start(rng, problem), _SETTLING_SWEEPS)
            starts.append(kernel.to_values(problem, state))
        stacked = {name: np.stack([start[name] for start in starts]) for name in starts[0]}
        if self._touch_components:
            stacked = self._best_labels(self._relabel(stacked, Symmetries(rotation=False)))
        return [draw_of(stacked, k) for k in range(len(starts))]

    def _best_labels(self, starts: Values) -> Values:
        """Climb to the labels that the edits favour, since no sampler would cross to them."""
        best = np.nan_to_num(self._logp(draw_of(starts, 0)), nan=-np.inf)
        while True:
            for candidate in self._neighbours(starts):
                logp = self._logp(draw_of(candidate, 0))
                if logp > best + 1:
                    starts, best = candidate, logp
                    break
            else:
                return starts

    def _neighbours(self, starts: Values) -> Iterator[Values]:
        problem = self._blueprint.problem
        count = problem.max_components
        flips = self._blueprint.decomposition.sign_flips(problem)
        for names, component in itertools.product(flips, range(count)):
            signs = np.where(np.arange(count) == component, -1.0, 1.0)
            yield starts | {name: starts[name] * signs for name in names}
        for first, second in itertools.combinations(range(count), 2):
            order = np.arange(count)
            order[[first, second]] = second, first
            yield starts | {n: starts[n][..., order] for n in self._per_component if n in starts}


def draw_of(draws: Values, index: int) -> Values:
    """Return one draw of every variable."""
    return {name: np.asarray(values[index]) for name, values in draws.items()}
