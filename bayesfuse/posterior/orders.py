"""The draws of one order, and how the chains moved between orders."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfuse.data.arguments import check_counts
from bayesfuse.kernels.jumps import MOVES
from bayesfuse.sampling.fit import Fit

# A chain is left out if it has under this share of the best chain's draws at an order.
_FEWEST_VISITS = 0.25


def given_order(idata: xr.DataTree, order: int) -> xr.DataTree:
    """Return a fit with only the draws that have so many components.

    Every function reads it as any other fit, so that its summaries, plots and predictions are
    those given the order. Chains that seldom had the order are left out, and the others are
    thinned evenly to the same length.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit.
    order : int
        An order that some draw has; see `model_order`.

    Returns
    -------
    xarray.DataTree
        Components keep their labels.
    """
    check_counts(least=0, order=order)
    fit = Fit(idata)
    matches = fit.posterior["order"].values == order
    visits = matches.sum(axis=1)
    if not visits.any():
        visited = np.unique(fit.posterior["order"]).tolist()
        raise ValueError(f"No draw has the `order` {order}. Choose from {visited}.")
    chains = np.flatnonzero(visits >= _FEWEST_VISITS * visits.max())
    length = visits[chains].min()
    draws = [np.flatnonzero(matches[k])[np.arange(length) * visits[k] // length] for k in chains]
    chosen = {
        "chain": xr.Variable("chain", chains),
        "draw": xr.Variable(("chain", "draw"), np.array(draws)),
    }
    labels = {"chain": fit.posterior["chain"].values[chains], "draw": np.arange(length)}
    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    for name, group in groups.items():
        if chosen.keys() <= set(group.dims):
            groups[name] = group.drop_vars(list(chosen)).isel(chosen).assign_coords(labels)
    groups["posterior"].attrs = groups["posterior"].attrs | {"given_order": int(order)}
    return xr.DataTree.from_dict(groups)


def move_table(idata: xr.DataTree) -> pd.DataFrame:
    """Return how often each jump between orders was tried after warm-up, and how it fared.

    Where the data leave no doubt, no jump is accepted, and rightly so. Low acceptance is a
    fault only if the chains also sit at different orders.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `bayesfuse.models.infinite_nmf`.

    Returns
    -------
    pandas.DataFrame
        For each move: the times it was `tried` and `accepted`, and its mean `acceptance` chance.
    """
    fit = Fit(idata)
    if not fit.decomposition.kernel.jumps:
        raise ValueError(
            f"{fit.decomposition.title} makes no jumps. Fit bf.models.infinite_nmf for those."
        )
    stats = idata["sample_stats"].to_dataset()
    names = ("move", "acceptance_rate", "accepted")
    # An edited model may have left every variable to PyMC's own steps.
    tries = pd.DataFrame({n: np.ravel(stats.get(f"jump_{n}", np.nan)) for n in names}).dropna()
    table = tries.groupby("move").agg(
        tried=("accepted", "size"),
        accepted=("accepted", "sum"),
        acceptance=("acceptance_rate", "mean"),
    )
    table = table.reindex(range(len(MOVES))).set_axis(pd.Index(MOVES, name="move"))
    return table.fillna({"tried": 0, "accepted": 0}).astype({"tried": int, "accepted": int})
