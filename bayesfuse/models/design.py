"""From the trials' coordinates to the fixed and random effects of shift-CP's `delay_by`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.kernels.effects import FIXED, Design

SUBJECT = "subject"
# Whole numbers with at most this many values are taken as codes of categories.
_MOST_CODES = 6
_MOST_LEVELS, _MOST_EFFECTS = 30, 2000

# One coordinate, as a saved fit keeps it: {"levels", "codes"}, or {"scores", "sd"}.
Variable = Mapping[str, Any]


def describe(data: xr.DataArray, dim: str, delay_by: str | Sequence[str]) -> dict[str, Variable]:
    """Check `delay_by`, and return what the design needs of each coordinate that it names.

    Subjects are added if the data have several, or their trials would count as independent.
    """
    names = [delay_by] if isinstance(delay_by, str) else list(dict.fromkeys(delay_by))
    known = [str(name) for name, own in data.coords.items() if own.dims == (dim,) and name != dim]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"`delay_by` names {unknown}, but the coordinates along {dim!r} are {known}. Choose "
            f"from those, or add one with x.assign_coords(name=({dim!r}, values))."
        )
    several = SUBJECT in known and len(pd.unique(data[SUBJECT].values)) > 1
    names = [name for name in names if name != SUBJECT] + [SUBJECT] * bool(names and several)
    variables = {name: _describe(name, pd.Series(data[name].values)) for name in names}
    if variables and (count := len(columns_of(variables).labels)) > _MOST_EFFECTS:
        raise ValueError(
            f"`delay_by` gives {count} effects, and the limit is {_MOST_EFFECTS}. Name fewer "
            "coordinates that vary within subjects."
        )
    return variables


def _describe(name: str, values: pd.Series) -> Variable:
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    numeric = values.dtype.kind in "iuf"
    values = values.where(np.isfinite(values) if numeric else values.astype(str) != "")
    if values.nunique() < 2:
        raise ValueError(f"`delay_by` names {name!r}, which never varies. Leave it out.")
    whole = numeric and (values.dropna() % 1 == 0).all()
    if (
        numeric
        and name not in (SUBJECT, "condition")
        and not (whole and values.nunique() <= _MOST_CODES)
    ):
        sd = float(values.std(ddof=0))
        return {"scores": ((values - values.mean()) / sd).fillna(0.0).tolist(), "sd": sd}
    codes, levels = pd.factorize(values)
    if name == SUBJECT and (codes < 0).any():
        raise ValueError("`delay_by`: some trials have no subject. Give them one, or drop them.")
    if name != SUBJECT and len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"`delay_by` names {name!r}, which has {len(levels)} categories; the limit is "
            f"{_MOST_LEVELS}. If they are people, call the coordinate {SUBJECT!r}. If they are "
            "numbers, convert them to floats."
        )
    return {"levels": [level_name(level) for level in levels], "codes": codes.tolist()}


def level_name(level: Any) -> str:
    """Return a category as text, so that 2, 2.0 and "2" are the same."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


class Columns(NamedTuple):
    """The (trial, effect) matrix, the effects' labels and terms, and the random terms' names."""

    matrix: np.ndarray
    labels: list[str]
    terms: np.ndarray
    random: list[str]


def _own_columns(name: str, variable: Variable) -> tuple[np.ndarray, list[str]]:
    if "scores" in variable:
        return np.array(variable["scores"])[:, None], [name]
    codes, levels = np.array(variable["codes"]), variable["levels"]
    # A trial without a category counts as an average one.
    matrix = np.where(codes[:, None] < 0, 1 / len(levels), codes[:, None] == np.arange(len(levels)))
    return matrix, [f"{name}[{level}]" for level in levels]


def columns_of(variables: Mapping[str, Variable]) -> Columns:
    """Return the mean's column, and then the others, centred over the trials.

    Each subject has an effect of its own, and one for each effect that varies within subjects.
    """
    fixed = {name: _own_columns(name, own) for name, own in variables.items() if name != SUBJECT}
    random = {}
    if SUBJECT in variables:
        members, people = random[SUBJECT] = _own_columns(SUBJECT, variables[SUBJECT])
        for name, (matrix, labels) in fixed.items():
            if any(np.ptp(matrix[own > 0], axis=0).any() for own in members.T):
                # Centred, or these would repeat the subjects' own effects.
                products = members[:, :, None] * (matrix - matrix.mean(axis=0))[:, None]
                pairs = [f"{person}:{label}" for person in people for label in labels]
                random[f"{SUBJECT}:{name}"] = products.reshape(len(matrix), -1), pairs
    parts = [*fixed.values(), *random.values()]
    matrix = np.hstack([own for own, _ in parts])
    codes = [FIXED] * len(fixed) + list(range(len(random)))
    return Columns(
        np.column_stack([np.ones(len(matrix)), matrix - matrix.mean(axis=0)]),
        ["mean", *(label for _, labels in parts for label in labels)],
        np.repeat([FIXED, *codes], [1, *(len(labels) for _, labels in parts)]),
        list(random),
    )


def scaled(columns: Columns, mean_sd: float, effect_sd: float) -> tuple[Design, np.ndarray]:
    """Return the design in which the mean and a fixed effect have these sds, and each effect's."""
    units = np.where(np.arange(len(columns.labels)), effect_sd, mean_sd)
    matrix = columns.matrix * units
    return Design(matrix, matrix.T @ matrix, columns.terms), units


def contrast_weights(name: str, variable: Variable, pair: Sequence[Any]) -> dict[str, float]:
    """Return the weight of each fixed effect in the first of two values minus the second."""
    if "scores" in variable:
        try:
            difference = float(pair[0]) - float(pair[1])
        except (TypeError, ValueError):
            difference = math.nan
        if not math.isfinite(difference):
            raise ValueError(f"`{name}` is a covariate. Give two numbers, not {pair!r}.")
        return {name: difference / variable["sd"]}
    weights: dict[str, float] = {}
    for side, sign in zip(pair, (1.0, -1.0), strict=True):
        levels = [
            level_name(level) for level in (side if isinstance(side, list | tuple) else [side])
        ]
        if unknown := [level for level in levels if level not in variable["levels"]]:
            raise ValueError(f"`{name}` has no {unknown}. Choose from {variable['levels']}.")
        for level in levels:
            label = f"{name}[{level}]"
            weights[label] = weights.get(label, 0.0) + sign / len(levels)
    return weights
