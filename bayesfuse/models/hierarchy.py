"""The priors that `delay_by` adds to shift-CP: effects, and each subject's own maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from bayesfuse.kernels import subject_maps
from bayesfuse.kernels.ard import FactorPrior
from bayesfuse.kernels.delays import Delays
from bayesfuse.kernels.effects import SPREAD_SCALE, Design
from bayesfuse.kernels.grouped_delays import EFFECT_NAMES, GroupedDelays
from bayesfuse.kernels.subject_maps import SubjectDelays
from bayesfuse.models import design, priors

EFFECT, RANDOM_TERM, SUBJECT_LEVEL = "effect", "random_term", "subject_level"
# A fixed effect's prior sd, as a share of `max_delay` or of the sd of the loadings' mean.
_DELAY_SHARE, _LOADING_SHARE = 0.35, 0.5


def _designs(settings: Mapping[str, Any]) -> dict[str, tuple[Design, np.ndarray]]:
    columns, mean_sd = design.columns_of(settings["delay_by"]), settings["loading_mean_sd"]
    found = {"delay": design.scaled(columns, 0.0, _DELAY_SHARE * settings["delay_prior"]["bound"])}
    if mean_sd:
        found["loading"] = design.scaled(columns, mean_sd, _LOADING_SHARE * mean_sd)
    return found


def timing_around(plain: Delays, settings: Mapping[str, Any]) -> Delays:
    """Return the kernel's timing, with all that the settings add to a plain one."""
    if not settings.get("delay_by"):
        return plain
    designs = {name: own for name, (own, _) in _designs(settings).items()}
    grouped = GroupedDelays.around(plain, designs["delay"], designs.get("loading"))
    if not settings["subject_maps"]:
        return grouped
    subjects = np.array(settings["delay_by"][design.SUBJECT]["codes"])
    return SubjectDelays.with_subjects(grouped, subjects, settings["subject_maps"])


def add_coords(data: xr.DataArray, settings: Mapping[str, Any]) -> None:
    """Add the dims of the effects to the model."""
    columns, variables = design.columns_of(settings["delay_by"]), settings["delay_by"]
    coords = {EFFECT: columns.labels, RANDOM_TERM: columns.random}
    if settings["subject_maps"]:
        coords[SUBJECT_LEVEL] = variables[design.SUBJECT]["levels"]
    if taken := sorted(coords.keys() & set(map(str, data.dims))):
        raise ValueError(f"`delay_by` needs its own dim {taken[0]!r}. Rename that dim of `x`.")
    pm.modelcontext(None).add_coords({dim: labels for dim, labels in coords.items() if labels})


def add_effects(kind: str, settings: Mapping[str, Any]) -> tuple[TensorVariable, TensorVariable]:
    """Add the "delay" or "loading" effects; return them, and their sums in each trial."""
    own, units = _designs(settings)[kind]
    effects = pm.Normal(EFFECT_NAMES[f"{kind}_effects"], dims=(EFFECT, "component"))
    if own.random_count:
        name, dims = EFFECT_NAMES[f"{kind}_spreads"], (RANDOM_TERM, "component")
        spreads = pm.HalfNormal(name, SPREAD_SCALE, dims=dims)
        effects = effects * pt.concatenate([spreads, pt.ones_like(spreads[:1])])[own.terms]
    return units[:, None] * effects, own.matrix @ effects


def add_subject_maps(
    prior: FactorPrior, timing: SubjectDelays, squares: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Add the group's and the subjects' maps; return each trial's, and their typical norm.

    `squares` is (trial, component): each response's sum of squares.
    """
    group, dims = priors.weights(prior, False, prior.dim), (SUBJECT_LEVEL, prior.dim, "component")
    priors.unit_profile(prior.dim, group)
    variation = pm.LogNormal(
        subject_maps.VARIATION, subject_maps.LOG_MEDIAN, subject_maps.LOG_SPREAD, dims="component"
    )
    maps = group + variation * pm.Normal(subject_maps.DEVIATIONS, dims=dims)
    shares = (squares + priors.SMALLEST_SQUARE) / (squares + priors.SMALLEST_SQUARE).sum(axis=0)
    own_squares = pt.sum(maps**2, axis=1)[timing.subjects]
    norms = pt.sqrt(pt.sum(shares * own_squares, axis=0) + priors.SMALLEST_SQUARE)
    maps = pm.Deterministic(subject_maps.SUBJECT_FACTOR, maps / norms, dims=dims)
    return maps[timing.subjects], norms
