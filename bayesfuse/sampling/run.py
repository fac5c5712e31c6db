"""What one run of the sampler is asked for, and what its chains give back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pymc as pm
import xarray as xr

from bayesfuse.models.record import Blueprint, Values
from bayesfuse.sampling import storage

Starts = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Run(NamedTuple):
    """The arguments of `bayesfuse.sample`. No `draws` stands for the default."""

    draws: int
    tune: int
    tune_is_given: bool
    chains: int
    cores: int
    progressbar: bool
    sweeps: int | None
    min_share: float
    initvals: Starts | None
    target_accept: float


class RawDraws(NamedTuple):
    """The free variables, with chain and draw as one axis, and what else the fit will hold.

    `additions` are the data that the user added to the model, by group and name.
    """

    values: Values
    stats: xr.Dataset
    attrs: dict[str, Any]
    additions: dict[str, dict[str, xr.Variable]]


def with_defaults(run: Run, model: pm.Model, blueprint: Blueprint, stored: Sequence[Any]) -> Run:
    """Return the run with the lengths that suit the model, where none were given."""
    draws, sweeps, edited = run.draws, run.sweeps, bool(blueprint.problem.frozen)
    tune = 500 if edited else 250
    if not draws:
        bulky = storage.bulky_variables(model, blueprint)
        draws = storage.affordable_draws(model, stored, bulky, run.chains)
        if storage.sweeps_between(draws) > 1 and not edited:
            sweeps, tune = sweeps or storage.sweeps_between(draws), draws // 2
        elif (timely := storage.timely_draws(blueprint.data.size)) < draws and not edited:
            draws, tune = timely, timely // 2
    return run._replace(draws=draws, sweeps=sweeps, tune=run.tune if run.tune_is_given else tune)
