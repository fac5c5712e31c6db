"""Differences in delay and amplitude between conditions, groups or values of a covariate."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.arguments import check_choice
from bayesfuse.models.design import SUBJECT, contrast_weights
from bayesfuse.posterior.components import INTERVAL
from bayesfuse.posterior.latency import peak_gains
from bayesfuse.sampling.convergence import worst_rhat
from bayesfuse.sampling.fit import Fit

QUANTITIES = ("delay", "amplitude")
# With more categories, each is set against the first and not against every other.
_MOST_PAIRED = 4


def contrast(idata: xr.DataTree, quantity: str = "delay", /, **pair: Sequence[Any]) -> xr.DataArray:
    """Return a difference's posterior, as in ``contrast(idata, "delay", condition=("b", "a"))``.

    It is the first value minus the second, with the model's other effects held equal. With
    subjects it is the difference in their population, so it allows for how subjects differ.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP whose `delay_by` has the coordinate.
    quantity : {"delay", "amplitude"}
        A delay is in the units of `time`, and positive is later. An amplitude is that of the
        component's peak at its peak channel, in the data's units and with the peak's sign.
    **pair
        One coordinate, with two categories or two values of a covariate. A list of categories
        stands for their mean.

    Returns
    -------
    xarray.DataArray
        (chain, draw, component). For a component that is not active it is only the prior.
    """
    check_choice(QUANTITIES, quantity=quantity)
    fit = Fit(idata)
    variables = fit.settings.get("delay_by") or {}
    if len(pair) != 1:
        raise ValueError("Name one coordinate and two of its values, as in condition=('b', 'a').")
    ((name, values),) = pair.items()
    if name not in variables:
        raise ValueError(
            f"The fit has effects of {list(variables) or 'nothing'}, and not of {name!r}. One "
            "prior for all trials would shrink the difference, so fit "
            f"bf.models.shift_cp(x, delay_by={[*variables, name]})."
        )
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or len(values) != 2:
        raise ValueError(f"`{name}` must be two values, as in ('b', 'a'), not {values!r}.")
    return _difference(fit, quantity, contrast_weights(name, variables[name], values))


def _difference(fit: Fit, quantity: str, weights: dict[str, float]) -> xr.DataArray:
    name = "delay_effect" if quantity == "delay" else "loading_effect"
    if name not in fit.posterior:
        raise ValueError(
            "Amplitudes have effects only if the trials' loadings are normal. Leave the trials' "
            "dim out of `nonnegative`, and keep prior='normal'."
        )
    effects = fit.posterior[name].sel(effect=list(weights))
    difference = (effects * xr.DataArray(list(weights.values()), dims="effect")).sum("effect")
    source = fit.data["time"] if quantity == "delay" else fit.data
    if quantity == "amplitude":
        gains = [peak_gains(fit, k).mean(axis=1) for k in fit.posterior["component"].values]
        difference = difference * np.transpose(gains).reshape(difference.shape)
    attrs = {"units": source.attrs["units"]} if "units" in source.attrs else {}
    return difference.drop_attrs(deep=False).rename(f"{quantity}_contrast").assign_attrs(attrs)


def _usual_pairs(fit: Fit) -> Iterator[tuple[str, str, dict[str, float]]]:
    for name, variable in (fit.settings.get("delay_by") or {}).items():
        if "scores" in variable:
            yield name, f"one sd more ({variable['sd']:.3g})", {name: 1.0}
        elif name != SUBJECT:
            levels = sorted(
                variable["levels"], key=lambda level: (len(level) * level.isdigit(), level)
            )
            for first, second in itertools.combinations(levels, 2):
                if len(levels) <= _MOST_PAIRED or first == levels[0]:
                    weights = contrast_weights(name, variable, (second, first))
                    yield name, f"{second} minus {first}", weights


def contrast_table(
    idata: xr.DataTree, components: int | Sequence[int] | None = None
) -> pd.DataFrame:
    """Return the usual contrasts of every coordinate in `delay_by`.

    Those are each pair of up to four categories, each against the first of more, and one standard
    deviation of a covariate.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of shift-CP.
    components : int or sequence of int, optional
        By default, the active ones.

    Returns
    -------
    pandas.DataFrame
        For each `component`, `quantity`, `coordinate` and `contrast`: the posterior `mean`, the
        90% interval (`lower`, `upper`), the probability that it is positive (`p_positive`), and
        its `r_hat`.
    """
    fit, rows = Fit(idata), []
    chosen = fit.active_components() if components is None else fit.checked(components)
    quantities = QUANTITIES[: 1 + ("loading_effect" in fit.posterior)]
    for component, quantity in itertools.product(chosen, quantities):
        part = fit.select(component=[component])
        for name, label, weights in _usual_pairs(fit):
            draws = _difference(part, quantity, weights).values
            numbers: tuple[float, ...] = (
                draws.mean(),
                *np.quantile(draws, INTERVAL),
                np.mean(draws > 0),
            )
            numbers += (worst_rhat(draws[None, ..., 0]),)
            rows.append((component, quantity, name, label, *numbers))
    names = ["component", "quantity", "coordinate", "contrast"]
    return pd.DataFrame(rows, columns=[*names, "mean", "lower", "upper", "p_positive", "r_hat"])
