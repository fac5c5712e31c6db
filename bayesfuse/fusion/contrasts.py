"""A study's intervals, and its comparisons within and across data sets."""

import itertools

import numpy as np
import xarray as xr

from bayesfuse.data.modalities import Modalities
from bayesfuse.fusion.uncertainty import (
    Estimate,
    corrected_variance,
    holm,
    rate_interval,
    t_interval,
)

# A cell's error in each repeat, and in each (repeat, fold).
type Errors = tuple[np.ndarray, np.ndarray]


def _between_repeats(errors: Errors) -> float:
    return errors[0].var(ddof=1) / len(errors[0]) if len(errors[0]) > 1 else np.nan


def _interval(errors: Errors, units: int, is_nested: bool) -> Estimate:
    if is_nested:
        return rate_interval(errors[0].mean(), corrected_variance(errors[1]), units)
    return t_interval(errors[0].mean(), _between_repeats(errors), len(errors[0]) - 1)


def _difference(first: Errors, second: Errors, units: int, is_nested: bool) -> Estimate:
    value = first[0].mean() - second[0].mean()
    if not is_nested:
        variance = _between_repeats(first) + _between_repeats(second)
        return t_interval(value, variance, 2 * len(first[0]) - 2)
    # Two pipelines that never differed here could still differ on one subject more.
    variance = max(corrected_variance(first[1] - second[1]), 1 / units**2)
    return t_interval(value, variance, min(first[1].size, units) - 1)


def with_uncertainty(study: xr.Dataset, data: Modalities, is_nested: bool) -> xr.Dataset:
    """Return the study with each error's interval, and every contrast."""
    datasets, levels = study["dataset"].values.tolist(), study["level"].values.tolist()
    errors = {
        f"{dataset} {level}": (study["error"].values[d, k], study["fold_error"].values[d, k])
        for (d, dataset), (k, level) in itertools.product(enumerate(datasets), enumerate(levels))
    }
    singles = list(
        zip(study["single_error"].values, study["single_fold_error"].values, strict=True)
    )
    units = len(set(data.group_codes))
    own_units = [len(set(data.group_codes[has])) for has in data.present.to_numpy().T]
    fused = np.array([_interval(cell, units, is_nested)[1:3] for cell in errors.values()])
    alone = [_interval(s, n, is_nested)[1:3] for s, n in zip(singles, own_units, strict=True)]

    pairs = [
        (f"{d} {a}", f"{d} {b}") for d in datasets for a, b in itertools.combinations(levels, 2)
    ]
    pairs += [
        (f"{a} {k}", f"{b} {k}") for a, b in itertools.combinations(datasets, 2) for k in levels
    ]
    # A modality that some lack is scored on other subjects, so it has no contrast.
    for name, single, has in zip(data.names, singles, data.present.all(), strict=True):
        if has:
            errors[f"{name} alone"] = single
            pairs += [(f"A {level}", f"{name} alone") for level in levels]
    found = np.array([_difference(errors[a], errors[b], units, is_nested) for a, b in pairs])
    return study.assign(
        error_interval=(("dataset", "level", "bound"), fused.reshape(len(datasets), -1, 2)),
        single_error_interval=(("modality", "bound"), np.array(alone)),
        difference=("contrast", found[:, 0]),
        difference_interval=(("contrast", "bound"), found[:, 1:3]),
        p_value=("contrast", found[:, 3]),
        p_holm=("contrast", holm(found[:, 3])),
    ).assign_coords(bound=["lower", "upper"], contrast=[f"{a} - {b}" for a, b in pairs])
