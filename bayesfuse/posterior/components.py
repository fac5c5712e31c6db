"""How many components a fit holds, and a table of them."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.kernels.pieces import root_mean_square
from bayesfuse.posterior.orders import given_order
from bayesfuse.sampling.convergence import (
    ConvergenceWarning,
    chain_agreement,
    component_entries,
    order_dispute,
    order_shares,
    worst_rhat,
)
from bayesfuse.sampling.fit import SAMPLE_DIMS, Fit

# Every interval in summaries, plots and reports: the central 90%.
INTERVAL = (0.05, 0.95)


def model_order(idata: xr.DataTree, min_share: float | None = None) -> xr.DataArray:
    """Return the posterior probability of each number of active components.

    A component is active in a draw if its whitened strength beats what noise alone could give,
    and it carries at least `min_share` of the fitted signal's sum of squares. In infinite NMF the
    order is a variable, and every component that is present counts. There, a warning says if the
    chains settled on different orders, since their mixture is no probability.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    min_share : float, optional
        By default, the value that `bayesfuse.sample` used.

    Returns
    -------
    xarray.DataArray
        Probabilities over the dim `order`, from 0 to the cap.
    """
    fit = Fit(idata)
    if fit.decomposition.kernel.jumps and (dispute := order_dispute(fit)):
        warnings.warn(dispute, ConvergenceWarning, stacklevel=2)
    shares = order_shares(fit, min_share).mean("chain")
    return shares.reset_coords(drop=True).rename("probability")


def summary(
    idata: xr.DataTree, min_share: float | None = None, *, order: int | None = None
) -> pd.DataFrame:
    """Return a row for each component, strongest first.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    min_share : float, optional
        As in `model_order`.
    order : int, optional
        Use only the draws of this order (see `given_order`), and leave out surplus components.

    Returns
    -------
    pandas.DataFrame
        `strength` (posterior mean, in the data's units) with its 90% interval; the
        `variance_explained`, which is the component's mean square over the data's; `p_active`;
        `sparsity`; the worst `r_hat` and `ess_bulk` among its strength and profiles; whether the
        `chains_agree`; and its `status`. That is "active" or "uncertain" if `p_active` is at least
        0.9 or 0.1, "minor" if it beats the noise but carries too little of the signal, and
        otherwise "surplus". Surplus components have no identity, so only their strength is
        diagnosed. With a Laplace prior, `rate` is its median rate.
    """
    if order is not None:
        return summary(given_order(idata, order), min_share).query("status != 'surplus'")
    fit = Fit(idata)
    posterior = fit.posterior
    strength = posterior["strength"]
    lower, upper = strength.quantile(INTERVAL, SAMPLE_DIMS).values
    p_active = fit.active(min_share).mean(SAMPLE_DIMS).values
    detected = fit.active(0.0).mean(SAMPLE_DIMS).values >= 0.5
    status = np.select(
        [p_active >= 0.9, p_active >= 0.1, detected], ["active", "uncertain", "minor"], "surplus"
    )
    total = root_mean_square(fit.centred.values) ** 2 * fit.data.size
    components = pd.Index(posterior["component"].values, name="component")
    entries = [
        component_entries(fit, component)[: 1 if kind == "surplus" else None]
        for component, kind in zip(components, status, strict=True)
    ]
    columns = {
        "status": status,
        "strength": strength.mean(SAMPLE_DIMS).values,
        "strength_lower": lower,
        "strength_upper": upper,
        "variance_explained": (strength**2).mean(SAMPLE_DIMS).values / total,
        "p_active": p_active,
        "sparsity": posterior["sparsity"].mean(SAMPLE_DIMS).values,
        "r_hat": [worst_rhat(draws) for draws in entries],
        "ess_bulk": [_least_ess(draws) for draws in entries],
        "chains_agree": chain_agreement(idata)["agree"].reindex(components, fill_value=True),
    }
    if "rate" in posterior:
        columns["rate"] = posterior["rate"].median(SAMPLE_DIMS).values
    return pd.DataFrame(columns, components)


def _least_ess(entries: np.ndarray) -> float:
    if entries.shape[2] < 4 or not len(entries):
        return np.nan
    return float(az.ess(entries, chain_axis=1, draw_axis=2).min())
